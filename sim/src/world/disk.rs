//! What a node has committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use potluck_bag::ExplicitTask;
use potluck_engine::barter::{Account, JobPast, Record, Tries};
use potluck_engine::discovery::Remembered;
use potluck_engine::jobs::{Change, FailedTasks, LoadedTask};
use potluck_proto::{JobId, NodeId, State, TaskNumber};

#[derive(Clone)]
pub enum Write {
    Job(JobId),
    Record(Record),
    Tasks {
        job: JobId,
        tasks: Vec<Arc<ExplicitTask>>,
    },
    Closed {
        job: JobId,
        is_abandoned: bool,
    },
    /// The job no longer waits for those that it follows.
    Released(JobId),
    /// The job's end and its failures no longer stand.
    Restarted(JobId),
}

impl From<Change> for Write {
    fn from(change: Change) -> Self {
        match change {
            Change::Record(record) => Self::Record(record),
            Change::Added { job, tasks, .. } => Self::Tasks { job, tasks },
            Change::Grown { .. } | Change::AddedParts { .. } => {
                unreachable!("the simulator has neither calls nor streams")
            }
            Change::Closed { job, is_abandoned } => Self::Closed { job, is_abandoned },
            Change::Restarted(job) => Self::Restarted(job),
        }
    }
}

#[derive(Default)]
pub struct Disk {
    pub jobs: BTreeMap<JobId, StoredJob>,
    /// One for each of `jobs`.
    pub details: BTreeMap<JobId, JobDetails>,
    pub accounts: BTreeMap<NodeId, Account>,
    pub peers: Vec<Remembered>,
    pub paused: bool,
    /// Every write so far, on a disk that may lose some.
    log: Option<Vec<Write>>,
}

#[derive(Default)]
pub struct StoredJob {
    pub past: JobPast,
    pub end: Option<State>,
}

/// What the jobs layer keeps of a job besides what the market does.
#[derive(Default)]
#[non_exhaustive]
pub struct JobDetails {
    /// The explicit ones, from number 1 on.
    pub tasks: Vec<Arc<ExplicitTask>>,
    pub failed: FailedTasks,
    pub is_closed: bool,
    pub is_abandoned: bool,
    pub is_released: bool,
}

impl Disk {
    pub(super) fn new(may_lie: bool) -> Self {
        Self { log: may_lie.then(Vec::new), ..Self::default() }
    }

    pub(super) fn apply(&mut self, write: &Write) {
        self.log.iter_mut().for_each(|log| log.push(write.clone()));
        match write {
            Write::Job(id) => {
                self.jobs.insert(*id, StoredJob::default());
                self.details.insert(*id, JobDetails::default());
            }
            Write::Record(record) => self.apply_record(record),
            Write::Tasks { job, tasks } => {
                self.edit(*job, |_, details| details.tasks.extend_from_slice(tasks))
            }
            Write::Closed { job, is_abandoned } => self.edit(*job, |_, details| {
                details.is_closed = true;
                details.is_abandoned = *is_abandoned;
            }),
            Write::Released(job) => self.edit(*job, |_, details| details.is_released = true),
            Write::Restarted(job) => self.edit(*job, |job, details| {
                job.past.tries.values_mut().for_each(|tries| tries.failures = 0);
                for (tasks, attempts) in details.failed.clone() {
                    tasks.for_each(|task| reopen(job, details, task, attempts));
                }
                job.past.round += 1;
                job.end = None;
            }),
        }
    }

    fn apply_record(&mut self, record: &Record) {
        match record {
            Record::Result(result) => self.edit(result.job, |StoredJob { past, .. }, details| {
                let task = result.task;
                past.done.insert(task..task + 1);
                past.tries.remove(&task);
                past.checkpoints.retain(|other, _| *other != task || !result.succeeded);
                if !result.succeeded {
                    past.failed += 1;
                    details.failed.insert(task..task + 1, result.attempts);
                }
            }),
            Record::Retrying { job, task, tries } => {
                self.edit(*job, |job, _| _ = job.past.tries.insert(*task, *tries));
            }
            Record::Reopened { job, task, attempts } => {
                self.edit(*job, |job, details| reopen(job, details, *task, *attempts));
            }
            Record::Cost { job, cost } => self.edit(*job, |job, _| job.past.cost = *cost),
            Record::JobEnded { job, state, .. } => self.edit(*job, |job, _| job.end = Some(*state)),
            Record::Account(account) => _ = self.accounts.insert(account.card.id, (**account).clone()),
            Record::Checkpoint { job, task, checkpoint } => {
                self.edit(*job, |job, _| _ = job.past.checkpoints.insert(*task, *checkpoint));
            }
            Record::Setback { .. } => {}
            Record::Paused(paused) => self.paused = *paused,
        }
    }

    /// A lying disk may have lost the job.
    fn edit(&mut self, id: JobId, change: impl FnOnce(&mut StoredJob, &mut JobDetails)) {
        if let (Some(job), Some(details)) = (self.jobs.get_mut(&id), self.details.get_mut(&id)) {
            change(job, details);
        }
    }

    pub(super) fn lose_last(&mut self, count: usize) {
        let log = self.log.take().unwrap_or_default();
        *self = Self { peers: std::mem::take(&mut self.peers), ..Self::new(true) };
        log[..log.len().saturating_sub(count)].iter().for_each(|write| self.apply(write));
    }

    pub(super) fn read_tasks(
        &self,
        job: JobId,
        numbers: impl IntoIterator<Item = TaskNumber>,
    ) -> Result<Vec<(TaskNumber, LoadedTask)>, String> {
        let (done, JobDetails { tasks, failed, .. }) = (&self.jobs[&job].past.done, &self.details[&job]);
        let read = |number: TaskNumber| {
            let task =
                tasks.get(number as usize - 1).ok_or_else(|| format!("task {number} is not on disk"))?;
            if task.after.iter().all(|earlier| done.contains(earlier) && !failed.contains_key(earlier)) {
                Ok((number, LoadedTask::Ready(task.clone())))
            } else {
                Ok((number, LoadedTask::Follows(task.after.clone())))
            }
        };
        numbers.into_iter().map(read).collect()
    }
}

/// The same failure may be reopened twice, and counts once.
fn reopen(job: &mut StoredJob, details: &mut JobDetails, task: TaskNumber, attempts: u32) {
    job.past.failed -= u64::from(details.failed.contains_key(&task));
    job.past.done.remove(task..task + 1);
    job.past.tries.insert(task, Tries { attempts, failures: 0 });
    details.failed.remove(task..task + 1);
}
