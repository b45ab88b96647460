//! Takes a snapshot. Small files are copied into one new pack, but for those that the last snapshot still has.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::time::{Duration, SystemTime};

use bstr::{BString, ByteSlice};
use potluck_proto::place::{is_within, join, upwards};
use potluck_proto::{Blob, Hash, limits};
use rustix::fs::{FileType, Statx};

use crate::disk;
use crate::reader::Reader;
use crate::scope::{Scope, shown};
use crate::sight::{Sight, Sights};
use crate::snapshot::{Content, Item, Kind, Listing, Snapshot, find, short};

/// A second write within one tick of a file system's clock leaves a file's times as they are. Some count in
/// steps of 2 s.
const FINE_TICK: i64 = 20_000_000;
const COARSE_TICK: i64 = 3_000_000_000;
const READS: u32 = 3;
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(20);
/// With more than this, or with packs that are mostly unused, the next snapshot copies everything anew.
const MOST_PACKS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("the node cannot read {path} for you: {cause}")]
    Unreadable { path: String, cause: io::Error },
    #[error("{0}")]
    Rules(io::Error),
    #[error("cannot store the project's files: {0}")]
    Store(io::Error),
    #[error(
        "the project has over {} files and folders; list some in .potluckignore",
        limits::PROJECT_ENTRIES
    )]
    TooMany,
}

/// Where packs are kept.
pub trait Packs {
    type Writer: Write;

    fn begin(&mut self) -> io::Result<Self::Writer>;

    fn finish(&mut self, writer: Self::Writer) -> io::Result<Blob>;

    /// Keeps an earlier pack from being removed, and says whether it is still there.
    fn hold(&mut self, pack: Blob) -> bool;
}

/// Returns the snapshot and its time. `last` is an earlier one of the same reader, with its own.
pub fn take_snapshot<P: Packs>(
    scope: &Scope,
    reader: &Reader,
    last: Option<(&Snapshot, i64)>,
    packs: &mut P,
) -> Result<(Snapshot, i64), SnapshotError> {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let last = last.filter(|(last, _)| is_compact(last) && last.packs.iter().all(|pack| packs.hold(*pack)));
    let mut taking = Taking {
        reader,
        sights: Sights::new(scope),
        last,
        snapshot: Snapshot::default(),
        reused: HashMap::new(),
        new_pack: None,
        packs,
        entries: 0,
        packed_bytes: 0,
    };
    let mut open: Vec<_> =
        scope.project_folders().rev().map(|folder| (folder.clone(), Sight::Project)).collect();
    open.iter().try_for_each(|(folder, _)| check_way_to(folder, reader))?;
    while let Some((folder, sight)) = open.pop() {
        if !taking.snapshot.folders.contains_key(&folder) {
            let listing = taking.list(&folder, sight, is_within(&folder, &scope.project), &mut open)?;
            taking.snapshot.folders.insert(folder, listing);
        }
    }
    if let Some(NewPack { writer, number, .. }) = taking.new_pack {
        taking.snapshot.packs[number as usize] = taking.packs.finish(writer).map_err(SnapshotError::Store)?;
    }
    Ok((taking.snapshot, since_1970.as_nanos().try_into().unwrap_or(i64::MAX)))
}

fn is_compact(snapshot: &Snapshot) -> bool {
    let used = snapshot.folders.values().flatten().flatten().map(|item| match item.kind {
        Kind::File { size, content: Content::Packed { .. }, .. } => size,
        _ => 0,
    });
    let stored: u64 = snapshot.packs.iter().map(|pack| pack.size).sum();
    snapshot.packs.len() < MOST_PACKS && stored <= 2 * used.sum::<u64>() + limits::SOURCE_FILE_BYTES
}

fn check_way_to(folder: &[u8], reader: &Reader) -> Result<(), SnapshotError> {
    let check = || {
        for above in upwards(folder) {
            let stat = disk::stat(disk::reach_folder(above)?, b"")?;
            if !reader.may_enter(above, &stat) || above == folder && !reader.may_read(above, &stat) {
                return Err(ErrorKind::PermissionDenied.into());
            }
        }
        disk::names(&disk::reach_folder(folder)?).map(drop)
    };
    check().map_err(|cause| SnapshotError::Unreadable { path: shown(folder), cause })
}

struct NewPack<W> {
    writer: W,
    number: u32,
    length: u64,
}

struct Taking<'a, P: Packs> {
    reader: &'a Reader,
    sights: Sights<'a>,
    last: Option<(&'a Snapshot, i64)>,
    snapshot: Snapshot,
    /// The new number of each of the last snapshot's packs that is still used.
    reused: HashMap<u32, u32>,
    new_pack: Option<NewPack<P::Writer>>,
    packs: &'a mut P,
    entries: usize,
    packed_bytes: u64,
}

impl<P: Packs> Taking<'_, P> {
    /// Adds the folders in it to `open`. Only in the project itself does it copy files.
    fn list(
        &mut self,
        path: &[u8],
        sight: Sight,
        copies: bool,
        open: &mut Vec<(BString, Sight)>,
    ) -> Result<Listing, SnapshotError> {
        let listed = disk::reach_folder(path).and_then(|folder| {
            match self.reader.may_read(path, &disk::stat(&folder, b"")?) {
                true => Ok((disk::names(&folder)?, folder)),
                false => Err(ErrorKind::PermissionDenied.into()),
            }
        });
        let (names, folder) = match listed {
            Ok(listed) => listed,
            Err(cause) => return Ok(Err(format!("cannot read the folder {}: {cause}", shown(path)))),
        };
        // Another node's home may lie in the project too, and its settings may hold a grid's secret.
        if ["node.key", "config.toml"].iter().all(|own| names.iter().any(|name| name == own)) {
            return Ok(Ok(Vec::new()));
        }
        let before = self
            .last
            .and_then(|(last, _)| last.folders.get(path.as_bstr())?.as_deref().ok())
            .unwrap_or_default();
        let mut items = Vec::with_capacity(names.len());
        for name in names {
            let inner = join(path, &name);
            let stat = match disk::stat(&folder, &name) {
                Ok(stat) => stat,
                Err(gone) if gone.kind() == ErrorKind::NotFound => continue,
                Err(cause) => return Ok(Err(format!("cannot read {}: {cause}", shown(&inner)))),
            };
            let seen =
                self.sights.of_entry(sight, &inner, disk::is_folder(&stat)).map_err(SnapshotError::Rules)?;
            let item = match (seen, disk::file_type(&stat)) {
                (Sight::Withheld(_), _) => None,
                (_, FileType::Directory) => {
                    open.extend((seen != Sight::Software).then_some((inner, seen)));
                    Some(Item::new(name, &stat, Kind::Folder))
                }
                (_, FileType::Symlink) => disk::link_target(&folder, &name)
                    .ok()
                    .map(|target| Item::new(name, &stat, Kind::Link(target))),
                (Sight::Project | Sight::Software, FileType::RegularFile) => {
                    let earlier = find(before, &name);
                    Some(self.file(&folder, &inner, name, stat, copies, earlier)?)
                }
                _ => None,
            };
            items.extend(item);
        }
        self.entries += items.len();
        if self.entries > limits::PROJECT_ENTRIES { Err(SnapshotError::TooMany) } else { Ok(Ok(items)) }
    }

    fn file(
        &mut self,
        folder: &OwnedFd,
        path: &[u8],
        name: BString,
        mut stat: Statx,
        copies: bool,
        earlier: Option<&Item>,
    ) -> Result<Item, SnapshotError> {
        let item = |stat: &Statx, content| {
            Item::new(name.clone(), stat, Kind::File { size: stat.stx_size, inode: stat.stx_ino, content })
        };
        let lost =
            |cause: &dyn std::fmt::Display| Content::Lost(format!("cannot read {}: {cause}", shown(path)));
        for _ in 0..READS {
            let is_small =
                stat.stx_size <= limits::SOURCE_FILE_BYTES && self.packed_bytes < limits::SNAPSHOT_BYTES;
            if !self.reader.may_read(path, &stat) {
                return Ok(item(&stat, lost(&io::Error::from(ErrorKind::PermissionDenied))));
            } else if !copies || !is_small {
                return Ok(item(&stat, Content::Live));
            } else if let Some(content) = earlier.and_then(|earlier| self.reuse(earlier, &stat)) {
                return Ok(item(&stat, content));
            }
            match read_unchanged(path, &stat) {
                Ok(Some(bytes)) => return Ok(item(&stat, self.pack(&bytes).map_err(SnapshotError::Store)?)),
                Ok(None) => std::thread::sleep(PAUSE_BETWEEN_READS),
                Err(cause) => return Ok(item(&stat, lost(&cause))),
            }
            stat = disk::stat(folder, &name).unwrap_or(stat);
        }
        Ok(item(&stat, lost(&"it kept changing while the job was submitted")))
    }

    fn reuse(&mut self, earlier: &Item, stat: &Statx) -> Option<Content> {
        let (last, taken) = self.last?;
        let Kind::File { size, inode, content: Content::Packed { pack, offset, hash } } = earlier.kind else {
            return None;
        };
        let changed = earlier.times.changed;
        let tick = if changed % 1_000_000_000 == 0 { COARSE_TICK } else { FINE_TICK };
        if (size, inode, earlier.times) != (stat.stx_size, stat.stx_ino, disk::times(stat))
            || changed > taken - tick
        {
            return None;
        }
        self.packed_bytes += size;
        let pack = *self.reused.entry(pack).or_insert_with(|| {
            self.snapshot.packs.push(last.packs[pack as usize]);
            self.snapshot.packs.len() as u32 - 1
        });
        Some(Content::Packed { pack, offset, hash })
    }

    fn pack(&mut self, bytes: &[u8]) -> io::Result<Content> {
        let pack = match &mut self.new_pack {
            Some(pack) => pack,
            None => {
                // Its true hash is known once it is finished.
                self.snapshot.packs.push(Blob { hash: Hash([0; 32]), size: 0 });
                let number = self.snapshot.packs.len() as u32 - 1;
                self.new_pack.insert(NewPack { writer: self.packs.begin()?, number, length: 0 })
            }
        };
        pack.writer.write_all(bytes)?;
        let offset = pack.length;
        pack.length += bytes.len() as u64;
        self.packed_bytes += bytes.len() as u64;
        Ok(Content::Packed { pack: pack.number, offset, hash: short(&Hash::of(bytes).0) })
    }
}

/// Nothing if it is no longer the file that `before` describes.
fn read_unchanged(path: &[u8], before: &Statx) -> io::Result<Option<Vec<u8>>> {
    let (file, mut bytes) = (disk::open_file(path)?, Vec::with_capacity(before.stx_size as usize + 1));
    (&file).take(before.stx_size + 1).read_to_end(&mut bytes)?;
    let stamp = |stat: &Statx| (stat.stx_ino, stat.stx_mode, stat.stx_size, disk::times(stat));
    Ok((stamp(&disk::stat(&file, b"")?) == stamp(before) && bytes.len() as u64 == before.stx_size)
        .then_some(bytes))
}
