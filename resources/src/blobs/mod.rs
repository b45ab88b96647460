//! The file store: a folder of files named by the hash of their content, shared by a node and its
//! launchers. A file appears under its name only when it is whole.
//!
//! Only the node adds and removes sound files, so [`Pins`] are enough to keep the two apart. A launcher
//! sets its task's outputs aside, and the node takes them in when it hears of them.

mod partial;
mod pins;

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pins::SharedPinTable;
pub use pins::{Pins, Removal};
use potluck_proto::{Blob, Hash};
use tempfile::NamedTempFile;

/// Clones share their pins.
#[derive(Clone, Debug)]
pub struct BlobStore {
    folder: PathBuf,
    pins: SharedPinTable,
    /// Where new files go, if not into the store.
    aside: Option<PathBuf>,
    /// The folder, open to be locked.
    hold: Option<Arc<File>>,
    is_stopping: Arc<std::sync::atomic::AtomicBool>,
}

impl BlobStore {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            pins: SharedPinTable::default(),
            aside: None,
            hold: None,
            is_stopping: Arc::default(),
        }
    }

    /// The view of the launcher that is called `name`. What it stores waits for [`Self::take_in`].
    pub(crate) fn setting_aside(&self, name: &str) -> Self {
        Self { aside: Some(self.incoming().join(name)), ..self.clone() }
    }

    pub(crate) fn has_files_aside(&self) -> bool {
        self.aside.as_ref().is_some_and(|aside| aside.exists())
    }

    /// Moves these of the files that were set aside into the store, and drops the rest.
    pub(crate) fn take_in(&self, blobs: &[Blob]) -> io::Result<Pins> {
        let mut pins = self.pins();
        let Some(aside) = &self.aside else { return Ok(pins) };
        let moved = blobs.iter().try_for_each(|&Blob { hash, .. }| {
            let is_needed = pins.pin(hash) && self.lacks_sound_copy(hash);
            if is_needed { fs::rename(aside.join(hash.to_string()), self.path(hash)) } else { Ok(()) }
        });
        // The next start clears whatever stays.
        let _ = fs::remove_dir_all(aside);
        moved.map(|()| pins)
    }

    /// The same for one file, while the launcher goes on setting others aside.
    pub(crate) fn take_in_early(&self, Blob { hash, .. }: Blob) -> io::Result<Pins> {
        let (mut pins, file) =
            (self.pins(), self.aside.as_ref().unwrap_or(&self.folder).join(hash.to_string()));
        pins.pin(hash);
        if self.lacks_sound_copy(hash) { fs::rename(file, self.path(hash)) } else { fs::remove_file(file) }
            .map(|()| pins)
    }

    pub fn pins(&self) -> Pins {
        Pins::new(self.pins.clone())
    }

    /// Call it before finding out which files are needed.
    pub fn begin_removal(&self) -> Removal<'_> {
        Removal::begin(self)
    }

    /// A view that locks the folder from the first file that it stores until [`Self::let_go`]. It is for
    /// programs that share a store of their own among processes. A node does not heed the lock.
    pub fn holding(folder: &Path) -> io::Result<Self> {
        Ok(Self { hold: Some(File::open(folder)?.into()), ..Self::at(folder) })
    }

    pub fn let_go(&self) {
        let _ = self.hold.as_deref().map(File::unlock);
    }

    /// Keeps [`Self::holding`] views from storing files until it is dropped. Nothing if one holds some.
    pub fn shut_out_launchers(&self) -> Option<File> {
        File::open(&self.folder).ok().filter(|folder| folder.try_lock().is_ok())
    }

    /// Makes the folder, and removes what a crash left half written. Only the node calls this.
    pub fn prepare(&self) -> io::Result<()> {
        if self.incoming().exists() {
            fs::remove_dir_all(self.incoming())?;
        }
        fs::create_dir_all(self.incoming())
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self, hash: Hash) -> PathBuf {
        self.folder.join(hash.to_string())
    }

    pub fn has(&self, blob: Blob) -> bool {
        fs::metadata(self.path(blob.hash)).is_ok_and(|metadata| metadata.len() == blob.size)
    }

    pub fn open(&self, hash: Hash) -> io::Result<File> {
        let aside = self.aside.as_ref().and_then(|aside| File::open(aside.join(hash.to_string())).ok());
        aside.map_or_else(|| File::open(self.path(hash)), Ok)
    }

    /// Reads the file through first. A damaged one is removed, so that a sound copy can take its place.
    pub fn open_checked(&self, hash: Hash) -> io::Result<File> {
        let mut file = File::open(self.path(hash))?;
        if Hash::from(blake3::Hasher::new().update_reader(&file)?.finalize()) != hash {
            self.discard_damaged(hash, file)?;
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it was damaged on the disk"));
        }
        file.rewind().map(|()| file)
    }

    /// Removes the copy that was read as `damaged`, but not a sound one that has taken its place since.
    pub(crate) fn discard_damaged(&self, hash: Hash, damaged: File) -> io::Result<()> {
        // Those who found the same damage take turns, and none replaces the file before its turn.
        damaged.lock()?;
        let inode = damaged.metadata()?.ino();
        let is_there = fs::metadata(self.path(hash)).is_ok_and(|stored| stored.ino() == inode);
        if is_there { fs::remove_file(self.path(hash)) } else { Ok(()) }
    }

    /// Replacing a file that is already synced with one that is not could lose both in a power cut.
    fn lacks_sound_copy(&self, hash: Hash) -> bool {
        self.open_checked(hash).is_err()
    }

    pub fn writer(&self) -> io::Result<BlobWriter> {
        let file = NamedTempFile::new_in(self.incoming())?;
        Ok(BlobWriter { store: self.clone(), file, hasher: blake3::Hasher::new(), _second_name: None })
    }

    fn incoming(&self) -> PathBuf {
        self.folder.join("incoming")
    }
}

/// Hashes what is written to it. Dropped unfinished, it leaves nothing behind.
pub struct BlobWriter {
    store: BlobStore,
    file: NamedTempFile,
    hasher: blake3::Hasher,
    _second_name: Option<partial::SecondName>,
}

impl BlobWriter {
    /// What has been written so far.
    pub fn blob(&self) -> Blob {
        Blob { hash: self.hasher.finalize().into(), size: self.hasher.count() }
    }

    pub fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        std::os::unix::fs::FileExt::read_at(self.file.as_file(), into, offset)
    }

    /// Does not sync: the node syncs a file before it commits a record that names it.
    pub fn finish(self) -> io::Result<Blob> {
        let blob = self.blob();
        self.store.hold.as_deref().map_or(Ok(()), File::lock_shared)?;
        if let Some(aside) = &self.store.aside {
            fs::create_dir_all(aside)?;
            self.file.persist(aside.join(blob.hash.to_string()))?;
        } else if self.store.lacks_sound_copy(blob.hash) {
            self.file.persist(self.store.path(blob.hash))?;
        }
        Ok(blob)
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(blobs: &BlobStore) -> Blob {
        let mut writer = blobs.writer().unwrap();
        writer.write_all(b"content").unwrap();
        writer.finish().unwrap()
    }

    fn with_one_file() -> (tempfile::TempDir, BlobStore, Blob) {
        let folder = tempfile::tempdir().unwrap();
        let node = BlobStore::at(folder.path());
        node.prepare().unwrap();
        let blob = store(&node);
        (folder, node, blob)
    }

    #[test]
    fn a_removal_spares_a_file_that_was_pinned_at_any_time_since_it_began() {
        let (_folder, node, blob) = with_one_file();
        let removal = node.begin_removal();
        node.clone().pins().pin(blob.hash);
        removal.remove(blob.hash).unwrap();
        assert!(node.has(blob));
        drop(removal);
        node.begin_removal().remove(blob.hash).unwrap();
        assert!(!node.has(blob));
    }

    #[test]
    fn an_output_outlasts_the_removal_of_its_twin() {
        let (_folder, node, blob) = with_one_file();
        let launcher = node.setting_aside("launcher");
        store(&launcher);
        node.begin_removal().remove(blob.hash).unwrap();
        let _pins = launcher.take_in(&[blob, blob]).unwrap();
        node.begin_removal().remove(blob.hash).unwrap();
        assert!(node.has(blob) && !launcher.has_files_aside());
    }

    #[test]
    fn a_slow_reader_of_a_damaged_file_leaves_its_replacement_alone() {
        let (_folder, node, blob) = with_one_file();
        fs::write(node.path(blob.hash), "damaged").unwrap();
        let damaged = node.open(blob.hash).unwrap();
        store(&node);
        node.discard_damaged(blob.hash, damaged).unwrap();
        assert!(node.open_checked(blob.hash).is_ok());
    }

    #[test]
    fn the_node_can_tell_when_a_launcher_holds_new_files() {
        let folder = tempfile::tempdir().unwrap();
        let (node, launcher) = (BlobStore::at(folder.path()), BlobStore::holding(folder.path()).unwrap());
        node.prepare().unwrap();
        let writer = launcher.writer().unwrap();
        assert!(node.shut_out_launchers().is_some());
        writer.finish().unwrap();
        assert!(node.shut_out_launchers().is_none());
        launcher.let_go();
        assert!(node.shut_out_launchers().is_some());
    }
}
