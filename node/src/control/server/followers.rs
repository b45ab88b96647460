//! Knows which commands follow which jobs, so that no job is forgotten in the middle of a delivery.
//! A connection follows a job from its first watch until it closes.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use potluck_proto::JobId;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// For each job, the process of each connection that follows it.
#[derive(Default)]
pub struct Followers(Mutex<HashMap<JobId, Vec<Pid>>>);

/// The jobs that one connection follows.
pub struct Following<'a> {
    all: &'a Followers,
    process: Pid,
    jobs: HashSet<JobId>,
}

impl Followers {
    pub fn connect(&self, process: Pid) -> Following<'_> {
        Following { all: self, process, jobs: HashSet::new() }
    }

    /// Runs `act`, during which nobody begins to follow the job, or returns a process that follows it.
    /// The `asker` itself does not count.
    pub fn unless_followed<T>(
        &self,
        job: JobId,
        asker: Option<Pid>,
        act: impl FnOnce() -> T,
    ) -> Result<T, Pid> {
        let all = self.0.lock();
        // The connection of a process that has just ended may take a moment to close.
        let counts =
            |process: &&Pid| Some(**process) != asker && test_kill_process(**process) != Err(Errno::SRCH);
        match all.get(&job).into_iter().flatten().find(counts) {
            Some(process) => Err(*process),
            None => Ok(act()),
        }
    }
}

impl Following<'_> {
    pub fn has(&self, job: JobId) -> bool {
        self.jobs.contains(&job)
    }

    pub fn add(&mut self, job: JobId) {
        if self.jobs.insert(job) {
            self.all.0.lock().entry(job).or_default().push(self.process);
        }
    }
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        for job in &self.jobs {
            let mut all = self.all.0.lock();
            let mut processes = all.remove(job).unwrap_or_default();
            if let Some(at) = processes.iter().position(|process| *process == self.process) {
                processes.swap_remove(at);
            }
            all.extend((!processes.is_empty()).then_some((*job, processes)));
        }
    }
}
