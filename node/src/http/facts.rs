//! Where the web server gets what it shows. What a command can show too comes through the control
//! socket, so the two cannot differ. Every method blocks.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::{Condvar, Mutex};
use potluck_proto::{JobId, limits};

use crate::control::views::{FoundView, TaskView};
use crate::control::{Client, ClientError, Find};
use crate::driver::{LoadView, Remote, Totals, WorkView};
use potluck_store::{Journal, Store};

/// A search reaches every node, so however many people look, there is at most one in this time.
const CENSUS_PERIOD: Duration = Duration::from_secs(10);
/// A search that takes longer is shown at the next look.
const CENSUS_PATIENCE: Duration = Duration::from_secs(1);

pub struct Facts {
    home: PathBuf,
    driver: Remote,
    store: Arc<Store>,
    journal: Journal,
    census: Arc<(Mutex<Census>, Condvar)>,
}

#[derive(Default)]
struct Census {
    nodes: Vec<FoundView>,
    taken: Option<Instant>,
    is_under_way: bool,
}

impl Facts {
    pub fn new(home: PathBuf, driver: Remote, store: Arc<Store>, journal: Journal) -> Self {
        Self { home, driver, store, journal, census: Arc::default() }
    }

    pub(super) fn node(&self) -> Result<Client, ClientError> {
        Client::connect(&self.home)
    }

    /// Well if the engine answers and its records reach the disk.
    pub(super) fn health(&self) -> Result<()> {
        self.driver.ask(|_| ())?;
        self.journal.fault().map_or(Ok(()), |_| Err(anyhow!("the node cannot write to its disk")))
    }

    /// The live nodes of the grid. A worker does not search, and has none.
    pub(super) fn nodes(&self) -> Vec<FoundView> {
        let mut census = self.census.0.lock();
        if !census.is_under_way && census.taken.is_none_or(|taken| taken.elapsed() >= CENSUS_PERIOD) {
            census.is_under_way = true;
            let (home, shared) = (self.home.clone(), self.census.clone());
            tokio::task::spawn_blocking(move || {
                let found = Client::connect(&home).and_then(|mut node| node.find(Find::default()));
                let nodes = found.map(|found| found.nodes).unwrap_or_default();
                *shared.0.lock() = Census { nodes, taken: Some(Instant::now()), is_under_way: false };
                shared.1.notify_all();
            });
            self.census.1.wait_for(&mut census, CENSUS_PATIENCE);
        }
        census.nodes.clone()
    }

    pub(super) fn work(&self) -> Result<Vec<WorkView>> {
        self.driver.ask(|driver| driver.work())
    }

    /// Oldest first.
    pub(super) fn load(&self) -> Result<Vec<LoadView>> {
        self.driver.ask(|driver| driver.load())
    }

    pub(super) fn totals(&self) -> Result<Totals> {
        self.driver.ask(|driver| driver.totals())
    }

    /// The job's running tasks, and those that ended last.
    pub(super) fn timeline(&self, job: JobId) -> Result<Vec<TaskView>> {
        let mut running = self.driver.ask(move |driver| driver.open_tasks(job, 1..u64::MAX))?;
        let mut tasks = self.store.latest_tasks(job, limits::TIMELINE_TASKS)?;
        running.retain(|task| task.started.is_some());
        running.truncate(limits::TIMELINE_TASKS);
        running.retain(|open| tasks.iter().all(|ended| ended.task != open.task));
        tasks.append(&mut running);
        tasks.sort_by_key(|task| (task.started, task.task));
        Ok(tasks)
    }
}
