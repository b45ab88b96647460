//! At most one deadline for each job.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::{JobId, Time};

#[derive(Default)]
pub struct Timers {
    by_job: BTreeMap<JobId, Time>,
    by_time: BTreeSet<(Time, JobId)>,
}

impl Timers {
    pub fn set(&mut self, job: JobId, due: Time) {
        self.clear(job);
        self.by_job.insert(job, due);
        self.by_time.insert((due, job));
    }

    pub fn clear(&mut self, job: JobId) {
        if let Some(due) = self.by_job.remove(&job) {
            self.by_time.remove(&(due, job));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<JobId> {
        let &(_, job) = self.by_time.first().filter(|(due, _)| *due <= now)?;
        self.clear(job);
        Some(job)
    }
}
