//! Brings the files of finished tasks to the job's folder, each as its fate says.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use potluck_node::control::views::{FileView, ProgressView, ResultView};
use potluck_node::control::{ClientError, Delivery};
use potluck_proto::{Fate, JobId, OutputFile, TaskNumber, limits};

use super::append::{Piece, append};
use super::connection::{Connection, WHOLE};
use super::count;
use super::destination::{Destination, Staged};
use super::kept;

/// A full disk fails every file, and a few lines say so as well as thousands.
const EXAMPLES: usize = 3;

#[derive(Default)]
pub struct Courier {
    /// Where to save what is not delivered, if the node will not outlive this process.
    shelf: Option<PathBuf>,
    kept: u64,
    kept_examples: Vec<String>,
    errors: u64,
    error_examples: Vec<String>,
}

pub fn stage(
    connection: &mut Connection,
    destination: &Destination,
    file: &OutputFile,
) -> Result<Staged, ClientError> {
    let mut staged = destination.stage(&file.path, file.executable).map_err(ClientError::Local)?;
    connection.download(&file.content, WHOLE, staged.file())?;
    staged.start_sync();
    Ok(staged)
}

/// Tells what fails one file from what ends the whole delivery.
pub fn of_one_file(error: ClientError) -> Result<io::Error, ClientError> {
    match error {
        ClientError::Local(cause) => Ok(cause),
        ClientError::Refused(cause) => Ok(io::Error::other(cause)),
        error => Err(error),
    }
}

impl Courier {
    pub fn with_shelf(shelf: Option<PathBuf>) -> Self {
        Self { shelf, ..Self::default() }
    }

    pub fn deliver(&mut self, connection: &mut Connection, progress: &ProgressView) -> anyhow::Result<()> {
        let folder = OsStr::from_bytes(&progress.folder).into();
        let destination = Destination::new(folder, progress.links.clone());
        let (mut whole, mut pieces) = (Vec::new(), Vec::new());
        for ResultView { task, files, .. } in &progress.results {
            for view in files.iter().filter(|view| view.delivery != Delivery::Done) {
                let (task, file) = (task.task, &view.file);
                match view.fate {
                    Fate::Append { skip } => pieces.push(Piece { task, file, skip }),
                    Fate::Keep => self.keep(connection, task, file, ""),
                    Fate::Replace | Fate::Arrive => whole.push((task, view)),
                }
            }
        }
        let mut done = Vec::new();
        for batch in whole.chunks(limits::FILES_PER_SYNC) {
            done.extend(self.put_in_place(connection, &destination, batch)?);
        }
        // A file that is not marked is only delivered once more, so neither failure ends the job.
        if !done.is_empty() && destination.sync_names(done.iter().map(|(_, path, _)| path)).is_ok() {
            match connection.ask(|client, job| client.mark(job, done.clone())) {
                Ok(()) | Err(ClientError::Refused(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        for (piece, cause) in append(connection, &destination, pieces)? {
            self.fail(connection, &destination, piece.task, piece.file, &cause);
        }
        Ok(())
    }

    /// Returns the marks of the files that arrived, or found their names taken.
    fn put_in_place(
        &mut self,
        connection: &mut Connection,
        destination: &Destination,
        batch: &[(TaskNumber, &FileView)],
    ) -> Result<Vec<(TaskNumber, potluck_proto::RelativePath, Delivery)>, ClientError> {
        let staged: Vec<_> =
            batch.iter().map(|(_, view)| stage(connection, destination, &view.file)).collect();
        let mut done = Vec::new();
        for (&(task, FileView { file, fate, .. }), staged) in batch.iter().zip(staged) {
            let arrived = match staged {
                Ok(staged) if *fate == Fate::Arrive => staged.add(),
                Ok(staged) => staged.replace().map(|()| true),
                Err(error) => Err(of_one_file(error)?),
            };
            match arrived {
                Ok(true) => done.push((task, file.path.clone(), Delivery::Done)),
                Ok(false) => {
                    done.push((task, file.path.clone(), Delivery::Kept));
                    self.keep(connection, task, file, " (one of that name is here; --out replaces it)")
                }
                Err(cause) => self.fail(connection, destination, task, file, &cause),
            }
        }
        Ok(done)
    }

    fn note_error(&mut self, error: String) {
        self.errors += 1;
        if self.error_examples.len() < EXAMPLES {
            self.error_examples.push(error);
        }
    }

    fn fail(
        &mut self,
        connection: &mut Connection,
        destination: &Destination,
        task: TaskNumber,
        file: &OutputFile,
        cause: &io::Error,
    ) {
        self.note_error(format!("cannot write {}/{}: {cause}", destination.folder().display(), file.path));
        self.keep(connection, task, file, "");
    }

    fn keep(&mut self, connection: &mut Connection, task: TaskNumber, file: &OutputFile, why: &str) {
        if let Some(Err(error)) = self.shelf.as_ref().map(|shelf| kept::shelve(connection, shelf, task, file))
        {
            return self.note_error(format!("{} of task {task} is lost: {error:#}", file.path));
        }
        self.kept += 1;
        if self.kept_examples.len() < EXAMPLES {
            self.kept_examples.push(format!("{}{why}", file.path));
        }
    }

    pub fn has_failed(&self) -> bool {
        self.errors > 0
    }

    pub fn notices(&self, job: JobId) -> Vec<String> {
        let mut notices = self.error_examples.clone();
        if self.errors > EXAMPLES as u64 {
            notices.push(format!("{} in all could not be written", count(self.errors, "file")));
        }
        if self.kept > 0 {
            let more = if self.kept > EXAMPLES as u64 { ", ..." } else { "" };
            notices.push(format!(
                "kept {}, not delivered: {}{more}\n  `potluck fetch {job} DIR` copies kept files to DIR/<task>/",
                count(self.kept, "file"),
                self.kept_examples.join(", "),
            ));
        }
        notices
    }
}
