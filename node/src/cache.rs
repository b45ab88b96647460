//! Decides which files in the store may go: those that no job, attempt or upload needs.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use hashlink::LruCache;
use parking_lot::Mutex;
use potluck_control::Stamp;
use potluck_proto::message::trade::User;
use potluck_proto::{Blob, Hash, limits};
use potluck_store::{JobTable, Journal, Store};

use crate::driver::DriverHandle;

const RECENT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Cache {
    store: Arc<Store>,
    journal: Journal,
    driver: DriverHandle,
    /// How many connections have uploaded each blob.
    pins: Arc<Mutex<HashMap<Hash, usize>>>,
    /// What each user's files held when they were last uploaded. A stamp is no proof that another may read them.
    stamps: Arc<Mutex<LruCache<(User, Stamp), Remembered>>>,
}

/// A blob, and the journal's count of host faults at its upload. After one more, the stored copy is in doubt.
type Remembered = (Blob, u64);

/// Keeps one connection's uploads until a job names them or the connection closes.
pub struct Uploads {
    cache: Cache,
    hashes: HashSet<Hash>,
}

impl Cache {
    pub fn new(store: Arc<Store>, journal: Journal, driver: DriverHandle) -> Self {
        Self {
            store,
            journal,
            driver,
            pins: Arc::default(),
            stamps: Arc::new(LruCache::new(limits::REMEMBERED_UPLOADS).into()),
        }
    }

    pub fn uploads(&self) -> Uploads {
        Uploads { cache: self.clone(), hashes: HashSet::new() }
    }

    /// Removes those of `hashes` that nothing needs.
    pub fn release(&self, hashes: Vec<Hash>) -> Result<()> {
        if hashes.is_empty() {
            return Ok(());
        }
        // In this order: a blob that has just left an attempt is then in a record.
        let in_use = self.driver.blobs_in_use()?;
        let in_use: HashSet<Hash> = in_use.into_iter().map(|blob| blob.hash).collect();
        // A full disk fails the commit, and is just when files must go.
        let _ = self.journal.flush();
        let uncommitted = self.journal.uncommitted_blobs();
        for hash in hashes.into_iter().filter(|hash| !in_use.contains(hash) && !uncommitted.contains(hash)) {
            let (pins, path) = (self.pins.lock(), self.store.blobs().path(hash));
            if !pins.contains_key(&hash) && !JobTable(&self.store).keeps(None, hash)? && path.exists() {
                fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Brings the files that are only cached within `limit` bytes of disk, the least recently used first.
    pub fn trim(&self, limit: u64) -> Result<()> {
        let folder = self.store.blobs().folder();
        let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let mut cached: Vec<(SystemTime, u64, Hash)> = Vec::new();
        for entry in entries.flatten() {
            if let Some(hash) = entry.file_name().to_str().and_then(Hash::from_hex)
                && !JobTable(&self.store).keeps(None, hash)?
                && let Ok(metadata) = entry.metadata()
            {
                let size = metadata.len().max(metadata.blocks() * 512);
                cached.push((metadata.accessed()?.max(metadata.modified()?), size, hash));
            }
        }
        cached.sort_by(|a, b| b.cmp(a));
        let mut kept = 0;
        cached.retain(|(_, size, _)| {
            kept += size;
            kept > limit
        });
        // While a launcher holds outputs that the node has not heard of, any recent file may be one.
        let lock = self.store.blobs().shut_out_launchers();
        cached.retain(|(used, ..)| lock.is_some() || used.elapsed().is_ok_and(|age| age > RECENT));
        self.release(cached.into_iter().map(|(.., hash)| hash).collect())
    }
}

impl Uploads {
    pub fn pin(&mut self, hash: Hash) {
        if self.hashes.insert(hash) {
            *self.cache.pins.lock().entry(hash).or_default() += 1;
        }
    }

    pub fn recall(&mut self, user: User, stamp: Stamp) -> Option<Blob> {
        let (blob, host_faults) = *self.cache.stamps.lock().get(&(user, stamp))?;
        self.pin(blob.hash);
        (host_faults == self.cache.journal.host_faults() && self.cache.store.blobs().has(blob))
            .then_some(blob)
    }

    pub fn remember(&self, user: User, stamp: Stamp, blob: Blob) {
        if self.contains(blob.hash) {
            self.cache.stamps.lock().insert((user, stamp), (blob, self.cache.journal.host_faults()));
        }
    }

    pub fn contains(&self, hash: Hash) -> bool {
        self.hashes.contains(&hash)
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        let mut pins = self.cache.pins.lock();
        for hash in &self.hashes {
            if let Some(others @ 1..) = pins.remove(hash).map(|count| count - 1) {
                pins.insert(*hash, others);
            }
        }
    }
}
