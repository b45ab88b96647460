//! The part of a view that has been listed so far. An entry's number is its inode's.

use std::ops::Range;

use bstr::{BString, ByteSlice};
use potluck_proto::limits;
use potluck_proto::message::view::{Entry, EntryKind, EntryTimes};

use crate::upstream::Fault;

pub type Inode = u64;
pub const ROOT: Inode = 1;
const NAME_BYTES: usize = 255;

pub struct Node {
    pub entry: Entry,
    pub parent: Inode,
    /// Once the folder has been listed. They are in the order of their names.
    pub children: Option<Range<Inode>>,
    path_bytes: usize,
}

pub struct Tree {
    nodes: Vec<Node>,
    text_bytes: usize,
}

pub fn folder(name: &str, mode: u32) -> Entry {
    Entry {
        name: name.into(),
        kind: EntryKind::Folder,
        mode,
        times: EntryTimes::default(),
        is_software: false,
    }
}

impl Tree {
    pub fn new() -> Self {
        Self {
            nodes: vec![Node { entry: folder("", 0o755), parent: ROOT, children: None, path_bytes: 0 }],
            text_bytes: 0,
        }
    }

    pub fn get(&self, inode: Inode) -> Option<&Node> {
        self.nodes.get(usize::try_from(inode.checked_sub(ROOT)?).ok()?)
    }

    /// For an inode that this tree has given out.
    pub fn node(&self, inode: Inode) -> &Node {
        &self.nodes[(inode - ROOT) as usize]
    }

    pub fn child(&self, folder: Inode, name: &[u8]) -> Option<Inode> {
        let children = self.get(folder)?.children.clone()?;
        let nodes = &self.nodes[(children.start - ROOT) as usize..(children.end - ROOT) as usize];
        nodes
            .binary_search_by(|node| node.entry.name.as_slice().cmp(name))
            .ok()
            .map(|at| children.start + at as u64)
    }

    pub fn path(&self, mut inode: Inode) -> BString {
        let mut names = Vec::new();
        while inode != ROOT {
            names.extend([&self.node(inode).entry.name[..], b"/"]);
            inode = self.node(inode).parent;
        }
        names.into_iter().rev().flatten().copied().collect()
    }

    pub fn find(&self, path: &[u8]) -> Option<Inode> {
        path.split_str("/").skip(1).try_fold(ROOT, |folder, name| self.child(folder, name))
    }

    /// A folder keeps the first listing that it gets.
    pub fn fill(&mut self, folder: Inode, entries: Vec<Entry>) -> Result<(), Fault> {
        let Node { entry, children, path_bytes, .. } = self.node(folder);
        let (is_filled, path_bytes) = (entry.kind != EntryKind::Folder || children.is_some(), *path_bytes);
        if is_filled {
            return Ok(());
        } else if !entries.iter().all(is_sound) || !entries.is_sorted_by(|a, b| a.name < b.name) {
            return Err(Fault::nonsense());
        }
        let text = |entry: &Entry| {
            entry.name.len() + if let EntryKind::Link(target) = &entry.kind { target.len() } else { 0 }
        };
        self.text_bytes += entries.iter().map(text).sum::<usize>();
        if self.nodes.len() + entries.len() > limits::VIEW_ENTRIES
            || self.text_bytes > limits::VIEW_NAME_BYTES
        {
            return Err(Fault::Task(format!(
                "its tasks listed over {} files and folders on one host",
                limits::VIEW_ENTRIES
            )));
        } else if path_bytes > limits::PATH_BYTES {
            return Err(Fault::Task("it entered a folder that is nested too deeply to be shared".into()));
        }
        let first = self.nodes.len() as u64 + ROOT;
        self.nodes[(folder - ROOT) as usize].children = Some(first..first + entries.len() as u64);
        let node = |entry: Entry| Node {
            path_bytes: path_bytes + 1 + entry.name.len(),
            entry,
            parent: folder,
            children: None,
        };
        self.nodes.extend(entries.into_iter().map(node));
        Ok(())
    }
}

fn is_sound(Entry { name, kind, .. }: &Entry) -> bool {
    let is_plain = (1..=NAME_BYTES).contains(&name.len())
        && name.find_byteset(b"/\0").is_none()
        && !matches!(&name[..], b"." | b"..");
    is_plain
        && match kind {
            EntryKind::Link(target) => {
                (1..limits::PATH_BYTES).contains(&target.len()) && !target.contains(&0)
            }
            EntryKind::File { size, .. } => i64::try_from(*size).is_ok(),
            EntryKind::Folder => true,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_with_a_name_that_is_no_plain_one_or_is_repeated_is_refused() {
        let long = "x".repeat(256);
        for names in [&[".."][..], &["a/b"], &[""], &["a\0"], &[&long], &["a", "a"], &["b", "a"]] {
            let entries = names.iter().map(|name| folder(name, 0o755)).collect();
            assert_eq!(Tree::new().fill(ROOT, entries), Err(Fault::nonsense()), "{names:?}");
        }
    }

    #[test]
    fn folders_cannot_nest_without_end() {
        let (mut tree, mut inner) = (Tree::new(), ROOT);
        while tree.fill(inner, vec![folder("d", 0o755)]).is_ok() {
            inner = tree.child(inner, b"d").unwrap();
        }
        assert_eq!(tree.path(inner).len(), limits::PATH_BYTES + 2);
        assert_eq!(tree.find(&tree.path(inner)), Some(inner));
    }
}
