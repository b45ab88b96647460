//! How Potluck's values go into SQLite's columns and come back.

use rusqlite::types::{ToSqlOutput, Type};
use rusqlite::{Error, Result, Row, ToSql};

use crate::forms::Stored;

/// A value as a BLOB in its stored form.
pub struct Coded<'a, T>(pub &'a T);

impl<T: Stored> ToSql for Coded<'_, T> {
    fn to_sql(&self) -> Result<ToSqlOutput<'_>> {
        Ok(self.0.to_bytes().into())
    }
}

pub fn decoded<T: Stored>(row: &Row, column: usize) -> Result<T> {
    let value = T::from_bytes(row.get_ref(column)?.as_blob()?);
    value.map_err(|error| Error::FromSqlConversionFailure(column, Type::Blob, error.into()))
}

/// SQLite's integers are signed, and a peer may claim any figure.
pub fn integer(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

pub fn unsigned(row: &Row, column: usize) -> Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}
