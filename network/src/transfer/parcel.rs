//! Small inputs travel just ahead of their task, so that it waits for no request.
//!
//! They stay in memory until a task asks for them by hash: nothing reaches the disk unasked. Whatever
//! is missing after all is fetched in the usual way.

use std::io::{Read, Write};
use std::sync::atomic::Ordering;

use bstr::BString;
use hashlink::LruCache;
use potluck_proto::{Blob, Hash, NodeId, Task, limits};

use super::Transfers;

/// Of a task with more inputs than this, only the first are looked at: it needs a stream anyway.
const EXAMINED: usize = 8 * limits::PARCEL_FILES;

pub struct Parcels {
    /// A tag for each peer and file. Two that collide only cost a fetch.
    sent: LruCache<u64, ()>,
    arrived: LruCache<Hash, BString>,
}

impl Parcels {
    pub fn new() -> Self {
        Self {
            sent: LruCache::new(limits::SENT_PARCEL_FILES),
            arrived: LruCache::new(limits::HELD_PARCEL_FILES),
        }
    }
}

impl Transfers {
    /// Call it just before `task` is sent to `peer`.
    pub fn send_ahead(&self, peer: NodeId, task: &Task) {
        let read = |blob: Blob| {
            let mut content = vec![0; blob.size as usize];
            self.store.open(blob.hash).ok()?.read_exact(&mut content).ok().map(|()| BString::from(content))
        };
        let is_new = |blob: &Blob| {
            self.state.parcels.lock().sent.insert(self.key.seal(&(peer, blob.hash)), ()).is_none()
        };
        let small = task.blobs().take(EXAMINED).filter(|blob| blob.size <= limits::INLINE_BYTES as u64);
        let files: Vec<BString> = small.filter(is_new).take(limits::PARCEL_FILES).filter_map(read).collect();
        let bytes = files.iter().map(|file| file.len() as u64).sum();
        if !files.is_empty() && self.network.send_parcel(peer, files).is_ok() {
            self.state.sent.fetch_add(bytes, Ordering::Relaxed);
        }
    }

    pub fn take_parcel(&self, files: Vec<BString>) {
        for file in
            files.into_iter().take(limits::PARCEL_FILES).filter(|file| file.len() <= limits::INLINE_BYTES)
        {
            self.state.received.fetch_add(file.len() as u64, Ordering::Relaxed);
            self.state.parcels.lock().arrived.insert(Hash::of(&file), file);
        }
    }

    /// Stores those of `blobs` that came in a parcel, and says whether all are now here.
    pub fn unpack(&self, blobs: &[Blob]) -> bool {
        let store = |content: BString| {
            let mut writer = self.store.writer()?;
            writer.write_all(&content)?;
            writer.finish()
        };
        let is_here = |blob: &&Blob| {
            let content = self.state.parcels.lock().arrived.remove(&blob.hash);
            // A disk's fault comes up again in the fetch, which reports it.
            content
                .map_or_else(|| self.store.has(**blob), |content| store(content).is_ok_and(|it| it == **blob))
        };
        blobs.iter().take(EXAMINED).filter(is_here).count() == blobs.len()
    }
}
