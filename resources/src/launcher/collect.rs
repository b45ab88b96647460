//! Gathers the files that a task made or changed. The task's processes are all gone by now, so
//! nothing can swap a file for a link between a check and its use.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use potluck_proto::{Content, OutputFile, RelativePath, limits};

use super::capture::Capture;
use super::paths::cannot;
use super::stage::{Staged, is_executable};
use crate::blobs::BlobStore;

#[derive(Debug, thiserror::Error)]
pub enum CollectError {
    #[error("the task left more than {} files; pack them into an archive", limits::FILES_PER_TASK)]
    TooMany,
    #[error("the names of the task's files come to over {} MiB; pack them into an archive", limits::OUTPUT_NAME_BYTES >> 20)]
    LongNames,
    #[error("the task left a path too long to bring back; pack its files into an archive")]
    TooDeep,
    #[error("the task left {0} bytes of files or more, which it has no room for")]
    TooLarge(u64),
    #[error(transparent)]
    Host(io::Error),
}

impl From<io::Error> for CollectError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::InvalidFilename { Self::TooDeep } else { Self::Host(error) }
    }
}

/// The new and changed regular files, by name. Together they carry at most `inline_room` bytes inline.
pub fn changed_files(
    staged: &Staged,
    blobs: &BlobStore,
    mut inline_room: usize,
    disk_room: u64,
    buffer: &mut [u8],
) -> Result<Vec<OutputFile>, CollectError> {
    let mut files = Vec::new();
    let (mut name_bytes, mut file_bytes) = (0, 0u64);
    let mut pending = vec![staged.folder.clone()];
    while let Some(found) = pending.pop() {
        let metadata = match fs::symlink_metadata(&found) {
            // A task may remove its own folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other.map_err(cannot("read", &found))?,
        };
        if metadata.is_dir() {
            unlock(&found, &metadata, 0o500)?;
            for entry in fs::read_dir(&found).map_err(cannot("read", &found))? {
                pending.push(entry?.path());
            }
        } else if metadata.is_file()
            && let Ok(name) = found.strip_prefix(&staged.folder)
            && let Ok(name) = RelativePath::tidy(name.as_os_str().as_bytes())
        {
            unlock(&found, &metadata, 0o400)?;
            let mut file = File::open(&found).map_err(cannot("read", &found))?;
            if staged.is_unchanged(&name, &file, &metadata)? {
                continue;
            }
            // The result must fit in one message.
            name_bytes += name.as_bytes().len();
            if files.len() == limits::FILES_PER_TASK {
                return Err(CollectError::TooMany);
            } else if name_bytes > limits::OUTPUT_NAME_BYTES {
                return Err(CollectError::LongNames);
            }
            // By length, since a copy of a sparse file has no holes.
            file_bytes = file_bytes.saturating_add(metadata.len());
            if file_bytes > disk_room {
                return Err(CollectError::TooLarge(file_bytes));
            }
            file.rewind()?;
            let mut capture = Capture::new(blobs, inline_room.min(limits::INLINE_BYTES));
            while let length @ 1.. = file.read(buffer)? {
                capture.push(&buffer[..length])?;
            }
            let content = capture.finish()?;
            inline_room -= inline_size(&content);
            files.push(OutputFile { path: name, content, executable: is_executable(&metadata) });
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

pub fn inline_size(content: &Content) -> usize {
    match content {
        Content::Inline(bytes) => bytes.len(),
        Content::Stored(_) => 0,
    }
}

fn unlock(path: &Path, metadata: &Metadata, access: u32) -> io::Result<()> {
    if metadata.mode() & access == access {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(metadata.mode() | access))
        .map_err(cannot("unlock", path))
}

/// Why a required output does not count, if it does not.
pub fn fault_of_required(folder: &Path, required: &RelativePath) -> Option<String> {
    let mut reached = folder.to_path_buf();
    for name in required.as_path() {
        reached.push(name);
        match fs::symlink_metadata(&reached) {
            Ok(metadata) if metadata.is_file() || metadata.is_dir() => {}
            Ok(metadata) if metadata.is_symlink() => {
                return Some(format!(
                    "the output {required} is a symbolic link or lies behind one; make it a real file"
                ));
            }
            Ok(_) => return Some(format!("the output {required} is not a regular file or a folder")),
            Err(_) => return Some(format!("the task did not make {required}, which --out asks for")),
        }
    }
    None
}
