//! Lets a large download outlast its node. What has arrived has a second name, which a restart does not clear away.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{BlobStore, BlobWriter};

const FOLDER: &str = "partial";
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// It goes with its writer, unless the node is stopping.
pub(super) struct SecondName {
    path: PathBuf,
    is_stopping: Arc<AtomicBool>,
}

impl Drop for SecondName {
    fn drop(&mut self) {
        if !self.is_stopping.load(Ordering::Relaxed) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl BlobStore {
    /// A writer that has what one of the same `name` had when the node last stopped. A power cut may have spoilt that,
    /// which the hash of the whole file then shows.
    pub fn resumable_writer(&self, name: &str) -> io::Result<BlobWriter> {
        let path = self.folder.join(FOLDER).join(name);
        fs::create_dir_all(self.folder.join(FOLDER))?;
        let file = File::options().mode(0o600).create(true).read(true).append(true).open(&path)?;
        let second_name = SecondName { path, is_stopping: self.is_stopping.clone() };
        let linked = tempfile::Builder::new()
            .make_in(self.incoming(), |temporary| fs::hard_link(&second_name.path, temporary))?;
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(&file)?;
        let file = tempfile::NamedTempFile::from_parts(file, linked.into_temp_path());
        Ok(BlobWriter { store: self.clone(), file, hasher, _second_name: Some(second_name) })
    }

    /// Call it as the node stops.
    pub fn keep_partial_files(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn drop_old_partial_files(&self) {
        for entry in fs::read_dir(self.folder.join(FOLDER)).into_iter().flatten().flatten() {
            let age =
                entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > KEPT_FOR) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
