//! Simulated users' jobs. Their ids are unique in the whole world, so any machine can tell what a task does.

use std::sync::Arc;
use std::time::Duration;

use potluck_engine::barter::{self, NewJob};
use potluck_proto::message::trade::User;
use potluck_proto::{Bag, Command, Fate, JobId, JobTerms, RelativePath, Task, TaskNumber, TaskSet};

use super::{Node, World, Write};

#[derive(Clone)]
pub struct Job {
    pub tasks: u64,
    /// How long a task takes on a machine of speed 1.
    pub work: Duration,
    /// The share of that time in which it uses its CPUs.
    pub busy: f64,
    /// The chance that an attempt fails, at any point of its run.
    pub failure_rate: f64,
    pub terms: JobTerms,
}

impl Job {
    pub fn new(tasks: u64, work: Duration) -> Self {
        Self { tasks, work, busy: 1.0, failure_rate: 0.0, terms: JobTerms::default() }
    }
}

struct Tasks(u64);

impl Bag for Tasks {
    fn task_count(&self) -> u64 {
        self.0
    }

    fn task(&self, _: TaskNumber, _: u32) -> Task {
        Task::new(Command::Direct(Vec::new()))
    }

    fn uses_slot(&self) -> bool {
        false
    }

    fn home_only(&self) -> TaskSet {
        TaskSet::new()
    }

    fn fates(&self, _: TaskNumber, _: u32, paths: &[&RelativePath]) -> Vec<Fate> {
        vec![Fate::Keep; paths.len()]
    }
}

impl World {
    /// The node takes the job up, and acknowledges it, once it is on disk. Ids count from zero.
    pub fn submit(&mut self, node: Node, job: Job) -> JobId {
        let id = JobId(self.jobs.len() as u64);
        self.jobs.push(job);
        self.write(node, None, vec![Write::Job(id)]);
        self.drain(node);
        id
    }

    pub fn job(&self, id: JobId) -> &Job {
        &self.jobs[id.0 as usize]
    }

    pub(super) fn take_up(&mut self, node: Node, id: JobId) {
        let (job, past) = (self.job(id), self.disk(node).jobs[&id].past.clone());
        let (terms, bag) = (job.terms.clone(), Arc::new(Tasks(job.tasks)));
        self.give(node, barter::Input::Submit(NewJob { id, user: User::Owner, terms, bag, past }.into()));
    }

    pub(super) fn take_up_open_jobs(&mut self, node: Node) {
        let open = self.disk(node).jobs.iter().filter(|(_, job)| job.end.is_none());
        for id in open.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.take_up(node, id);
        }
        self.drain(node);
    }
}
