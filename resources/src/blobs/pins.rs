//! Keeps a removal from taking a file that is on its way to whoever will answer for it.
//!
//! Whoever stores a file, or counts on finding it, pins it first, and drops the pin once an attempt or a
//! job names it. A removal begins before it asks what attempts and jobs name, and spares every file that
//! has been pinned at any time since. So a file that is needed is either in the answer, or spared.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use potluck_proto::Hash;

use super::BlobStore;

pub(super) type SharedPinTable = Arc<Mutex<PinTable>>;

#[derive(Debug, Default)]
pub(super) struct PinTable {
    pinned: HashMap<Hash, usize>,
    removals: usize,
    /// Those whose pins were dropped while a removal was under way.
    spared: HashSet<Hash>,
}

/// Files that no removal takes until this is dropped. They need not be in the store yet.
pub struct Pins {
    table: SharedPinTable,
    hashes: HashSet<Hash>,
}

impl Pins {
    pub(super) fn new(table: SharedPinTable) -> Self {
        Self { table, hashes: HashSet::new() }
    }

    /// Returns false if it is among these already.
    pub fn pin(&mut self, hash: Hash) -> bool {
        let is_new = self.hashes.insert(hash);
        if is_new {
            *self.table.lock().pinned.entry(hash).or_default() += 1;
        }
        is_new
    }

    pub fn contains(&self, hash: Hash) -> bool {
        self.hashes.contains(&hash)
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        for &hash in &self.hashes {
            if let Some(others @ 1..) = table.pinned.remove(&hash).map(|count| count - 1) {
                table.pinned.insert(hash, others);
            } else if table.removals > 0 {
                table.spared.insert(hash);
            }
        }
    }
}

/// The only way in which a sound file leaves the store.
pub struct Removal<'a>(&'a BlobStore);

impl<'a> Removal<'a> {
    pub(super) fn begin(store: &'a BlobStore) -> Self {
        store.pins.lock().removals += 1;
        Self(store)
    }

    /// Does nothing if the file has been pinned at any time since this removal began, or is not there.
    pub fn remove(&self, hash: Hash) -> io::Result<()> {
        let table = self.0.pins.lock();
        if table.pinned.contains_key(&hash) || table.spared.contains(&hash) {
            return Ok(());
        }
        match fs::remove_file(self.0.path(hash)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

impl Drop for Removal<'_> {
    fn drop(&mut self) {
        let mut table = self.0.pins.lock();
        table.removals -= 1;
        if table.removals == 0 {
            table.spared = HashSet::new();
        }
    }
}
