//! What the node and a launcher tell each other. Each task that starts is answered by one `Ended` or `WentOn`.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use potluck_proto::message::tail::{Offsets, Printed};
use potluck_proto::{Amounts, Blob, Hash, HomeContext, Outcome, Task};
use potluck_view::View;
use serde::{Deserialize, Serialize};

use crate::account::Account;
use crate::sandbox::Terms;

/// The first argument with which the node's binary must call [`super::serve`].
pub const SUBCOMMAND: &str = "__launcher";

/// Where a rank or an interpreter finds its socket. Plain `sh` knows no descriptor above 9.
pub const CHANNEL_DESCRIPTOR: i32 = 7;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub task: Arc<Task>,
    /// Only for a task on the machine that it was submitted on.
    pub home: Option<HomeContext>,
    /// The `POTLUCK_*` variables.
    pub env: Vec<(String, String)>,
    pub needs: Amounts,
    pub time: Option<Duration>,
    /// Whether the task is someone's other than the machine's owner.
    pub guest: bool,
    /// Whether this is the machine that it was submitted on.
    pub is_submitters: bool,
    /// Its stdin, stdout and stderr come on its launcher's channel, and nothing that it does is collected.
    pub is_attached: bool,
    pub network: bool,
    /// Those of the GPUs that it holds.
    pub gpu_devices: Vec<PathBuf>,
}

/// The first frame that a launcher gets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// No other launcher has it.
    pub name: String,
    /// The launcher's own folder, which it makes and removes.
    pub slot: BString,
    pub blobs: BString,
    /// The launcher's own cgroup, which it also makes and removes.
    pub cgroup: Option<BString>,
    pub role: Role,
    pub account: Account,
    /// The soft limit that the node was started with.
    pub open_files: Option<u64>,
    /// Only for one that runs turns. Its standard output is then a socket to the node, for descriptors.
    pub calls: Option<CallsSetup>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallsSetup {
    pub host: String,
    /// The job's folder of objects, and a number that no other has.
    pub objects: (BString, u64),
}

/// Whose tasks a launcher runs. It cannot leave a sandbox, so its role is for life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    /// Whether they give way to the owner's programs.
    pub yields: bool,
    /// Each of these folders has its `bin` on their `PATH`, and its libraries on their loader's.
    pub software: Vec<BString>,
    pub sandbox: Option<Terms>,
    /// Whether they need the host's GPU driver in their view.
    pub uses_gpus: bool,
    /// Stands for the one view that its tasks run in. It sends the node its mount before any update.
    pub view: Option<u64>,
    /// Stands for the interpreter whose turns it runs. Its view may then change from turn to turn.
    pub interpreter: Option<Hash>,
    /// Whether it notes what they read.
    pub traces: bool,
}

/// What a task may take more of than it said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Store {
    Memory,
    Disk,
}

/// Bytes of each [`Store`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    pub memory: u64,
    pub disk: u64,
}

impl Space {
    pub const UNLIMITED: Self = Self { memory: u64::MAX, disk: u64::MAX };

    pub fn of(amounts: &Amounts) -> Self {
        Self { memory: amounts.memory, disk: amounts.disk }
    }

    pub fn get(self, store: Store) -> u64 {
        match store {
            Store::Memory => self.memory,
            Store::Disk => self.disk,
        }
    }
}

/// The machine is short of something, and the task is the furthest over its share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    pub store: Store,
    /// It is a guest, which would have had room but for the owner's tasks or programs.
    pub is_for_owner: bool,
}

/// What a turn has besides its launch. The node hands these over apart from the order.
pub struct TurnParts {
    /// Leads to the caller.
    pub channel: OwnedFd,
    pub view: Option<Arc<View>>,
}

/// Orders name no task: one that comes too late finds the launcher idle or awaiting `Acknowledge`, and is ignored.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// `ceiling` bounds a task that stated no need.
    Start {
        launch: Box<Launch>,
        ceiling: Space,
        #[serde(skip)]
        turn: Option<TurnParts>,
    },
    /// To start the moment that the running task ends, if that is soon.
    LineUp {
        launch: Box<Launch>,
        ceiling: Space,
    },
    /// The node knows that such a task has started, so later orders are for it.
    Acknowledge,
    Stop,
    /// As `Stop`, once the task has had its grace to save a checkpoint.
    Save,
    Suspend,
    Resume,
    Evict(Eviction),
    /// Answered by one `Printed`, unless the task ends first.
    Peek(Offsets),
}

/// What a launcher tells the node of its task.
#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    Holding(Space),
    /// The CPU time of a guest so far.
    Computed(std::time::Duration),
    Printed(Printed),
    /// A copy of its checkpoint has been set aside.
    Saved(Blob),
    /// Its processes have been killed and are still there, as they are while they wait for a view's buyer.
    Stuck,
    /// Between two turns: its caller has gone, so it is of no more use.
    Dismissed,
    /// The task that was lined up will not start.
    Declined,
    /// The task that was lined up starts now. The one before has set no file aside.
    WentOn(Box<Outcome>),
    /// A launcher that is not `reusable` quits after this.
    Ended {
        outcome: Box<Outcome>,
        reusable: bool,
    },
}
