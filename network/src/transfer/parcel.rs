//! Small inputs travel just ahead of their task, so that it waits for no request.
//!
//! They stay in memory until a task asks for them by hash: nothing reaches the disk unasked. Whatever
//! is missing after all is fetched in the usual way.

use std::io::{Read, Write};

use bstr::BString;
use hashlink::LruCache;
use potluck_proto::{Blob, Hash, Key, NodeId, Task, limits};
use potluck_resources::blobs::BlobStore;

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

    /// The content of the task's small inputs that `peer` has not been sent yet.
    pub fn pack(&mut self, store: &BlobStore, key: &Key, peer: NodeId, task: &Task) -> Vec<BString> {
        let read = |blob: Blob| {
            let mut content = vec![0; blob.size as usize];
            store.open(blob.hash).ok()?.read_exact(&mut content).ok().map(|()| BString::from(content))
        };
        let is_new = |blob: &Blob| self.sent.insert(key.seal(&(peer, blob.hash)), ()).is_none();
        let small = task.blobs().take(EXAMINED).filter(|blob| blob.size <= limits::INLINE_BYTES as u64);
        small.filter(is_new).take(limits::PARCEL_FILES).filter_map(read).collect()
    }

    /// Returns how many bytes it kept.
    pub fn hold(&mut self, files: Vec<BString>) -> u64 {
        let mut bytes = 0;
        for file in
            files.into_iter().take(limits::PARCEL_FILES).filter(|file| file.len() <= limits::INLINE_BYTES)
        {
            bytes += file.len() as u64;
            self.arrived.insert(Hash::of(&file), file);
        }
        bytes
    }

    pub fn unpack(&mut self, store: &BlobStore, blobs: &[Blob]) -> bool {
        let write = |content: BString| {
            let mut writer = store.writer()?;
            writer.write_all(&content)?;
            writer.finish()
        };
        let is_here = |blob: &&Blob| match self.arrived.remove(&blob.hash) {
            // A disk's fault comes up again in the fetch, which reports it.
            Some(content) => write(content).is_ok_and(|stored| stored == **blob),
            None => store.has(**blob),
        };
        blobs.iter().take(EXAMINED).filter(is_here).count() == blobs.len()
    }
}
