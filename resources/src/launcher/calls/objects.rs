//! The large arguments of a job's calls. A machine holds each once, as a file that all the job's interpreters read.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bstr::BString;
use potluck_proto::Hash;

use crate::launcher::folder;
use crate::launcher::paths::{bytes, cannot};

/// The node's list of them, by job.
#[derive(Default)]
pub struct ObjectFolders(HashMap<Hash, Weak<ObjectFolder>>);

/// It goes with the job's last launcher.
pub struct ObjectFolder {
    path: PathBuf,
    /// Only the caller hears it, so no other host can pass its own folder off as this one.
    number: u64,
}

impl ObjectFolders {
    pub fn of(&mut self, job: Hash, work: &Path) -> io::Result<Arc<ObjectFolder>> {
        self.0.retain(|_, folder| folder.strong_count() > 0);
        if let Some(folder) = self.0.get(&job).and_then(Weak::upgrade) {
            return Ok(folder);
        }
        let number = RandomState::new().hash_one(job);
        let path = work.join(format!("objects-{number:016x}"));
        folder::make(&path, 0o711)?;
        let folder = Arc::new(ObjectFolder { path, number });
        self.0.insert(job, Arc::downgrade(&folder));
        Ok(folder)
    }
}

impl ObjectFolder {
    pub fn name(&self) -> (BString, u64) {
        (bytes(&self.path), self.number)
    }
}

impl Drop for ObjectFolder {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        // Whatever this leaves goes at the node's next start.
        let _ = std::thread::Builder::new().spawn(move || folder::remove(&path));
    }
}

/// Writes the objects that come in one launcher's turn, one at a time.
pub struct ObjectWriter<'a> {
    folder: &'a Path,
    draft_path: PathBuf,
    draft: Option<File>,
}

impl<'a> ObjectWriter<'a> {
    pub fn new(folder: &'a Path, launcher: &str) -> Self {
        Self { folder, draft_path: folder.join(format!("draft-{launcher}")), draft: None }
    }

    pub fn add(&mut self, piece: &[u8]) -> io::Result<()> {
        let mut write = || {
            let draft = match &mut self.draft {
                Some(draft) => draft,
                none => none.insert(File::create_new(&self.draft_path)?),
            };
            draft.write_all(piece)
        };
        write().map_err(cannot("store a call's argument in", self.folder))
    }

    /// Gives the object its name, once all its pieces have been added.
    pub fn finish(&mut self, id: u64) -> io::Result<()> {
        self.draft.take().map_or(Ok(()), |draft| draft.set_permissions(Permissions::from_mode(0o444)))?;
        fs::rename(&self.draft_path, self.folder.join(id.to_string()))
    }
}

impl Drop for ObjectWriter<'_> {
    fn drop(&mut self) {
        if self.draft.is_some() {
            let _ = fs::remove_file(&self.draft_path);
        }
    }
}

pub fn forget(folder: &Path, id: u64) {
    let _ = fs::remove_file(folder.join(id.to_string()));
}
