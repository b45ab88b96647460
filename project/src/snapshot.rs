//! The project as it was when a job was submitted. These types are stored as they are, so a later release
//! adds to them in types of its own.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use potluck_proto::message::view::{EntryTimes, Version};
use potluck_proto::place::{as_path, is_within, join, split};
use potluck_proto::{Attributes, Blob, CARRIED_MODE};
use rustix::fs::Statx;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::reader::Reader;
use crate::scope::{Scope, Zone};

/// What a job keeps of its project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    pub scope: Scope,
    pub reader: Reader,
    /// In nanoseconds since 1970.
    pub taken: i64,
    /// The encoded [`Snapshot`], and then its packs. There are none until the node has taken it.
    pub blobs: Vec<Blob>,
    /// The file that `share` wrote, unless it is shared for this job alone.
    pub record: Option<BString>,
    /// Tasks on the submitting machine run in the real folder.
    pub has_no_view_here: bool,
}

impl Sharing {
    /// As a client asks for it. The node fills in the rest.
    pub fn of(scope: Scope, record: Option<BString>) -> Self {
        Self { scope, reader: Reader::Everyone, taken: 0, blobs: Vec::new(), record, has_no_view_here: false }
    }

    /// Whether `unshare` has removed its record. A node that may not look there is told to cancel the job.
    pub fn has_ended(&self) -> bool {
        self.record
            .as_ref()
            .is_some_and(|record| as_path(record).try_exists().is_ok_and(|is_there| !is_there))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// By absolute path. Software within the project is not here, and is listed when a host asks.
    pub(crate) folders: BTreeMap<BString, Listing>,
    /// Each holds the content of many small files, end to end.
    pub packs: Vec<Blob>,
}

/// Sorted by name, or else why it could not be read.
pub(crate) type Listing = Result<Vec<Item>, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub name: BString,
    pub mode: u32,
    pub times: EntryTimes,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Folder,
    Link(BString),
    File { size: u64, inode: u64, content: Content },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content {
    Packed {
        pack: u32,
        offset: u64,
        hash: Version,
    },
    /// It is read from the file itself, for as long as that stays the same.
    Live,
    /// Why a task that needs it must fail.
    Lost(String),
}

impl Item {
    pub fn new(name: BString, stat: &Statx, kind: Kind) -> Self {
        Self { name, mode: u32::from(stat.stx_mode) & CARRIED_MODE, times: disk::times(stat), kind }
    }
}

pub(crate) fn find<'a>(items: &'a [Item], name: &[u8]) -> Option<&'a Item> {
    items.binary_search_by(|item| item.name.as_slice().cmp(name)).ok().map(|at| &items[at])
}

pub(crate) fn short(hash: &[u8; 32]) -> Version {
    std::array::from_fn(|index| hash[index])
}

/// What an earlier job did at one path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Inherited {
    File {
        blob: Blob,
        executable: bool,
    },
    Folder,
    Link(BString),
    Deleted,
    /// Why it cannot be passed on.
    Lost(String),
}

impl Snapshot {
    /// The size and the path of each file that it has not copied, the smallest first.
    pub fn live_files(&self) -> Vec<(u64, BString)> {
        let items = self
            .folders
            .iter()
            .flat_map(|(folder, items)| items.iter().flatten().map(move |item| (folder, item)));
        let live = items.filter_map(|(folder, item)| match item.kind {
            Kind::File { size, content: Content::Live, .. } => Some((size, join(folder, &item.name))),
            _ => None,
        });
        std::collections::BTreeSet::from_iter(live).into_iter().collect()
    }

    /// Makes it as it would be with that change delivered. A path outside the project is left alone.
    pub fn inherit(
        &mut self,
        scope: &Scope,
        path: &[u8],
        change: Inherited,
        attributes: Attributes,
        umask: u32,
    ) {
        let (folder, name) = split(path);
        if !matches!(scope.zone(path), Zone::Project(root) if root < path.len()) {
            return;
        } else if !self.folders.contains_key(folder.as_bstr()) && !matches!(change, Inherited::Deleted) {
            self.inherit(scope, folder, Inherited::Folder, Attributes { mode: None, ..attributes }, umask);
        }
        if let Inherited::Folder = change {
            self.folders.entry(path.into()).or_insert(Ok(Vec::new()));
        } else if self.folders.contains_key(path.as_bstr()) {
            self.folders.retain(|inner, _| !is_within(inner, path));
        }
        let file = |size, content| Kind::File { size, inode: 0, content };
        let (kind, usual_mode) = match change {
            Inherited::Deleted => (None, 0),
            Inherited::Folder => (Some(Kind::Folder), 0o777),
            Inherited::Link(target) => (Some(Kind::Link(target)), 0o777),
            Inherited::Lost(why) => (Some(file(1, Content::Lost(why))), 0o666),
            Inherited::File { blob, executable } => {
                let content =
                    Content::Packed { pack: self.packs.len() as u32, offset: 0, hash: short(&blob.hash.0) };
                self.packs.push(blob);
                (Some(file(blob.size, content)), if executable { 0o777 } else { 0o666 })
            }
        };
        let Some(Ok(items)) = self.folders.get_mut(folder.as_bstr()) else { return };
        let date = attributes.date().unwrap_or_default();
        let times = EntryTimes { modified: date, changed: date, created: None };
        let mode = attributes.mode.or(find(items, name).map(|old| old.mode)).unwrap_or(usual_mode & !umask)
            & CARRIED_MODE;
        let item = kind.map(|kind| Item { name: name.into(), mode, times, kind });
        let at = items.partition_point(|item| item.name.as_slice() < name);
        let replaced = usize::from(items.get(at).is_some_and(|item| item.name == name));
        items.splice(at..at + replaced, item);
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::{Hash, codec};

    use super::*;

    /// Jobs keep their snapshots, so another layout needs a migration, and not another number here.
    #[test]
    fn the_stored_layout_is_that_of_release_0_1_1() {
        let times = EntryTimes { modified: 1, changed: 2, created: Some(3) };
        let contents = [
            Content::Packed { pack: 4, offset: 5, hash: [6; 16] },
            Content::Live,
            Content::Lost("why".into()),
        ];
        let files = contents.map(|content| Kind::File { size: 7, inode: 8, content });
        let kinds = [Kind::Folder, Kind::Link("to".into())].into_iter().chain(files);
        let items = kinds.map(|kind| Item { name: "a".into(), mode: 0o640, times, kind }).collect();
        let folders = [("/p".into(), Ok(items)), ("/p/a".into(), Err("shut".into()))].into();
        let snapshot = Snapshot { folders, packs: vec![Blob { hash: Hash([9; 32]), size: 10 }] };
        assert_eq!(codec::digest(&snapshot), 8_736_712_660_998_821_868);
    }
}
