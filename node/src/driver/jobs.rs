//! What other threads ask of the engine about unfinished jobs.

use std::ops::Range;

use anyhow::Result;
use potluck_control::views::TaskView;
use potluck_engine::barter::{self, Barter, JobStatus, NewJob, OpenTask};
use potluck_proto::{JobId, JobTerms, Offer, State, TaskNumber};
use potluck_store::Clock;

use super::engine::ClockedEngine;
use super::requester::{Reply, Requester};

pub enum JobRequest {
    Submit(Box<NewJob>),
    Cancel(JobId, Reply<bool>),
    Retry { job: JobId, tasks: Vec<(TaskNumber, u32)>, reply: Reply<bool> },
    Statuses(Vec<JobId>, Reply<Vec<Option<JobStatus>>>),
    OpenTasks { job: JobId, numbers: Range<TaskNumber>, reply: Reply<Vec<TaskView>> },
    Assess { job: JobId, offers: Vec<Offer>, reply: Reply<Assessment> },
}

/// How a job stands with some offers.
pub struct Assessment {
    /// For each offer in turn, why the job's tasks do not run there.
    pub obstacles: Vec<Vec<String>>,
    /// About names in the job's requirement that none of the offers knows.
    pub warnings: Vec<String>,
    pub terms: Option<JobTerms>,
}

/// The node's own `troubles` are added to each job's, since its user may see nothing else.
pub fn take_request(engine: &mut ClockedEngine, troubles: &[String], request: JobRequest) {
    match request {
        JobRequest::Submit(job) => engine.handle(barter::Input::Submit(job)),
        JobRequest::Cancel(job, reply) => {
            engine.handle(barter::Input::Cancel(job));
            reply.send(engine.barter().is_some());
        }
        JobRequest::Retry { job, tasks, reply } => {
            engine.handle(barter::Input::Retry { job, tasks });
            reply.send(engine.barter().is_some_and(|barter| barter.job(job).is_some()));
        }
        JobRequest::Statuses(jobs, reply) => {
            let status = |job| {
                let mut status = engine.barter()?.job(job)?;
                status.notices.extend_from_slice(troubles);
                Some(status)
            };
            reply.send(jobs.into_iter().map(status).collect());
        }
        JobRequest::OpenTasks { job, numbers, reply } => {
            let tasks = engine.barter().map(|barter| barter.open_tasks(job, numbers)).unwrap_or_default();
            reply.send(tasks.into_iter().map(|task| task_view(task, &engine.clock)).collect());
        }
        JobRequest::Assess { job, offers, reply } => reply.send(assess(engine.barter(), job, &offers)),
    }
}

fn task_view(task: OpenTask, clock: &Clock) -> TaskView {
    match task.running {
        Some((node, started)) => TaskView {
            attempts: task.attempts,
            node: Some(node),
            started: Some(clock.timestamp(started)),
            ..TaskView::bare(task.task, State::Running)
        },
        None => TaskView {
            attempts: task.attempts,
            reason: task.is_suspended.then(|| "suspended while the machine's owner uses it".into()),
            ..TaskView::bare(task.task, State::Queued)
        },
    }
}

fn assess(barter: Option<&Barter>, job: JobId, offers: &[Offer]) -> Assessment {
    let obstacles = |offer| barter.map(|barter| barter.obstacles(job, offer)).unwrap_or_default();
    Assessment {
        obstacles: offers.iter().map(obstacles).collect(),
        warnings: barter.map(|barter| barter.unknown_names(job, offers)).unwrap_or_default(),
        terms: barter.and_then(|barter| barter.terms(job)).cloned(),
    }
}

/// For threads other than the driver's.
#[derive(Clone)]
pub struct JobsHandle(Requester<JobRequest>);

impl JobsHandle {
    pub(super) fn new(driver: Requester<JobRequest>) -> Self {
        Self(driver)
    }

    pub fn submit(&self, job: NewJob) {
        self.0.tell(JobRequest::Submit(Box::new(job)));
    }

    /// Returns false on a worker, whose engine has no jobs.
    pub fn cancel(&self, job: JobId) -> Result<bool> {
        self.0.ask_blocking(|reply| JobRequest::Cancel(job, reply))
    }

    /// Returns whether the engine still had the job.
    pub fn retry(&self, job: JobId, tasks: Vec<(TaskNumber, u32)>) -> Result<bool> {
        self.0.ask_blocking(|reply| JobRequest::Retry { job, tasks, reply })
    }

    /// One for each job in turn, with nothing for a job that the engine does not have.
    pub fn statuses(&self, jobs: Vec<JobId>) -> Result<Vec<Option<JobStatus>>> {
        self.0.ask_blocking(|reply| JobRequest::Statuses(jobs, reply))
    }

    /// The job's unfinished tasks that have had an attempt.
    pub fn open_tasks(&self, job: JobId, numbers: Range<TaskNumber>) -> Result<Vec<TaskView>> {
        self.0.ask_blocking(|reply| JobRequest::OpenTasks { job, numbers, reply })
    }

    pub fn assess(&self, job: JobId, offers: Vec<Offer>) -> Result<Assessment> {
        self.0.ask_blocking(|reply| JobRequest::Assess { job, offers, reply })
    }
}
