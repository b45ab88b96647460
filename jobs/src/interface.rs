//! What goes into the jobs layer, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use potluck_bag::{ExplicitSetup, ExplicitTask, Recipe};
use potluck_barter::{self as barter, JobPast, Record};
use potluck_proto::message::trade::User;
use potluck_proto::{Bag, JobId, JobTerms, Outcome, RelativePath, State, TaskNumber, limits};
use rangemap::RangeMap;

use crate::progress::{Date, Progress};

/// What never changes about a job.
#[derive(Clone, Debug)]
pub struct Description {
    pub id: JobId,
    pub user: User,
    pub name: String,
    /// Where its files are delivered.
    pub folder: BString,
    /// The links in that folder that files may be delivered through.
    pub links: Vec<RelativePath>,
    pub submitted: Date,
}

/// Whether a job takes more tasks. One made from a template never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intake {
    Open {
        idle_limit: Duration,
    },
    Closed,
    /// The node closed it, so it may lack tasks that its client meant to add.
    Abandoned,
    /// It is a job of calls, whose caller asks for turns. None is stored, so it ends with the node's process.
    Turns,
}

/// A job that is on disk: a new one, or one from before this start.
#[derive(Clone, Debug)]
pub struct StoredJob {
    pub description: Description,
    pub progress: Progress,
    pub intake: Intake,
    /// The jobs that it follows. Their ids are lower than its own.
    pub after: Vec<JobId>,
    /// It has yet to take over the outputs of those jobs.
    pub is_held: bool,
    /// The one of those jobs for whose end it does not wait, as each task follows only that of its own number.
    pub after_each: Option<JobId>,
}

/// Tasks whose result is a failure, each with the attempts that it had.
pub type FailedTasks = RangeMap<TaskNumber, u32>;

/// What it takes to run a job.
pub struct Work {
    pub terms: JobTerms,
    pub source: Source,
    pub past: JobPast,
    pub failed: FailedTasks,
}

pub enum Source {
    Template(Arc<dyn Bag>),
    /// `tasks` are any of those with no result. The rest are asked for later, so only the running
    /// attempts of these can be taken up after a restart.
    Explicit {
        setup: ExplicitSetup,
        tasks: Vec<(TaskNumber, LoadedTask)>,
    },
    /// A template's tasks, which become ready one by one. `tasks` are as for `Explicit`, and the `model` says
    /// only what holds for them all.
    Gradual {
        model: Arc<dyn Bag>,
        tasks: Vec<(TaskNumber, LoadedTask)>,
    },
    /// The bag gives a turn for any number.
    Turns(Arc<dyn Bag>),
}

#[derive(Clone)]
pub enum LoadedTask {
    /// All that it follows has succeeded, and it has their outputs among its inputs.
    Ready(Arc<ExplicitTask>),
    /// It follows these tasks, of which not all had succeeded.
    Follows(Vec<TaskNumber>),
    /// It is ready, and this bag makes it.
    Drawn(Arc<dyn Bag>),
    /// The same, and it need not run, as it has had this outcome before.
    Cached(Arc<dyn Bag>, Box<Outcome>),
    /// The task that it follows in another job had no result.
    Awaits,
    /// It fails unrun, for this reason.
    Impossible(String),
}

/// Why a job could not be loaded.
#[derive(Clone, Debug)]
pub enum NotLoaded {
    /// It can never run, and fails for this reason.
    Impossible(String),
    /// The disk failed, and is tried again.
    Fault(String),
}

pub enum Output {
    Market(barter::Input),
    Driver(ForDriver),
}

#[derive(Debug)]
pub enum ForDriver {
    /// Commit these, all or none and after all earlier writes, and answer with `Durable`.
    Write {
        sequence: u64,
        changes: Vec<Change>,
    },
    /// Work waits for what has been written so far, so the next commit should not be put off.
    Hurry,
    Load(Load),
}

#[derive(Debug)]
pub enum Load {
    /// Read the job's [`Work`], and answer with `loaded`. A held job first takes the outputs of the
    /// jobs that it follows, and is stored as no longer held.
    Job { job: JobId, round: u32 },
    /// Read at least the first of these explicit tasks, and answer with `tasks_loaded`.
    Tasks { job: JobId, round: u32, tasks: Vec<TaskNumber> },
}

#[derive(Clone, Debug)]
pub enum Change {
    /// As from the market. `Reopened` may come twice for one failure, and then counts once.
    Record(Record),
    Added {
        job: JobId,
        first: TaskNumber,
        tasks: Vec<Arc<ExplicitTask>>,
    },
    /// Their tasks follow the job's last, in order.
    AddedParts {
        job: JobId,
        parts: Vec<Arc<Recipe>>,
    },
    /// A job of calls has this many more turns.
    Grown {
        job: JobId,
        turns: u64,
    },
    Closed {
        job: JobId,
        is_abandoned: bool,
    },
    /// The job's end and its failed results no longer stand, and its next round begins.
    Restarted(JobId),
}

/// What became of a batch of tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Added {
    /// They are the job's once they are on disk.
    Taken,
    /// The job has tasks of these numbers already.
    Before,
    /// Too many of the job's tasks are unfinished. Nothing was taken.
    NoRoom,
}

/// How the cause of [`Refusal::Blocked`] ends if the earlier job is gone.
pub(crate) const FORGOTTEN: &str = "has been forgotten";

fn remedy(cause: &str) -> &'static str {
    match cause.ends_with(FORGOTTEN) {
        true => "submit both anew",
        false => "retry that one first, or submit this one anew",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no job {0}; `potluck jobs` lists them")]
    NoSuchJob(JobId),
    #[error("job {0} has not ended; wait for it, or `potluck cancel {0}` first")]
    NotEnded(JobId),
    #[error("job {0} has failed, so nothing can follow it; `potluck why {0}` says how to run it again")]
    FollowsFailed(JobId),
    #[error("job {0} was cancelled, so nothing can follow it; `potluck why {0}` says how to run it again")]
    FollowsCancelled(JobId),
    #[error("job {0} was left open by its client, so it cannot succeed, and nothing can follow it")]
    FollowsAbandoned(JobId),
    #[error("job {job} cannot run, as {cause}; {}", remedy(cause))]
    Blocked { job: JobId, cause: String },
    #[error("job {follower} is waiting to use the outputs of job {job}; let it start, or cancel it")]
    Awaited { job: JobId, follower: JobId },
    #[error("job {job} takes no more tasks, as it has ended as {state}")]
    Ended { job: JobId, state: State },
    #[error("job {0} takes no more tasks, as it is closed")]
    Closed(JobId),
    #[error("the node closed job {0}, as its client was silent for longer than its idle limit")]
    Abandoned(JobId),
    #[error("the next task of job {job} is number {next}, not {first}")]
    OutOfTurn { job: JobId, first: TaskNumber, next: TaskNumber },
    #[error("a batch has over {} tasks", limits::TASKS_PER_BATCH)]
    BatchTooLarge,
    #[error("the job would have over {} tasks; split it into several", limits::TASKS_PER_JOB)]
    TooManyTasks,
    #[error("task {0} follows over {limit} tasks", limit = limits::EARLIER_TASKS)]
    TooManyEarlier(TaskNumber),
    #[error("task {task} cannot follow task {earlier}, which was not added before it")]
    NotEarlier { task: TaskNumber, earlier: TaskNumber },
    #[error(
        "job {0} is still getting tasks, so --after-each cannot pair them yet; submit once it has them all"
    )]
    FollowsOpen(JobId),
    #[error(
        "--after-each pairs tasks by their numbers, but job {job} has {theirs} and this one would have {own}"
    )]
    Unpaired { job: JobId, theirs: u64, own: u64 },
    #[error("task {0} has no command")]
    NoCommand(TaskNumber),
    #[error("job {0} ran the calls of a program, which were not stored; run that program again")]
    CallsAreGone(JobId),
    #[error(
        "job {0} runs the calls of a program, so nothing can follow it; submit once that program has ended"
    )]
    FollowsCalls(JobId),
}
