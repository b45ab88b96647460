//! The parts of the host that a guest may read.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::BString;
use potluck_proto::place::system_paths;

use super::terms::Terms;

const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom"];

pub struct Readable {
    /// Each as it was named, and as it really is.
    pub roots: Vec<(PathBuf, PathBuf)>,
    /// Real paths.
    pub private: Vec<PathBuf>,
    /// These may be written too.
    pub devices: Vec<PathBuf>,
}

impl Readable {
    pub fn new(terms: &Terms) -> Self {
        let path = |bytes: &BString| PathBuf::from(OsStr::from_bytes(bytes));
        let named = system_paths().map(PathBuf::from).chain(terms.software.iter().map(path));
        let private: Vec<_> =
            terms.private.iter().filter_map(|bytes| path(bytes).canonicalize().ok()).collect();
        let roots = named
            .filter_map(|named| named.canonicalize().ok().map(|real| (named, real)))
            .filter(|(_, real)| !private.contains(real))
            .collect();
        let mut devices: Vec<_> = DEVICES.iter().map(|name| Path::new("/dev").join(name)).collect();
        devices.extend(terms.gpu_devices.iter().map(path));
        devices.retain(|device| device.exists());
        Self { roots, private, devices }
    }

    /// Whether no software lies in that folder. If some does, it must stay in sight.
    pub fn leaves_free(&self, folder: &str) -> bool {
        !self.roots.iter().any(|(named, real)| named.starts_with(folder) || real.starts_with(folder))
    }

    pub fn includes(&self, path: &Path) -> bool {
        let hidden_below =
            |root: &Path| self.private.iter().any(|it| it.starts_with(root) && path.starts_with(it));
        self.roots
            .iter()
            .any(|(named, real)| (path.starts_with(named) || path.starts_with(real)) && !hidden_below(real))
    }

    /// Files and whole folders that cover the roots and nothing private. Landlock can only allow, so
    /// a folder that holds something private gives way to its other entries.
    pub fn pieces(&self) -> Vec<PathBuf> {
        let mut pieces = Vec::new();
        let mut pending: Vec<_> = self.roots.iter().map(|(_, real)| real.clone()).collect();
        while let Some(path) = pending.pop() {
            if !self.private.iter().any(|private| private.starts_with(&path)) {
                pieces.push(path);
            } else if !self.private.contains(&path) {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                let real = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
                pending.extend(real.map(|entry| entry.path()));
            }
        }
        pieces.sort();
        pieces.dedup_by(|later, earlier| later.starts_with(earlier));
        pieces
    }
}
