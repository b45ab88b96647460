//! Brings the files of finished tasks to the job's folder, each as its fate says.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use potluck_node::control::views::{ProgressView, ResultView};
use potluck_node::control::{ClientError, Delivery};
use potluck_proto::{Fate, JobId, OutputFile, TaskNumber};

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
    Ok(staged)
}

impl Courier {
    pub fn with_shelf(shelf: Option<PathBuf>) -> Self {
        Self { shelf, ..Self::default() }
    }

    pub fn deliver(&mut self, connection: &mut Connection, progress: &ProgressView) -> anyhow::Result<()> {
        let folder = OsStr::from_bytes(&progress.folder).into();
        let destination = Destination::new(folder, progress.links.clone());
        let (mut done, mut pieces) = (Vec::new(), Vec::new());
        for ResultView { task, files, .. } in &progress.results {
            for view in files.iter().filter(|view| view.delivery != Delivery::Done) {
                let (task, file) = (task.task, &view.file);
                let outcome = match view.fate {
                    Fate::Append { skip } => {
                        pieces.push(Piece { task, file, skip });
                        continue;
                    }
                    Fate::Keep => {
                        self.keep(connection, task, file, "")?;
                        continue;
                    }
                    Fate::Replace => {
                        stage(connection, &destination, file).map(|staged| staged.replace().map(|()| true))
                    }
                    Fate::Arrive => stage(connection, &destination, file).map(Staged::add),
                };
                match outcome {
                    Ok(Ok(true)) => done.push((task, file.path.clone(), Delivery::Done)),
                    Ok(Ok(false)) => {
                        self.keep(connection, task, file, " (one of that name is here; --out replaces it)")?
                    }
                    Ok(Err(cause)) | Err(ClientError::Local(cause)) => {
                        self.fail(connection, &destination, task, file, &cause)?;
                    }
                    Err(error) => return Err(error.into()),
                }
            }
        }
        if !done.is_empty() {
            connection.ask(|client, job| client.mark(job, done.clone()))?;
        }
        for (piece, cause) in append(connection, &destination, pieces)? {
            self.fail(connection, &destination, piece.task, piece.file, &cause)?;
        }
        Ok(())
    }

    fn fail(
        &mut self,
        connection: &mut Connection,
        destination: &Destination,
        task: TaskNumber,
        file: &OutputFile,
        cause: &io::Error,
    ) -> anyhow::Result<()> {
        self.errors += 1;
        if self.error_examples.len() < EXAMPLES {
            self.error_examples.push(format!(
                "cannot write {}/{}: {cause}",
                destination.folder().display(),
                file.path
            ));
        }
        self.keep(connection, task, file, "")
    }

    fn keep(
        &mut self,
        connection: &mut Connection,
        task: TaskNumber,
        file: &OutputFile,
        why: &str,
    ) -> anyhow::Result<()> {
        self.kept += 1;
        if self.kept_examples.len() < EXAMPLES {
            self.kept_examples.push(format!("{}{why}", file.path));
        }
        self.shelf.as_ref().map_or(Ok(()), |shelf| kept::shelve(connection, shelf, task, file))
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
