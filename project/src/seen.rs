//! What a job's tasks could see at a path, and whether it is still there.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use potluck_proto::place::{as_bytes, join, split};
use potluck_proto::{Blob, FileTime, Hash};

use crate::snapshot::{Content, Item, Kind, Snapshot, find, short};

#[derive(Clone, Copy)]
pub struct Seen<'a>(&'a Item);

impl Snapshot {
    pub fn seen(&self, path: &[u8]) -> Option<Seen<'_>> {
        let (folder, name) = split(path);
        find(self.folders.get(folder.as_bstr())?.as_deref().ok()?, name).map(Seen)
    }

    /// Whether tasks could see into a folder of the project's there.
    pub fn has_folder(&self, path: &[u8]) -> bool {
        self.folders.contains_key(path.as_bstr())
    }

    /// The path and all beneath it, each before its folder. Software is left out.
    pub fn subtree(&self, path: &[u8]) -> Vec<(BString, Seen<'_>)> {
        let (mut found, mut open) =
            (Vec::new(), Vec::from_iter(self.seen(path).map(|seen| (BString::from(path), seen))));
        while let Some((path, seen)) = open.pop() {
            let inner = self.folders.get(&path).into_iter().flatten().flatten();
            open.extend(inner.map(|item| (join(&path, &item.name), Seen(item))));
            if !seen.is_folder() || self.has_folder(&path) {
                found.push((path, seen));
            }
        }
        found.reverse();
        found
    }

    /// Those in the project and its other folders.
    pub fn links(&self) -> impl Iterator<Item = BString> {
        self.folders.iter().flat_map(|(folder, items)| {
            items
                .iter()
                .flatten()
                .filter(|item| matches!(item.kind, Kind::Link(_)))
                .map(|link| join(folder, &link.name))
        })
    }

    /// The bytes of a file that was copied at the submission. `store` holds the packs.
    pub fn content(&self, seen: Seen, store: &Path) -> Option<io::Result<impl Read + use<>>> {
        let Kind::File { size, content: Content::Packed { pack, offset, .. }, .. } = seen.0.kind else {
            return None;
        };
        let opened = File::open(store.join(self.packs.get(pack as usize)?.hash.to_string()));
        Some(opened.and_then(|mut pack| pack.seek(SeekFrom::Start(offset)).map(|_| pack.take(size))))
    }
}

impl Seen<'_> {
    pub fn is_folder(self) -> bool {
        self.0.kind == Kind::Folder
    }

    pub fn size(self) -> u64 {
        if let Kind::File { size, .. } = self.0.kind { size } else { 0 }
    }

    pub fn is_executable(self) -> bool {
        self.0.mode & 0o100 != 0
    }

    /// False for a large file, whose content is not known.
    pub fn has_content(self, blob: Blob) -> bool {
        matches!(&self.0.kind, Kind::File { content: Content::Packed { hash, .. }, .. } if *hash == short(&blob.hash.0))
    }

    /// Of two snapshots.
    pub fn is_same_as(self, other: Seen) -> bool {
        match (&self.0.kind, &other.0.kind) {
            (
                Kind::File { content: Content::Packed { hash, .. }, .. },
                Kind::File { content: Content::Packed { hash: other, .. }, .. },
            ) => hash == other,
            _ => self.0 == other.0,
        }
    }

    /// Whether nobody has touched it since the snapshot was `taken`. `found` is what is at `path` now.
    pub fn is_untouched(self, path: &Path, found: &Metadata, taken: i64) -> bool {
        let modified = FileTime::nanoseconds(found.mtime(), found.mtime_nsec());
        let changed = FileTime::nanoseconds(found.ctime(), found.ctime_nsec());
        match &self.0.kind {
            Kind::Folder => found.is_dir(),
            Kind::Link(target) => fs::read_link(path).is_ok_and(|now| as_bytes(&now) == target),
            _ if !found.is_file() => false,
            // An earlier job's output, which may or may not have been delivered by now.
            Kind::File { inode: 0, size, .. } => {
                let hash = || {
                    Some(Hash::from(
                        blake3::Hasher::new().update_reader(File::open(path).ok()?).ok()?.finalize(),
                    ))
                };
                changed.is_some_and(|changed| changed < taken)
                    || found.len() == *size
                        && hash().is_some_and(|hash| self.has_content(Blob { hash, size: *size }))
            }
            Kind::File { inode, size, .. } => {
                let times = self.0.times;
                (found.ino(), found.len(), modified, changed)
                    == (*inode, *size, Some(times.modified), Some(times.changed))
            }
        }
    }
}
