//! Requests to the engine's jobs layer, which owns every job's state.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use potluck_bag::{ExplicitTask, Recipe};
use potluck_control::views::{JobView, TaskCounts, TaskView};
use potluck_engine::barter::{Barter, JobStatus, OpenTask};
use potluck_engine::jobs::{
    Added, Description, Edge, End, Job, LoadedTask, NotLoaded, Refusal, Standing, StoredJob, Work,
};
use potluck_proto::message::trade::User;
use potluck_proto::{Amounts, JobId, JobTerms, Offer, State, TaskNumber};
use potluck_store::{Clock, timestamp};

use super::engine::ClockedEngine;
use super::requester::{Reply, Requester};

type Answer<T> = Reply<Result<T, Refusal>>;

pub enum JobRequest {
    TakeUp(Box<(StoredJob, Work)>),
    Loaded { job: JobId, round: u32, work: Box<Result<Work, NotLoaded>> },
    TasksLoaded { job: JobId, round: u32, tasks: Result<Vec<(TaskNumber, LoadedTask)>, String> },
    CheckOwner(User, JobId, Answer<()>),
    CheckCanFollow(User, Vec<JobId>, Answer<()>),
    Add { job: JobId, first: TaskNumber, tasks: Vec<ExplicitTask>, reply: Answer<Added> },
    AddParts(JobId, Vec<Arc<Recipe>>, Answer<Added>),
    CheckCanFollowEach { user: User, earlier: JobId, tasks: u64, reply: Answer<Vec<JobId>> },
    Close(JobId, Answer<()>),
    AddTurns(JobId, u64, Answer<()>),
    EndTurns(JobId, Reply<()>),
    Cancel(JobId, Reply<()>),
    Retry(JobId, Answer<u64>),
    PlanToForget(JobId, Answer<Vec<Edge>>),
    Forget(JobId, Vec<Edge>),
    List(User, Reply<Vec<JobView>>),
    Describe(User, JobId, Answer<JobState>),
    OpenTasks { job: JobId, numbers: Range<TaskNumber>, reply: Reply<Vec<TaskView>> },
    Assess { job: JobId, offers: Vec<Offer>, reply: Reply<Assessment> },
    RoomAtHome(Reply<Option<Amounts>>),
}

/// All that the engine knows of a job at one moment.
pub struct JobState {
    pub description: Description,
    pub view: JobView,
    pub end: Option<End>,
    pub status: JobStatus,
}

/// How some sellers' offers suit a job.
pub struct Assessment {
    /// For each offer in turn, why the job's tasks do not run there.
    pub obstacles: Vec<Vec<String>>,
    /// About names in the job's requirement that no seller knows.
    pub warnings: Vec<String>,
    pub terms: Option<JobTerms>,
}

/// `troubles` are the node's own. They go with each unfinished job's, since its user may see nothing else.
pub fn take_request(engine: &mut ClockedEngine, troubles: &[String], request: JobRequest) {
    match request {
        JobRequest::TakeUp(job) => engine.jobs_mut().take_up(job.0, Some(job.1)),
        JobRequest::Loaded { job, round, work } => engine.jobs_mut().loaded(job, round, *work),
        JobRequest::TasksLoaded { job, round, tasks } => engine.jobs_mut().tasks_loaded(job, round, tasks),
        JobRequest::CheckOwner(user, job, reply) => {
            reply.send(engine.inner.jobs().of_user(user, job).map(drop))
        }
        JobRequest::CheckCanFollow(user, after, reply) => {
            reply.send(after.into_iter().try_for_each(|job| engine.inner.jobs().check_can_follow(user, job)));
        }
        JobRequest::Add { job, first, tasks, reply } => reply.send(engine.jobs_mut().add(job, first, tasks)),
        JobRequest::AddParts(job, parts, reply) => reply.send(engine.jobs_mut().add_parts(job, parts)),
        JobRequest::CheckCanFollowEach { user, earlier, tasks, reply } => {
            reply.send(engine.inner.jobs().check_can_follow_each(user, earlier, tasks));
        }
        JobRequest::Close(job, reply) => reply.send(engine.jobs_mut().close(job)),
        JobRequest::AddTurns(job, turns, reply) => reply.send(engine.jobs_mut().add_turns(job, turns)),
        JobRequest::EndTurns(job, reply) => {
            engine.jobs_mut().end_turns(job);
            reply.send(());
        }
        JobRequest::Cancel(job, reply) => {
            engine.jobs_mut().cancel(job);
            reply.send(());
        }
        JobRequest::Retry(job, reply) => reply.send(engine.jobs_mut().retry(job)),
        JobRequest::PlanToForget(job, reply) => reply.send(engine.inner.jobs().plan_to_forget(job)),
        JobRequest::Forget(job, edges) => engine.jobs_mut().forget(job, edges),
        JobRequest::List(user, reply) => {
            let own = engine.inner.jobs().iter().filter(|job| job.description().user == user);
            reply.send(own.map(|job| job_view(job, engine.inner.standing(job))).collect());
        }
        JobRequest::Describe(user, job, reply) => {
            reply.send(engine.inner.jobs().of_user(user, job).map(|job| job_state(engine, job, troubles)));
        }
        JobRequest::OpenTasks { job, numbers, reply } => {
            let tasks = engine.barter().map(|barter| barter.open_tasks(job, numbers)).unwrap_or_default();
            reply.send(tasks.into_iter().map(|task| task_view(task, &engine.clock)).collect());
        }
        JobRequest::Assess { job, offers, reply } => reply.send(assess(engine.barter(), job, &offers)),
        JobRequest::RoomAtHome(reply) => {
            let machines = engine.barter().map(Barter::listings).unwrap_or_default();
            reply.send(machines.into_iter().next().map(|own| own.total));
        }
    }
}

pub fn cancel_all_of(engine: &mut ClockedEngine, user: User) {
    let of_user = engine.inner.jobs().iter().map(Job::description).filter(|job| job.user == user);
    for job in Vec::from_iter(of_user.map(|job| job.id)) {
        engine.jobs_mut().cancel(job);
    }
}

fn job_state(engine: &ClockedEngine, job: &Job, troubles: &[String]) -> JobState {
    let (mut status, end) = (engine.inner.job_status(job), job.committed().end.clone());
    status.notices.extend(troubles.iter().filter(|_| end.is_none()).cloned());
    JobState {
        description: job.description().clone(),
        view: job_view(job, job.standing(status.running)),
        end,
        status,
    }
}

fn job_view(
    job: &Job,
    Standing { state, queued, running, succeeded, failed, cancelled }: Standing,
) -> JobView {
    let (description, progress) = (job.description(), job.committed());
    JobView {
        id: description.id,
        name: description.name.clone(),
        state,
        cost: progress.cost,
        tasks: TaskCounts { total: progress.total, queued, running, succeeded, failed, cancelled },
        submitted: timestamp(description.submitted.0),
        ended: progress.end.as_ref().map(|end| timestamp(end.at.0)),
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
            reason: task.is_suspended.then(|| {
                "suspended while the machine's owner uses it, or ranks that held its slot first".into()
            }),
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

    /// The job is on disk, so a node that is stopping takes it up at its next start.
    pub fn take_up(&self, job: StoredJob, work: Work) {
        self.0.tell(JobRequest::TakeUp(Box::new((job, work))));
    }

    pub fn loaded(&self, job: JobId, round: u32, work: Result<Work, NotLoaded>) {
        self.0.tell(JobRequest::Loaded { job, round, work: Box::new(work) });
    }

    pub fn tasks_loaded(&self, job: JobId, round: u32, tasks: Result<Vec<(TaskNumber, LoadedTask)>, String>) {
        self.0.tell(JobRequest::TasksLoaded { job, round, tasks });
    }

    /// Another user's job looks like one that does not exist.
    pub fn check_owner(&self, user: User, job: JobId) -> Result<()> {
        Ok(self.0.ask_blocking(|reply| JobRequest::CheckOwner(user, job, reply))??)
    }

    pub fn check_can_follow(&self, user: User, after: Vec<JobId>) -> Result<Result<(), Refusal>> {
        self.0.ask_blocking(|reply| JobRequest::CheckCanFollow(user, after, reply))
    }

    pub fn add(&self, job: JobId, first: TaskNumber, tasks: Vec<ExplicitTask>) -> Result<Added> {
        Ok(self.0.ask_blocking(|reply| JobRequest::Add { job, first, tasks, reply })??)
    }

    pub fn add_parts(&self, job: JobId, parts: Vec<Arc<Recipe>>) -> Result<Added> {
        Ok(self.0.ask_blocking(|reply| JobRequest::AddParts(job, parts, reply))??)
    }

    /// Returns the jobs whose end the earlier one waited for.
    pub fn check_can_follow_each(&self, user: User, earlier: JobId, tasks: u64) -> Result<Vec<JobId>> {
        Ok(self.0.ask_blocking(|reply| JobRequest::CheckCanFollowEach { user, earlier, tasks, reply })??)
    }

    pub fn close(&self, job: JobId) -> Result<()> {
        Ok(self.0.ask_blocking(|reply| JobRequest::Close(job, reply))??)
    }

    pub fn add_turns(&self, job: JobId, turns: u64) -> Result<()> {
        Ok(self.0.ask_blocking(|reply| JobRequest::AddTurns(job, turns, reply))??)
    }

    pub fn end_turns(&self, job: JobId) -> Result<()> {
        self.0.ask_blocking(|reply| JobRequest::EndTurns(job, reply))
    }

    pub fn cancel(&self, job: JobId) -> Result<()> {
        self.0.ask_blocking(|reply| JobRequest::Cancel(job, reply))
    }

    /// Returns how many tasks are queued again.
    pub fn retry(&self, job: JobId) -> Result<u64> {
        Ok(self.0.ask_blocking(|reply| JobRequest::Retry(job, reply))??)
    }

    pub fn plan_to_forget(&self, job: JobId) -> Result<Result<Vec<Edge>, Refusal>> {
        self.0.ask_blocking(|reply| JobRequest::PlanToForget(job, reply))
    }

    pub fn forget(&self, job: JobId, edges: Vec<Edge>) {
        self.0.tell(JobRequest::Forget(job, edges));
    }

    /// Oldest first.
    pub fn list(&self, user: User) -> Result<Vec<JobView>> {
        self.0.ask_blocking(|reply| JobRequest::List(user, reply))
    }

    pub fn describe(&self, user: User, job: JobId) -> Result<JobState> {
        Ok(self.0.ask_blocking(|reply| JobRequest::Describe(user, job, reply))??)
    }

    /// The job's unfinished tasks that have had an attempt.
    pub fn open_tasks(&self, job: JobId, numbers: Range<TaskNumber>) -> Result<Vec<TaskView>> {
        self.0.ask_blocking(|reply| JobRequest::OpenTasks { job, numbers, reply })
    }

    /// All that this machine has for tasks, without its workers.
    pub fn room_at_home(&self) -> Result<Option<Amounts>> {
        self.0.ask_blocking(JobRequest::RoomAtHome)
    }

    pub fn assess(&self, job: JobId, offers: Vec<Offer>) -> Result<Assessment> {
        self.0.ask_blocking(|reply| JobRequest::Assess { job, offers, reply })
    }
}
