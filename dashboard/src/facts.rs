//! Where the web server gets what it shows. What a command can show too comes through the control
//! socket, so the two cannot differ. Every method blocks.

use std::path::PathBuf;

use anyhow::Result;
use potluck_client::{Client, ClientError, Node};
use potluck_control::Find;
use potluck_control::lending::GuestView;
use potluck_control::views::{FoundView, TaskView};
use potluck_proto::{JobId, limits};

use crate::live_nodes::LiveNodes;
use crate::outputs::{Output, Outputs};
use crate::source::Source;

pub struct Facts {
    home: PathBuf,
    pub source: Box<dyn Source>,
    live_nodes: LiveNodes,
    outputs: Outputs,
}

impl Facts {
    pub fn new(home: PathBuf, source: Box<dyn Source>) -> Self {
        Self { home, source, live_nodes: LiveNodes::default(), outputs: Outputs::default() }
    }

    pub fn output(&self, job: JobId, task: &TaskView) -> Result<Output> {
        self.outputs.of(&Node::at(&self.home), job, task)
    }

    pub fn node(&self) -> Result<Client, ClientError> {
        Client::connect(&self.home)
    }

    /// The guests that run here, and then the latest others, newest first.
    pub fn guests(&self) -> Result<Vec<GuestView>> {
        let mut guests = self.node()?.guests(limits::DASHBOARD_GUESTS)?;
        guests.sort_by_key(|guest| (guest.state.has_ended(), std::cmp::Reverse(guest.id)));
        Ok(guests)
    }

    /// The live nodes of the grid. A worker does not search, and has none.
    pub fn nodes(&self) -> Vec<FoundView> {
        let home = self.home.clone();
        self.live_nodes.get(move || {
            let found = Client::connect(&home).and_then(|mut node| node.find(Find::default()));
            found.map(|found| found.nodes).unwrap_or_default()
        })
    }

    /// The job's running tasks, and those that ended last.
    pub fn timeline(&self, job: JobId) -> Result<Vec<TaskView>> {
        let mut running = self.source.open_tasks(job)?;
        let mut tasks = self.source.latest_tasks(job, limits::TIMELINE_TASKS)?;
        running.retain(|task| task.started.is_some());
        running.truncate(limits::TIMELINE_TASKS);
        running.retain(|open| tasks.iter().all(|ended| ended.task != open.task));
        tasks.append(&mut running);
        tasks.sort_by_key(|task| (task.started, task.task));
        Ok(tasks)
    }
}
