//! A job as the scheduler sees it: its terms, and a way to make any of its tasks on demand.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Amounts, Blob, Favours, JobFeatures, NodeId, RelativePath, Requirement, Task, TaskNumber};

/// What a node says of a job that no other node can help. Clients know the notice by these words.
pub const STRANDED: &str = "its tasks must stay on this node, which cannot run them";

/// Task numbers, kept as ranges so that ten million cost no more than ten.
pub type TaskSet = rangemap::RangeSet<TaskNumber>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobTerms {
    /// For one task. Zero memory or disk reserves none, and uses what is spare.
    pub needs: Amounts,
    pub time: Option<Duration>,
    pub require: Option<Requirement>,
    /// A command that must succeed on a machine before tasks go there.
    pub probe: Option<String>,
    pub local: bool,
    pub network: bool,
    /// How many attempts may fail before the task does. At least 1.
    pub tries: u32,
    /// The most tasks that may run at once.
    pub at_once: Option<u32>,
    /// Higher goes first.
    pub priority: i32,
    pub max_price: Option<Favours>,
    pub budget: Option<Favours>,
    /// Counted from the submission.
    pub deadline: Option<Duration>,
    /// Whether a slow or suspended task may be copied to an idle slot.
    pub copies: bool,
    pub halt: Option<Halt>,
    /// The job's tasks are this many processes that run together. Task 1 is rank 0.
    pub ranks: Option<u32>,
    /// How many different nodes run each task, or each rank but the first. At least 1.
    pub replicas: u32,
    /// A task succeeds only if all its replicas give the same stdout and files.
    pub agree: bool,
}

/// Cancels the rest of a job once enough of its tasks have ended in one way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    /// `None` counts every result.
    pub counts: Option<State>,
    pub after: u64,
    /// Whether running tasks are ended too, or may finish.
    pub now: bool,
}

impl Halt {
    pub fn is_due(self, succeeded: u64, failed: u64) -> bool {
        self.after
            <= match self.counts {
                Some(State::Succeeded) => succeeded,
                Some(_) => failed,
                None => succeeded + failed,
            }
    }
}

impl Default for JobTerms {
    fn default() -> Self {
        Self {
            needs: Amounts::cpus(1),
            time: None,
            require: None,
            probe: None,
            local: false,
            network: false,
            tries: 1,
            at_once: None,
            priority: 0,
            max_price: None,
            budget: None,
            deadline: None,
            copies: true,
            halt: None,
            ranks: None,
            replicas: 1,
            agree: false,
        }
    }
}

/// What becomes of a file that a successful task made or changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// An output: it replaces any file of its name.
    Replace,
    /// Written with `>>`: what follows the first `skip` bytes is appended.
    Append { skip: u64 },
    /// New, and named after one of the task's words: it arrives, but replaces nothing.
    Arrive,
    /// Kept for `fetch`.
    Keep,
}

/// A job's tasks, made one at a time. Every method is a pure function of its arguments.
pub trait Bag: Send + Sync {
    /// Tasks are numbered from 1 to this.
    fn task_count(&self) -> u64;

    /// `slot` is the value of `{%}`: the lowest number that no other unfinished attempt of the job has.
    fn task(&self, number: TaskNumber, slot: u32) -> Task;

    /// Whether `slot` changes a task. Such tasks are not sent ahead of a free slot, to keep the numbers low.
    fn uses_slot(&self) -> bool;

    /// The tasks that make sense only on the submitting machine.
    fn home_only(&self) -> TaskSet;

    /// Those of `tasks` that are [`Self::home_only`]. A bag that grows is asked for each addition, so it
    /// should answer in a time that depends on `tasks` alone.
    fn home_only_among(&self, tasks: &TaskSet) -> TaskSet {
        self.home_only().intersection(tasks).collect()
    }

    /// One fate for each of `paths`, which that task made or changed.
    fn fates(&self, number: TaskNumber, slot: u32, paths: &[&RelativePath]) -> Vec<Fate>;

    /// What every one of its tasks asks of its host's release. It is the same for the whole life of the job.
    fn features(&self) -> JobFeatures {
        JobFeatures::default()
    }

    /// The least time between the starts of two of its tasks.
    fn spacing(&self) -> Option<Duration> {
        None
    }

    /// The largest of the task's inputs that an earlier task made for it alone.
    fn handed_on(&self, _number: TaskNumber) -> Option<Blob> {
        None
    }

    /// The only sellers that may run its tasks beside this node's own site, if it names any.
    fn hosts(&self) -> Option<&[NodeId]> {
        None
    }
}

/// The state of a job or of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl State {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        })
    }
}
