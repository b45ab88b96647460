//! What a node gives its dashboard, beyond what its control socket tells any client.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use potluck_control::views::TaskView;
use potluck_proto::{JobId, NodeId};
use serde::Serialize;

/// Every method may block.
pub trait Source: Send + Sync + 'static {
    /// An error says what is wrong with the node.
    fn health(&self) -> Result<()>;

    fn work(&self) -> Result<Vec<WorkView>>;

    /// Oldest first.
    fn load(&self) -> Result<Vec<LoadView>>;

    fn totals(&self) -> Result<Totals>;

    /// The job's unfinished tasks that have had an attempt.
    fn open_tasks(&self, job: JobId) -> Result<Vec<TaskView>>;

    /// The job's tasks that ended last.
    fn latest_tasks(&self, job: JobId, most: usize) -> Result<Vec<TaskView>>;
}

/// CPUs of the site at one time, and this machine's load in percent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LoadView {
    pub time: Timestamp,
    pub load: u8,
    pub cpus: u32,
    pub own: u32,
    pub lent: u32,
    pub borrowed: u32,
}

/// The CPUs that one peer and this node are using of each other now.
#[derive(Clone, Debug, Serialize)]
pub struct WorkView {
    pub name: String,
    pub id: NodeId,
    pub lent: u32,
    pub borrowed: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RunCounts {
    pub succeeded: u64,
    pub failed: u64,
    pub stopped: u64,
    pub host_faults: u64,
}

pub struct Totals {
    pub uptime: Duration,
    pub load: u8,
    pub borrowed: u32,
    pub runs: RunCounts,
}
