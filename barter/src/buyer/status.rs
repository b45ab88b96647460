//! What the buyer shows of its jobs.

use potluck_proto::{AttemptId, NodeId, TaskNumber, Time};

#[derive(Clone, Debug, Default)]
pub struct JobStatus {
    /// Tasks, not attempts.
    pub running: u64,
    /// What the user should hear without asking.
    pub notices: Vec<String>,
    /// What its queued tasks wait for in the ordinary way.
    pub waits: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct OpenTask {
    pub task: TaskNumber,
    pub attempts: u32,
    /// The machine's name and the start, if it is running.
    pub running: Option<(String, Time)>,
    pub is_suspended: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct RunningAttempt {
    pub attempt: AttemptId,
    pub seller: NodeId,
    pub cpus: u32,
}
