//! Keeps a task's large inputs for the next task, which then need not copy and hash them again. A copy is used
//! only while its change time stands, which no program can set back.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use potluck_proto::Blob;

pub struct Spares {
    folder: PathBuf,
    files: HashMap<Blob, (PathBuf, Metadata)>,
}

pub fn is_untouched(now: &Metadata, before: &Metadata) -> bool {
    let stamp =
        |of: &Metadata| (of.dev(), of.ino(), of.mtime(), of.mtime_nsec(), of.ctime(), of.ctime_nsec());
    stamp(now) == stamp(before)
}

impl Spares {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: HashMap::new() }
    }

    /// Moves the input at `path` here, if it is still as it was `staged`. Any change since must show in its times.
    pub fn keep(&mut self, blob: Blob, path: &Path, staged: &Metadata) {
        let spare = self.folder.join(self.files.len().to_string());
        if !self.files.contains_key(&blob)
            && fs::symlink_metadata(path).is_ok_and(|now| is_untouched(&now, staged))
            && let Ok(moved) = fs::rename(path, &spare).and_then(|()| fs::symlink_metadata(&spare))
        {
            self.files.insert(blob, (spare, moved));
        }
    }

    /// Moves the copy of `blob` to `target`, if there is a sound one.
    pub fn take(&mut self, blob: Blob, target: &Path) -> Option<File> {
        let (spare, kept) = self.files.get(&blob)?;
        fs::symlink_metadata(spare).ok().filter(|now| is_untouched(now, kept))?;
        fs::create_dir_all(target.parent()?).and_then(|()| fs::rename(spare, target)).ok()?;
        self.files.remove(&blob);
        File::open(target).ok()
    }

    /// Call it before a task starts, so that none finds another's input here.
    pub fn drop_rest(&mut self) {
        self.files.drain().for_each(|(_, (spare, _))| _ = fs::remove_file(spare));
    }
}
