//! What a job's folder was like at the submission, to tell what has changed in it since.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use potluck_control::views::ProgressView;
use potluck_proto::{Blob, TaskNumber};

use super::age::{self, Age, FileClock, Micros};
use super::origin::{Origin, Start};
use super::record::{History, Record};
use crate::connection::Connection;

pub struct Baseline {
    pub record: Record,
    folder: PathBuf,
    clock: FileClock,
    origin: Arc<Origin>,
    submitted: Micros,
    start: Start,
    /// Whether each folder may have been moved there. Delivering into one hides that, so it is asked once.
    moved: HashMap<PathBuf, bool>,
    /// Another folder has taken the name of the job's.
    is_other_folder: bool,
}

/// How a file stands to a task.
#[derive(Clone, Copy)]
pub struct Standing {
    pub age: Age,
    /// Only its own change time makes it newer, so its content may be what it was.
    pub may_be_unchanged: bool,
    pub writer: Writer,
}

/// Who last wrote a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    /// All of it comes from earlier jobs, and nobody has touched it.
    EarlierJob,
    ThisJob,
    LaterJob,
    Other,
}

impl Baseline {
    pub fn new(connection: &Connection, progress: &ProgressView, folder: &Path, record: Record) -> Self {
        let (origin, submitted) = (connection.origin.clone(), progress.job.submitted.as_microsecond());
        let start = origin.start.get().copied().or_else(|| record.start(connection.job, &progress.folder));
        let start = start.unwrap_or(Start { time: submitted, folder: 0 });
        let (clock, folder, moved) = (FileClock::of(folder), folder.into(), HashMap::new());
        Self { record, folder, clock, origin, submitted, start, moved, is_other_folder: false }
    }

    /// Returns true the first time that it finds another folder in the place of the job's.
    pub fn check_folder(&mut self) -> bool {
        let is_other = self.folder.metadata().is_ok_and(|found| {
            ![0, found.ino()].contains(&self.start.folder)
                || self.clock.was_made_after(&found, self.start.time)
        });
        !std::mem::replace(&mut self.is_other_folder, is_other) && is_other
    }

    /// Call it before anything is made on the way to `path`.
    pub fn check_way_to(&mut self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            if self.moved.contains_key(folder) {
                return;
            }
            let found = self.folder.join(folder).components().as_path().symlink_metadata();
            let moved = found.is_ok_and(|found| self.clock.may_have_moved(&found, self.start.time));
            self.moved.insert(folder.into(), moved);
        }
    }

    /// A task's place among the jobs, and the moment from which changes are news to it.
    fn times(&self, task: TaskNumber) -> (Micros, Micros) {
        self.origin.time_added(task).map_or((self.submitted, self.start.time), |added| (added, added))
    }

    /// `found` is the file that `path` leads to.
    pub fn standing(&self, task: TaskNumber, path: &Path, found: &Metadata) -> Standing {
        let (rank, since) = self.times(task);
        let (writer, own_age) = match self.record.history(found) {
            None => (Writer::Other, self.clock.age_of(found, since)),
            Some(History { job, .. }) if job == rank => (Writer::ThisJob, Age::Newer),
            Some(History { job, .. }) if job > age::now() => (Writer::Other, Age::Unsure),
            Some(History { job, .. }) if job > rank => (Writer::LaterJob, Age::Newer),
            Some(History { edited: Some(edited), .. }) => (Writer::Other, self.clock.age(edited, since)),
            Some(History { edited: None, .. }) => (Writer::EarlierJob, Age::Older),
        };
        let way_age = match writer {
            Writer::Other if self.is_other_folder => Age::Newer,
            Writer::Other if path.ancestors().any(|folder| self.moved.get(folder) == Some(&true)) => {
                Age::Unsure
            }
            _ => Age::Older,
        };
        let way_age = way_age.max(self.age_of_link(task, path));
        let may_be_unchanged = writer == Writer::Other && way_age != Age::Newer;
        Standing { age: own_age.max(way_age), may_be_unchanged, writer }
    }

    /// `Older` if `path` is no link.
    pub fn age_of_link(&self, task: TaskNumber, path: &Path) -> Age {
        let link = self.folder.join(path).symlink_metadata().ok().filter(Metadata::is_symlink);
        link.map_or(Age::Older, |link| self.clock.age_of(&link, self.times(task).1))
    }

    pub fn note_delivered(&self, task: TaskNumber, file: &Metadata) {
        self.record.set_history(file, History { job: self.times(task).0, edited: None });
    }

    /// What a file's history will be once the task has appended to it. `before` is the file, if it is there.
    pub fn history_after_append(&self, task: TaskNumber, before: Option<&Metadata>) -> History {
        let job = self.times(task).0;
        match before.map(|before| (before, self.record.history(before))) {
            None => History { job, edited: None },
            Some((_, Some(history))) => History { job: job.max(history.job), ..history },
            Some((before, None)) => History { job, edited: Some(self.clock.change_time(before)) },
        }
    }

    /// Whether someone other than this job has given an input other content than it was sent with.
    pub fn has_changed(&self, input: &Path, sent: Blob) -> bool {
        let path = self.folder.join(input);
        path.metadata().is_ok_and(|found| {
            found.is_file()
                && self.clock.age_of(&found, self.start.time) != Age::Older
                && self.record.history(&found).is_none_or(|history| history.job != self.submitted)
                && !holds(&path, &found, sent)
        })
    }
}

/// Whether the plain file at `path` has this content.
pub fn holds(path: &Path, found: &Metadata, blob: Blob) -> bool {
    found.len() == blob.size && File::open(path).and_then(blob_of).is_ok_and(|found| found == blob)
}

pub fn blob_of(content: impl Read) -> io::Result<Blob> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(content)?;
    Ok(Blob { hash: hasher.finalize().into(), size: hasher.count() })
}
