//! Gives the dashboard its views of this node.

use std::sync::Arc;

use anyhow::{Result, ensure};
use potluck_control::views::TaskView;
use potluck_dashboard::{LoadView, Source, Totals, WorkView};
use potluck_proto::JobId;
use potluck_store::{Journal, ResultTable, Store};

use crate::driver::DriverHandle;

pub struct NodeSource {
    pub driver: DriverHandle,
    pub store: Arc<Store>,
    pub journal: Journal,
}

impl Source for NodeSource {
    /// Well if the engine answers and its records reach the disk.
    fn health(&self) -> Result<()> {
        self.driver.ping()?;
        ensure!(self.journal.fault().is_none(), "the node cannot write to its disk");
        Ok(())
    }

    fn work(&self) -> Result<Vec<WorkView>> {
        self.driver.work()
    }

    fn load(&self) -> Result<Vec<LoadView>> {
        self.driver.load()
    }

    fn totals(&self) -> Result<Totals> {
        self.driver.totals()
    }

    fn open_tasks(&self, job: JobId) -> Result<Vec<TaskView>> {
        self.driver.jobs().open_tasks(job, 1..u64::MAX)
    }

    fn latest_tasks(&self, job: JobId, most: usize) -> Result<Vec<TaskView>> {
        ResultTable(&self.store).latest_tasks(job, most)
    }
}
