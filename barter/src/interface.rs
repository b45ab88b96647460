//! What goes into barter, and what comes out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use potluck_proto::checkpoint::Checkpoint;
use potluck_proto::message::probe::{ProbeAnswer, ProbeRequest};
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::message::trade::User;
use potluck_proto::settings::BarterSettings;
use potluck_proto::{
    AttemptId, Bag, Blob, Card, Fate, Favours, JobId, JobTerms, Listing, Message, NodeId, Offer, Outcome,
    RelativePath, Requirement, RunId, State, TaskNumber, TaskSet, Time,
};

use crate::ledger::Account;
use crate::lending::LendingTerms;

/// What a peer is, and what it had on disk when it started.
#[derive(Debug, Default)]
pub struct Origin {
    /// Names this node's ledger in its receipts. A later database must have a higher one.
    pub book: u64,
    pub accounts: Vec<Account>,
    pub paused: bool,
    /// Whether there is a grid to borrow from.
    pub networked: bool,
    /// This peer lives for one command.
    pub transient: bool,
}

pub enum Input {
    Tick,
    Message {
        from: NodeId,
        message: Message,
    },
    /// A node's name and addresses, from itself or by hearsay.
    Met(Card),
    Connected(NodeId),
    /// The last connection closed, or a dial failed.
    Lost(NodeId),
    /// This machine, as the monitor and the owner's limits describe it now.
    Machine(Box<Listing>),
    Offer {
        search: u64,
        offer: Offer,
    },
    /// A job that is already on disk: a new one, or one taken up again.
    Submit(Box<NewJob>),
    Cancel(JobId),
    /// Answered by `Probed`, unless a message is lost. The seller may be this node.
    Probe {
        seller: NodeId,
        request: ProbeRequest,
    },
    /// The host name or IP address at which other machines can reach this one.
    Address(String),
    /// A rank of this node's job has started an MPI library.
    Mpi {
        attempt: AttemptId,
        has_network: bool,
    },
    /// It has called `MPI_Abort`, and waits to be ended.
    Abort {
        attempt: AttemptId,
        code: i32,
    },
    /// Other ranks have long waited to send to this one.
    Unread {
        job: JobId,
        rank: u32,
    },
    /// Queues failed tasks of a job that has not ended, each with the attempts that it has had.
    Retry {
        job: JobId,
        tasks: Vec<(TaskNumber, u32)>,
    },
    /// Starts no more tasks in this site. With `at_once`, guests are handed back too.
    Drain {
        at_once: bool,
    },
    /// While it is, no result could be kept, so no task is sent out.
    DiskFull(bool),
    Pause(bool),
    Reconfigure(BarterSettings),
    Exited {
        run: RunId,
        outcome: Box<Outcome>,
    },
    /// The run that was lined up behind this one has started. This one's `Exited` must come next.
    NextStarted {
        after: RunId,
    },
    /// It will not start, as this one takes too long or cannot be followed.
    NextDeclined {
        after: RunId,
    },
    Fetched {
        errand: FetchPurpose,
        result: Result<(), String>,
    },
    /// Every append up to this one is on disk.
    Durable(u64),
    /// As `Submit`, for a job that grows. No task is queued until `Ready` names it, and the job does not
    /// end by running out of tasks. Its bag is asked only about ready tasks that have no result.
    Open(Box<NewJob>),
    /// Queues tasks of an open job, in any order. Those that are ready already, or have a result, are left out.
    Ready {
        job: JobId,
        tasks: TaskSet,
    },
    /// Gives a task of an open job the outcome of an earlier run, in place of `Ready`. It has no attempt.
    Reuse {
        job: JobId,
        task: TaskNumber,
        outcome: Box<Outcome>,
    },
    /// Ends the job as `Cancel` does, but with this state and reason.
    End {
        job: JobId,
        state: State,
        reason: Option<String>,
    },
    /// Follows `Submit` or `Open` at once, with a number that no other job of that id has had. Only an
    /// attempt that was sent with the same mark, and the very same task, is then taken up again.
    Mark {
        job: JobId,
        mark: u64,
    },
    /// The job's client has sent all that was asked of it, so the tasks that wait for that may run again.
    Supplied(JobId),
    /// A copy of the checkpoint folder of a run that goes on. It is in the file store.
    Saved {
        run: RunId,
        blob: Blob,
    },
    Lend(LendingTerms),
    /// Comes before `Connected`, for a passing key that a member vouches for.
    Passing {
        key: NodeId,
        member: NodeId,
    },
    /// The member that a user of this node stands for.
    Client {
        user: User,
        member: NodeId,
    },
    /// The owner ends the guest that is this run of its own machine.
    EvictRun(RunId),
    /// The same for all of a member's guests.
    EvictMember(NodeId),
    /// The node will never be heard again. Its guests end, and its attempts at our tasks run elsewhere.
    CutOff(NodeId),
}

#[derive(Debug)]
pub enum Output {
    Send {
        to: NodeId,
        message: Message,
    },
    Learn(Card),
    Discovery(ForDiscovery),
    Probed {
        seller: NodeId,
        answer: ProbeAnswer,
    },
    Start {
        run: RunId,
        launch: Box<Launch>,
    },
    /// May start the moment that `after` ends, in its place. It counts as started only from `NextStarted`.
    LineUp {
        after: RunId,
        run: RunId,
        launch: Box<Launch>,
    },
    Steer {
        run: RunId,
        wish: Wish,
    },
    /// Get these blobs into the file store, unless they are there.
    Fetch {
        errand: FetchPurpose,
        from: NodeId,
        attempt: AttemptId,
        blobs: Vec<Blob>,
    },
    /// Commit these records, all or none, after all earlier ones.
    Append {
        sequence: u64,
        records: Vec<Record>,
    },
}

#[derive(Debug)]
pub enum ForDiscovery {
    /// Look for sellers until told to stop.
    Search {
        search: u64,
        requirement: Option<Requirement>,
    },
    /// The waiting tasks could use about so many sellers.
    Want {
        search: u64,
        sellers: usize,
    },
    StopSearch(u64),
    Sold {
        seller: NodeId,
        finders: Vec<NodeId>,
    },
    /// The site's machines as others should see them.
    Describe(Vec<Listing>),
}

/// Why blobs are being fetched. The driver hands it back unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchPurpose {
    Inputs { buyer: NodeId, attempt: AttemptId },
    Results(AttemptId),
    WorkerInputs(RunId),
    WorkerResults(RunId),
    Checkpoint(AttemptId),
    WorkerCheckpoint(RunId),
}

pub struct NewJob {
    pub id: JobId,
    pub user: User,
    pub terms: JobTerms,
    pub bag: Arc<dyn Bag>,
    pub past: JobPast,
}

/// What became of a job before this start. The default is a new job.
#[derive(Clone, Debug, Default)]
pub struct JobPast {
    /// How often `retry` has queued its tasks again.
    pub round: u32,
    pub age: Duration,
    pub cost: Favours,
    /// Tasks that have succeeded or failed.
    pub done: TaskSet,
    pub failed: u64,
    /// Unfinished tasks that have had attempts.
    pub tries: BTreeMap<TaskNumber, Tries>,
    /// The paths that finished tasks deliver.
    pub claimed: Vec<RelativePath>,
    /// In a shared project, the content of those that are files.
    pub claimed_content: BTreeMap<RelativePath, potluck_proto::Hash>,
    /// Of tasks that have not succeeded.
    pub checkpoints: BTreeMap<TaskNumber, Checkpoint>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tries {
    pub attempts: u32,
    /// Those that count against `--retries`.
    pub failures: u32,
}

#[derive(Clone, Debug)]
pub enum Record {
    Result(Box<TaskResult>),
    /// An attempt failed, and the task gets another. Also for each tried task of a job that ends early, which `retry` may run.
    Retrying {
        job: JobId,
        task: TaskNumber,
        tries: Tries,
    },
    /// The task's failure no longer stands.
    Reopened {
        job: JobId,
        task: TaskNumber,
        attempts: u32,
    },
    /// A job's cost so far.
    Cost {
        job: JobId,
        cost: Favours,
    },
    /// Tasks with no result share the job's state, and the first line of its reason. Any further line
    /// is a notice that outlasts the job.
    JobEnded {
        job: JobId,
        state: State,
        reason: Option<String>,
    },
    Account(Box<Account>),
    Paused(bool),
    /// It takes the place of the task's last, and goes when the task succeeds.
    Checkpoint {
        job: JobId,
        task: TaskNumber,
        checkpoint: Checkpoint,
    },
    /// An attempt that had started did not succeed.
    Setback {
        job: JobId,
        task: TaskNumber,
        node: String,
        reason: String,
    },
}

/// The one result of a task that counts.
#[derive(Clone, Debug)]
pub struct TaskResult {
    pub job: JobId,
    pub task: TaskNumber,
    pub succeeded: bool,
    pub reason: Option<String>,
    pub attempts: u32,
    pub node: String,
    pub started: Time,
    pub ended: Time,
    pub outcome: Outcome,
    /// One for each of the outcome's files.
    pub fates: Vec<Fate>,
}
