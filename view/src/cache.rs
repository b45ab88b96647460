//! The chunks that a host has fetched, apart for each buyer. The least recently used go first.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use hashlink::LinkedHashMap;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use potluck_proto::message::view::{Version, chunk_hash};
use potluck_proto::{NodeId, limits};
use walkdir::WalkDir;

const BLOCK: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChunkId {
    pub buyer: NodeId,
    pub version: Version,
    pub index: u64,
}

pub type Bytes = Arc<Vec<u8>>;

pub struct ChunkCache {
    folder: PathBuf,
    /// The kernel reads a chunk in pieces, and each must not cost a read and a hash of the whole.
    memory: Mutex<Recent<ChunkId, Bytes>>,
    /// Read from the folder when it is first needed.
    disk: Mutex<Option<Recent<PathBuf, ()>>>,
    disk_limit: Mutex<u64>,
}

struct Recent<K, V> {
    entries: LinkedHashMap<K, (V, u64)>,
    bytes: u64,
}

impl<K: std::hash::Hash + Eq, V> Recent<K, V> {
    fn new() -> Self {
        Self { entries: LinkedHashMap::new(), bytes: 0 }
    }

    fn insert(&mut self, key: K, value: V, bytes: u64) {
        let bytes = bytes.next_multiple_of(BLOCK);
        self.bytes += bytes;
        self.bytes -= self.entries.insert(key, (value, bytes)).map_or(0, |(_, replaced)| replaced);
    }

    fn pop_over(&mut self, limit: u64) -> Option<K> {
        let (key, (_, bytes)) = (self.bytes > limit).then(|| self.entries.pop_front())??;
        self.bytes -= bytes;
        Some(key)
    }
}

impl ChunkCache {
    /// Nothing is kept on disk until [`Self::set_limit`] allows it.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, memory: Recent::new().into(), disk: Mutex::default(), disk_limit: Mutex::default() }
    }

    /// It blocks while it removes what is over.
    pub fn set_limit(&self, bytes: u64) {
        let is_lower = std::mem::replace(&mut *self.disk_limit.lock(), bytes) > bytes;
        if is_lower {
            self.trim();
        }
    }

    /// What it holds on disk, once a task has used it.
    pub fn bytes(&self) -> u64 {
        self.disk.lock().as_ref().map_or(0, |disk| disk.bytes)
    }

    fn path(&self, id: ChunkId) -> PathBuf {
        self.folder.join(id.buyer.to_string()).join(format!("{}-{}", hex::encode(id.version), id.index))
    }

    fn disk(&self) -> MappedMutexGuard<'_, Recent<PathBuf, ()>> {
        MutexGuard::map(self.disk.lock(), |disk| {
            disk.get_or_insert_with(|| {
                let files = WalkDir::new(&self.folder).min_depth(2).into_iter().flatten();
                let stamped = files.filter_map(|file| {
                    file.metadata().ok().map(|it| (it.modified().ok(), it.len(), file.into_path()))
                });
                let (mut files, mut recent) = (Vec::from_iter(stamped), Recent::new());
                files.sort();
                files.into_iter().for_each(|(_, size, path)| recent.insert(path, (), size));
                recent
            })
        })
    }

    fn trim(&self) {
        let limit = *self.disk_limit.lock();
        self.trim_to(limit);
    }

    fn trim_to(&self, limit: u64) {
        while let Some(oldest) = { self.disk().pop_over(limit) } {
            let _ = fs::remove_file(oldest);
        }
    }

    pub(crate) fn is_in_memory(&self, id: ChunkId) -> bool {
        self.memory.lock().entries.contains_key(&id)
    }

    pub(crate) fn has(&self, id: ChunkId) -> bool {
        self.is_in_memory(id) || self.disk().entries.contains_key(&self.path(id))
    }

    pub(crate) fn get(&self, id: ChunkId) -> Option<Bytes> {
        if let Some((bytes, _)) = self.memory.lock().entries.to_back(&id) {
            return Some(bytes.clone());
        }
        let path = self.path(id);
        self.disk().entries.to_back(&path)?;
        // Chunks are not synced, so each ends with its hash.
        let mut bytes = fs::read(&path).ok()?;
        let hash = bytes.split_off(bytes.len().checked_sub(size_of::<[u8; 32]>())?);
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        (hash == chunk_hash(&bytes)).then(|| self.remember(id, bytes))
    }

    pub(crate) fn remember(&self, id: ChunkId, bytes: Vec<u8>) -> Bytes {
        let (bytes, mut memory) = (Arc::new(bytes), self.memory.lock());
        memory.insert(id, bytes.clone(), bytes.len() as u64);
        while memory.pop_over(limits::VIEW_MEMORY_BYTES).is_some() {}
        bytes
    }

    /// A full disk costs only a second fetch.
    pub(crate) fn keep(&self, id: ChunkId, bytes: &[u8]) {
        let path = self.path(id);
        let write = || -> io::Result<()> {
            let folder = path.parent().expect("it was joined to one");
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(bytes)?;
            file.write_all(&chunk_hash(bytes))?;
            Ok(file.persist(&path).map(drop)?)
        };
        if bytes.len() as u64 <= *self.disk_limit.lock() && write().is_ok() {
            self.disk().insert(path, (), bytes.len() as u64);
            self.trim();
        }
    }

    /// The bytes on disk for each buyer.
    pub fn bytes_by_buyer(&self) -> BTreeMap<NodeId, u64> {
        let mut by_folder = BTreeMap::<OsString, u64>::new();
        for (path, (_, bytes)) in &self.disk().entries {
            *by_folder
                .entry(path.parent().and_then(Path::file_name).unwrap_or_default().into())
                .or_default() += bytes;
        }
        by_folder
            .into_iter()
            .filter_map(|(name, bytes)| Some((name.to_str()?.parse().ok()?, bytes)))
            .collect()
    }

    /// Running tasks fetch again what they still need.
    pub fn clear(&self) {
        self.trim_to(0);
        self.free_memory();
    }

    /// Call it when no view is left.
    pub fn free_memory(&self) {
        *self.memory.lock() = Recent::new();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_outlasts_a_restart_for_its_own_buyer_alone_unless_it_is_damaged_or_old() {
        let folder = tempfile::tempdir().unwrap();
        let id = |buyer, index| ChunkId { buyer: NodeId([buyer; 32]), version: [7; 16], index };
        let cache = ChunkCache::new(folder.path().into());
        cache.set_limit(2 * BLOCK);
        (0..3).for_each(|index| cache.keep(id(1, index), b"bytes"));
        fs::write(cache.path(id(1, 1)), [0; 37]).unwrap();

        let cache = ChunkCache::new(folder.path().into());
        let found = [id(1, 0), id(1, 1), id(1, 2), id(2, 2)].map(|id| cache.get(id));
        assert_eq!(found, [None, None, Some(Arc::new(b"bytes".to_vec())), None]);
    }
}
