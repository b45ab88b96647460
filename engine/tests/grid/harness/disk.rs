//! A node's committed records. It refuses what must never be committed.

use std::collections::BTreeMap;

use potluck_engine::barter::{Account, JobPast, Record, TaskResult, Tries};
use potluck_engine::discovery::Remembered;
use potluck_proto::{Favours, JobId, NodeId, State, TaskNumber};

#[derive(Default)]
pub struct Disk {
    pub jobs: BTreeMap<JobId, StoredJob>,
    pub accounts: BTreeMap<NodeId, Account>,
    pub peers: Vec<Remembered>,
    pub paused: bool,
}

#[derive(Default)]
pub struct StoredJob {
    pub results: BTreeMap<TaskNumber, TaskResult>,
    pub cost: Favours,
    pub end: Option<(State, Option<String>)>,
    tries: BTreeMap<TaskNumber, Tries>,
}

impl Disk {
    pub fn job(&self, id: JobId) -> &StoredJob {
        &self.jobs[&id]
    }

    pub fn commit(&mut self, record: Record) {
        match record {
            Record::Result(result) => {
                let job = self.jobs.get_mut(&result.job).unwrap();
                assert!(job.end.is_none(), "a result came after its job's end");
                assert!(job.results.insert(result.task, *result).is_none(), "a task has two results");
            }
            Record::Retrying { job, task, tries } => {
                self.jobs.get_mut(&job).unwrap().tries.insert(task, tries);
            }
            Record::Reopened { job, task, attempts } => {
                let job = self.jobs.get_mut(&job).unwrap();
                assert!(job.results.remove(&task).is_some_and(|result| !result.succeeded));
                job.tries.insert(task, Tries { attempts, failures: 0 });
            }
            Record::Cost { job, cost } => self.jobs.get_mut(&job).unwrap().cost = cost,
            Record::JobEnded { job, state, reason } => {
                self.jobs.get_mut(&job).unwrap().end = Some((state, reason))
            }
            Record::Account(account) => {
                self.accounts.insert(account.card.id, *account);
            }
            Record::Paused(paused) => self.paused = paused,
        }
    }
}

impl StoredJob {
    pub fn past(&self) -> JobPast {
        let mut tries = self.tries.clone();
        tries.retain(|task, _| !self.results.contains_key(task));
        JobPast {
            cost: self.cost,
            done: self.results.keys().map(|&task| task..task + 1).collect(),
            failed: self.results.values().filter(|result| !result.succeeded).count() as u64,
            tries,
            ..JobPast::default()
        }
    }
}
