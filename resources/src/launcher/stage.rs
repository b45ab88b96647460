//! Fills a task's folder with its inputs.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use potluck_proto::{Blob, Hash, Input, InputKind, Outside, RelativePath, limits};
use walkdir::WalkDir;

use super::folder::Slot;
use super::paths::{cannot, path};
use crate::blobs::BlobStore;
use crate::sandbox::Identity;

/// Inputs are dated this far back, so that a write shows even where times move in steps of 2 s.
const BACKDATE: Duration = Duration::from_secs(3);

/// A task's folder as it was at the start.
pub struct Staged<'a> {
    pub folder: PathBuf,
    files: HashMap<&'a RelativePath, StagedFile>,
}

struct StagedFile {
    blob: Blob,
    metadata: Metadata,
}

pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

impl<'a> Staged<'a> {
    /// The task's folder is the slot's, or lies as far below it as the task's words climb with `..`.
    pub fn new(
        slot: &mut Slot,
        inputs: &'a [Input],
        outside: &[Outside],
        identity: Identity,
        blobs: &BlobStore,
        buffer: &mut [u8],
    ) -> io::Result<Self> {
        // Where the user cannot write, the task could not either, and links serve for reading.
        let real = nearest_file_above(outside).filter(|(_, parent)| slot.visit(parent).is_ok());
        let depth = real.map_or(outside.iter().map(|link| link.up).max().unwrap_or(0), |(up, _)| up - 1);
        let mut folder = slot.task();
        for _ in 0..depth {
            folder.push(".potluck");
            fs::create_dir(&folder).map_err(cannot("make", &folder))?;
        }
        let mut files = HashMap::new();
        let date = SystemTime::now() - BACKDATE;
        for input in inputs {
            let target = folder.join(&input.path);
            match input.kind {
                InputKind::Folder => fs::create_dir_all(&target).map_err(cannot("make", &target))?,
                InputKind::File { blob, executable } => {
                    let metadata = create(&target, executable)
                        .and_then(|mut file| {
                            copy(blobs, blob, &mut file, buffer)?;
                            file.set_modified(date)?;
                            identity.give_open(&file)?;
                            file.metadata()
                        })
                        .map_err(cannot("stage the input", &target))?;
                    files.insert(&input.path, StagedFile { blob, metadata });
                }
            }
        }
        if identity != Identity::Unchanged && !inputs.is_empty() {
            let entries = WalkDir::new(&folder).into_iter().filter_entry(|entry| entry.file_type().is_dir());
            for inner in entries {
                identity.give(inner?.path())?;
            }
        }
        // After the inputs, so that none is written through a link.
        link_outside(&folder, outside.iter().filter(|link| link.up <= depth))?;
        Ok(Self { folder, files })
    }

    /// Whether `file`, found at `name`, is still the input that was put there.
    pub fn is_unchanged(&self, name: &RelativePath, file: &File, now: &Metadata) -> io::Result<bool> {
        let Some(StagedFile { blob, metadata: before }) = self.files.get(name) else { return Ok(false) };
        if now.len() != blob.size || is_executable(now) != is_executable(before) {
            return Ok(false);
        }
        let stamp = |of: &Metadata| (of.ino(), of.mtime(), of.mtime_nsec(), of.ctime(), of.ctime_nsec());
        if blob.size > limits::COMPARED_INPUT_BYTES && stamp(now) == stamp(before) {
            return Ok(true);
        }
        Ok(Hash::from(blake3::Hasher::new().update_reader(file)?.finalize()) == blob.hash)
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

fn link_outside<'a>(folder: &Path, outside: impl Iterator<Item = &'a Outside>) -> io::Result<()> {
    let mut links: Vec<_> = outside
        .filter_map(|link| Some((folder.ancestors().nth(link.up.into())?.join(&link.name), &link.target)))
        .collect();
    links.sort();
    // A link below another would be made among the user's own files, and is not needed.
    links.dedup_by(|(later, _), (earlier, _)| later.starts_with(earlier));
    for (link, target) in links {
        link.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| symlink(path(target), &link))
            .map_err(cannot("make the link", &link))?;
    }
    Ok(())
}
