//! The messages between a site's peer and its workers.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Amounts, AttemptId, Listing, NodeId, Outcome, RunId, Task};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SiteMessage {
    /// From the worker. The first one asks to join.
    Heartbeat {
        listing: Box<Listing>,
        paused: bool,
        runs: Vec<RunId>,
    },
    Exited {
        run: RunId,
        outcome: Box<Outcome>,
    },

    /// From the peer, in answer to a heartbeat: every run that the worker should have.
    Roster(Vec<(RunId, Wish)>),
    /// The peer does not take this worker.
    Refused,
    Start {
        run: RunId,
        launch: Box<Launch>,
    },
    Steer {
        run: RunId,
        wish: Wish,
    },
    /// The peer has the run's outcome and files.
    Collected(RunId),
}

/// What the scheduler wants of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    Run,
    Suspend,
    Stop,
}

/// All that a machine needs to start an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub buyer: NodeId,
    pub attempt: AttemptId,
    pub task: Arc<Task>,
    pub needs: Amounts,
    /// Which of each counted thing, numbered from 0, are this task's.
    pub units: Vec<(String, Vec<u32>)>,
    pub time: Option<Duration>,
    pub network: bool,
    /// Not the owner's own task.
    pub guest: bool,
    /// It was submitted on the machine that runs it.
    pub at_home: bool,
}
