//! The parts of the host that a guest may read.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::BString;

use super::terms::Terms;

const SYSTEM: &[&str] = &[
    "/bin",
    "/etc",
    // Often a link into /run.
    "/etc/resolv.conf",
    "/gnu/store",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt",
    "/proc",
    "/run/current-system",
    "/sbin",
    "/sys",
    "/usr",
    "/var/cache/fontconfig",
    "/var/lib/texmf",
];
const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom"];
const GPU_DEVICE_PREFIXES: &[&str] = &["nvidia", "kfd", "dri"];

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
        let named = SYSTEM.iter().map(PathBuf::from).chain(terms.software.iter().map(path));
        let private: Vec<_> =
            terms.private.iter().filter_map(|bytes| path(bytes).canonicalize().ok()).collect();
        let roots = named
            .filter_map(|named| named.canonicalize().ok().map(|real| (named, real)))
            .filter(|(_, real)| !private.contains(real))
            .collect();
        let mut devices: Vec<_> = DEVICES.iter().map(|name| Path::new("/dev").join(name)).collect();
        if terms.gpus {
            let is_gpu = |name: &OsStr| {
                GPU_DEVICE_PREFIXES.iter().any(|gpu| name.as_bytes().starts_with(gpu.as_bytes()))
            };
            let all = fs::read_dir("/dev").into_iter().flatten().flatten();
            devices.extend(all.filter(|device| is_gpu(&device.file_name())).map(|device| device.path()));
        }
        devices.retain(|device| device.exists());
        Self { roots, private, devices }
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
