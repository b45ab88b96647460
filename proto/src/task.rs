//! What a machine needs to know to run one task, and what it reports afterwards.

use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::text::shell_argument;
use crate::units::show_size;
use crate::{FileDetails, Hash, RelativePath, TaskDetails, codec, limits};

/// A file's content, kept in a node's file store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub hash: Hash,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// A program and its arguments, with no shell syntax to interpret.
    Direct(Vec<BString>),
    /// A script for bash.
    Shell(BString),
    /// Starts nothing: the task fails for this reason.
    Refused(String),
}

impl Command {
    /// As a line of shell.
    pub fn as_line(&self) -> BString {
        let quoted = |word: &BString| shell_argument(&word.to_string());
        match self {
            Self::Direct(words) => Vec::from_iter(words.iter().map(quoted)).join(" ").into(),
            Self::Shell(line) => line.clone(),
            Self::Refused(_) => BString::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub command: Command,
    /// What `--env` asked for.
    pub env: Vec<(BString, BString)>,
    /// The task's folder at its start. The folders that lead to an entry are implied.
    pub inputs: Vec<Input>,
    /// Files or folders that must exist at the end, or the task fails.
    pub required: Vec<RelativePath>,
    /// Only for a rank.
    pub seat: Option<Seat>,
    /// With none, files have only their bytes and their run bit, both ways.
    pub details: Option<TaskDetails>,
    /// Never leaves the submitting machine.
    #[serde(skip)]
    pub home: HomeContext,
}

impl Task {
    pub fn new(command: Command) -> Self {
        Self {
            command,
            env: Vec::new(),
            inputs: Vec::new(),
            required: Vec::new(),
            seat: None,
            details: None,
            home: HomeContext::default(),
        }
    }

    /// A task that no node would accept becomes one that fails and says why, so that its job can end.
    pub fn or_refusal(self) -> Self {
        let (files, size) = (self.inputs.len(), codec::widest_size(&self));
        let reason = if files > limits::FILES_PER_TASK {
            format!(
                "it has {files} input files and folders, over the limit of {}; pack them in an archive",
                limits::FILES_PER_TASK
            )
        } else if size > limits::TASK_BYTES {
            format!(
                "its command, variables and file names come to {}, over the limit of {}; pass long text in a \
                 file, and pack many files in an archive",
                show_size(size as u64),
                show_size(limits::TASK_BYTES as u64)
            )
        } else {
            return self;
        };
        Self::new(Command::Refused(reason))
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        let files = self.inputs.iter().filter_map(|input| match input.kind {
            InputKind::File { blob, .. } => Some(blob),
            InputKind::Folder => None,
        });
        let resume = self.checkpointing().and_then(|terms| terms.resume).map(|resume| resume.blob);
        self.stdin().into_iter().chain(files).chain(resume)
    }
}

/// A process's place in one run of a job with `--ranks`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// Differs each time that the job starts.
    pub run: u64,
    pub rank: u32,
    pub ranks: u32,
    /// Which of the rank's replicas this is, from 0.
    pub copy: u32,
    /// Of each rank but the first.
    pub copies: u32,
    /// Where rank 0 may listen for the others.
    pub master_address: String,
    pub master_port: u16,
}

impl Seat {
    /// An MPI library connects the ranks itself, and knows nothing of replicas.
    pub fn suits_mpi(&self, has_network: bool) -> bool {
        self.ranks == 1 || (has_network && self.copies == 1)
    }
}

/// What a task gets only on the machine that it was submitted on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HomeContext {
    /// The caller's `PATH` and `HOME`.
    pub env: Vec<(BString, BString)>,
    pub outside: Vec<Outside>,
}

/// Lets a word such as `../data/x` mean, from the task's fresh folder, what it meant to the caller:
/// `up` folders above the task's, a link called `name` leads to `target`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Outside {
    pub up: u8,
    pub name: RelativePath,
    pub target: BString,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    pub path: RelativePath,
    pub kind: InputKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputKind {
    File { blob: Blob, executable: bool },
    Folder,
}

/// Bytes that a task produced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Inline(BString),
    Stored(Blob),
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Stored(blob) => blob.size,
        }
    }

    pub fn blob(&self) -> Option<Blob> {
        match self {
            Self::Inline(_) => None,
            Self::Stored(blob) => Some(*blob),
        }
    }

    /// Its hash and size, wherever it is kept.
    pub fn identity(&self) -> Blob {
        match self {
            Self::Inline(bytes) => Blob { hash: Hash::of(bytes), size: bytes.len() as u64 },
            Self::Stored(blob) => *blob,
        }
    }
}

impl Default for Content {
    fn default() -> Self {
        Self::Inline(BString::default())
    }
}

/// A file that the task made or changed. With details, it may be a folder or a link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    pub path: RelativePath,
    pub content: Content,
    pub executable: bool,
    /// Released frames have no place for them, so they travel beside those.
    #[serde(skip)]
    pub details: Option<FileDetails>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    /// The task passed a limit and was ended. The text names the limit and the flag that raises it.
    OverLimit(String),
    /// The program exited with 0, but its files break a rule, such as a missing `--out`.
    BadOutput(String),
    /// The node ended it: a cancellation, or the owner taking the machine back.
    Stopped,
    /// The machine failed, not the task: a full disk, a lost launcher, an input that did not arrive.
    HostFault(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Time spent suspended is left out.
    pub wall: Duration,
    /// Of the whole process tree.
    pub cpu: Duration,
    pub peak_memory: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    pub usage: Usage,
    pub stdout: Content,
    pub stderr: Content,
    #[serde(with = "crate::details::with_details")]
    pub files: Vec<OutputFile>,
    /// A program that the command named and this machine lacks, whatever the exit status.
    pub missing_program: Option<String>,
    /// The encoded [`Reads`](crate::reads::Reads) of a successful task that was to note them.
    pub reads: Option<Content>,
    /// Of a task that was interrupted, for its next attempt.
    pub checkpoint: Option<Blob>,
}

impl Outcome {
    /// An outcome with no output.
    pub fn bare(ending: Ending) -> Self {
        let (usage, stdout, stderr, files, missing_program, reads, checkpoint) = Default::default();
        Self { ending, usage, stdout, stderr, files, missing_program, reads, checkpoint }
    }

    pub fn succeeded(&self) -> bool {
        self.ending == Ending::Exited(0)
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        let files = self.files.iter().map(|file| &file.content);
        let contents = [&self.stdout, &self.stderr].into_iter().chain(files).chain(&self.reads);
        contents.filter_map(Content::blob).chain(self.checkpoint)
    }
}
