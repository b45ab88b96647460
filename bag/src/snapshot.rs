//! The files that a job's tasks name, as they were when it was submitted, and the search that finds
//! a task's share of them. The same search runs on the disk to take the snapshot.

use std::collections::BTreeMap;
use std::ops::Bound;

use bstr::ByteSlice;
use potluck_proto::{Blob, InputKind};
use serde::{Deserialize, Serialize};

use crate::glob::{Glob, Step};

/// Paths are relative and tidy. The empty one is the job's folder.
pub trait Tree {
    /// `None` if nothing is there.
    fn is_folder(&mut self, path: &[u8]) -> Option<bool>;

    /// The names in `folder` that begin with `prefix`.
    fn names(&mut self, folder: &[u8], prefix: &[u8]) -> Vec<Vec<u8>>;

    /// The names in `folder` that match `step`, and perhaps others.
    fn likely_names(&mut self, folder: &[u8], step: Step) -> Vec<Vec<u8>> {
        self.names(folder, &step.prefix())
    }
}

#[derive(Debug, Default)]
pub struct Found {
    /// Those that lead towards a match, whether or not there is one, and those that match.
    pub folders: Vec<Vec<u8>>,
    pub matches: Vec<Vec<u8>>,
    /// The folders and files that were reached with no wildcard.
    pub named: Vec<Vec<u8>>,
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

pub fn parent(path: &[u8]) -> &[u8] {
    &path[..path.rfind_byte(b'/').unwrap_or(0)]
}

/// The folders that lead to `path`, the nearest first, without the job's own.
pub fn folders_above(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(parent(path)), |folder| Some(parent(folder))).take_while(|it| !it.is_empty())
}

pub fn search(tree: &mut impl Tree, glob: &Glob) -> Found {
    let mut found = Found::default();
    if glob.is_absolute() {
        return found;
    }
    let mut folders = vec![Vec::new()];
    let (mut files, mut is_named) = (Vec::new(), true);
    for step in glob.steps() {
        files.clear();
        let mut open = std::mem::take(&mut folders);
        while let Some(folder) = open.pop() {
            if step.is_parent() {
                folders.extend((!folder.is_empty()).then(|| parent(&folder).to_vec()));
                continue;
            }
            for path in candidates(tree, &folder, step) {
                match tree.is_folder(&path) {
                    None => {}
                    Some(false) => files.push(path),
                    Some(true) if step.is_any_depth() => open.push(path),
                    Some(true) => folders.push(path),
                }
            }
            if step.is_any_depth() {
                folders.push(folder);
            }
        }
        is_named &= !step.is_wild();
        if is_named {
            found.named.extend(folders.iter().chain(&files).cloned());
        }
        found.folders.extend(folders.iter().filter(|folder| !folder.is_empty()).cloned());
    }
    found.matches = files;
    found.matches.append(&mut folders);
    found
}

fn candidates(tree: &mut impl Tree, folder: &[u8], step: Step) -> Vec<Vec<u8>> {
    if !step.is_wild() {
        return vec![join(folder, &step.text())];
    }
    let names = tree.likely_names(folder, step);
    names.iter().filter(|name| step.matches(name)).map(|name| join(folder, name)).collect()
}

/// Holds every folder that leads to one of its entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot(pub BTreeMap<Vec<u8>, InputKind>);

impl Snapshot {
    fn starting_with(&self, prefix: Vec<u8>) -> impl Iterator<Item = (&[u8], InputKind)> {
        let from = self.0.range::<[u8], _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        from.take_while(move |(path, _)| path.starts_with(&prefix)).map(|(path, kind)| (&path[..], *kind))
    }

    pub fn entry(&self, path: &[u8]) -> Option<(&[u8], InputKind)> {
        self.0.get_key_value(path).map(|(path, kind)| (&path[..], *kind))
    }

    /// The entry at `path` and all beneath it.
    pub fn subtree(&self, path: &[u8]) -> impl Iterator<Item = (&[u8], InputKind)> + use<'_> {
        self.entry(path).into_iter().chain(self.starting_with(join(path, b"")))
    }

    pub fn files(&self) -> impl Iterator<Item = (&[u8], Blob)> {
        self.0.iter().filter_map(|(path, kind)| match kind {
            InputKind::File { blob, .. } => Some((&path[..], *blob)),
            InputKind::Folder => None,
        })
    }
}

impl Tree for &Snapshot {
    fn is_folder(&mut self, path: &[u8]) -> Option<bool> {
        self.0.get(path).map(|kind| *kind == InputKind::Folder)
    }

    fn names(&mut self, folder: &[u8], prefix: &[u8]) -> Vec<Vec<u8>> {
        let (start, prefixed) = (join(folder, b"").len(), join(folder, prefix));
        let (mut names, mut from) = (Vec::new(), prefixed.clone());
        loop {
            let rest = self.0.range::<[u8], _>((Bound::Included(&from[..]), Bound::Unbounded));
            let mut paths = rest.map(|(path, _)| path).take_while(|path| path.starts_with(&prefixed));
            let deeper = paths.find_map(|path| {
                let slash = path[start..].find_byte(b'/');
                names.extend(slash.is_none().then(|| path[start..].to_vec()));
                slash.map(|slash| &path[..start + slash])
            });
            // A folder may hold far more than its parent does, so all beneath it is passed in one step.
            let Some(inner) = deeper else { return names };
            from = [inner, &[b'/' + 1]].concat();
        }
    }
}
