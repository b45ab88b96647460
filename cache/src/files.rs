//! What is at a path now, for the three kinds of files that a task can see: its inputs, the view of its shared
//! project, and this machine's own. A path counts only if no link lies on the way.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use potluck_project::Source;
use potluck_proto::message::view::{self, EntryKind};
use potluck_proto::place::{as_bytes, as_path, join, split, upwards};
use potluck_proto::{Blob, CARRIED_MODE, FileTime, InputKind, Task, codec, limits};
use potluck_resources::blobs::BlobStore;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Missing,
    Folder,
    Link(BString),
    File {
        mode: u32,
        size: u64,
        modified: Option<i64>,
    },
    /// A socket, a pipe or a device.
    Special,
}

#[derive(Clone)]
pub struct Entry {
    pub kind: Kind,
    /// When it last changed in any way. Nothing if it comes from a snapshot, which cannot.
    pub changed: Option<i64>,
    /// Of a file. Any other content has another.
    pub stamp: Vec<u8>,
}

impl Entry {
    fn of(kind: Kind) -> Self {
        Self { kind, changed: None, stamp: Vec::new() }
    }
}

/// A folder's names, each with a letter for its kind.
pub type Names = BTreeSet<(BString, u8)>;

pub trait Files {
    fn entry(&self, path: &[u8]) -> io::Result<Entry>;

    /// Call it only for a folder.
    fn names(&self, path: &[u8]) -> io::Result<Names>;

    /// Hands over a file's content in pieces. It fails if that is not the content that `entry` stands for.
    fn read(&self, path: &[u8], entry: &Entry, take: &mut dyn FnMut(&[u8])) -> io::Result<()>;
}

fn in_pieces(file: &File, take: &mut dyn FnMut(&[u8])) -> io::Result<()> {
    let mut piece = Vec::new();
    while file.take(limits::CHUNK_BYTES).read_to_end(&mut piece)? > 0 {
        take(&piece);
        piece.clear();
    }
    Ok(())
}

/// A plain task's folder at its start. Its paths begin with `.`.
pub struct Inputs<'a> {
    by_path: BTreeMap<BString, (Kind, Option<Blob>)>,
    store: &'a BlobStore,
}

impl<'a> Inputs<'a> {
    pub fn of(task: &Task, store: &'a BlobStore) -> Self {
        let mut by_path = BTreeMap::from([(".".into(), (Kind::Folder, None))]);
        for (index, input) in task.inputs.iter().enumerate() {
            let path = join(b".", input.path.as_bytes());
            by_path.extend(
                upwards(&path).filter(|it| !it.is_empty()).map(|it| (it.into(), (Kind::Folder, None))),
            );
            if let InputKind::File { blob, executable } = input.kind {
                let attributes =
                    task.details.as_ref().and_then(|it| it.inputs.get(index).copied()).unwrap_or_default();
                let mode = attributes.mode.unwrap_or(if executable { 0o755 } else { 0o644 });
                by_path.insert(
                    path,
                    (Kind::File { mode, size: blob.size, modified: attributes.date() }, Some(blob)),
                );
            }
        }
        Self { by_path, store }
    }

    pub fn blob(&self, path: &[u8]) -> Option<Blob> {
        self.by_path.get(path.as_bstr())?.1
    }
}

impl Files for Inputs<'_> {
    fn entry(&self, path: &[u8]) -> io::Result<Entry> {
        let Some((kind, blob)) = self.by_path.get(path.as_bstr()) else {
            return Ok(Entry::of(Kind::Missing));
        };
        Ok(Entry { stamp: codec::encode(blob), ..Entry::of(kind.clone()) })
    }

    fn names(&self, path: &[u8]) -> io::Result<Names> {
        let start = join(path, b"");
        let beneath = self.by_path.range(start.clone()..).take_while(|(inner, _)| inner.starts_with(&start));
        let own = beneath.filter(|(inner, _)| split(inner).0 == path);
        Ok(own
            .map(|(inner, (_, blob))| (split(inner).1.into(), if blob.is_some() { b'f' } else { b'd' }))
            .collect())
    }

    fn read(&self, path: &[u8], _: &Entry, take: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        in_pieces(&self.store.open(self.blob(path).ok_or(io::ErrorKind::NotFound)?.hash)?, take)
    }
}

/// A shared project as its hosts are shown it.
pub struct View<'a> {
    source: &'a Source,
    listings: RefCell<HashMap<BString, Rc<Vec<view::Entry>>>>,
}

impl<'a> View<'a> {
    pub fn of(source: &'a Source) -> Self {
        Self { source, listings: RefCell::default() }
    }

    /// Empty if there is no folder.
    fn listing(&self, path: &[u8]) -> io::Result<Rc<Vec<view::Entry>>> {
        if let Some(known) = self.listings.borrow().get(path.as_bstr()) {
            return Ok(known.clone());
        }
        let listing = Rc::new(match self.entry(path)?.kind {
            Kind::Folder => self.source.list(path, 0).map_err(io::Error::other)?.swap_remove(0).1,
            _ => Vec::new(),
        });
        self.listings.borrow_mut().insert(path.into(), listing.clone());
        Ok(listing)
    }
}

impl Files for View<'_> {
    fn entry(&self, path: &[u8]) -> io::Result<Entry> {
        if path.is_empty() {
            return Ok(Entry::of(Kind::Folder));
        }
        let (folder, name) = split(path);
        let listing = self.listing(folder)?;
        let Ok(at) = listing.binary_search_by(|entry| entry.name.as_slice().cmp(name)) else {
            return Ok(Entry::of(Kind::Missing));
        };
        let view::Entry { kind, mode, times, is_software, .. } = &listing[at];
        let (kind, stamp) = match kind {
            EntryKind::Folder => (Kind::Folder, Vec::new()),
            EntryKind::Link(target) => (Kind::Link(target.clone()), Vec::new()),
            &EntryKind::File { size, version } => {
                (Kind::File { mode: *mode, size, modified: Some(times.modified) }, version.into())
            }
        };
        Ok(Entry { kind, stamp, changed: is_software.then_some(times.changed) })
    }

    fn names(&self, path: &[u8]) -> io::Result<Names> {
        let letter = |kind: &EntryKind| match kind {
            EntryKind::File { .. } => b'f',
            EntryKind::Folder => b'd',
            EntryKind::Link(_) => b'l',
        };
        Ok(self.listing(path)?.iter().map(|entry| (entry.name.clone(), letter(&entry.kind))).collect())
    }

    fn read(&self, path: &[u8], entry: &Entry, take: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let Kind::File { size, .. } = entry.kind else { return Err(io::ErrorKind::NotFound.into()) };
        (0..size.div_ceil(limits::CHUNK_BYTES))
            .try_for_each(|index| self.source.read(path, index, || false).map(|served| take(&served.bytes)))
            .map_err(io::Error::other)
    }
}

/// This machine's files, with the node's rights.
#[derive(Default)]
pub struct Disk {
    /// Whether each is a folder that no link leads to.
    folders: RefCell<HashMap<BString, bool>>,
}

impl Disk {
    fn is_folder(&self, path: &[u8]) -> io::Result<bool> {
        if let Some(known) = self.folders.borrow().get(path.as_bstr()) {
            return Ok(*known);
        }
        let is_folder = self.entry(path)?.kind == Kind::Folder;
        self.folders.borrow_mut().insert(path.into(), is_folder);
        Ok(is_folder)
    }
}

fn stamp(found: &fs::Metadata) -> Vec<u8> {
    let times = (found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec());
    codec::encode(&(found.dev(), found.ino(), found.len(), times))
}

impl Files for Disk {
    fn entry(&self, path: &[u8]) -> io::Result<Entry> {
        use io::ErrorKind::{InvalidFilename, NotFound, PermissionDenied};
        if !path.is_empty() && !self.is_folder(split(path).0)? {
            return Ok(Entry::of(Kind::Missing));
        }
        let found = match as_path(path).symlink_metadata() {
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied | InvalidFilename) => {
                return Ok(Entry::of(Kind::Missing));
            }
            found => found?,
        };
        let kind = match found.file_type() {
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Link(as_bytes(&fs::read_link(as_path(path))?).into()),
            kind if kind.is_file() => Kind::File {
                mode: found.mode() & CARRIED_MODE,
                size: found.len(),
                modified: FileTime::nanoseconds(found.mtime(), found.mtime_nsec()),
            },
            _ => Kind::Special,
        };
        Ok(Entry {
            kind,
            changed: FileTime::nanoseconds(found.ctime(), found.ctime_nsec()),
            stamp: stamp(&found),
        })
    }

    fn names(&self, path: &[u8]) -> io::Result<Names> {
        let named = |entry: io::Result<fs::DirEntry>| {
            let (name, kind) = entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))?;
            let letter = if kind.is_dir() {
                b'd'
            } else if kind.is_symlink() {
                b'l'
            } else {
                b'f'
            };
            Ok((name.as_encoded_bytes().into(), letter))
        };
        fs::read_dir(as_path(path))?.map(named).collect()
    }

    fn read(&self, path: &[u8], entry: &Entry, take: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let file = match File::open(as_path(path)) {
            // The task could not read it either, and its mode is among the facts.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            file => file?,
        };
        in_pieces(&file, take)?;
        if stamp(&file.metadata()?) == entry.stamp {
            Ok(())
        } else {
            Err(io::Error::other("it is being changed"))
        }
    }
}
