//! Cancels, retries and forgets jobs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use potluck_engine::jobs::Refusal;
use potluck_proto::message::trade::User;
use potluck_proto::{Hash, JobId};
use potluck_store::{JobTable, Journal, Retention, Store};

use crate::cache::Cache;
use crate::driver::JobsHandle;
use crate::loading::SharedLoader;

pub struct Steering {
    pub store: Arc<Store>,
    pub journal: Journal,
    pub cache: Cache,
    pub engine: JobsHandle,
    pub loader: SharedLoader,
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

    pub fn forget(&self, user: User, id: JobId) -> Result<()> {
        self.engine.check_owner(user, id)?;
        let hashes = self.remove(id)??;
        self.free(hashes)
    }

    pub fn forget_expired(&self, retention: Option<Duration>, on_forgotten: impl Fn(JobId)) -> Result<()> {
        let expired = self.retention.lock().expired_jobs(retention)?;
        if expired.is_empty() {
            return Ok(());
        }
        let mut hashes = Vec::new();
        for job in expired {
            // One that is refused, as another waits for its outputs, comes up again at the next sweep.
            if let Ok(named) = self.remove(job)? {
                hashes.extend(named);
                on_forgotten(job);
            }
        }
        self.free(hashes)
    }

    /// Returns the blobs that the job named.
    fn remove(&self, id: JobId) -> Result<Result<Vec<Hash>, Refusal>> {
        let mut loader = self.loader.lock();
        let edges = match self.engine.plan_to_forget(id)? {
            Ok(edges) => edges,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let hashes = JobTable(&self.store).forget(id, &edges)?;
        loader.clear();
        self.engine.forget(id, edges);
        Ok(Ok(hashes))
    }

    fn free(&self, hashes: Vec<Hash>) -> Result<()> {
        self.store.shrink()?;
        self.cache.release(hashes)
    }
}
