//! The folder that a job is submitted from, as a tree to search. A list of a million words that name
//! no file must not cost a million system calls, so a folder that is asked about often is listed once.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::ops::Bound;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::snapshot::{Tree, parent};

const LOOKUPS_BEFORE_LISTING: u32 = 256;

pub struct Disk {
    root: PathBuf,
    folders: HashMap<Vec<u8>, Folder>,
    /// All that was found so far.
    entries: HashMap<Vec<u8>, Entry>,
}

#[derive(Clone, Copy)]
struct Entry {
    is_folder: bool,
    is_link: bool,
}

#[derive(Default)]
struct Folder {
    lookups: u32,
    names: Option<BTreeSet<Vec<u8>>>,
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn list(folder: &Path) -> Option<BTreeSet<Vec<u8>>> {
    Some(fs::read_dir(folder).ok()?.flatten().map(|entry| entry.file_name().into_vec()).collect())
}

impl Disk {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), folders: HashMap::new(), entries: HashMap::new() }
    }

    pub fn path(&self, relative: &[u8]) -> PathBuf {
        self.root.join(as_path(relative))
    }

    /// Of a path that a search has found.
    pub fn is_link(&self, path: &[u8]) -> bool {
        self.entries.get(path).is_some_and(|entry| entry.is_link)
    }

    /// Whether a path that a search has found is a link to something outside the job's folder.
    pub fn leads_out(&self, path: &[u8]) -> bool {
        let resolved = || Some((self.path(path).canonicalize().ok()?, self.root.canonicalize().ok()?));
        self.is_link(path) && resolved().is_none_or(|(target, root)| !target.starts_with(root))
    }

    /// Whether `folder` is, through a link, a folder that leads to it.
    fn loops(&self, folder: &[u8]) -> bool {
        let identity =
            |path: &[u8]| fs::metadata(self.path(path)).ok().map(|found| (found.dev(), found.ino()));
        let mut above = std::iter::successors(Some(folder), |path| (!path.is_empty()).then(|| parent(path)));
        let own = above.next().and_then(identity);
        above.any(|path| identity(path) == own)
    }
}

impl Tree for Disk {
    /// Follows links. Pipes, sockets and devices cannot travel, so they count as nothing.
    fn is_folder(&mut self, path: &[u8]) -> Option<bool> {
        if let Some(entry) = self.entries.get(path) {
            return Some(entry.is_folder);
        }
        let above = parent(path);
        let folder = match self.folders.get_mut(above) {
            Some(folder) => folder,
            None => self.folders.entry(above.to_vec()).or_default(),
        };
        folder.lookups = folder.lookups.saturating_add(1);
        if folder.lookups == LOOKUPS_BEFORE_LISTING && folder.names.is_none() {
            folder.names = list(&self.root.join(as_path(above)));
        }
        let name = &path[above.len() + usize::from(!above.is_empty())..];
        if folder.names.as_ref().is_some_and(|names| !names.contains(name)) {
            return None;
        }
        let itself = fs::symlink_metadata(self.path(path)).ok()?;
        let is_link = itself.is_symlink();
        let found = if is_link { fs::metadata(self.path(path)).ok()? } else { itself };
        let is_folder = (found.is_dir() || found.is_file()).then_some(found.is_dir())?;
        self.entries.insert(path.to_vec(), Entry { is_folder, is_link });
        Some(is_folder)
    }

    fn names(&mut self, folder: &[u8], prefix: &[u8]) -> Vec<Vec<u8>> {
        if self.folders.get(folder).is_none_or(|known| known.names.is_none()) {
            let names = if self.loops(folder) { Some(BTreeSet::new()) } else { list(&self.path(folder)) };
            self.folders.entry(folder.to_vec()).or_default().names = names;
        }
        let names = self.folders[folder].names.iter();
        let from =
            names.flat_map(|names| names.range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded)));
        from.take_while(|name| name.starts_with(prefix)).cloned().collect()
    }
}
