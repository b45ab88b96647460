//! What a node has committed, and the time that committing takes.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_engine::barter::{self, Account, JobPast, Record, Tries};
use potluck_engine::discovery::Remembered;
use potluck_proto::{JobId, NodeId, State};

use super::{Event, Node, Notice, World};
use crate::chance::up_to;

/// From a commit until the engine hears of it. A crash can fall in between.
const CONFIRMATION: Duration = Duration::from_micros(50);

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

    fn apply(&mut self, write: &Write) {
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

impl World {
    /// Commits the writes after all earlier ones. `sequence` is the engine's, if they are.
    pub(super) fn write(&mut self, node: Node, sequence: Option<u64>, writes: Vec<Write>) {
        if self.commit_time.is_zero() {
            return self.commit(node, sequence, writes);
        }
        let at = self.machines[node.0].committed_at.max(self.now + up_to(&mut self.rng, self.commit_time));
        self.machines[node.0].committed_at = at;
        self.schedule(at, node, Event::Commit { sequence, writes });
        self.notify(node, Notice::Writing);
    }

    pub(super) fn commit(&mut self, node: Node, sequence: Option<u64>, writes: Vec<Write>) {
        for write in writes {
            self.machines[node.0].disk.apply(&write);
            match write {
                Write::Record(record) => self.notify(node, Notice::Committed(record)),
                Write::Job(id) => {
                    self.notify(node, Notice::Acknowledged(id));
                    self.take_up(node, id);
                }
            }
        }
        match sequence.map(barter::Input::Durable) {
            Some(durable) if self.commit_time.is_zero() => self.give(node, durable),
            Some(durable) => self.post(CONFIRMATION, node, durable),
            None => {}
        }
    }
}
