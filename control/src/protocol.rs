//! The frames on the control socket. A connection opens with the client's version, and the node's answer
//! to it. Then each [`Request`] gets one [`Reply`].

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::BString;
use potluck_bag::{ExplicitTask, Extras, InputDetails, WholeRecipe};
use potluck_project::Sharing;
use potluck_proto::message::tail::Offsets;
use potluck_proto::message::view::Ask;
use potluck_proto::settings::Method;
use potluck_proto::via::Want;
use potluck_proto::{Blob, JobId, JobTerms, NodeId, RelativePath, Requirement, TaskNumber};
use serde::{Deserialize, Serialize};

use crate::calls::{CallsOpening, Generation};
use crate::members::{Closing, ListChange};
use crate::stamp::Stamp;

/// This release's version. A node answers a greeting of version 2 or more with a `Reply<u32>` that holds
/// its own version, whether that is higher or lower.
pub const CONTROL_VERSION: u32 = 4;
/// That of release 0.1.0. Every node answers a greeting of this version with a `Reply<()>`.
pub const FIRST_VERSION: u32 = 1;
/// How a node of the first version refuses any other. The client then connects again with that one.
pub const VERSION_REFUSAL: &str = "the node runs another version of Potluck; restart it";

/// How the refusal to forget a job ends, while another process follows it. The client then asks again.
pub const FOLLOWED_REFUSAL: &str = "is still reading its results";

/// How the refusal of `Via` begins if a later try may succeed.
pub const UNREACHED_REFUSAL: &str = "cannot reach";

/// `potluck temporary-node HOME [CPUS]` runs a node with that home's settings, in a folder of its own. Outside a
/// grid it has that many CPUs, unless the settings say otherwise. Once it serves, it prints that folder and a
/// NUL. It stops at the first byte on its stdin, or at the end of it.
pub const TEMPORARY_NODE_COMMAND: &str = "temporary-node";

/// An error is a sentence for the user.
pub type Reply<T> = Result<T, String>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    Peers,
    Find(Find),
    FindMore(Find),
    Ledger,
    LedgerHistory,
    Reservations,
    Pause(bool),
    Reload,
    Settings,
    Drain(Option<Duration>),
    /// Followed by `size` raw bytes.
    Upload {
        size: u64,
    },
    /// Asks for the blob of a file that this user has uploaded before, to spare sending it again.
    Recall(Stamp),
    Remember(Stamp, Blob),
    /// The reply is followed by the blob's raw bytes.
    Download {
        job: JobId,
        blob: Blob,
    },
    Submit(Box<Submission>),
    Jobs,
    Job(JobId),
    Tasks {
        job: JobId,
        from: TaskNumber,
    },
    Results {
        job: JobId,
        from: TaskNumber,
    },
    /// From now until this connection closes, no other process can forget the job.
    Watch {
        job: JobId,
        after: Cursor,
    },
    Tail {
        job: JobId,
        only: Option<TaskNumber>,
        bookmarks: BTreeMap<TaskNumber, Bookmark>,
    },
    Delivered {
        job: JobId,
        files: Vec<(TaskNumber, RelativePath, Delivery)>,
    },
    Why(JobId),
    Cancel(JobId),
    Retry(JobId),
    Forget(JobId),
    /// Starts a job that has no tasks yet. The reply is its `JobId`, once it is on disk.
    Open(Box<Opening>),
    /// The reply is the number of tasks that the job has, as a `u64`, once they are on disk. A job with too
    /// many unfinished tasks takes none of the batch, after a moment's wait, and the client sends it again.
    /// An empty batch from number 1 only keeps the job from going idle.
    Add {
        job: JobId,
        /// The number of the batch's first task, so that repeating a batch adds nothing.
        first: TaskNumber,
        /// At most `limits::TASKS_PER_BATCH`. Every blob that they name has been uploaded on this
        /// connection, or belongs to the job.
        tasks: Vec<ExplicitTask>,
    },
    /// The job gets no more tasks. The reply is `()`, once that is on disk. It may be repeated.
    Close(JobId),
    /// As `Submit`, with the details of its recipe.
    DetailedSubmit(Box<(Submission, InputDetails)>),
    /// As `Results`, and the reply is [`Detailed`](crate::detailed::Detailed).
    DetailedResults {
        job: JobId,
        from: TaskNumber,
    },
    /// The same for `Watch`.
    DetailedWatch {
        job: JobId,
        after: Cursor,
    },
    /// The reply is an `InputsView`.
    Inputs {
        job: JobId,
        task: TaskNumber,
    },
    /// What the job's tasks are made from, with the inputs that it has inherited so far. The reply is an
    /// `Option<Recipe>`, which is empty for a job of explicit tasks.
    Recipe(JobId),
    /// As `DetailedSubmit`, in a shared project, of which the node takes a snapshot. The reply is the `JobId`,
    /// and why this machine can have no view, if so.
    SharedSubmit(Box<(Submission, InputDetails, Sharing)>),
    /// The reply is an `Option<Sharing>`.
    Sharing(JobId),
    /// The reply is a `Vec<ReadView>`: one page, of the paths that sort after this one.
    Reads {
        job: JobId,
        after: BString,
    },
    /// The paths that tasks looked for in vain. The reply is a `Vec<BString>`.
    Missed(JobId),
    /// How many bytes of its project other machines have fetched since the node started, as a `u64`.
    Fetched(JobId),
    /// Starts a job of calls. The reply is its `JobId`, and why this machine can have no view, if so. From then on
    /// the connection carries only [`Arrival`](crate::calls::Arrival)s, and the job is cancelled when it closes.
    OpenCalls(Box<CallsOpening>),
    /// The turns that are sent out from now on belong to this generation. The reply is an `Option<Sharing>`, with
    /// the snapshot that the node has taken for it.
    Renew {
        job: JobId,
        generation: Generation,
    },
    /// The reply is `()`. Generations below `oldest` are no longer needed.
    AddTurns {
        job: JobId,
        turns: u64,
        oldest: u64,
    },
    /// Ends a job of calls. The reply is `()`.
    EndCalls(JobId),
    /// As `DetailedSubmit` or `SharedSubmit`, with the extras of its recipe. The reply is as for the second.
    ExtendedSubmit(Box<(Submission, InputDetails, Option<Sharing>, Extras)>),
    /// As `Add`, for a template's job that grows. Their blobs have been uploaded on this connection. If it `renews`,
    /// their tasks see a shared project as it is now, and otherwise as the job's last did.
    AddParts {
        job: JobId,
        parts: Vec<WholeRecipe>,
        renews: bool,
    },
    /// The recipe that makes this task. The reply is an `Option<WholeRecipe>`.
    Part {
        job: JobId,
        task: TaskNumber,
    },
    /// The client has the output of these tasks, so that and their stdin may go. The reply is `()`.
    Release {
        job: JobId,
        tasks: Vec<TaskNumber>,
    },
    /// Submits nothing. The reply is a `Vec<Option<String>>`: for each task, why the cache would not spare it.
    Forecast(Box<(WholeRecipe, JobTerms)>),

    /// The reply is a `Vec<TaskFacts>`, for the same page as `Tasks` gives.
    TaskFacts {
        job: JobId,
        from: TaskNumber,
    },
    /// An estimate, as an `Option<Duration>`.
    TimeLeft(JobId),
    /// As `Retry`, for a job that has ended, whose tasks are from now on made from this recipe.
    Refresh {
        job: JobId,
        recipe: Box<WholeRecipe>,
    },
    /// What the task's next attempt would have. The reply is its `JobTerms` and an `Option<Checkpoint>`.
    Setting {
        job: JobId,
        task: TaskNumber,
    },
    /// Reads the task's view, as a host would. The reply is an `Answer`.
    Look {
        job: JobId,
        task: TaskNumber,
        ask: Ask,
    },
    /// The reply is the `Member` as it was found. The connection then leads to that node, and begins anew with a greeting.
    Via(Member),
    /// The reply is a `Vec<ClientView>`.
    Clients,
    /// From a client: what hosts want of its project. The reply is a `Vec<Want>`. If it `waits`, that is only for a moment.
    Wanted {
        job: JobId,
        waits: bool,
    },
    /// The reply is `()`, once they are on disk.
    Supply {
        job: JobId,
        supplies: Vec<(Want, BString)>,
    },

    /// The running guests and up to `ended` of the latest others. The reply is a `Vec<GuestView>`, oldest first.
    Guests {
        ended: u64,
    },
    /// A guest's id, or a member's name or id. The reply is a `Vec<GuestView>` of those that were told to end.
    Evict(String),
    /// The reply is a `CacheView`, of what is left if it `clears`.
    Cache {
        clears: bool,
    },
    /// The reply is a `Vec<CandidateView>`.
    CloseGrid(Closing),
    /// The reply is `ListChanged`, once that is on disk.
    ChangeList(ListChange),
}

impl Request {
    /// The lowest version of a node that knows this request. An older one would hang up.
    pub fn since(&self) -> u32 {
        match self {
            Self::Status
            | Self::Peers
            | Self::Find(_)
            | Self::FindMore(_)
            | Self::Ledger
            | Self::LedgerHistory
            | Self::Reservations
            | Self::Pause(_)
            | Self::Reload
            | Self::Settings
            | Self::Drain(_)
            | Self::Upload { .. }
            | Self::Recall(_)
            | Self::Remember(..)
            | Self::Download { .. }
            | Self::Submit(_)
            | Self::Jobs
            | Self::Job(_)
            | Self::Tasks { .. }
            | Self::Results { .. }
            | Self::Watch { .. }
            | Self::Tail { .. }
            | Self::Delivered { .. }
            | Self::Why(_)
            | Self::Cancel(_)
            | Self::Retry(_)
            | Self::Forget(_) => FIRST_VERSION,
            Self::Open(_)
            | Self::Add { .. }
            | Self::Close(_)
            | Self::DetailedSubmit(_)
            | Self::DetailedResults { .. }
            | Self::DetailedWatch { .. }
            | Self::Inputs { .. }
            | Self::Recipe(_)
            | Self::SharedSubmit(_)
            | Self::Sharing(_)
            | Self::Reads { .. }
            | Self::Missed(_)
            | Self::Fetched(_) => 2,
            Self::OpenCalls(_)
            | Self::Renew { .. }
            | Self::AddTurns { .. }
            | Self::EndCalls(_)
            | Self::ExtendedSubmit(_)
            | Self::AddParts { .. }
            | Self::Part { .. }
            | Self::Release { .. }
            | Self::Forecast(_)
            | Self::TaskFacts { .. }
            | Self::TimeLeft(_)
            | Self::Refresh { .. }
            | Self::Setting { .. }
            | Self::Look { .. }
            | Self::Via(_)
            | Self::Clients
            | Self::Wanted { .. }
            | Self::Supply { .. } => 3,
            Self::Guests { .. }
            | Self::Evict(_)
            | Self::Cache { .. }
            | Self::CloseGrid(_)
            | Self::ChangeList(_) => 4,
        }
    }
}

/// A node of the grid, as far as it is known. With no id, it is looked for by its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub id: Option<NodeId>,
    pub addresses: Vec<String>,
}

/// A job whose tasks are added in batches, until it is closed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opening {
    pub name: String,
    /// The absolute folder where its files are delivered.
    pub folder: BString,
    pub terms: JobTerms,
    /// The jobs that must succeed first.
    pub after: Vec<JobId>,
    /// How long it may go with no [`Request::Add`]. The node then closes it, and it ends as failed. The
    /// default is `limits::OPEN_JOB_IDLE`.
    pub idle_limit: Option<Duration>,
    /// The features that a host must have.
    pub needs: Vec<String>,
    /// The features that a host should have.
    pub prefers: Vec<String>,
    /// The caller's `PATH` and `HOME`, for tasks on the submitting machine.
    pub environment: Vec<(BString, BString)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    pub name: String,
    /// The absolute folder that the job was submitted from, where its files are delivered.
    pub folder: BString,
    pub terms: JobTerms,
    /// Every blob that it names has been uploaded on this connection.
    pub recipe: potluck_bag::Recipe,
    /// The jobs that must succeed first.
    pub after: Vec<JobId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Find {
    pub requirement: Option<Requirement>,
    pub method: Option<Method>,
    pub ttl: Option<u8>,
    pub probe: Option<String>,
}

/// A place in the order in which a job's results were committed. It outlasts a restart of the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor(pub i64);

/// How far the output of a running attempt has been read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    pub attempt: u32,
    pub offsets: Offsets,
}

/// How far a task's file has come on its way to the job's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    Waiting,
    /// An append was about to begin at this length of the target, so a second try can tell whether it did.
    Appending {
        at: u64,
    },
    Done,
    /// Its name was taken. It is tried again, but no longer keeps its job from expiring.
    Kept,
}

const SOCKET: &str = "control.sock";

pub fn socket_path(home: &Path) -> PathBuf {
    home.join(SOCKET)
}

/// Calls `act` with a path to the home's socket that fits the 108 bytes of a socket address.
pub fn with_short_socket_path<T>(home: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    use rustix::fs::{Mode, OFlags};
    let folder = File::from(rustix::fs::open(home, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    act(&socket_path(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd()))))
}
