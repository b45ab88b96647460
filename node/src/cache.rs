//! Decides which files in the store may go: those that no job, attempt or upload needs.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use hashlink::LruCache;
use parking_lot::Mutex;
use potluck_control::Stamp;
use potluck_proto::message::trade::User;
use potluck_proto::{Blob, Hash, limits};
use potluck_resources::blobs::Pins;
use potluck_store::{JobTable, Journal, StampTable, Store};

use crate::driver::DriverHandle;

#[derive(Clone)]
pub struct Cache {
    store: Arc<Store>,
    journal: Journal,
    driver: DriverHandle,
    /// What each user's files held when they were last uploaded. A stamp is no proof that another may read them.
    stamps: Arc<Mutex<LruCache<(User, Stamp), Remembered>>>,
}

/// A blob, and the journal's count of host faults at its upload. After one more, the stored copy is in doubt.
type Remembered = (Blob, u64);

/// Keeps one connection's uploads until a job names them or the connection closes.
pub struct Uploads {
    cache: Cache,
    pins: Pins,
}

impl Cache {
    pub fn new(store: Arc<Store>, journal: Journal, driver: DriverHandle) -> Self {
        Self { store, journal, driver, stamps: Arc::new(LruCache::new(limits::REMEMBERED_UPLOADS).into()) }
    }

    pub fn uploads(&self) -> Uploads {
        Uploads { cache: self.clone(), pins: self.store.blobs().pins() }
    }

    /// Removes those of `hashes` that nothing needs.
    pub fn release(&self, hashes: Vec<Hash>) -> Result<()> {
        if hashes.is_empty() {
            return Ok(());
        }
        // A blob passes from a pin to an attempt, to the journal, and to a job. Looking in that order misses none.
        let removal = self.store.blobs().begin_removal();
        let in_use = self.driver.blobs_in_use()?;
        let in_use: HashSet<Hash> = in_use.into_iter().map(|blob| blob.hash).collect();
        // A full disk fails the commit, and is just when files must go.
        let _ = self.journal.flush();
        let uncommitted = self.journal.uncommitted_blobs();
        for hash in hashes.into_iter().filter(|hash| !in_use.contains(hash) && !uncommitted.contains(hash)) {
            if !JobTable(&self.store).keeps(None, hash)? {
                let failed = || format!("cannot remove {}", self.store.blobs().path(hash).display());
                removal.remove(hash).with_context(failed)?;
            }
        }
        Ok(())
    }

    /// Brings the files that are only cached within `limit` bytes of disk, the least recently used first.
    pub fn trim(&self, limit: u64) -> Result<()> {
        self.store.blobs().drop_old_partial_files();
        let mut cached = self.only_cached()?;
        cached.sort_by(|a, b| b.cmp(a));
        let mut kept = 0;
        cached.retain(|(_, size, _)| {
            kept += size;
            kept > limit
        });
        self.release(cached.into_iter().map(|(.., hash)| hash).collect())
    }

    /// The disk that the files take which no job keeps.
    pub fn bytes(&self) -> Result<u64> {
        Ok(self.only_cached()?.iter().map(|(_, size, _)| size).sum())
    }

    /// Each with its last use and its size.
    fn only_cached(&self) -> Result<Vec<(SystemTime, u64, Hash)>> {
        let folder = self.store.blobs().folder();
        let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let mut cached = Vec::new();
        for entry in entries.flatten() {
            if let Some(hash) = entry.file_name().to_str().and_then(Hash::from_hex)
                && !JobTable(&self.store).keeps(None, hash)?
                && let Ok(metadata) = entry.metadata()
            {
                let size = metadata.len().max(metadata.blocks() * 512);
                cached.push((metadata.accessed()?.max(metadata.modified()?), size, hash));
            }
        }
        Ok(cached)
    }
}

impl Uploads {
    pub fn pin(&mut self, hash: Hash) {
        self.pins.pin(hash);
    }

    pub fn recall(&mut self, user: User, stamp: Stamp) -> Option<Blob> {
        let known = self.cache.stamps.lock().get(&(user, stamp)).copied();
        let (blob, host_faults) = known.or_else(|| self.recall_from_disk(user, stamp))?;
        self.pin(blob.hash);
        (host_faults == self.cache.journal.host_faults() && self.cache.store.blobs().has(blob))
            .then_some(blob)
    }

    /// A file that no job names may not have been synced before the node stopped.
    fn recall_from_disk(&mut self, user: User, stamp: Stamp) -> Option<Remembered> {
        let store = self.cache.store.clone();
        let blob = StampTable(&store).get(user, stamp).ok()??;
        self.pin(blob.hash);
        let is_sound =
            JobTable(&store).keeps(None, blob.hash).ok()? || store.blobs().open_checked(blob.hash).is_ok();
        is_sound.then_some((blob, 0))
    }

    pub fn remember(&self, user: User, stamp: Stamp, blob: Blob) {
        if self.contains(blob.hash) {
            if blob.size >= limits::LARGE_INPUT_BYTES {
                // Without it, the file is only sent again.
                let _ = StampTable(&self.cache.store).set(user, stamp, blob);
            }
            self.cache.stamps.lock().insert((user, stamp), (blob, self.cache.journal.host_faults()));
        }
    }

    pub fn contains(&self, hash: Hash) -> bool {
        self.pins.contains(hash)
    }
}
