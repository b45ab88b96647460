//! A template's job that gets its tasks as they come.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use potluck_bag::{Recipe, Sealed};
use potluck_proto::{Bag, TaskNumber, TaskSet, limits};

use crate::client::Client;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::keep_alive::KeepAlive;
use crate::notice::Notice;
use crate::options::JobOptions;
use crate::pool::Pool;
use crate::template::{PreparedJob, Template};

/// Each part may have something new to say, and a stream may have no end.
const NOTICES: usize = 20;

/// The right to add tasks to a job, from [`Node::stream`](crate::Node::stream). It is an [`OpenJob`](crate::OpenJob)
/// whose tasks come from templates, and so follow the rules of `potluck run`, in a shared project too.
///
/// Tasks see a shared project as it is when they are added.
#[derive(Debug)]
#[must_use = "the job cannot end until it is closed"]
pub struct Stream {
    job: Job,
    options: JobOptions,
    model: Recipe,
    task_count: u64,
    renews_snapshot: bool,
    told: Vec<String>,
    _keep_alive: KeepAlive,
}

impl Stream {
    pub(crate) fn open(pool: Arc<Pool>, model: Template, options: JobOptions) -> Result<Self> {
        let mut prepared = PreparedJob::new(pool.clone(), model.into_model()?, options.clone())?;
        prepared.skip(&TaskSet::from_iter(std::iter::once(1..2)));
        let model = prepared.recipe().clone();
        let job = prepared.submit()?;
        let keep_alive =
            KeepAlive::start(pool.home().into(), job.id(), limits::OPEN_JOB_IDLE).map_err(Error::Local)?;
        Ok(Self {
            job,
            options,
            model,
            task_count: 0,
            renews_snapshot: true,
            told: Vec::new(),
            _keep_alive: keep_alive,
        })
    }

    /// A handle to follow or cancel the job with, also from another thread.
    pub fn job(&self) -> Job {
        self.job.clone()
    }

    /// What holds for all its tasks. It has none itself.
    pub fn model(&self) -> &Recipe {
        &self.model
    }

    /// Shows all its tasks a shared project as it was at the job's start, which spares a look at it for each addition.
    pub fn keep_first_snapshot(&mut self) {
        self.renews_snapshot = false;
    }

    /// How many tasks it has been given.
    pub fn task_count(&self) -> u64 {
        self.task_count
    }

    /// Adds the templates' tasks, all or none, and returns their numbers. They may be a thousand at most. It blocks while
    /// the job has too many unfinished tasks, and while the node is stopped.
    pub fn add(&mut self, templates: &[Template]) -> Result<Range<TaskNumber>> {
        let (connection, first) = (self.job.connection.across_restarts(), self.task_count + 1);
        connection.origin.begin_batch(first);
        let (count, notices) = connection.ask(|client, _| self.send(client, templates))?;
        self.task_count = count;
        for text in notices {
            if self.told.len() < NOTICES && !self.told.contains(&text) {
                self.told.push(text.clone());
                connection.pool.callbacks.notify(Notice::Template(text));
            }
        }
        Ok(first..count + 1)
    }

    /// Says that the job has all its tasks, and returns once that is on the node's disk.
    pub fn close(self) -> Result<Job> {
        self.job.across_restarts().close()?;
        Ok(self.job())
    }

    /// A node holds uploads for one connection, so after a restart they are made again.
    fn send(&self, client: &mut Client, templates: &[Template]) -> Result<(u64, Vec<String>)> {
        let (id, pool) = (self.job.id(), &self.job.connection.pool);
        let (mut parts, mut notices, mut count) = (Vec::<Recipe>::new(), Vec::new(), self.task_count);
        for template in templates {
            let Sealed { recipe, notices: own } =
                template.as_part(&self.model, count, client, &self.options)?;
            count += recipe.task_count();
            notices.extend(own);
            parts.extend((recipe.task_count() > 0).then_some(recipe));
        }
        while !parts.is_empty() {
            pool.check_interrupt()?;
            match client.add_parts(
                id,
                parts.iter().cloned().map(Into::into).collect(),
                self.renews_snapshot,
            )? {
                // The job is full, and the node has waited a moment for room.
                known if known == self.task_count => {}
                known if known == count => break,
                _ => return Err(Error::AddedElsewhere(id)),
            }
        }
        Ok((count, notices))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.job.connection.adding.is_dropped.store(true, Ordering::SeqCst);
    }
}
