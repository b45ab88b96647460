//! Takes snapshots into the file store. Each project's last is remembered, so that the next copies only what has changed.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hashlink::LruCache;
use parking_lot::Mutex;
use potluck_project::{Packs, Sharing, Snapshot, take_snapshot};
use potluck_proto::{Blob, codec};
use potluck_resources::blobs::{BlobStore, BlobWriter};
use potluck_store::{ProjectTable, Store};

use crate::cache::Uploads;

const PROJECTS_REMEMBERED: usize = 16;
const IN_MEMORY_FOR: Duration = Duration::from_secs(600);

pub struct Snapshots {
    store: Arc<Store>,
    /// By a digest of the project and its reader.
    last: Mutex<LruCache<u64, Last>>,
}

struct Last {
    sharing: Sharing,
    in_memory: Option<(Arc<Snapshot>, Instant)>,
}

impl Snapshots {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, last: LruCache::new(PROJECTS_REMEMBERED).into() }
    }

    pub fn take(&self, sharing: &mut Sharing, uploads: &mut Uploads) -> Result<()> {
        let last = self.last.lock().get(&key(sharing)).map(|last| last.sharing.clone());
        // Its job may have been forgotten.
        let last = last.and_then(|last| Some((self.of(&last).ok()?, last.taken)));
        let mut packs = StoredPacks { blobs: self.store.blobs(), uploads };
        let last = last.as_ref().map(|(snapshot, taken)| (&**snapshot, *taken));
        let (snapshot, taken) = take_snapshot(&sharing.scope, &sharing.reader, last, &mut packs)?;
        sharing.taken = taken;
        ProjectTable(&self.store).store_snapshot(&snapshot, sharing, &mut |hash| uploads.pin(hash))?;
        let in_memory = Some((snapshot.into(), Instant::now()));
        self.last.lock().insert(key(sharing), Last { sharing: sharing.clone(), in_memory });
        Ok(())
    }

    pub fn of(&self, sharing: &Sharing) -> Result<Arc<Snapshot>> {
        let known = self
            .last
            .lock()
            .get(&key(sharing))
            .filter(|last| last.sharing.blobs == sharing.blobs)
            .and_then(|last| last.in_memory.clone());
        known.map_or_else(
            || ProjectTable(&self.store).snapshot(sharing).map(Arc::new),
            |(snapshot, _)| Ok(snapshot),
        )
    }

    pub fn free_unused(&self) {
        for (_, last) in self.last.lock().iter_mut() {
            last.in_memory.take_if(|(_, since)| since.elapsed() > IN_MEMORY_FOR);
        }
    }
}

fn key(sharing: &Sharing) -> u64 {
    codec::digest(&(&sharing.scope.project, &sharing.reader))
}

struct StoredPacks<'a> {
    blobs: &'a BlobStore,
    uploads: &'a mut Uploads,
}

impl Packs for StoredPacks<'_> {
    type Writer = io::BufWriter<BlobWriter>;

    fn begin(&mut self) -> io::Result<Self::Writer> {
        self.blobs.writer().map(|writer| io::BufWriter::with_capacity(1 << 20, writer))
    }

    fn finish(&mut self, writer: Self::Writer) -> io::Result<Blob> {
        let writer = writer.into_inner().map_err(io::IntoInnerError::into_error)?;
        self.uploads.pin(writer.blob().hash);
        writer.finish()
    }

    fn hold(&mut self, pack: Blob) -> bool {
        self.uploads.pin(pack.hash);
        self.blobs.has(pack)
    }
}
