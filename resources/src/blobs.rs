//! The file store: a folder of files named by the hash of their content, shared by a node and its
//! launchers. A file appears under its name only when it is whole.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use potluck_proto::{Blob, Hash};
use tempfile::NamedTempFile;

#[derive(Clone, Debug)]
pub struct BlobStore {
    folder: PathBuf,
    /// The folder, open to be locked.
    hold: Option<Arc<File>>,
}

impl BlobStore {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), hold: None }
    }

    /// A launcher's view. It holds what it stores until [`Self::let_go`], as the node has yet to hear of it.
    pub fn holding(folder: &Path) -> io::Result<Self> {
        Ok(Self { folder: folder.into(), hold: Some(File::open(folder)?.into()) })
    }

    pub fn let_go(&self) {
        let _ = self.hold.as_deref().map(File::unlock);
    }

    /// Keeps launchers from storing files until it is dropped. Nothing if one is holding some.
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
        File::open(self.path(hash))
    }

    /// Reads the file through first. A damaged one is removed, so that a sound copy can take its place.
    pub fn open_checked(&self, hash: Hash) -> io::Result<File> {
        let mut file = self.open(hash)?;
        if Hash::from(blake3::Hasher::new().update_reader(&file)?.finalize()) != hash {
            fs::remove_file(self.path(hash))?;
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it was damaged on the disk"));
        }
        file.rewind().map(|()| file)
    }

    pub fn writer(&self) -> io::Result<BlobWriter> {
        let file = NamedTempFile::new_in(self.incoming())?;
        Ok(BlobWriter { store: self.clone(), file, hasher: blake3::Hasher::new() })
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
        // Replacing a file that is already synced with one that is not could lose both in a power cut.
        if self.store.open_checked(blob.hash).is_err() {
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
