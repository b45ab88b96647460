//! What a node has committed.

use std::collections::BTreeMap;

use potluck_engine::barter::{Account, JobPast, Record, Tries};
use potluck_engine::discovery::Remembered;
use potluck_proto::{JobId, NodeId, State};

#[derive(Clone)]
pub enum Write {
    Job(JobId),
    Record(Record),
}

#[derive(Default)]
pub struct Disk {
    pub jobs: BTreeMap<JobId, StoredJob>,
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

impl Disk {
    pub(super) fn new(may_lie: bool) -> Self {
        Self { log: may_lie.then(Vec::new), ..Self::default() }
    }

    pub(super) fn apply(&mut self, write: &Write) {
        self.log.iter_mut().for_each(|log| log.push(write.clone()));
        let mut edit = |id: &JobId, change: &dyn Fn(&mut StoredJob)| self.jobs.get_mut(id).map_or((), change);
        match write {
            Write::Job(id) => drop(self.jobs.insert(*id, StoredJob::default())),
            Write::Record(Record::Result(result)) => edit(&result.job, &|StoredJob { past, .. }| {
                past.done.insert(result.task..result.task + 1);
                past.tries.remove(&result.task);
                past.failed += u64::from(!result.succeeded);
            }),
            Write::Record(Record::Retrying { job, task, tries }) => {
                edit(job, &|job| _ = job.past.tries.insert(*task, *tries));
            }
            Write::Record(Record::Reopened { job, task, attempts }) => {
                edit(job, &|StoredJob { past, .. }| {
                    past.done.remove(*task..task + 1);
                    past.tries.insert(*task, Tries { attempts: *attempts, failures: 0 });
                    past.failed = past.failed.saturating_sub(1);
                })
            }
            Write::Record(Record::Cost { job, cost }) => edit(job, &|job| job.past.cost = *cost),
            Write::Record(Record::JobEnded { job, state, .. }) => edit(job, &|job| job.end = Some(*state)),
            Write::Record(Record::Account(account)) => {
                self.accounts.insert(account.card.id, (**account).clone());
            }
            Write::Record(Record::Paused(paused)) => self.paused = *paused,
        }
    }

    pub(super) fn lose_last(&mut self, count: usize) {
        let log = self.log.take().unwrap_or_default();
        *self = Self { peers: std::mem::take(&mut self.peers), ..Self::new(true) };
        log[..log.len().saturating_sub(count)].iter().for_each(|write| self.apply(write));
    }
}
