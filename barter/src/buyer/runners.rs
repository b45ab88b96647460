//! The runner of each job that has not ended. This is the only place that chooses among them.

use std::collections::BTreeMap;

use potluck_proto::{Blob, JobId, TaskNumber};

use super::job::Job;
use super::ranks::Ranks;
use super::runner::Runner;
use super::tasks::{Copies, Replicas, SeparateTasks};
use crate::Tries;

#[derive(Default)]
pub struct Runners {
    separate: BTreeMap<JobId, SeparateTasks>,
    pub ranks: Ranks,
}

impl Runners {
    /// `tries` are those of the job's unfinished tasks before this start. A job that grows has no ranks.
    pub fn admit(&mut self, job: &mut Job, tries: &BTreeMap<TaskNumber, Tries>) {
        self.remove(job.id);
        let runner = match job.terms.ranks.filter(|_| !job.results.grows()) {
            Some(ranks) => return self.ranks.admit(job, ranks, tries),
            None if job.terms.replicas > 1 => SeparateTasks::new(Replicas::new(&mut job.terms)),
            None => SeparateTasks::new(Copies::default()),
        };
        self.separate.insert(job.id, runner);
    }

    pub fn remove(&mut self, job: JobId) {
        self.separate.remove(&job);
        self.ranks.remove(job);
    }

    pub fn get(&self, job: JobId) -> Option<&dyn Runner> {
        match self.separate.get(&job) {
            Some(runner) => Some(runner),
            None => self.ranks.runner(job),
        }
    }

    pub fn get_mut(&mut self, job: JobId) -> Option<&mut dyn Runner> {
        match self.separate.get_mut(&job) {
            Some(runner) => Some(runner),
            None => self.ranks.runner_mut(job),
        }
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.separate.values().flat_map(Runner::blobs).chain(self.ranks.blobs())
    }
}
