//! The steps of one job's delivery to a shared project, and the originals that they put aside. A step is on
//! disk before it is taken, so it may not have been. Only the holder of the turn reads or writes here.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::BString;
use potluck_proto::place::as_path;
use potluck_proto::{Attributes, Blob, TaskNumber, codec, limits};
use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::connection::Connection;
use crate::delivery::age::Micros;
use crate::delivery::staged::Staged;
use crate::delivery::state::{StateFolder, job_name, make_private};
use crate::delivery::{attributes, sync};
use crate::error::{Error, Result};

const FOLDER: &str = "originals";
/// A new layout of [`Step`] needs a new name.
const STEPS: &str = "steps-1";
const TRIMMED: &str = "trimmed";
const TRIM_PERIOD: Duration = Duration::from_hours(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub task: TaskNumber,
    pub path: BString,
    pub before: Before,
    pub after: After,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Before {
    Nothing,
    /// A file or a link, which is put aside under the step's number.
    Original {
        bytes: u64,
    },
    Folder(Attributes),
    /// A file that stays, and gets more bytes or other attributes.
    File {
        size: u64,
        attributes: Attributes,
    },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum After {
    Nothing,
    File(Blob, Attributes),
    Link(BString),
    Folder,
    /// It ends with this piece.
    Longer(Blob),
}

#[derive(Default)]
pub struct Totals {
    pub made: u64,
    pub changed: u64,
    pub deleted: u64,
    pub original_bytes: u64,
}

pub struct Journal {
    folder: PathBuf,
    file: File,
    /// Of the steps that are whole on disk, and how many those are.
    length: u64,
    committed: usize,
    pub steps: Vec<Step>,
    by_path: HashMap<BString, Vec<usize>>,
    /// Those that this process could not take.
    pub failed: HashSet<usize>,
    /// How many steps the tasks that are being delivered could see, and so do not clash with.
    pub seen: usize,
}

/// The folders of the job's journals, the newest last. A home that was restored from a backup reuses ids.
pub fn journals(connection: &Connection) -> Vec<PathBuf> {
    let prefixes = [false, true].map(|is_temporary| format!("{}@", job_name(connection.job, is_temporary)));
    let all = StateFolder::existing(connection.pool.user_home())
        .flat_map(|state| fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten());
    let own = all.filter(|entry| {
        prefixes.iter().any(|prefix| entry.file_name().as_bytes().starts_with(prefix.as_bytes()))
    });
    own.map(|entry| entry.path()).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Journal {
    pub fn open(state: &StateFolder, connection: &Connection, submitted: Micros) -> Result<Self> {
        let all = state.join(FOLDER);
        let folder =
            all.join(format!("{}@{submitted}", job_name(connection.job, connection.pool.is_temporary())));
        trim(&all);
        make_private(&folder).map_err(|cause| Error::file("make", &folder, cause))?;
        Self::at(folder)
    }

    pub fn at(folder: PathBuf) -> Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join(STEPS));
        let file = file.map_err(|cause| Error::file("open", folder.join(STEPS), cause))?;
        Ok(Self {
            folder,
            file,
            length: 0,
            committed: 0,
            steps: Vec::new(),
            by_path: HashMap::new(),
            failed: HashSet::new(),
            seen: 0,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Reads what other processes have added, and forgets what was planned and not committed.
    pub fn catch_up(&mut self) -> io::Result<()> {
        for step in self.steps.drain(self.committed..) {
            self.by_path.entry(step.path).or_default().pop();
        }
        let mut reader = BufReader::new(self.file.try_clone()?);
        reader.seek(SeekFrom::Start(self.length))?;
        // A crash may have torn the last. The next commit writes over it.
        while let Ok(step) = codec::read_frame(&mut reader) {
            self.plan(step);
            (self.length, self.committed) = (reader.stream_position()?, self.steps.len());
        }
        Ok(())
    }

    /// The steps at a path, with their numbers, the first first.
    pub fn at_path(&self, path: &[u8]) -> impl DoubleEndedIterator<Item = (usize, &Step)> + use<'_> {
        self.by_path
            .get(bstr::BStr::new(path))
            .into_iter()
            .flatten()
            .map(|&number| (number, &self.steps[number]))
    }

    /// Returns its number.
    pub fn plan(&mut self, step: Step) -> usize {
        self.by_path.entry(step.path.clone()).or_default().push(self.steps.len());
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Returns once the planned steps are on disk.
    pub fn commit(&mut self) -> io::Result<()> {
        let frames =
            self.steps[self.committed..].iter().map(codec::frame).collect::<io::Result<Vec<_>>>()?.concat();
        if frames.is_empty() {
            return Ok(());
        }
        let end = self.length + frames.len() as u64;
        self.file
            .write_all_at(&frames, self.length)
            .and_then(|()| self.file.set_len(end))
            .and_then(|()| self.file.sync_data())?;
        if self.length == 0 {
            sync::paths(&self.folder.ancestors().take(2).map(Path::to_owned).collect())?;
        }
        (self.length, self.committed) = (end, self.steps.len());
        Ok(())
    }

    /// For when all its steps have been taken back.
    pub fn clear(&self) -> io::Result<()> {
        self.file.set_len(0)
    }

    pub fn original(&self, number: usize) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// Puts the step's original aside, unless it has been already.
    pub fn put_aside(&self, number: usize) -> io::Result<()> {
        let (path, aside) = (as_path(&self.steps[number].path), self.original(number));
        if path.symlink_metadata().is_ok() {
            // A copy may have been made, and the crash have come before the original went.
            let _ = fs::remove_file(&aside);
            move_file(path, &aside).map_err(|cause| {
                io::Error::new(
                    cause.kind(),
                    format!("cannot keep its original in {}: {cause}", self.folder.display()),
                )
            })?;
        }
        Ok(())
    }

    /// Folders count only where nothing else does.
    pub fn totals(&self) -> Totals {
        let (mut of_files, mut of_folders) = (Totals::default(), Totals::default());
        for numbers in self.by_path.values() {
            let mut steps = numbers
                .iter()
                .filter(|number| !self.failed.contains(number))
                .map(|&number| &self.steps[number]);
            let Some(first) = steps.next() else { continue };
            let last = steps.next_back().unwrap_or(first);
            let is_folder = matches!(first.before, Before::Nothing | Before::Folder(_))
                && matches!(last.after, After::Nothing | After::Folder);
            let totals = if is_folder { &mut of_folders } else { &mut of_files };
            match (first.before, &last.after) {
                (Before::Nothing, _) => totals.made += 1,
                (_, After::Nothing) => totals.deleted += 1,
                _ => totals.changed += 1,
            }
            totals.original_bytes += if let Before::Original { bytes } = first.before { bytes } else { 0 };
        }
        if of_files.made + of_files.changed + of_files.deleted > 0 { of_files } else { of_folders }
    }
}

impl Before {
    /// For a step that takes `found` away.
    pub fn taking(found: Option<&Metadata>) -> Self {
        match found {
            None => Self::Nothing,
            Some(folder) if folder.is_dir() => Self::Folder(attributes::of(folder)),
            Some(file) => Self::Original { bytes: file.len() },
        }
    }
}

/// Moves a file or a link to a name that is free. Only between two disks is it copied.
pub fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Err(Errno::XDEV) => {}
        // NFS knows no such flag.
        Err(Errno::INVAL)
            if to.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) =>
        {
            return fs::rename(from, to);
        }
        moved => return Ok(moved?),
    }
    let found = from.symlink_metadata()?;
    if found.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else {
        let copy = Staged::new(to, false)?.with(attributes::of(&found))?;
        io::copy(&mut File::open(from)?, &mut copy.file())?;
        copy.file().sync_data().and_then(|()| copy.take_after(&found))?;
        copy.put_in_place(None)?;
    }
    sync::paths(&to.parent().into_iter().map(Path::to_owned).collect())?;
    fs::remove_file(from)
}

/// Removes the journals that have had their days.
fn trim(all: &Path) {
    let is_older = |path: &Path, age| {
        path.metadata().and_then(|found| found.modified()).map(|time| time.elapsed().is_ok_and(|it| it > age))
    };
    if is_older(&all.join(TRIMMED), TRIM_PERIOD).unwrap_or(true) && fs::write(all.join(TRIMMED), "\n").is_ok()
    {
        let journals = fs::read_dir(all).into_iter().flatten().flatten().map(|entry| entry.path());
        let days = Duration::from_hours(24 * limits::JOB_DAYS);
        journals
            .filter(|journal| is_older(&journal.join(STEPS), days).unwrap_or(false))
            .for_each(|journal| _ = fs::remove_dir_all(journal));
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::{FileTime, Hash};

    use super::*;

    /// `undo` must go on reading these, so another layout needs another file, and not another number here.
    #[test]
    fn steps_are_stored_as_release_0_1_1_stored_them() {
        let attributes = Attributes { mode: Some(0o640), modified: Some(FileTime::At(1)) };
        let blob = Blob { hash: Hash([2; 32]), size: 3 };
        let steps = [
            (Before::Nothing, After::File(blob, attributes)),
            (Before::Original { bytes: 4 }, After::Nothing),
            (Before::Nothing, After::Link("to".into())),
            (Before::Folder(attributes), After::Folder),
            (Before::File { size: 5, attributes }, After::Longer(blob)),
        ];
        let steps = steps.map(|(before, after)| Step { task: 6, path: "/p".into(), before, after });
        assert_eq!(codec::digest(&steps), 6_894_620_964_170_174_448);
    }
}
