//! Gathers the files that a task made or changed. The task's processes are all gone by now, so
//! nothing can swap a file for a link between a check and its use.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use potluck_proto::{Content, FileKind, Flaw, OutputFile, RelativePath, Task};

use super::describe::Describer;
use super::folder::Slot;
use super::gather::{CollectError, Gathering};
use super::outside::{self, Stray};
use super::paths::cannot;
use super::stage::{Change, Staged, is_executable};

pub struct Collector<'a> {
    pub staged: &'a Staged<'a>,
    /// With none, only the regular files in the task's folder come back, if their bytes or run bit changed.
    pub describer: Option<Describer<'a>>,
    pub gathering: Gathering<'a>,
    /// New folders that hold something and have the usual mode. Only their times depend on them.
    pub implied: Vec<OutputFile>,
}

impl Collector<'_> {
    /// All that is new or changed, by name.
    pub fn collect(mut self, slot: &Slot) -> Result<Vec<OutputFile>, CollectError> {
        self.walk(&self.staged.folder, Path::new(""))?;
        let strays = self.describer.as_ref().map(|_| outside::strays(slot, self.staged));
        for Stray { found, name, stays } in strays.unwrap_or_default() {
            let (first, implied) = (self.gathering.files.len(), self.implied.len());
            match stays {
                Some(reason) => {
                    self.gathering.add(OutputFile::note(relative(&name)?, FileKind::LeftBehind, reason))?
                }
                None => self.walk(&found, &name)?,
            }
            self.implied.truncate(implied);
            for file in &mut self.gathering.files[first..] {
                file.details.get_or_insert_default().flaw = Some(Flaw::Outside);
            }
        }
        let mut notes = std::mem::take(&mut self.implied);
        if self.describer.is_some() {
            for removed in self.staged.removed() {
                notes.push(OutputFile::note(relative(removed)?, FileKind::Deleted, "not applied"));
            }
        }
        let _while_there_is_room = notes.into_iter().try_for_each(|it| self.gathering.add(it));
        Ok(self.gathering.finish())
    }

    /// `top` has the path `top_name` in the result.
    fn walk(&mut self, top: &Path, top_name: &Path) -> Result<(), CollectError> {
        let mut pending: Vec<(PathBuf, PathBuf)> = vec![(top.into(), top_name.into())];
        while let Some((found, name)) = pending.pop() {
            let metadata = match fs::symlink_metadata(&found) {
                // A task may remove its own folder.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other.map_err(cannot("read", &found))?,
            };
            let others = pending.len();
            if metadata.is_dir() {
                unlock(&found, &metadata, 0o500)?;
                for entry in fs::read_dir(&found).map_err(cannot("read", &found))? {
                    let entry = entry?;
                    pending.push((entry.path(), name.join(entry.file_name())));
                }
            }
            if name == Path::new("") {
                continue;
            }
            let name = relative(&name)?;
            if metadata.is_file() {
                self.take_file(&found, name, &metadata)?;
            } else if let Some(entry) = self.other_entry(&found, name, &metadata)? {
                match pending.len() > others && entry.attributes().mode.is_none() {
                    true => self.implied.push(entry),
                    false => self.gathering.add(entry)?,
                }
            }
        }
        Ok(())
    }

    fn take_file(
        &mut self,
        found: &Path,
        path: RelativePath,
        metadata: &Metadata,
    ) -> Result<(), CollectError> {
        unlock(found, metadata, 0o400)?;
        let mut file = File::open(found).map_err(cannot("read", found))?;
        let (kind, content) = match self.staged.change(&path, &file, metadata)? {
            Change::Touched(blob) if self.describer.is_some() => (FileKind::Touched, Content::Stored(blob)),
            Change::None | Change::Touched(_) => return Ok(()),
            Change::Content => (FileKind::File, self.gathering.store(&mut file, 0..metadata.len())?),
        };
        let details =
            self.describer.as_ref().map(|it| it.describe(kind, metadata, self.staged.has_file(&path)));
        self.gathering.add(OutputFile { path, content, executable: is_executable(metadata), details })
    }

    /// What is reported of anything but a regular file. A link is read, and never followed.
    fn other_entry(
        &self,
        found: &Path,
        path: RelativePath,
        metadata: &Metadata,
    ) -> io::Result<Option<OutputFile>> {
        let Some(describer) = self.describer.as_ref().filter(|_| !self.staged.made_link(found)) else {
            return Ok(None);
        };
        let (details, text) = if metadata.is_symlink() {
            let target = describer.link_target(&path, &fs::read_link(found)?);
            (describer.describe(FileKind::Link { leads_to_input: false }, metadata, false), target)
        } else if metadata.is_dir() {
            match self.staged.folder_has_new_mode(&path, metadata) {
                Some(false) => return Ok(None),
                was_input => (describer.describe(FileKind::Folder, metadata, was_input.is_some()), "".into()),
            }
        } else {
            return Ok(Some(OutputFile::note(path, FileKind::LeftBehind, "it is a pipe or a socket")));
        };
        Ok(Some(OutputFile {
            path,
            content: Content::Inline(text),
            executable: false,
            details: Some(details),
        }))
    }
}

fn relative(name: &Path) -> Result<RelativePath, CollectError> {
    RelativePath::tidy(name.as_os_str().as_bytes()).map_err(|_| CollectError::TooDeep)
}

/// A task may have locked the folder around its own.
pub fn unlock_folder(folder: &Path) -> io::Result<()> {
    match fs::symlink_metadata(folder) {
        Ok(metadata) if metadata.is_dir() => unlock(folder, &metadata, 0o700),
        _ => Ok(()),
    }
}

fn unlock(path: &Path, metadata: &Metadata, access: u32) -> io::Result<()> {
    if metadata.mode() & access == access {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(metadata.mode() | access))
        .map_err(cannot("unlock", path))
}

pub fn not_made(required: &RelativePath) -> String {
    format!("the task did not make {required}, which --out asks for")
}

/// Why a required output does not count, if it does not. `files` are those that were collected.
pub fn fault_of_required(
    folder: &Path,
    required: &RelativePath,
    task: &Task,
    files: &[OutputFile],
) -> Option<String> {
    let missing = || Some(not_made(required));
    let collected =
        |path: &RelativePath| files.binary_search_by(|file| file.path.cmp(path)).ok().map(|at| &files[at]);
    if collected(required).is_some_and(|file| file.flaw() == Some(Flaw::Unfinished)) {
        return Some(format!(
            "{required} was still being written when the command ended; end the command with `wait`"
        ));
    } else if let Some(target) = collected(required).and_then(OutputFile::link_destination)
        && (collected(&target).is_some() || task.inputs.iter().any(|input| input.path == target))
    {
        return None;
    } else if !outside::is_folder(folder) {
        return missing();
    }
    let mut reached = folder.to_path_buf();
    for name in required.as_path() {
        reached.push(name);
        match fs::symlink_metadata(&reached) {
            Ok(metadata) if metadata.is_file() || metadata.is_dir() => {}
            Ok(metadata) if metadata.is_symlink() => {
                return Some(format!(
                    "the output {required} lies behind a symbolic link, or is one that leads to none of the task's \
                     own files; make it a real file"
                ));
            }
            Ok(_) => return Some(format!("the output {required} is not a regular file or a folder")),
            Err(_) => return missing(),
        }
    }
    None
}
