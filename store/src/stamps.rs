//! What large files held when they were last uploaded, so that they are not sent again after a restart.

use anyhow::Result;
use potluck_control::Stamp;
use potluck_proto::message::trade::User;
use potluck_proto::{Blob, Hash, codec, limits};
use rusqlite::OptionalExtension;

use crate::columns::{integer, unsigned};
use crate::database::Store;

pub struct StampTable<'a>(pub &'a Store);

impl StampTable<'_> {
    pub fn get(&self, user: User, stamp: Stamp) -> Result<Option<Blob>> {
        let blob = |row: &rusqlite::Row| Ok(Blob { hash: Hash(row.get(0)?), size: unsigned(row, 1)? });
        let query = "SELECT hash, size FROM stamps WHERE stamp = ?";
        self.0
            .read(|db| db.prepare_cached(query)?.query_row([codec::encode(&(user, stamp))], blob).optional())
    }

    /// The oldest go, once there are many.
    pub fn set(&self, user: User, stamp: Stamp, blob: Blob) -> Result<()> {
        self.0.write(|db| {
            db.execute(
                "REPLACE INTO stamps VALUES (?, ?, ?)",
                (codec::encode(&(user, stamp)), blob.hash.0, integer(blob.size)),
            )?;
            let kept = integer(limits::REMEMBERED_UPLOADS as u64);
            db.execute("DELETE FROM stamps WHERE rowid <= last_insert_rowid() - ?", [kept]).map(drop)
        })
    }
}
