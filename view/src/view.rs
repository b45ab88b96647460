//! One job's view on one host, which all its tasks there share.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use bstr::BString;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use potluck_proto::message::view::{Answer, Ask, Entry, EntryKind, Version};
use potluck_proto::{NodeId, limits};

use crate::ahead::{self, Streaks};
use crate::cache::{ChunkCache, ChunkId};
use crate::chunks::{Chunks, Wanted};
use crate::lender::Lender;
use crate::tree::{self, Inode, ROOT, Tree};
use crate::upstream::{Buyer, Fault, Patience, Upstream};

/// The launcher mounts the host's own on these.
const MOUNT_POINTS: [&str; 4] = ["dev", "potluck", "proc", "sys"];
const TEMPORARY: &str = "tmp";
const NOTE_PATIENCE: Duration = Duration::from_secs(2);

pub struct ViewSetup {
    pub buyer: NodeId,
    /// When the job was submitted, by the buyer's clock.
    pub taken: i64,
    pub upstream: Box<dyn Upstream>,
    pub cache: Arc<ChunkCache>,
    /// Whether the buyer is this very node.
    pub is_own: bool,
    /// The host's files that stand in `/etc`, by name: its users and its network settings.
    pub host_settings: BTreeMap<String, Vec<u8>>,
}

pub struct View {
    buyer: NodeId,
    tree: RwLock<Tree>,
    chunks: Arc<Chunks>,
    streaks: Mutex<Streaks>,
    host_settings: BTreeMap<String, Vec<u8>>,
    /// When the job was submitted, and how far this machine's clock was short of that when the view began.
    taken: i64,
    lag: i64,
    read: Mutex<ReadChunks>,
    is_closed: Arc<AtomicBool>,
}

#[derive(Default)]
struct ReadChunks {
    all: HashSet<(Inode, u64)>,
    /// Those that came from the cache, and that the buyer has not been told of.
    unnoted: Vec<(Inode, u64)>,
}

impl Drop for View {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }
}

impl View {
    pub fn new(ViewSetup { buyer, taken, upstream, cache, is_own, host_settings }: ViewSetup) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        Self {
            buyer,
            tree: Tree::new().into(),
            chunks: Chunks::new(Buyer::new(upstream), cache, !is_own).into(),
            streaks: Mutex::default(),
            host_settings,
            taken,
            lag: taken.saturating_sub(now).max(0),
            read: Mutex::default(),
            is_closed: Arc::default(),
        }
    }

    pub(crate) fn tree(&self) -> RwLockReadGuard<'_, Tree> {
        self.tree.read()
    }

    /// On a host whose clock is behind, the latest times are pressed together, in their order, so that all
    /// that a task writes is newer.
    pub(crate) fn local_time(&self, time: i64) -> i64 {
        let age = self.taken.saturating_sub(time);
        if (0..self.lag.saturating_mul(2)).contains(&age) { self.taken - self.lag - age / 2 } else { time }
    }

    /// The reverse, for a time that a task has copied from one file to another.
    pub fn buyers_time(&self, time: i64) -> i64 {
        let age = (self.taken - self.lag).saturating_sub(time);
        if (0..self.lag).contains(&age) { self.taken.saturating_sub(age.saturating_mul(2)) } else { time }
    }

    /// The inodes in a folder, which it lists if need be. The root's is 1.
    pub fn entries(&self, folder: Inode, patience: &Patience) -> Result<Range<Inode>, Fault> {
        self.list(folder, patience)?;
        Ok(self.tree().get(folder).and_then(|node| node.children.clone()).unwrap_or_default())
    }

    /// Makes sure that the folder has been listed.
    pub(crate) fn list(&self, folder: Inode, patience: &Patience) -> Result<(), Fault> {
        let tree = self.tree();
        if tree.get(folder).is_none_or(|node| node.children.is_some() || node.entry.kind != EntryKind::Folder)
        {
            return Ok(());
        }
        let path = tree.path(folder);
        drop(tree);
        let ahead = if self.chunks.buyer.is_far() { limits::ENTRIES_AHEAD as u32 } else { 0 };
        let listings = match self.chunks.buyer.ask(&Ask::List { path: path.clone(), ahead }, patience)? {
            Answer::Listings(listings) if listings.first().is_some_and(|(first, _)| *first == path) => {
                listings
            }
            _ => return Err(Fault::nonsense()),
        };
        let mut tree = self.tree.write();
        for (path, mut entries) in listings {
            let has_temporary = !path.is_empty() || entries.iter().any(|entry| entry.name == TEMPORARY);
            entries.extend((!has_temporary).then(|| tree::folder(TEMPORARY, 0o1777)));
            if let Some(inode) = tree.find(&path) {
                tree.fill(inode, self.with_hosts_own(&path, entries))?;
            }
            if path.is_empty() {
                for folder in MOUNT_POINTS.into_iter().chain((!has_temporary).then_some(TEMPORARY)) {
                    let inode = tree.child(ROOT, folder.as_bytes()).ok_or_else(Fault::nonsense)?;
                    tree.fill(inode, Vec::new())?;
                }
            }
        }
        Ok(())
    }

    fn with_hosts_own(&self, path: &[u8], entries: Vec<Entry>) -> Vec<Entry> {
        let setting = |(name, bytes): (&String, &Vec<u8>)| {
            let kind = EntryKind::File { size: bytes.len() as u64, version: Version::default() };
            Entry { kind, is_software: true, ..tree::folder(name, 0o644) }
        };
        let own: Vec<Entry> = match path {
            b"" => MOUNT_POINTS.map(|name| tree::folder(name, 0o755)).into(),
            b"/etc" => self.host_settings.iter().map(setting).collect(),
            _ => return entries,
        };
        let by_name: BTreeMap<_, _> =
            entries.into_iter().chain(own).map(|entry| (entry.name.clone(), entry)).collect();
        by_name.into_values().collect()
    }

    fn wanted(&self, tree: &Tree, file: Inode, index: u64) -> Option<Wanted> {
        let EntryKind::File { size, version } = tree.get(file)?.entry.kind else { return None };
        let length = size.checked_sub(index.checked_mul(limits::CHUNK_BYTES)?).filter(|left| *left > 0)?;
        let id = ChunkId { buyer: self.buyer, version, index };
        Some(Wanted { id, path: tree.path(file), length: length.min(limits::CHUNK_BYTES) as usize })
    }

    /// Fewer than `size` bytes only at the file's end.
    pub fn read(&self, file: Inode, offset: u64, size: usize, patience: &Patience) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::with_capacity(size);
        while bytes.len() < size {
            let at = offset.saturating_add(bytes.len() as u64);
            let (index, within) = (at / limits::CHUNK_BYTES, (at % limits::CHUNK_BYTES) as usize);
            let Some(wanted) = self.wanted(&self.tree(), file, index).filter(|wanted| within < wanted.length)
            else {
                break;
            };
            let setting = wanted
                .path
                .strip_prefix(b"/etc/")
                .and_then(|name| self.host_settings.get(str::from_utf8(name).ok()?));
            let fetched;
            let chunk = match setting {
                Some(setting) => &setting[(index * limits::CHUNK_BYTES) as usize..][..wanted.length],
                None => {
                    self.read_ahead(file, index);
                    let was_here = self.chunks.cache.has(wanted.id);
                    fetched = self.chunks.get(&wanted, || self.neighbours(file), patience)?;
                    let mut read = self.read.lock();
                    if read.all.insert((file, index)) && was_here {
                        read.unnoted.push((file, index));
                    }
                    &fetched[..]
                }
            };
            bytes.extend(&chunk[within..chunk.len().min(within + size - bytes.len())]);
        }
        Ok(bytes)
    }

    fn neighbours(&self, file: Inode) -> Vec<Wanted> {
        if !self.chunks.buyer.is_far() {
            return Vec::new();
        }
        let tree = self.tree();
        let is_lacking = |inode| {
            self.wanted(&tree, inode, 0).is_some_and(|first| !self.chunks.is_here_or_coming(first.id))
        };
        let files = ahead::neighbours(&tree, file, is_lacking);
        let tree = &*tree;
        files
            .into_iter()
            .flat_map(|inode| (0..).map_while(move |index| self.wanted(tree, inode, index)))
            .collect()
    }

    fn read_ahead(&self, file: Inode, index: u64) {
        let mut ahead = self.streaks.lock().note(file, index);
        if self.chunks.buyer.is_far() && !self.read.lock().all.contains(&(file, index)) {
            ahead = ahead::whole_program(&self.tree(), file).unwrap_or(ahead);
        }
        let others = ahead.filter(|other| *other != index);
        let wanted: Vec<_> = others.map_while(|index| self.wanted(&self.tree(), file, index)).collect();
        for batch in wanted.chunks(ahead::BATCH as usize) {
            let (claim, is_closed) = (self.chunks.claim(batch.to_vec()), self.is_closed.clone());
            if !claim.is_empty() {
                // Whatever goes wrong comes up again if a task does read them.
                let fetch = move || drop(claim.fetch(&Patience::new(&is_closed, limits::VIEW_PATIENCE)));
                let _ = std::thread::Builder::new().name("read-ahead".into()).spawn(fetch);
            }
        }
    }

    /// Whether tasks have read from the cache, so that the buyer has not seen it.
    pub fn has_unnoted_reads(&self) -> bool {
        !self.read.lock().unnoted.is_empty()
    }

    /// Tells the buyer of those. It blocks, and a failure only leaves them out of `potluck files`.
    pub fn note_reads(&self) {
        let unknown = std::mem::take(&mut self.read.lock().unnoted);
        let tree = self.tree();
        let chunks = unknown
            .iter()
            .filter_map(|(file, index)| Some((self.wanted(&tree, *file, *index)?.path, *index)));
        let chunks: Vec<(BString, u64)> = chunks.collect();
        drop(tree);
        for some in chunks.chunks(limits::CHUNKS_PER_READ) {
            let _ = self.chunks.buyer.upstream.ask(
                None,
                Ask::Note(some.to_vec()),
                &Patience::new(&self.is_closed, NOTE_PATIENCE),
            );
        }
    }

    pub fn lender(&self) -> Lender {
        Lender { buyer: self.buyer, chunks: self.chunks.clone() }
    }
}
