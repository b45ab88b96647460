//! Adds tasks to a job that grows, each exactly once.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use potluck_proto::{TaskNumber, limits};

use crate::client::Client;
use crate::delivery::Start;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::keep_alive::KeepAlive;
use crate::task::{Task, Uploader};

/// The right to add tasks to a job, from [`Node::open`](crate::Node::open). Tasks start as they are added,
/// and the job can end only once it is [closed](Self::close).
///
/// Adding blocks while the job has too many unfinished tasks, and while the node is stopped. A task is on
/// the node's disk when the call returns, and is never added twice.
///
/// While it lives, a small thread tells the node so, and the job stays open however long it gets no task.
/// Dropping it does not close the job, because half of a job must not pass for a whole one. Its tasks still
/// run. Following it then ends with [`Error::LeftOpen`], and the node fails it after its idle limit.
#[derive(Debug)]
#[must_use = "the job cannot end until it is closed"]
pub struct OpenJob {
    job: Job,
    folder: PathBuf,
    /// Unknown after an error, when the node may have taken a batch without saying so.
    task_count: Option<u64>,
    _keep_alive: KeepAlive,
}

impl OpenJob {
    pub(crate) fn new(job: Job, folder: PathBuf, idle_limit: Duration) -> Result<Self> {
        job.connection.origin.start.get_or_init(|| Start::now(&folder));
        let home = job.connection.pool.home().into();
        let keep_alive = KeepAlive::start(home, job.id(), idle_limit).map_err(Error::Local)?;
        Ok(Self { job, folder, task_count: Some(0), _keep_alive: keep_alive })
    }

    /// A handle to follow or cancel the job with, also from another thread.
    pub fn job(&self) -> Job {
        self.job.clone()
    }

    /// The number that the next task will get. The first is 1. After a call that failed, it tells which of
    /// that call's tasks were added.
    pub fn next_number(&mut self) -> Result<TaskNumber> {
        let count = match self.task_count {
            Some(count) => count,
            // Unlike the job's status, the answer to a batch waits for any earlier one to reach the disk.
            None => {
                self.job.connection.across_restarts().ask(|client, job| client.add(job, 1, Vec::new()))?
            }
        };
        self.task_count = Some(count);
        Ok(count + 1)
    }

    /// Adds one task, and returns its number. Each call waits for the disk, so give many tasks to
    /// [`add_all`](Self::add_all).
    pub fn add(&mut self, task: Task) -> Result<TaskNumber> {
        Ok(self.add_all([task])?.start)
    }

    /// Adds the tasks in order, and returns their numbers. They are drawn and sent a thousand at a time, so
    /// there may be more than fit in memory. A task may come after another of the same call.
    pub fn add_all(&mut self, tasks: impl IntoIterator<Item = Task>) -> Result<Range<TaskNumber>> {
        let first = self.next_number()?;
        let (mut tasks, mut next) = (tasks.into_iter().fuse(), first);
        loop {
            let batch: Vec<Task> = tasks.by_ref().take(limits::TASKS_PER_BATCH).collect();
            if batch.is_empty() {
                return Ok(first..next);
            }
            self.task_count = None;
            let connection = self.job.connection.across_restarts();
            connection.origin.begin_batch(next);
            let added = connection.ask(|client, _| self.send(client, next, &batch));
            added.map_err(|error| self.explain(error))?;
            next += batch.len() as u64;
            self.task_count = Some(next - 1);
        }
    }

    /// Says that the job has all its tasks, and returns once that is on the node's disk.
    pub fn close(self) -> Result<Job> {
        self.job.across_restarts().close()?;
        Ok(self.job())
    }

    /// A node holds uploads for one connection, so after a restart they are made again with the batch.
    fn send(&self, client: &mut Client, first: TaskNumber, batch: &[Task]) -> Result<()> {
        let (id, pool) = (self.job.id(), &self.job.connection.pool);
        let mut uploader = Uploader::new(pool, client, &self.folder);
        let tasks = batch.iter().map(|task| uploader.snapshot(task)).collect::<Result<Vec<_>>>()?;
        let before = first - 1;
        loop {
            pool.check_interrupt()?;
            match client.add(id, first, tasks.clone())? {
                // The job is full, and the node has waited a moment for room.
                count if count == before => {}
                count if count == before + tasks.len() as u64 => return Ok(()),
                _ => return Err(Error::AddedElsewhere(id)),
            }
        }
    }

    fn explain(&self, error: Error) -> Error {
        if let Error::Refused(_) = error
            && let Ok(job) = self.job.status()
            && job.state.has_ended()
        {
            return Error::JobEnded { job: job.id, state: job.state };
        }
        error
    }
}

impl Drop for OpenJob {
    fn drop(&mut self) {
        self.job.connection.adding.is_dropped.store(true, Ordering::SeqCst);
    }
}
