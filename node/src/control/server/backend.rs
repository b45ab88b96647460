//! What every connection's requests are answered from.

use std::sync::Arc;

use anyhow::Result;
use potluck_proto::JobId;
use potluck_store::{Journal, Store};

use super::jobs::Jobs;
use super::sweep::Sweeper;
use crate::cache::Cache;
use crate::driver::DriverHandle;

pub struct Backend {
    pub store: Arc<Store>,
    pub journal: Journal,
    pub cache: Cache,
    pub driver: DriverHandle,
    pub jobs: Arc<Jobs>,
    pub sweeper: Sweeper,
}

impl Backend {
    /// A node that lives as long as one command has an `only_job`.
    pub fn start(
        store: Arc<Store>,
        journal: Journal,
        driver: DriverHandle,
        only_job: Option<JobId>,
    ) -> Result<Self> {
        let cache = Cache::new(store.clone(), journal.clone(), driver.clone());
        let jobs = Jobs::start(store.clone(), journal.clone(), cache.clone(), driver.clone(), only_job)?;
        let sweeper = Sweeper::new(cache.clone(), jobs.clone(), driver.clone());
        Ok(Self { store, journal, cache, driver, jobs, sweeper })
    }
}
