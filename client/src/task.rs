//! One task of a job that grows, and the snapshot of its inputs.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use potluck_bag::{ExplicitTask, InputDetails, attributes_of};
use potluck_proto::{Blob, Command, Hash, Input, InputKind, RelativePath, TaskNumber, limits};
use walkdir::WalkDir;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::options::bytes;
use crate::pool::Pool;

/// A command, with the files that it reads and writes. Nothing is guessed from its words: it starts in a
/// fresh folder that holds only its inputs, and the outputs of the tasks that it comes after.
///
/// ```
/// # use potluck_client::Task;
/// let task = Task::shell("sort a.txt > a.sorted").input("a.txt").output("a.sorted");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Task {
    command: Command,
    env: Vec<(BString, BString)>,
    inputs: Vec<(PathBuf, InputSource)>,
    outputs: Vec<PathBuf>,
    after: Vec<TaskNumber>,
}

#[derive(Clone, Debug)]
enum InputSource {
    Disk(PathBuf),
    Memory(Arc<[u8]>),
}

impl Task {
    fn new(command: Command) -> Self {
        Self { command, env: Vec::new(), inputs: Vec::new(), outputs: Vec::new(), after: Vec::new() }
    }

    /// A script for bash.
    pub fn shell(script: impl AsRef<OsStr>) -> Self {
        Self::new(Command::Shell(bytes(script)))
    }

    /// A program and its arguments, with no shell syntax.
    pub fn words(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self::new(Command::Direct(words.into_iter().map(bytes).collect()))
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((bytes(name), bytes(value)));
        self
    }

    /// Sends a file, or a folder with all that it holds, from the job's folder. It is read when the task
    /// is added.
    pub fn input(self, path: impl AsRef<Path>) -> Self {
        self.input_from(&path, &path)
    }

    /// The same from anywhere on this machine. The task finds it at `path`.
    pub fn input_from(mut self, path: impl AsRef<Path>, source: impl AsRef<Path>) -> Self {
        self.inputs.push((path.as_ref().into(), InputSource::Disk(source.as_ref().into())));
        self
    }

    /// Gives the task a file with this content.
    pub fn input_bytes(mut self, path: impl AsRef<Path>, content: impl Into<Arc<[u8]>>) -> Self {
        self.inputs.push((path.as_ref().into(), InputSource::Memory(content.into())));
        self
    }

    /// A file or folder that must exist at the end, and is delivered to the job's folder. Any other file
    /// that the task makes is kept for [`Job::fetch`](crate::Job::fetch). Only one task of a job may write
    /// each file: a second fails.
    pub fn output(mut self, path: impl AsRef<Path>) -> Self {
        self.outputs.push(path.as_ref().into());
        self
    }

    /// Runs it once this earlier task of the job has succeeded, with that task's outputs as inputs. If that
    /// task fails, so does this one, unrun. It may come after several.
    pub fn after(mut self, task: TaskNumber) -> Self {
        self.after.push(task);
        self
    }
}

/// Sends the inputs of one batch. What several of its tasks share is sent once.
pub struct Uploader<'a> {
    pool: &'a Pool,
    client: &'a mut Client,
    folder: &'a Path,
    files: HashMap<PathBuf, InputKind>,
    contents: HashMap<Hash, Blob>,
    no_inputs: InputDetails,
}

type Inputs = BTreeMap<RelativePath, InputKind>;

fn relative(path: &Path) -> Result<RelativePath> {
    Ok(RelativePath::tidy(path.as_os_str().as_bytes())?)
}

impl<'a> Uploader<'a> {
    pub fn new(pool: &'a Pool, client: &'a mut Client, folder: &'a Path) -> Self {
        Self {
            pool,
            client,
            folder,
            files: HashMap::new(),
            contents: HashMap::new(),
            no_inputs: InputDetails::of_caller(),
        }
    }

    pub fn snapshot(&mut self, task: &Task) -> Result<ExplicitTask> {
        let outputs = task.outputs.iter().map(|path| relative(path)).collect::<Result<_>>()?;
        let (mut inputs, mut details) = (Inputs::new(), self.no_inputs.clone());
        for (path, source) in &task.inputs {
            let path = relative(path)?;
            match source {
                InputSource::Disk(source) => {
                    self.send_tree(&self.folder.join(source), path, &mut inputs, &mut details)?
                }
                InputSource::Memory(content) => {
                    let blob = self.send_bytes(content)?;
                    inputs.insert(path, InputKind::File { blob, executable: false });
                }
            }
        }
        Ok(ExplicitTask {
            command: task.command.clone(),
            env: task.env.clone(),
            inputs: inputs.into_iter().map(|(path, kind)| Input { path, kind }).collect(),
            outputs,
            after: task.after.clone(),
            details: Some(details),
        })
    }

    fn send_bytes(&mut self, content: &[u8]) -> Result<Blob> {
        let hash = Hash::of(content);
        if let Some(blob) = self.contents.get(&hash) {
            return Ok(*blob);
        }
        self.pool.check_interrupt()?;
        let blob = self.client.upload_bytes(content)?;
        self.contents.insert(hash, blob);
        Ok(blob)
    }

    fn send_tree(
        &mut self,
        source: &Path,
        path: RelativePath,
        inputs: &mut Inputs,
        details: &mut InputDetails,
    ) -> Result<()> {
        for entry in WalkDir::new(source).follow_links(true) {
            let entry = entry.map_err(|error| {
                let path = error.path().unwrap_or(source).to_owned();
                let cause =
                    error.into_io_error().unwrap_or_else(|| io::Error::other("its links make a loop"));
                Error::file("send", path, cause)
            })?;
            let failed = |cause| Error::file("send", entry.path(), cause);
            if inputs.len() >= limits::FILES_PER_TASK {
                let most = limits::FILES_PER_TASK;
                return Err(failed(io::Error::other(format!(
                    "a task takes at most {most} files and folders"
                ))));
            }
            // Whoever names a folder may not know where its links lead, and hosts would see that.
            if entry.depth() > 0
                && entry.path_is_symlink()
                && !is_within(entry.path(), source).map_err(failed)?
            {
                return Err(failed(io::Error::other("it is a link that leads out of the folder being sent")));
            }
            let kind = match entry.file_type() {
                kind if kind.is_dir() => InputKind::Folder,
                kind if kind.is_file() => self.send_file(entry.path())?,
                _ => return Err(failed(io::Error::other("it is neither a file nor a folder"))),
            };
            let inner = entry.path().strip_prefix(source).expect("a walk stays beneath its start");
            let inner = relative(&path.as_path().join(inner))?;
            details.insert(inner.as_bytes(), attributes_of(&entry.path().metadata().map_err(failed)?));
            inputs.insert(inner, kind);
        }
        Ok(())
    }

    fn send_file(&mut self, path: &Path) -> Result<InputKind> {
        if let Some(kind) = self.files.get(path) {
            return Ok(*kind);
        }
        self.pool.check_interrupt()?;
        let failed = |cause| Error::file("send", path, cause);
        let mut file = File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let blob = self.client.upload(&mut file, metadata.len()).map_err(|error| match error {
            Error::Local(cause) => failed(cause),
            error => error,
        })?;
        let kind = InputKind::File { blob, executable: metadata.permissions().mode() & 0o100 != 0 };
        self.files.insert(path.into(), kind);
        Ok(kind)
    }
}

fn is_within(link: &Path, folder: &Path) -> io::Result<bool> {
    Ok(link.canonicalize()?.starts_with(folder.canonicalize()?))
}
