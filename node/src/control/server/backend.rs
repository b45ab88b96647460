//! What every connection's requests are answered from.

use std::path::PathBuf;
use std::sync::Arc;

use potluck_proto::JobId;
use potluck_store::{Journal, Retention, Store};
use potluck_view::ChunkCache;

use super::followers::Followers;
use super::progress::Progress;
use super::steering::Steering;
use super::submissions::Submissions;
use super::sweep::Sweeper;
use crate::cache::Cache;
use crate::calls::CallJobs;
use crate::driver::{DriverHandle, JobsHandle};
use crate::loading::SharedLoader;
use crate::projects::Projects;

pub struct Backend {
    pub store: Arc<Store>,
    pub journal: Journal,
    pub cache: Cache,
    pub driver: DriverHandle,
    pub jobs: JobsHandle,
    pub submissions: Submissions,
    pub progress: Progress,
    pub steering: Arc<Steering>,
    pub projects: Arc<Projects>,
    pub calls: Arc<CallJobs>,
    pub sweeper: Sweeper,
    /// The one that has the user's key, even for a node that lives as long as one command.
    pub lasting_home: PathBuf,
}

impl Backend {
    /// Jobs are numbered from `first_job` if it is given, and otherwise after those that the store has had.
    pub fn new(
        store: Arc<Store>,
        journal: Journal,
        driver: DriverHandle,
        loader: SharedLoader,
        (projects, chunks): (Arc<Projects>, Arc<ChunkCache>),
        first_job: Option<JobId>,
        lasting_home: PathBuf,
    ) -> Self {
        let cache = Cache::new(store.clone(), journal.clone(), driver.clone());
        let submissions =
            Submissions::new(store.clone(), journal.clone(), driver.clone(), projects.clone(), first_job);
        let progress = Progress {
            store: store.clone(),
            journal: journal.clone(),
            engine: driver.jobs(),
            loader: loader.clone(),
            cache: cache.clone(),
        };
        let steering = Arc::new(Steering {
            store: store.clone(),
            journal: journal.clone(),
            cache: cache.clone(),
            engine: driver.jobs(),
            loader,
            followers: Followers::default(),
            retention: Retention::start(store.clone()).into(),
        });
        let sweeper = Sweeper {
            cache: cache.clone(),
            chunks,
            projects: projects.clone(),
            jobs: steering.clone(),
            driver: driver.clone(),
        };
        Self {
            store,
            journal,
            cache,
            jobs: driver.jobs(),
            driver,
            submissions,
            progress,
            steering,
            projects,
            calls: Arc::default(),
            sweeper,
            lasting_home,
        }
    }
}
