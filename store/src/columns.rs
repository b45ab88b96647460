//! How Potluck's values go into SQLite's columns and come back.

use potluck_proto::codec;
use rusqlite::types::{ToSqlOutput, Type};
use rusqlite::{Error, Result, Row, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A value as a BLOB in Potluck's codec.
pub struct Coded<'a, T>(pub &'a T);

impl<T: Serialize> ToSql for Coded<'_, T> {
    fn to_sql(&self) -> Result<ToSqlOutput<'_>> {
        Ok(codec::encode(self.0).into())
    }
}

pub fn decoded<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    let value = codec::decode(row.get_ref(column)?.as_blob()?);
    value.map_err(|error| Error::FromSqlConversionFailure(column, Type::Blob, error.into()))
}

/// SQLite's integers are signed, and a peer may claim any figure.
pub fn integer(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

pub fn unsigned(row: &Row, column: usize) -> Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}
