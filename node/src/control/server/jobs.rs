//! Answers requests about jobs. What has ended comes from the database, and the rest from the engine.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use potluck_engine::barter::{self, JobStatus, NewJob};
use potluck_proto::{Bag, JobId, JobTerms, State, TaskNumber, limits};

use super::Server;
use super::session::Session;
use crate::control::views::{JobView, ProgressView, ResultView, TaskCounts, TaskView};
use crate::control::{Cursor, Submission};
use potluck_store::JobRow;

/// How long a watcher waits for news before it is sent the job's progress anyway.
const WATCH: Duration = Duration::from_millis(200);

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

impl Session<'_> {
    /// Another user's job looks like one that does not exist.
    pub fn own_job(&self, id: JobId) -> Result<JobRow> {
        let job = self.server.store.job(id)?.filter(|job| job.user == self.user);
        job.with_context(|| format!("there is no job {id}; `potluck jobs` lists them"))
    }

    pub fn status_of(&self, job: &JobRow) -> Result<(JobView, JobStatus)> {
        let id = job.id;
        let status = if job.end.is_some() {
            None
        } else {
            self.server.driver.ask(move |driver| driver.job_status(id))?
        };
        let view = job_view(job, status.as_ref());
        let mut status = status.unwrap_or_default();
        if job.is_held && job.end.is_none() {
            status.notices.extend(self.server.awaited_by(id)?);
        }
        status.notices.extend(job.end.as_ref().and_then(|end| end.reason.clone()));
        Ok((view, status))
    }

    pub fn submit(&self, mut submission: Submission) -> Result<JobId> {
        let role = self.server.driver.ask(|driver| driver.role())?;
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
            submission.recipe.blobs().all(|blob| self.uploads.contains(blob.hash)),
            "an input was not uploaded"
        );
        submission.name.truncate(submission.name.floor_char_boundary(limits::JOB_NAME_BYTES));
        let mut next_id = self.server.lifecycle.lock();
        ensure!(
            submission.after.len() <= limits::EARLIER_JOBS,
            "--after names over {} jobs",
            limits::EARLIER_JOBS
        );
        submission.after.iter().try_for_each(|earlier| self.check_can_follow(*earlier))?;
        let is_held = !submission.after.is_empty();
        let job = self.server.store.add_job(next_id.take(), self.user, submission)?;
        let id = job.id;
        tracing::info!(job = %id, tasks, "accepted a job");
        self.queue(job, is_held);
        Ok(id)
    }

    fn check_can_follow(&self, earlier: JobId) -> Result<()> {
        let state = self.own_job(earlier).context("--after")?.end.map(|end| end.state);
        let next = format!("so nothing can follow it; `potluck retry {earlier}` first");
        ensure!(state != Some(State::Failed), "job {earlier} has failed, {next}");
        ensure!(state != Some(State::Cancelled), "job {earlier} was cancelled, {next}");
        Ok(())
    }

    /// The job is on disk, so a node that is stopping takes it up at its next start.
    fn queue(&self, job: NewJob, is_held: bool) {
        if is_held {
            self.server.job_held.notify_one();
            return;
        }
        self.server.driver.tell(move |driver| driver.handle(barter::Input::Submit(Box::new(job))));
    }

    pub fn jobs(&self) -> Result<Vec<JobView>> {
        let jobs = self.server.store.jobs_of(self.user)?;
        self.server.driver.ask(move |driver| {
            jobs.iter()
                .map(|job| job_view(job, driver.barter().and_then(|barter| barter.job(job.id)).as_ref()))
                .collect()
        })
    }

    pub fn job(&self, id: JobId) -> Result<JobView> {
        Ok(self.status_of(&self.own_job(id)?)?.0)
    }

    pub fn tasks(&self, id: JobId, from: TaskNumber) -> Result<Vec<TaskView>> {
        let (job, from) = (self.own_job(id)?, from.max(1));
        let numbers = from..from.saturating_add(limits::PAGE_ROWS as u64).min(job.total + 1).max(from);
        let range = numbers.clone();
        let open = self.server.driver.ask(move |driver| driver.open_tasks(id, range))?;
        // A task that has just left the engine must not show as queued. With a failing disk it has to.
        let _ = self.server.journal.flush();
        let ended = self.server.store.ended_tasks(id, numbers.clone())?;
        let mut known: BTreeMap<TaskNumber, TaskView> =
            open.into_iter().chain(ended).map(|task| (task.task, task)).collect();
        let (state, reason) = job.end.map_or((State::Queued, None), |end| (end.state, end.reason));
        let untouched = |task| TaskView { reason: reason.clone(), ..TaskView::bare(task, state) };
        Ok(numbers.map(|task| known.remove(&task).unwrap_or_else(|| untouched(task))).collect())
    }

    pub fn results(&self, id: JobId, from: TaskNumber) -> Result<Vec<ResultView>> {
        self.own_job(id)?;
        Ok(self.server.store.results_from(id, from)?.results)
    }

    pub fn watch(&self, id: JobId, after: Cursor) -> Result<ProgressView> {
        let (journal, deadline) = (&self.server.journal, Instant::now() + WATCH);
        loop {
            // The job is read first: if it had ended by then, the results that follow are all of them.
            let commits = journal.commits();
            let mut job = self.own_job(id)?;
            let page = self.server.store.results_after(id, after)?;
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

    pub fn cancel(&self, id: JobId) -> Result<()> {
        let _lifecycle = self.server.lifecycle.lock();
        // A node that has since become a worker has no engine to end its jobs.
        if self.own_job(id)?.is_held || self.server.driver.ask(|driver| driver.barter().is_none())? {
            return self.server.store.end_held_job(id, State::Cancelled, None);
        }
        self.server.driver.ask(move |driver| driver.handle(barter::Input::Cancel(id)))?;
        self.server.journal.flush()
    }

    fn ended_job(&self, id: JobId) -> Result<JobRow> {
        let job = self.own_job(id)?;
        ensure!(job.end.is_some(), "job {id} has not ended; wait for it, or `potluck cancel {id}` first");
        Ok(job)
    }

    pub fn retry(&self, id: JobId) -> Result<u64> {
        let _lifecycle = self.server.lifecycle.lock();
        let is_held = self.own_job(id).map(|job| job.is_held && job.end.is_none())?;
        let Server { store, journal, driver, .. } = self.server;
        journal.flush()?;
        let tasks = store.failed_tasks(id)?;
        let count = tasks.len() as u64;
        let is_open = driver.ask(move |driver| {
            driver.handle(barter::Input::Retry { job: id, tasks });
            driver.barter().is_some_and(|barter| barter.job(id).is_some())
        })?;
        journal.flush()?;
        if is_open || is_held {
            return Ok(count);
        }
        let job = self.ended_job(id)?;
        let tasks = job.total - job.succeeded;
        if tasks > 0 {
            self.server.check_earlier_jobs(id)?;
            self.queue(self.server.store.reopen_job(id)?, job.is_held);
        }
        Ok(tasks)
    }

    pub fn forget(&self, id: JobId) -> Result<()> {
        let hashes = {
            let _lifecycle = self.server.lifecycle.lock();
            self.ended_job(id)?;
            if let Some(follower) = self.server.store.follower_of(id)? {
                anyhow::bail!(
                    "job {follower} is waiting to use the outputs of job {id}; let it start, or cancel it"
                );
            }
            self.server.store.forget_job(id)?
        };
        self.server.cache.release(hashes)
    }
}
