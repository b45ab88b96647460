//! The cache on disk: a database, and a file for each large output. The least recently used results go first.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use potluck_proto::{Blob, Hash, codec, limits};
use potluck_resources::blobs::BlobStore;
use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;

const DATABASE: &str = "results-1.db";
const OUTPUTS: &str = "outputs";
/// Another node may be hashing a large file.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Shelf {
    db: Connection,
    outputs: PathBuf,
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

impl Shelf {
    /// Begins a transaction, which lasts until [`Self::close`].
    pub fn open(folder: &Path) -> Result<Self> {
        let outputs = folder.join(OUTPUTS);
        DirBuilder::new().recursive(true).mode(0o700).create(&outputs)?;
        let db = Connection::open(folder.join(DATABASE))?;
        db.busy_timeout(PATIENCE)?;
        db.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA foreign_keys = ON; BEGIN IMMEDIATE")?;
        db.execute_batch(include_str!("schema.sql"))?;
        Ok(Self { db, outputs })
    }

    /// Brings it within `limit` bytes, and commits.
    pub fn close(self, limit: u64) -> Result<()> {
        let trim = "DELETE FROM digests WHERE rowid <= (SELECT max(rowid) FROM digests) - ?";
        self.db.execute(trim, [limits::REMEMBERED_DIGESTS.cast_signed()])?;
        while self.bytes()? > limit {
            let oldest =
                self.db.query_row("SELECT id FROM results ORDER BY used LIMIT 1", [], |row| row.get(0));
            match oldest.optional()? {
                Some(id) => self.remove(id)?,
                None if self.db.execute("DELETE FROM digests", [])? > 0 => {}
                None => break,
            }
        }
        Ok(self.db.execute_batch("COMMIT")?)
    }

    fn bytes(&self) -> Result<u64> {
        let query = "SELECT file_bytes + (page_count - freelist_count) * page_size \
                     FROM totals, pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.db.prepare_cached(query)?.query_row([], |row| row.get(0)).map(i64::unsigned_abs)?)
    }

    /// Each with its id, the most recently used first.
    pub fn results<T: DeserializeOwned>(&self, command: Hash) -> Result<Vec<(i64, T)>> {
        let mut query =
            self.db.prepare_cached("SELECT id, result FROM results WHERE command = ? ORDER BY used DESC")?;
        let rows = query.query_map([command.0], |row| Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?)))?;
        rows.map(|row| row.map_err(Into::into).and_then(|(id, bytes)| Ok((id, codec::decode(&bytes)?))))
            .collect()
    }

    pub fn mark_used(&self, id: i64) -> Result<()> {
        Ok(self
            .db
            .prepare_cached("UPDATE results SET used = ? WHERE id = ?")?
            .execute((now(), id))
            .map(drop)?)
    }

    /// `objects` are those that it names, which are on the shelf.
    pub fn add(&self, command: Hash, result: &impl Serialize, objects: &[Hash]) -> Result<()> {
        let mut insert = self.db.prepare_cached("INSERT INTO results VALUES (NULL, ?, ?, ?)")?;
        let id = insert.insert((command.0, now(), codec::encode(result)))?;
        for object in objects {
            self.db.prepare_cached("INSERT OR IGNORE INTO uses VALUES (?, ?)")?.execute((id, object.0))?;
        }
        let mut surplus = self.db.prepare_cached(
            "SELECT id FROM results WHERE command = ? ORDER BY used DESC LIMIT -1 OFFSET ?",
        )?;
        let surplus = surplus.query_map((command.0, limits::RESULTS_PER_COMMAND as i64), |row| row.get(0))?;
        surplus.collect::<Result<Vec<i64>, _>>()?.into_iter().try_for_each(|id| self.remove(id))
    }

    /// With the objects that no other result names.
    pub fn remove(&self, id: i64) -> Result<()> {
        let mut unshared = self.db.prepare_cached(
            "DELETE FROM objects WHERE hash IN (SELECT object FROM uses WHERE result = ?1) \
             AND NOT EXISTS (SELECT 1 FROM uses WHERE object = hash AND result != ?1) RETURNING hash, content IS NULL",
        )?;
        for row in unshared.query_map([id], |row| Ok((Hash(row.get(0)?), row.get(1)?)))? {
            if let (hash, true) = row? {
                // One that is gone already is as good.
                let _ = fs::remove_file(self.outputs.join(hash.to_string()));
            }
        }
        Ok(self.db.prepare_cached("DELETE FROM results WHERE id = ?")?.execute([id]).map(drop)?)
    }

    pub fn put(&self, object: &impl Serialize) -> Result<Hash> {
        let content = codec::encode(object);
        // Its hash must not be that of an output with the same bytes.
        let hash = Hash(blake3::derive_key("potluck cache object", &content));
        self.db
            .prepare_cached("INSERT OR IGNORE INTO objects VALUES (?, 0, ?)")?
            .execute((hash.0, content))?;
        Ok(hash)
    }

    pub fn get<T: DeserializeOwned>(&self, hash: Hash) -> Result<T> {
        let mut query = self.db.prepare_cached("SELECT content FROM objects WHERE hash = ?")?;
        Ok(codec::decode(&query.query_row([hash.0], |row| row.get::<_, Vec<u8>>(0))?)?)
    }

    /// A file in a store never changes, so where it can the cache shares it.
    pub fn put_output(&self, blob: Blob, from: &BlobStore) -> Result<()> {
        let (source, target) = (from.path(blob.hash), self.outputs.join(blob.hash.to_string()));
        if !target.metadata().is_ok_and(|found| found.len() == blob.size) {
            let _ = fs::remove_file(&target);
            fs::hard_link(&source, &target).or_else(|_| fs::copy(&source, &target).map(drop))?;
        }
        let mut insert = self.db.prepare_cached("INSERT OR IGNORE INTO objects VALUES (?, ?, NULL)")?;
        Ok(insert.execute((blob.hash.0, blob.size.cast_signed())).map(drop)?)
    }

    /// False if its copy is lost or damaged.
    pub fn restore_output(&self, blob: Blob, into: &BlobStore) -> Result<bool> {
        if into.has(blob) {
            return Ok(true);
        }
        let path = self.outputs.join(blob.hash.to_string());
        let (Ok(mut file), mut writer) = (File::open(&path), into.writer()?) else { return Ok(false) };
        io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut file), &mut writer)?;
        if writer.blob() != blob {
            return Ok(fs::remove_file(path).map(|()| false)?);
        }
        Ok(writer.finish().map(|_| true)?)
    }

    pub fn digest<T: DeserializeOwned>(&self, stamp: &[u8]) -> Result<Option<T>> {
        let mut query = self.db.prepare_cached("SELECT digest FROM digests WHERE stamp = ?")?;
        let found = query.query_row([stamp], |row| row.get::<_, Vec<u8>>(0)).optional()?;
        Ok(found.map(|bytes| codec::decode(&bytes)).transpose()?)
    }

    pub fn set_digest(&self, stamp: &[u8], digest: &impl Serialize) -> Result<()> {
        Ok(self
            .db
            .prepare_cached("REPLACE INTO digests VALUES (?, ?)")?
            .execute((stamp, codec::encode(digest)))
            .map(drop)?)
    }
}
