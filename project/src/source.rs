//! Answers a host's questions about one job's view. A path counts only if it can be reached from the root
//! through the listings that hosts are given, so no request can name anything else.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use flate2::Compression;
use flate2::write::DeflateEncoder;
use parking_lot::Mutex;
use potluck_proto::message::view::{Chunk, Entry, EntryKind, Version};
use potluck_proto::place::{is_within, join, split};
use potluck_proto::via::{AWAITED, Want};
use potluck_proto::{Hash, codec, limits};
use rustix::fs::{FileType, Statx};
use serde::de::DeserializeOwned;

use crate::disk;
use crate::reader::Reader;
use crate::scope::{Zone, shown};
use crate::snapshot::{Content, Item, Kind, Listing, Sharing, Snapshot, find, short};

/// Python writes these whenever it runs, and does without them.
const BYTECODE: &[u8] = b"__pycache__";

pub struct Source {
    sharing: Sharing,
    snapshot: Arc<Snapshot>,
    /// The file store, which holds the packs.
    store: PathBuf,
    /// Makes versions that only this node can work out.
    secret: [u8; 32],
    /// The folders outside the snapshot. Each is listed once, so that all hosts see the same.
    listed: Mutex<HashMap<BString, Arc<Listing>>>,
    /// With this, the project is on another machine, and nothing is read from this one's folders.
    mirror: Option<Box<dyn Mirror>>,
}

/// What [`Source::supply`] has given on the machine that has the project.
pub trait Mirror: Send + Sync {
    fn has(&self, want: &Want) -> bool;

    fn get(&self, want: &Want) -> Option<Vec<u8>>;
}

fn from_mirror<T: DeserializeOwned>(mirror: &dyn Mirror, want: Want) -> Result<T, String> {
    let (Want::Folder(path) | Want::Chunk(path, _)) = &want;
    let bytes = mirror.get(&want).ok_or_else(|| {
        format!("{} {AWAITED}", shown(&[&path[..], &b"/"[..usize::from(path.is_empty())]].concat()))
    })?;
    codec::decode(&bytes).map_err(|_| format!("the copy of {} is damaged", shown(path)))
}

/// A chunk's bytes, as they were at the submission.
pub struct Served {
    pub bytes: Vec<u8>,
    /// Large data files are seldom worth the time.
    may_shrink: bool,
}

impl Served {
    pub fn into_chunk(self) -> Chunk {
        let deflate = || {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&self.bytes).and_then(|()| encoder.finish()).ok()
        };
        match self.may_shrink.then(deflate).flatten() {
            Some(deflated) if deflated.len() < self.bytes.len() => Chunk::Deflated(deflated.into()),
            _ => Chunk::Plain(self.bytes.into()),
        }
    }
}

impl Source {
    pub fn new(sharing: Sharing, snapshot: Arc<Snapshot>, store: PathBuf, secret: [u8; 32]) -> Self {
        Self { sharing, snapshot, store, secret, listed: Mutex::default(), mirror: None }
    }

    pub fn mirrored(self, mirror: impl Mirror + 'static) -> Self {
        Self { mirror: Some(Box::new(mirror)), ..self }
    }

    /// Whether its mirror has yet to be given that.
    pub fn lacks(&self, want: &Want) -> bool {
        let is_needed = || match want {
            Want::Folder(path) if self.snapshot.folders.contains_key(path) => false,
            Want::Folder(path) => {
                path.is_empty() || self.item(path).is_ok_and(|item| item.kind == Kind::Folder)
            }
            Want::Chunk(path, index) => {
                self.live_size(path).is_some_and(|size| *index < size.div_ceil(limits::CHUNK_BYTES))
            }
        };
        self.mirror.as_ref().is_some_and(|mirror| is_needed() && !mirror.has(want))
    }

    /// Of a file that is read from its place, and not from the snapshot.
    pub fn live_size(&self, path: &[u8]) -> Option<u64> {
        let Kind::File { size, content: Content::Live, .. } = self.item(path).ok()?.kind else { return None };
        Some(size)
    }

    /// For a mirror, by the same rules as for a host. It may be a refusal.
    pub fn supply(&self, want: &Want) -> Vec<u8> {
        match want {
            Want::Folder(path) => codec::encode(&self.with_items(path, <[Item]>::to_vec)),
            Want::Chunk(path, index) => {
                codec::encode(&self.read(path, *index, || false).map(|served| BString::from(served.bytes)))
            }
        }
    }

    pub fn sharing(&self) -> &Sharing {
        &self.sharing
    }

    /// The folder's entries, and those of the nearest folders beneath it, up to about `ahead` more.
    pub fn list(&self, path: &[u8], ahead: usize) -> Result<Vec<(BString, Vec<Entry>)>, String> {
        let mut listings = vec![(BString::from(path), self.entries(path)?)];
        let (mut open, mut room) = (VecDeque::from([0]), ahead.min(limits::ENTRIES_AHEAD));
        while let Some(at) = open.pop_front() {
            let (parent, entries) = &listings[at];
            // In folders such as /usr/share, and in packages' tests, lies far more than any task uses.
            let goes_ahead = |folder: &BString| match self.sharing.scope.zone(folder) {
                Zone::Project(_) => true,
                _ if folder.ends_with(b"/test") || folder.ends_with(b"/tests") => false,
                zone => folder.find_iter("/").count() > if zone == Zone::System { 3 } else { 2 },
            };
            let inner = entries.iter().filter(|entry| entry.kind == EntryKind::Folder);
            for folder in Vec::from_iter(inner.map(|entry| join(parent, &entry.name)).filter(goes_ahead)) {
                if room == 0 {
                    return Ok(listings);
                } else if let Ok(entries) = self.entries(&folder)
                    && entries.len() < room
                {
                    room -= entries.len() + 1;
                    open.push_back(listings.len());
                    listings.push((folder, entries));
                }
            }
        }
        Ok(listings)
    }

    fn entries(&self, folder: &[u8]) -> Result<Vec<Entry>, String> {
        let entries = self
            .with_items(folder, |items| Vec::from_iter(items.iter().map(|item| self.entry(folder, item))))?;
        match entries.len() {
            ..=limits::ENTRIES_PER_FOLDER => Ok(entries),
            _ => Err(format!(
                "{} has over {} entries; part them into folders",
                shown(folder),
                limits::ENTRIES_PER_FOLDER
            )),
        }
    }

    fn entry(&self, folder: &[u8], item: &Item) -> Entry {
        let kind = match &item.kind {
            Kind::Folder => EntryKind::Folder,
            Kind::Link(target) => EntryKind::Link(target.clone()),
            // An empty file is never read, and a task that needs this one must find out.
            Kind::File { size, content: Content::Lost(_), .. } => {
                EntryKind::File { size: (*size).max(1), version: self.version(folder, item) }
            }
            Kind::File { size, .. } => EntryKind::File { size: *size, version: self.version(folder, item) },
        };
        let is_software = match item.kind {
            Kind::Folder => self.is_software(&join(folder, &item.name)),
            _ => !self.snapshot.folders.contains_key(folder.as_bstr()),
        };
        Entry { name: item.name.clone(), kind, mode: item.mode, times: item.times, is_software }
    }

    fn is_software(&self, path: &[u8]) -> bool {
        matches!(self.sharing.scope.zone(path), Zone::Software | Zone::System)
    }

    fn version(&self, folder: &[u8], item: &Item) -> Version {
        let mut hasher = blake3::Hasher::new_keyed(&self.secret);
        match &item.kind {
            Kind::File { content: Content::Packed { hash, .. }, .. } => hasher.update(hash),
            _ => hasher.update(&codec::encode(&(folder, item))),
        };
        short(hasher.finalize().as_bytes())
    }

    fn with_items<T>(&self, folder: &[u8], act: impl FnOnce(&[Item]) -> T) -> Result<T, String> {
        let known = self.snapshot.folders.get(folder.as_bstr());
        let listed = if known.is_none() { Some(self.listing(folder)?) } else { None };
        let listing = known.or(listed.as_deref()).expect("it is one of the two");
        listing.as_deref().map(act).map_err(String::clone)
    }

    fn item(&self, path: &[u8]) -> Result<Item, String> {
        let not_shared = || format!("{} is not shared", shown(path));
        if !path.starts_with(b"/") || path.len() > limits::PATH_BYTES {
            return Err(not_shared());
        }
        let (folder, name) = split(path);
        self.with_items(folder, |items| find(items, name).cloned())?.ok_or_else(not_shared)
    }

    /// Goes down from the root, as a path may have thousands of names.
    fn listing(&self, path: &[u8]) -> Result<Arc<Listing>, String> {
        let known = |folder: &[u8]| self.listed.lock().get(folder.as_bstr()).cloned();
        if let Some(listing) = known(path) {
            return Ok(listing);
        }
        let ends = path.find_iter("/").chain([path.len()]).map(|end| &path[..end]);
        for folder in ends.filter(|folder| !self.snapshot.folders.contains_key(folder.as_bstr())) {
            if known(folder).is_some() {
                continue;
            } else if !folder.is_empty() && self.item(folder)?.kind != Kind::Folder {
                return Err(format!("{} is not a folder", shown(folder)));
            }
            let listing = match &self.mirror {
                Some(mirror) => from_mirror(&**mirror, Want::Folder(folder.into()))?,
                None => self
                    .read_folder(folder)
                    .map_err(|cause| format!("cannot read the folder {}: {cause}", shown(folder))),
            };
            self.listed.lock().entry(folder.into()).or_insert(listing.into());
        }
        known(path).ok_or_else(|| format!("{} is not shared", shown(path)))
    }

    fn read_folder(&self, path: &[u8]) -> io::Result<Vec<Item>> {
        let (scope, folder) = (&self.sharing.scope, disk::reach_folder(path)?);
        let own = disk::stat(&folder, b"")?;
        let names = if path == b"/etc" || self.is_software(path) && self.may_read(path, &own) {
            disk::names(&folder)?
        } else if self.sharing.reader.may_enter(path, &own) {
            let beneath =
                scope.destinations().filter(|inner| inner.len() > path.len() && is_within(inner, path));
            let names = beneath.filter_map(|inner| inner[path.len() + 1..].split_str("/").next());
            names.map(BString::from).collect::<BTreeSet<_>>().into_iter().collect()
        } else {
            return Err(io::ErrorKind::PermissionDenied.into());
        };
        let mut items = Vec::with_capacity(names.len());
        for name in names {
            match self.read_item(&folder, &own, path, name) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                item => items.extend(item.ok().flatten()),
            }
        }
        Ok(items)
    }

    fn may_read(&self, path: &[u8], stat: &Statx) -> bool {
        let is_public =
            self.sharing.scope.zone(path) != Zone::System || Reader::Everyone.may_read(path, stat);
        is_public && self.sharing.reader.may_read(path, stat)
    }

    fn read_item(
        &self,
        folder: &OwnedFd,
        folder_stat: &Statx,
        folder_path: &[u8],
        name: BString,
    ) -> io::Result<Option<Item>> {
        let (scope, path) = (&self.sharing.scope, join(folder_path, &name));
        let zone = scope.zone(&path);
        if matches!(zone, Zone::Withheld(_)) {
            return Ok(None);
        }
        let stat = disk::stat(folder, &name)?;
        let kind = match disk::file_type(&stat) {
            FileType::Symlink => Kind::Link(disk::link_target(folder, &name)?),
            FileType::Directory if self.may_read(&path, &stat) || scope.leads_on(&path) => Kind::Folder,
            FileType::RegularFile if self.is_software(&path) && self.may_read(&path, &stat) => {
                let content = match self.has_changed(&stat, folder_stat) {
                    false => Content::Live,
                    true if split(folder_path).1 == BYTECODE => return Ok(None),
                    true => Content::Lost(changed(&path)),
                };
                Kind::File { size: stat.stx_size, inode: stat.stx_ino, content }
            }
            _ => return Ok(None),
        };
        Ok(Some(Item::new(name, &stat, kind)))
    }

    /// `uv` and conda link one file into many environments, and each new link changes its inode's time.
    fn has_changed(&self, file: &Statx, folder: &Statx) -> bool {
        let (taken, times) = (self.sharing.taken, disk::times(file));
        times.changed > taken
            && (file.stx_nlink == 1 || times.modified > taken || disk::times(folder).modified > taken)
    }

    /// One chunk of a file. `has_grown` tells whether the job's own tasks have appended to that path.
    pub fn read(&self, path: &[u8], index: u64, has_grown: impl FnOnce() -> bool) -> Result<Served, String> {
        let Item { kind: Kind::File { size, inode, content }, times, .. } = self.item(path)? else {
            return Err(format!("{} is not a file", shown(path)));
        };
        let start = index.saturating_mul(limits::CHUNK_BYTES).min(size);
        let mut bytes = vec![0; (size - start).min(limits::CHUNK_BYTES) as usize];
        let is_software = self.is_software(path);
        match content {
            Content::Lost(why) => return Err(why),
            Content::Packed { pack, offset, hash } => {
                let pack =
                    self.snapshot.packs.get(pack as usize).map(|pack| self.store.join(pack.hash.to_string()));
                let read = std::fs::File::open(pack.unwrap_or_default())
                    .and_then(|pack| pack.read_exact_at(&mut bytes, offset.saturating_add(start)));
                if read.is_err() || size <= limits::CHUNK_BYTES && short(&Hash::of(&bytes).0) != hash {
                    return Err(format!(
                        "the node's copy of {} is damaged; submit the job again",
                        shown(path)
                    ));
                }
            }
            Content::Live if let Some(mirror) = &self.mirror => {
                bytes = from_mirror::<Result<BString, String>>(&**mirror, Want::Chunk(path.into(), index))??
                    .into();
            }
            Content::Live => {
                let file = disk::open_file(path).map_err(|cause| match cause.kind() {
                    io::ErrorKind::PermissionDenied => format!("cannot read {}: {cause}", shown(path)),
                    _ => changed(path),
                })?;
                let read = file.read_exact_at(&mut bytes, start);
                // After the read, so that no write during it goes unseen.
                let now = disk::stat(&file, b"").map_err(|_| changed(path))?;
                let is_linked = is_software && now.stx_nlink > 1;
                let is_same = (now.stx_size, disk::times(&now).modified) == (size, times.modified)
                    && (is_linked || disk::times(&now).changed == times.changed);
                let is_whole = is_same || now.stx_size >= size && has_grown();
                if now.stx_ino != inode || !is_whole || !self.may_read(path, &now) {
                    return Err(changed(path));
                }
                read.map_err(|cause| format!("cannot read {}: {cause}", shown(path)))?;
            }
        }
        Ok(Served { bytes, may_shrink: is_software || size <= limits::CHUNK_BYTES })
    }

    /// Whether its file at `path` is also that of a snapshot which was `taken` at another time.
    pub fn check_same_at(&self, path: &[u8], taken: i64) -> Result<(), String> {
        let is_older = |item: Item| {
            item.times.modified <= taken && (item.times.changed <= taken || self.is_software(path))
        };
        if taken == self.sharing.taken || self.item(path).is_ok_and(is_older) {
            return Ok(());
        }
        Err(format!("{} has changed since an earlier call opened it", shown(path)))
    }

    /// The length of a chunk, without reading it.
    pub fn chunk_length(&self, path: &[u8], index: u64) -> Option<u64> {
        let Kind::File { size, .. } = self.item(path).ok()?.kind else { return None };
        Some(size.checked_sub(index.checked_mul(limits::CHUNK_BYTES)?)?.min(limits::CHUNK_BYTES))
    }
}

/// Ends the reason of an attempt that needed a file which its snapshot no longer has.
pub const OUTDATED: &str = "has changed since the job was submitted; submit it again";

fn changed(path: &[u8]) -> String {
    format!("{} {OUTDATED}", shown(path))
}
