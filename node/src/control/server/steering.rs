//! Cancels, retries and forgets jobs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use potluck_bag::Recipe;
use potluck_control::protocol::FOLLOWED_REFUSAL;
use potluck_proto::message::trade::User;
use potluck_proto::{Hash, JobId};
use potluck_store::{JobTable, Journal, ResultTable, Retention, Store};
use rustix::process::Pid;

use super::followers::Followers;
use crate::cache::Cache;
use crate::driver::JobsHandle;
use crate::loading::SharedLoader;
use crate::projects::Projects;

pub struct Steering {
    pub store: Arc<Store>,
    pub journal: Journal,
    pub cache: Cache,
    pub engine: JobsHandle,
    pub loader: SharedLoader,
    pub followers: Followers,
    pub retention: Mutex<Retention>,
}

impl Steering {
    pub fn cancel(&self, user: User, id: JobId) -> Result<()> {
        self.engine.check_owner(user, id)?;
        self.engine.cancel(id)?;
        self.journal.flush()
    }

    /// Returns how many tasks are queued again.
    pub fn retry(&self, user: User, id: JobId) -> Result<u64> {
        self.engine.check_owner(user, id)?;
        // A job that is being forgotten must not start again.
        let loader = self.loader.lock();
        let tasks = self.engine.retry(id)?;
        drop(loader);
        self.journal.flush().map(|()| tasks)
    }

    /// The same, on another recipe.
    pub fn refresh(&self, id: JobId, recipe: &Recipe, projects: &Projects) -> Result<u64> {
        let mut loader = self.loader.lock();
        // They were made from the old one.
        self.cache.release(loader.keep_results()?)?;
        JobTable(&self.store).replace_recipe(id, recipe)?;
        loader.clear();
        projects.close(id);
        let tasks = self.engine.retry(id)?;
        drop(loader);
        self.journal.flush().map(|()| tasks)
    }

    pub fn forget(&self, user: User, asker: Pid, id: JobId) -> Result<()> {
        self.engine.check_owner(user, id)?;
        let hashes = self.remove(id, Some(asker))??;
        self.free(hashes)
    }

    /// `on_forgotten` is given each job, and how many kept files went with it.
    pub fn forget_expired(
        &self,
        retention: Option<Duration>,
        on_forgotten: impl Fn(JobId, u64),
    ) -> Result<()> {
        let expired = self.retention.lock().expired_jobs(retention)?;
        if expired.is_empty() {
            return Ok(());
        }
        let mut hashes = Vec::new();
        for job in expired {
            let kept = ResultTable(&self.store).count_undelivered(job)?;
            // One that is refused, as something still needs its outputs, comes up again at the next sweep.
            if let Ok(named) = self.remove(job, None)? {
                hashes.extend(named);
                on_forgotten(job, kept);
            }
        }
        self.free(hashes)
    }

    /// Returns the blobs that the job named. The inner error is a refusal.
    fn remove(&self, id: JobId, asker: Option<Pid>) -> Result<Result<Vec<Hash>>> {
        let mut loader = self.loader.lock();
        let freed = loader.keep_results()?;
        self.cache.release(freed)?;
        let edges = match self.engine.plan_to_forget(id)? {
            Ok(edges) => edges,
            Err(refusal) => return Ok(Err(refusal.into())),
        };
        let remove = || {
            let hashes = JobTable(&self.store).forget(id, &edges)?;
            loader.clear();
            self.engine.forget(id, edges);
            Ok(hashes)
        };
        match self.followers.unless_followed(id, asker, remove) {
            Ok(removed) => removed.map(Ok),
            Err(process) => {
                let process = process.as_raw_nonzero();
                Ok(Err(anyhow!("job {id} cannot be forgotten yet, as process {process} {FOLLOWED_REFUSAL}")))
            }
        }
    }

    fn free(&self, hashes: Vec<Hash>) -> Result<()> {
        self.store.shrink()?;
        self.cache.release(hashes)
    }
}
