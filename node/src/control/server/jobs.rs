//! Answers requests about jobs. What has ended comes from the database, and the rest from the engine.
//! A job that is held by `--after` is only in the database, until the jobs before it have succeeded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{Condvar, Mutex};
use potluck_control::views::{JobView, ProgressView, ResultView, TaskCounts, TaskView};
use potluck_control::{Cursor, Submission};
use potluck_engine::barter::{JobStatus, NewJob};
use potluck_proto::message::trade::User;
use potluck_proto::{Bag, JobId, JobTerms, State, TaskNumber, limits};
use potluck_store::{JobRow, Journal, Store};

use crate::cache::{Cache, Uploads};
use crate::driver::{DriverHandle, JobsHandle};

/// How long a watcher waits for news before it is sent the job's progress anyway.
const WATCH: Duration = Duration::from_millis(200);
/// Between two looks at the held jobs, however often results are committed.
const PAUSE: Duration = Duration::from_millis(50);
/// Between two looks when nothing is committed, or the disk fails.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Why a job that follows `id` cannot start, if that is settled.
fn obstacle(id: JobId, earlier: Option<&JobRow>) -> Option<String> {
    match earlier.map(|job| job.end.as_ref().map(|end| end.state)) {
        None => Some(format!("it was to follow job {id}, which has been forgotten")),
        Some(Some(State::Failed)) => Some(format!("it was to follow job {id}, which failed")),
        Some(Some(State::Cancelled)) => Some(format!("it was to follow job {id}, which was cancelled")),
        Some(_) => None,
    }
}

fn check_terms(terms: &JobTerms) -> Result<()> {
    let most = limits::CPUS_PER_MACHINE;
    ensure!((1..=most).contains(&terms.needs.cpus), "--cpus must be from 1 to {most}");
    ensure!(terms.needs.counted.len() <= limits::LABELS_PER_NODE, "there are too many --uses");
    ensure!(terms.at_once != Some(0), "-j must be at least 1");
    Ok(())
}

fn check_spread(Submission { terms, recipe, .. }: &Submission) -> Result<()> {
    let (ranks, replicas) = (limits::RANKS, limits::REPLICAS);
    ensure!(
        terms.ranks.is_none_or(|count| (1..=ranks).contains(&count)),
        "--ranks must be from 1 to {ranks}"
    );
    ensure!((1..=replicas).contains(&terms.replicas), "--replicas must be from 1 to {replicas}");
    ensure!(
        terms.ranks.is_none_or(|count| u64::from(count) == recipe.task_count()),
        "a job with --ranks runs whole, and cannot be resumed"
    );
    ensure!(
        terms.replicas == 1 || !terms.local && recipe.home_only().is_empty(),
        "--replicas needs other nodes, but tasks of this job must stay on this one"
    );
    Ok(())
}

fn job_view(job: &JobRow, status: Option<&JobStatus>) -> JobView {
    let JobRow { total, succeeded, failed, .. } = *job;
    let mut tasks = TaskCounts { total, succeeded, failed, ..TaskCounts::default() };
    let rest = total.saturating_sub(succeeded + failed);
    let state = match &job.end {
        Some(end) => {
            *if end.state == State::Cancelled { &mut tasks.cancelled } else { &mut tasks.failed } += rest;
            end.state
        }
        None => {
            tasks.running = status.map_or(0, |status| status.running.min(rest));
            tasks.queued = rest - tasks.running;
            // With no status, its end is on the way to the disk.
            if tasks.running > 0 || status.is_none() && !job.is_held { State::Running } else { State::Queued }
        }
    };
    let ended = job.end.as_ref().map(|end| end.at);
    JobView {
        id: job.id,
        name: job.name.clone(),
        state,
        cost: job.cost,
        tasks,
        submitted: job.submitted,
        ended,
    }
}

pub struct Jobs {
    store: Arc<Store>,
    journal: Journal,
    cache: Cache,
    driver: DriverHandle,
    engine: JobsHandle,
    /// Held while a job is added, cancelled, retried or forgotten, each of which changes the database
    /// and the engine in turn. It holds the id that the next job must have, if any.
    lifecycle: Mutex<Option<JobId>>,
    /// Goes with `lifecycle`, and wakes the thread that attends to held jobs.
    job_held: Condvar,
}

impl Jobs {
    pub fn start(
        store: Arc<Store>,
        journal: Journal,
        cache: Cache,
        driver: DriverHandle,
        only_job: Option<JobId>,
    ) -> Result<Arc<Self>> {
        let engine = driver.jobs();
        let (lifecycle, job_held) = (Mutex::new(only_job), Condvar::new());
        let jobs = Arc::new(Self { store, journal, cache, driver, engine, lifecycle, job_held });
        // A node that lives for one job has none to follow.
        if only_job.is_none() {
            let jobs = jobs.clone();
            thread::Builder::new().name("held-jobs".into()).spawn(move || jobs.attend_held_jobs())?;
        }
        Ok(jobs)
    }

    /// Another user's job looks like one that does not exist.
    pub fn own_job(&self, user: User, id: JobId) -> Result<JobRow> {
        let job = self.store.job(id)?.filter(|job| job.user == user);
        job.with_context(|| format!("there is no job {id}; `potluck jobs` lists them"))
    }

    pub fn status_of(&self, job: &JobRow) -> Result<(JobView, JobStatus)> {
        let id = job.id;
        let status = if job.end.is_some() { None } else { self.engine.statuses(vec![id])?.pop().flatten() };
        let view = job_view(job, status.as_ref());
        let mut status = status.unwrap_or_default();
        if job.is_held && job.end.is_none() {
            status.notices.extend(self.awaited_by(id)?);
        }
        status.notices.extend(job.end.as_ref().and_then(|end| end.reason.clone()));
        Ok((view, status))
    }

    pub fn submit(&self, user: User, uploads: &Uploads, mut submission: Submission) -> Result<JobId> {
        let role = self.driver.role()?;
        ensure!(
            !matches!(role, "contact" | "worker"),
            "this node is a {role} and takes no jobs; submit on a peer"
        );
        submission.recipe.validate()?;
        check_terms(&submission.terms)?;
        check_spread(&submission)?;
        let (tasks, most) = (submission.recipe.task_count(), limits::TASKS_PER_JOB);
        ensure!(tasks <= most, "the job has {tasks} tasks, over the limit of {most}");
        ensure!(
            submission.recipe.blobs().all(|blob| uploads.contains(blob.hash)),
            "an input was not uploaded"
        );
        submission.name.truncate(submission.name.floor_char_boundary(limits::JOB_NAME_BYTES));
        let mut next_id = self.lifecycle.lock();
        ensure!(
            submission.after.len() <= limits::EARLIER_JOBS,
            "--after names over {} jobs",
            limits::EARLIER_JOBS
        );
        submission.after.iter().try_for_each(|earlier| self.check_can_follow(user, *earlier))?;
        let is_held = !submission.after.is_empty();
        let job = self.store.add_job(next_id.take(), user, submission)?;
        let id = job.id;
        tracing::info!(job = %id, tasks, "accepted a job");
        self.queue(job, is_held);
        Ok(id)
    }

    fn check_can_follow(&self, user: User, earlier: JobId) -> Result<()> {
        let state = self.own_job(user, earlier).context("--after")?.end.map(|end| end.state);
        let next = format!("so nothing can follow it; `potluck retry {earlier}` first");
        ensure!(state != Some(State::Failed), "job {earlier} has failed, {next}");
        ensure!(state != Some(State::Cancelled), "job {earlier} was cancelled, {next}");
        Ok(())
    }

    /// The job is on disk, so a node that is stopping takes it up at its next start.
    fn queue(&self, job: NewJob, is_held: bool) {
        if is_held {
            self.job_held.notify_one();
            return;
        }
        self.engine.submit(job);
    }

    pub fn jobs(&self, user: User) -> Result<Vec<JobView>> {
        let jobs = self.store.jobs_of(user)?;
        let statuses = self.engine.statuses(jobs.iter().map(|job| job.id).collect())?;
        Ok(jobs.iter().zip(statuses).map(|(job, status)| job_view(job, status.as_ref())).collect())
    }

    pub fn job(&self, user: User, id: JobId) -> Result<JobView> {
        Ok(self.status_of(&self.own_job(user, id)?)?.0)
    }

    pub fn tasks(&self, user: User, id: JobId, from: TaskNumber) -> Result<Vec<TaskView>> {
        let (job, from) = (self.own_job(user, id)?, from.max(1));
        let numbers = from..from.saturating_add(limits::PAGE_ROWS as u64).min(job.total + 1).max(from);
        let open = self.engine.open_tasks(id, numbers.clone())?;
        // A task that has just left the engine must not show as queued. With a failing disk it has to.
        let _ = self.journal.flush();
        let ended = self.store.ended_tasks(id, numbers.clone())?;
        let mut known: BTreeMap<TaskNumber, TaskView> =
            open.into_iter().chain(ended).map(|task| (task.task, task)).collect();
        let (state, reason) = job.end.map_or((State::Queued, None), |end| (end.state, end.reason));
        let untouched = |task| TaskView { reason: reason.clone(), ..TaskView::bare(task, state) };
        Ok(numbers.map(|task| known.remove(&task).unwrap_or_else(|| untouched(task))).collect())
    }

    pub fn results(&self, user: User, id: JobId, from: TaskNumber) -> Result<Vec<ResultView>> {
        self.own_job(user, id)?;
        Ok(self.store.results_from(id, from)?.results)
    }

    pub fn watch(&self, user: User, id: JobId, after: Cursor) -> Result<ProgressView> {
        let (journal, deadline) = (&self.journal, Instant::now() + WATCH);
        loop {
            // The job is read first: if it had ended by then, the results that follow are all of them.
            let commits = journal.commits();
            let mut job = self.own_job(user, id)?;
            let page = self.store.results_after(id, after)?;
            if page.results.is_empty()
                && job.end.is_none()
                && journal.wait_past(commits, deadline)
                && Instant::now() < deadline
            {
                continue;
            }
            job.end.take_if(|_| page.is_full);
            let (view, JobStatus { notices, .. }) = self.status_of(&job)?;
            let cursor = page.cursor.unwrap_or(after);
            return Ok(ProgressView {
                job: view,
                folder: job.folder,
                links: job.links,
                results: page.results,
                cursor,
                notices,
            });
        }
    }

    pub fn cancel(&self, user: User, id: JobId) -> Result<()> {
        let _lifecycle = self.lifecycle.lock();
        // A node that has since become a worker has no engine to end its jobs.
        if self.own_job(user, id)?.is_held || !self.engine.cancel(id)? {
            return self.store.end_held_job(id, State::Cancelled, None);
        }
        self.journal.flush()
    }

    fn ended_job(&self, user: User, id: JobId) -> Result<JobRow> {
        let job = self.own_job(user, id)?;
        ensure!(job.end.is_some(), "job {id} has not ended; wait for it, or `potluck cancel {id}` first");
        Ok(job)
    }

    pub fn retry(&self, user: User, id: JobId) -> Result<u64> {
        let _lifecycle = self.lifecycle.lock();
        let is_held = self.own_job(user, id).map(|job| job.is_held && job.end.is_none())?;
        let Self { store, journal, .. } = self;
        journal.flush()?;
        let tasks = store.failed_tasks(id)?;
        let count = tasks.len() as u64;
        let is_open = self.engine.retry(id, tasks)?;
        journal.flush()?;
        if is_open || is_held {
            return Ok(count);
        }
        let job = self.ended_job(user, id)?;
        let tasks = job.total - job.succeeded;
        if tasks > 0 {
            self.check_earlier_jobs(id)?;
            self.queue(self.store.reopen_job(id)?, job.is_held);
        }
        Ok(tasks)
    }

    pub fn forget(&self, user: User, id: JobId) -> Result<()> {
        let hashes = {
            let _lifecycle = self.lifecycle.lock();
            self.ended_job(user, id)?;
            if let Some(follower) = self.store.follower_of(id)? {
                bail!("job {follower} is waiting to use the outputs of job {id}; let it start, or cancel it");
            }
            self.store.forget_job(id)?
        };
        self.cache.release(hashes)
    }

    pub fn forget_expired(&self, retention: Option<Duration>, on_forgotten: impl Fn(JobId)) -> Result<()> {
        let mut hashes = Vec::new();
        let lifecycle = self.lifecycle.lock();
        for job in self.store.expired_jobs(retention)? {
            if self.store.follower_of(job)?.is_none() {
                hashes.extend(self.store.forget_job(job)?);
                on_forgotten(job);
            }
        }
        drop(lifecycle);
        self.cache.release(hashes)
    }

    /// It sleeps while no job is held.
    fn attend_held_jobs(&self) {
        let mut last_fault = String::new();
        while !self.driver.is_stopped() {
            let (mut lifecycle, commits) = (self.lifecycle.lock(), self.journal.commits());
            match self.review_held_jobs().map_err(|error| format!("{error:#}")) {
                Ok(0) => {
                    self.job_held.wait(&mut lifecycle);
                    continue;
                }
                Err(fault) if fault != last_fault => {
                    tracing::error!("{fault}; jobs that follow others go on waiting");
                    last_fault = fault;
                }
                _ => {}
            }
            drop(lifecycle);
            std::thread::sleep(PAUSE);
            self.journal.wait_past(commits, Instant::now() + LONGEST_PAUSE);
        }
    }

    /// Starts or ends those whose wait is over, and returns how many were held.
    fn review_held_jobs(&self) -> Result<usize> {
        let held = self.store.held_jobs()?;
        held.iter().filter(|(_, is_settled)| *is_settled).try_for_each(|(job, _)| self.settle(*job))?;
        Ok(held.len())
    }

    fn settle(&self, id: JobId) -> Result<()> {
        let Some(job) = self.store.job(id)? else { return Ok(()) };
        let earlier = self.store.earlier_jobs(id)?;
        if let Some(reason) = earlier.iter().find_map(|(id, job)| obstacle(*id, job.as_ref())) {
            return self.store.end_held_job(id, State::Cancelled, Some(reason));
        }
        let earlier: Vec<JobRow> = earlier.into_iter().filter_map(|(_, job)| job).collect();
        let (mut recipe, outputs) = (self.store.recipe(id)?, self.store.outputs_for(&job, &earlier)?);
        if let Err(cause) = recipe.inherit(&outputs.files) {
            return self.store.end_held_job(id, State::Failed, Some(cause.to_string()));
        }
        // The cache must not take a new file before the job names it.
        let mut pins = self.cache.uploads();
        recipe.blobs().for_each(|blob| pins.pin(blob.hash));
        let job = self.store.release_job(&job, &recipe, outputs)?;
        self.engine.submit(job);
        Ok(())
    }

    /// What a held job waits for, in words.
    fn awaited_by(&self, id: JobId) -> Result<Option<String>> {
        let earlier = self.store.earlier_jobs(id)?.into_iter().filter_map(|(_, job)| job);
        let open: Vec<String> =
            earlier.filter(|job| job.end.is_none()).map(|job| job.id.to_string()).collect();
        let noun = if open.len() == 1 { "job" } else { "jobs" };
        Ok((!open.is_empty()).then(|| format!("waiting for {noun} {} to succeed", open.join(", "))))
    }

    /// A held job is retried only once it has a chance.
    fn check_earlier_jobs(&self, id: JobId) -> Result<()> {
        match self.store.earlier_jobs(id)?.iter().find_map(|(id, job)| obstacle(*id, job.as_ref())) {
            Some(reason) => {
                bail!("job {id} cannot run, as {reason}; retry that one first, or submit this one anew")
            }
            None => Ok(()),
        }
    }
}
