//! Brings the files of finished tasks to the job's folder, each as its fate says, with the caller's rights.

mod append;
mod destination;
pub mod kept;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use potluck_control::Delivery;
use potluck_control::views::{FileView, ProgressView, ResultView};
use potluck_proto::{Fate, OutputFile, RelativePath, TaskNumber, limits};

use self::append::{Piece, append};
use self::destination::Destination;
use crate::connection::Connection;
use crate::error::{Error, Result};

/// A file that a task made, and that did not reach the job's folder. [`Job::fetch`](crate::Job::fetch)
/// copies it, unless it is lost.
#[derive(Debug)]
#[non_exhaustive]
pub struct Undelivered {
    /// The task that made it.
    pub task: TaskNumber,
    /// Its path in the task's folder.
    pub path: RelativePath,
    /// Why it was not delivered.
    pub reason: UndeliveredReason,
    /// Why it could not be kept either. That happens only with a temporary node, whose files must be copied
    /// to the user's home.
    pub lost: Option<Error>,
}

/// Why a file was not delivered.
#[derive(Debug)]
#[non_exhaustive]
pub enum UndeliveredReason {
    /// It is none of the task's outputs, or the task failed.
    NotAnOutput,
    /// It may replace nothing, and another file has its name.
    NameTaken,
    /// It could not be written. Following the job again tries again.
    CannotWrite(io::Error),
}

impl Undelivered {
    /// Whether something went wrong on this machine, as opposed to the file being kept by the rules.
    pub fn is_error(&self) -> bool {
        self.lost.is_some() || matches!(self.reason, UndeliveredReason::CannotWrite(_))
    }
}

type Mark = (TaskNumber, RelativePath, Delivery);

struct Deliverer<'a> {
    connection: &'a Connection,
    destination: Destination,
    undelivered: Vec<Undelivered>,
}

/// Delivers the files of these results, and returns those that stay behind.
pub fn deliver(connection: &Connection, progress: &ProgressView) -> Result<Vec<Undelivered>> {
    let folder = OsStr::from_bytes(&progress.folder).into();
    let destination = Destination::new(folder, progress.links.clone());
    let mut deliverer = Deliverer { connection, destination, undelivered: Vec::new() };
    deliverer.deliver(&progress.results)?;
    Ok(deliverer.undelivered)
}

impl Deliverer<'_> {
    fn deliver(&mut self, results: &[ResultView]) -> Result<()> {
        let (mut whole, mut pieces) = (Vec::new(), Vec::new());
        for ResultView { task, files, .. } in results {
            for view in files.iter().filter(|view| view.delivery != Delivery::Done) {
                let (task, file) = (task.task, &view.file);
                match view.fate {
                    Fate::Append { skip } => pieces.push(Piece { task, file, skip }),
                    Fate::Keep => self.keep(task, file, UndeliveredReason::NotAnOutput),
                    Fate::Replace | Fate::Arrive => whole.push((task, view)),
                }
            }
        }
        let mut done = Vec::new();
        for batch in whole.chunks(limits::FILES_PER_SYNC) {
            done.extend(self.put_in_place(batch)?);
        }
        // A file that is not marked is only delivered once more, so neither failure ends the job.
        if !done.is_empty()
            && self.destination.sync_names(done.iter().map(|(_, path, _)| path)).is_ok()
            && let Err(error) = self.connection.ask(|client, job| client.mark(job, done.clone()))
        {
            error.of_one_file()?;
        }
        for (piece, cause) in append(self.connection, &self.destination, pieces)? {
            self.keep(piece.task, piece.file, UndeliveredReason::CannotWrite(cause));
        }
        Ok(())
    }

    /// Returns the marks of the files that arrived, or found their names taken.
    fn put_in_place(&mut self, batch: &[(TaskNumber, &FileView)]) -> Result<Vec<Mark>> {
        let staged: Vec<_> =
            batch.iter().map(|(_, view)| self.destination.download(self.connection, &view.file)).collect();
        let mut done = Vec::new();
        for (&(task, FileView { file, fate, .. }), staged) in batch.iter().zip(staged) {
            let arrived = match staged {
                Ok(staged) if *fate == Fate::Arrive => staged.add(),
                Ok(staged) => staged.replace().map(|()| true),
                Err(error) => Err(error.of_one_file()?),
            };
            match arrived {
                Ok(true) => done.push((task, file.path.clone(), Delivery::Done)),
                Ok(false) => {
                    done.push((task, file.path.clone(), Delivery::Kept));
                    self.keep(task, file, UndeliveredReason::NameTaken);
                }
                Err(cause) => self.keep(task, file, UndeliveredReason::CannotWrite(cause)),
            }
        }
        Ok(done)
    }

    fn keep(&mut self, task: TaskNumber, file: &OutputFile, reason: UndeliveredReason) {
        let lost = kept::keep(self.connection, task, file).err();
        self.undelivered.push(Undelivered { task, path: file.path.clone(), reason, lost });
    }
}
