//! Fills a task's folder with its inputs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use potluck_proto::{
    Attributes, Blob, CARRIED_MODE, FileTime, Hash, InputKind, Outside, RelativePath, Task, limits,
};
use walkdir::WalkDir;

use super::folder::Slot;
use super::paths::{cannot, path};
use super::spares::{self, Spares};
use super::times::{self, Times};
use crate::blobs::BlobStore;
use crate::sandbox::Identity;

/// A write shows in a time that is this many nanoseconds old, even where times move in steps of 2 s.
const SETTLED: i64 = 3_000_000_000;
const LONGEST_TICK: Duration = Duration::from_millis(12);

/// A task's folder as it was at the start.
pub struct Staged<'a> {
    pub folder: PathBuf,
    pub times: Times,
    /// By the files' clock.
    started: i64,
    /// The files' clock has passed the change time of each large input, so any later change shows.
    has_settled: bool,
    files: HashMap<&'a RelativePath, StagedFile>,
    /// The mode of each folder that is an input. Those that only lead to one have none to keep.
    folders: HashMap<&'a Path, Option<u32>>,
    links: HashSet<PathBuf>,
}

struct StagedFile {
    blob: Blob,
    metadata: Metadata,
}

pub enum Change {
    None,
    /// It has the input's bytes and run bit, and another time or mode.
    Touched(Blob),
    Content,
}

pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

impl<'a> Staged<'a> {
    /// The task's folder is the slot's, or lies as far below it as the task's words climb with `..`.
    pub fn new(
        slot: &mut Slot,
        task: &'a Task,
        outside: &[Outside],
        identity: Identity,
        mut supply: Supply,
    ) -> io::Result<Self> {
        // Where the user cannot write, the task could not either, and links serve for reading.
        let real = nearest_file_above(outside).filter(|(_, parent)| slot.visit(parent).is_ok());
        let depth = real.map_or(outside.iter().map(|link| link.up).max().unwrap_or(0), |(up, _)| up - 1);
        let mut folder = slot.task();
        for _ in 0..depth {
            folder.push(".potluck");
            fs::create_dir(&folder).map_err(cannot("make", &folder))?;
        }
        let started = if task.inputs.is_empty() { 0 } else { times::file_clock(&folder)? };
        let details = task.details.iter().flat_map(|details| &details.inputs);
        let times = Times::new(BTreeSet::from_iter(details.filter_map(|input| input.date())), started);
        let (files, folders, links) = Default::default();
        let mut staged = Self { folder, times, started, has_settled: false, files, folders, links };
        let made = staged.make_inputs(task, identity, &mut supply);
        supply.spares.drop_rest();
        made?;
        staged.has_settled = staged.settle(&slot.spares());
        // After the inputs, so that none is written through a link.
        staged.links = link_outside(&staged.folder, outside.iter().filter(|link| link.up <= depth))?;
        Ok(staged)
    }

    fn make_inputs(&mut self, task: &'a Task, identity: Identity, supply: &mut Supply) -> io::Result<()> {
        let details = task.details.as_ref();
        let attributes = |index: usize| {
            let given = details.and_then(|details| details.inputs.get(index).copied()).unwrap_or_default();
            let is_plain = matches!(task.inputs[index].kind, InputKind::File { executable: false, .. });
            let usual = details.map(|details| if is_plain { 0o666 } else { 0o777 } & !details.umask);
            Attributes { mode: given.mode.or(usual), ..given }
        };
        for (index, input) in task.inputs.iter().enumerate() {
            let target = self.folder.join(&input.path);
            self.folders.extend(input.path.as_path().ancestors().skip(1).map(|above| (above, None)));
            match input.kind {
                InputKind::Folder => fs::create_dir_all(&target).map_err(cannot("make", &target))?,
                InputKind::File { blob, executable } => {
                    let metadata = supply
                        .place(blob, &target, executable, details.is_some())
                        .and_then(|file| {
                            identity.give_open(&file)?;
                            self.apply(&file, attributes(index), 0o400)
                        })
                        .map_err(cannot("stage the input", &target))?;
                    self.files.insert(&input.path, StagedFile { blob, metadata });
                }
            }
        }
        // Filling a folder changes its time.
        for (index, input) in
            task.inputs.iter().enumerate().filter(|(_, input)| input.kind == InputKind::Folder)
        {
            let target = self.folder.join(&input.path);
            let applied =
                File::open(&target).and_then(|folder| self.apply(&folder, attributes(index), 0o700));
            let mode = applied.map_err(cannot("stage the input", &target))?.mode();
            self.folders.insert(input.path.as_path(), Some(mode));
        }
        if identity != Identity::Unchanged && !task.inputs.is_empty() {
            let entries =
                WalkDir::new(&self.folder).into_iter().filter_entry(|entry| entry.file_type().is_dir());
            for inner in entries {
                identity.give(inner?.path())?;
            }
        }
        Ok(())
    }

    /// The task owns its inputs, and so needs the `access` that the submitter may have had through a group.
    fn apply(&mut self, file: &File, attributes: Attributes, access: u32) -> io::Result<Metadata> {
        if let Some(mode) = attributes.mode {
            file.set_permissions(Permissions::from_mode(mode & CARRIED_MODE | access))?;
        }
        match attributes.date() {
            Some(date) => self.times.stage(file, date),
            None => times::set_modified(file, self.started - SETTLED).and_then(|()| file.metadata()),
        }
    }

    fn large_files(&self) -> impl Iterator<Item = (&RelativePath, &StagedFile)> {
        self.files
            .iter()
            .filter(|(_, file)| file.blob.size > limits::COMPARED_INPUT_BYTES)
            .map(|(name, file)| (*name, file))
    }

    /// Takes one tick of the clock at most, which it reads from `folder`.
    fn settle(&self, folder: &Path) -> bool {
        let changed =
            |file: &Metadata| FileTime::nanoseconds(file.ctime(), file.ctime_nsec()).unwrap_or(i64::MAX);
        let Some((latest, device)) =
            self.large_files().map(|(_, it)| (changed(&it.metadata), it.metadata.dev())).max()
        else {
            return false;
        };
        let (deadline, mut pause) = (Instant::now() + LONGEST_TICK, Duration::ZERO);
        while Instant::now() < deadline && folder.metadata().is_ok_and(|folder| folder.dev() == device) {
            if times::file_clock(folder).is_ok_and(|now| now > latest) {
                return true;
            }
            std::thread::sleep(std::mem::replace(&mut pause, LONGEST_TICK / 40));
        }
        false
    }

    /// Call it once the task's files have been collected.
    pub fn leave_spares(&self, spares: &mut Spares) {
        for (name, StagedFile { blob, metadata }) in self.large_files().filter(|_| self.has_settled) {
            spares.keep(*blob, &self.folder.join(name), metadata);
        }
    }

    /// The input files that are gone, or else the outermost folder that went with them.
    pub fn removed(&self) -> BTreeSet<&Path> {
        let is_gone = |path: &&Path| self.folder.join(path).symlink_metadata().is_err();
        self.files
            .keys()
            .filter_map(|name| {
                name.as_path().ancestors().take_while(|it| *it != Path::new("")).take_while(is_gone).last()
            })
            .collect()
    }

    pub fn has_file(&self, name: &RelativePath) -> bool {
        self.files.contains_key(name)
    }

    /// Nothing if no folder was there at the start.
    pub fn folder_has_new_mode(&self, name: &RelativePath, now: &Metadata) -> Option<bool> {
        Some(
            self.folders
                .get(name.as_path())?
                .is_some_and(|mode| mode & CARRIED_MODE != now.mode() & CARRIED_MODE),
        )
    }

    pub fn made_link(&self, path: &Path) -> bool {
        self.links.contains(path)
    }

    /// How `file`, found at `name`, differs from the input that was put there.
    pub fn change(&self, name: &RelativePath, file: &File, now: &Metadata) -> io::Result<Change> {
        let Some(StagedFile { blob, metadata: before }) = self.files.get(name) else {
            return Ok(Change::Content);
        };
        if now.len() != blob.size || is_executable(now) != is_executable(before) {
            return Ok(Change::Content);
        }
        let write_would_show =
            self.has_settled || times::modified(before).is_some_and(|time| time <= self.started - SETTLED);
        if blob.size > limits::COMPARED_INPUT_BYTES && write_would_show && spares::is_untouched(now, before) {
            return Ok(Change::None);
        }
        let attributes = |of: &Metadata| (of.mode(), of.mtime(), of.mtime_nsec());
        Ok(match Hash::from(blake3::Hasher::new().update_reader(file)?.finalize()) == blob.hash {
            false => Change::Content,
            true if attributes(now) == attributes(before) => Change::None,
            true => Change::Touched(*blob),
        })
    }
}

/// Where inputs come from.
pub struct Supply<'a> {
    pub blobs: &'a BlobStore,
    pub spares: &'a mut Spares,
    pub buffer: &'a mut [u8],
}

impl Supply<'_> {
    /// A spare has its last task's mode, and so serves only one that `gets_mode`.
    fn place(&mut self, blob: Blob, target: &Path, executable: bool, gets_mode: bool) -> io::Result<File> {
        if let Some(spare) = gets_mode.then(|| self.spares.take(blob, target)).flatten() {
            return Ok(spare);
        }
        let mut file = create(target, executable)?;
        copy(self.blobs, blob, &mut file, self.buffer).map(|()| file)
    }
}

fn create(target: &Path, executable: bool) -> io::Result<File> {
    let mode = if executable { 0o777 } else { 0o666 };
    let open = || File::options().write(true).create(true).truncate(true).mode(mode).open(target);
    match (open(), target.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent)?;
            open()
        }
        (opened, _) => opened,
    }
}

fn copy(blobs: &BlobStore, blob: Blob, target: &mut File, buffer: &mut [u8]) -> io::Result<()> {
    let stored = blobs.path(blob.hash);
    let mut source = File::open(&stored).map_err(cannot("open", &stored))?;
    let mut hasher = blake3::Hasher::new();
    while let length @ 1.. = source.read(buffer)? {
        hasher.update(&buffer[..length]);
        target.write_all(&buffer[..length])?;
    }
    if Hash::from(hasher.finalize()) == blob.hash {
        return Ok(());
    }
    // With the bad copy gone, the node fetches a good one.
    blobs.discard_damaged(blob.hash, source)?;
    Err(io::Error::new(io::ErrorKind::InvalidData, format!("{} was damaged", stored.display())))
}

/// How far up, and in which folder, the task names a file or something yet to be made. A link would not
/// do for those: `gzip` refuses one, `sed -i` replaces it, and what is made beside it is lost.
fn nearest_file_above(outside: &[Outside]) -> Option<(u8, &Path)> {
    let files = outside.iter().filter(|link| link.up > 0 && !path(&link.target).is_dir());
    let nearest = files.min_by_key(|link| link.up)?;
    Some((nearest.up, path(&nearest.target).ancestors().nth(nearest.name.as_path().iter().count())?))
}

fn link_outside<'a>(
    folder: &Path,
    outside: impl Iterator<Item = &'a Outside>,
) -> io::Result<HashSet<PathBuf>> {
    let mut links: Vec<_> = outside
        .filter_map(|link| Some((folder.ancestors().nth(link.up.into())?.join(&link.name), &link.target)))
        .collect();
    links.sort();
    // A link below another would be made among the user's own files, and is not needed.
    links.dedup_by(|(later, _), (earlier, _)| later.starts_with(earlier));
    for (link, target) in &links {
        link.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| symlink(path(target), link))
            .map_err(cannot("make the link", link))?;
    }
    Ok(links.into_iter().map(|(link, _)| link).collect())
}
