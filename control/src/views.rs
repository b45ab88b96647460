//! What a node tells the CLI. The field names are those of `--json`, and so part of the interface.

use std::collections::BTreeMap;

use bstr::BString;
use jiff::Timestamp;
use potluck_proto::message::tail::Printed;
use potluck_proto::{
    Blob, Content, Fate, Favours, JobId, NodeId, OutputFile, RelativePath, State, TaskNumber,
};
use serde::{Deserialize, Serialize};

use crate::protocol::{Cursor, Delivery};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatusView {
    pub name: String,
    pub id: NodeId,
    pub version: String,
    /// `peer`, `contact`, `leaf` or `worker`.
    pub role: String,
    /// Dialable multiaddrs, each ending in the peer id.
    pub addresses: Vec<String>,
    pub dashboard: Option<String>,
    /// Of the whole site.
    pub cpus: CpusView,
    pub neighbours: Vec<String>,
    pub workers: Vec<String>,
    pub paused: bool,
    pub isolation: String,
    pub contacts: Vec<ContactView>,
    /// The content of files that went to peers, and came from them, since the node started.
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// What the owner should know, such as why the node lends nothing.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpusView {
    pub total: u32,
    pub own: u32,
    pub lent: u32,
    pub free: u32,
}

/// A configured contact, and how the last try to reach it went. Before any try, both options are empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContactView {
    pub address: String,
    pub id: Option<NodeId>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerView {
    pub name: String,
    pub id: NodeId,
    pub connected: bool,
    /// It is connected only through a relay.
    pub relayed: bool,
    pub neighbour: bool,
    /// The estimated chance that a search through this peer leads to a sale.
    pub rating: f64,
    /// The estimated chance that an attempt sent to this peer comes back with a result.
    pub reliability: f64,
    /// Our attempts there.
    pub completed: u64,
    pub cancelled: u64,
    pub failed: u64,
    /// Our supplying requests to it, and the grants that it answered with.
    pub requests: u64,
    pub grants: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, Default)]
pub struct FindView {
    pub nodes: Vec<FoundView>,
    pub method: String,
    pub messages: u64,
    pub seconds: f64,
    pub warnings: Vec<String>,
}

/// A node that matches. For a site, the amounts add up its matching machines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundView {
    pub name: String,
    pub id: NodeId,
    pub hops: u8,
    pub labels: BTreeMap<String, String>,
    pub cpus: u32,
    pub free_cpus: u32,
    pub memory: u64,
    pub free_memory: u64,
    pub free_disk: u64,
    pub free_swap: u64,
    pub arch: String,
    pub os: String,
    /// In hertz.
    pub speed: u64,
    pub score: u32,
    pub load: u8,
    pub price: Favours,
    pub uptime: u64,
    pub failure_rate: f64,
    pub gpus: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerView {
    pub name: String,
    pub id: NodeId,
    pub given: Favours,
    pub received: Favours,
    /// Finder's fees earned from this peer, less those paid to it.
    pub fees: f64,
    pub fees_earned: Favours,
    pub fees_paid: Favours,
    /// Positive when they owe us.
    pub balance: f64,
    /// Their standing here when slots are scarce.
    pub rank: f64,
}

/// What changed hands with one peer in the minute that began at `time`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerEntryView {
    pub time: Timestamp,
    pub name: String,
    pub id: NodeId,
    pub given: Favours,
    pub received: Favours,
    pub fees: f64,
}

/// The slots that one buyer holds on one machine for one kind of task. The amounts are their sum.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReservationView {
    /// The buyer.
    pub name: String,
    pub id: NodeId,
    pub machine: String,
    pub slots: u32,
    pub running: u32,
    pub suspended: u32,
    pub cpus: u32,
    pub memory: u64,
    pub disk: u64,
    pub price: Favours,
    /// When the lease runs out, unless the buyer renews it.
    pub expires: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobView {
    pub id: JobId,
    pub name: String,
    pub state: State,
    /// Finder's fees included.
    pub cost: Favours,
    pub tasks: TaskCounts,
    pub submitted: Timestamp,
    pub ended: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskCounts {
    pub total: u64,
    pub queued: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskView {
    pub task: TaskNumber,
    pub state: State,
    pub node: Option<String>,
    pub attempts: u32,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Why it failed, where the exit code does not say.
    pub reason: Option<String>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub cpu_time: Option<f64>,
    pub peak_memory: Option<u64>,
}

impl TaskView {
    /// Whether its result is that of an earlier run.
    pub fn is_cached(&self) -> bool {
        self.state == State::Succeeded && self.attempts == 0 && self.node.is_none()
    }

    /// A task that has not started.
    pub fn bare(task: TaskNumber, state: State) -> Self {
        let (node, exit_code, signal, reason, started, ended, cpu_time, peak_memory) = Default::default();
        Self {
            task,
            state,
            node,
            attempts: 0,
            exit_code,
            signal,
            reason,
            started,
            ended,
            cpu_time,
            peak_memory,
        }
    }
}

/// A task as JSON shows it.
#[derive(Serialize)]
pub struct TaskRow {
    #[serde(flatten)]
    task: TaskView,
    cached: bool,
    arguments: Option<Vec<String>>,
    command: Option<String>,
    history: Option<Vec<AttemptView>>,
}

impl TaskRow {
    pub fn of(task: &TaskView) -> Self {
        Self::with_facts(task, None)
    }

    pub fn with_facts(task: &TaskView, facts: Option<&TaskFacts>) -> Self {
        Self {
            task: task.clone(),
            cached: task.is_cached(),
            arguments: facts.map(|facts| facts.arguments.iter().map(BString::to_string).collect()),
            command: facts.map(|facts| facts.command.to_string()),
            history: facts.map(|facts| facts.history.clone()),
        }
    }
}

/// What a task is, and what it has been through.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskFacts {
    pub task: TaskNumber,
    pub arguments: Vec<BString>,
    /// As a line of shell.
    pub command: BString,
    /// Oldest first.
    pub history: Vec<AttemptView>,
}

/// Another home that has handed jobs to this node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientView {
    pub name: String,
    pub id: NodeId,
    /// What this node has paid for all of them.
    pub spent: Favours,
}

/// An attempt that started and did not give its task's result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptView {
    pub node: String,
    pub reason: String,
}

/// A task that succeeded or failed, with all that it produced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultView {
    pub task: TaskView,
    pub stdout: Content,
    pub stderr: Content,
    pub files: Vec<FileView>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileView {
    pub file: OutputFile,
    /// Always `Keep` for a task that failed.
    pub fate: Fate,
    pub delivery: Delivery,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgressView {
    /// Its state is an ended one only when `results` holds the last of them.
    pub job: JobView,
    /// Where its files are delivered.
    pub folder: BString,
    /// The links in that folder that the job names, and that files may be delivered through.
    pub links: Vec<RelativePath>,
    /// In the order in which they were committed.
    pub results: Vec<ResultView>,
    pub cursor: Cursor,
    /// What stands in the job's way now, such as a limit that it cannot meet.
    pub notices: Vec<String>,
}

impl AsMut<[ResultView]> for ProgressView {
    fn as_mut(&mut self) -> &mut [ResultView] {
        &mut self.results
    }
}

/// What one task was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputsView {
    /// Where they were read.
    pub folder: BString,
    pub files: Vec<(RelativePath, Blob)>,
    pub folders: Vec<RelativePath>,
}

/// A file of a shared project that hosts have read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadView {
    /// Absolute.
    pub path: BString,
    /// Each counted once, however many hosts read it.
    pub bytes: u64,
    pub nodes: Vec<String>,
}

/// What a running attempt has printed past its bookmark, or from its start if the bookmark is another's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TailView {
    pub task: TaskNumber,
    pub attempt: u32,
    pub printed: Printed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WhyView {
    pub state: State,
    pub reasons: Vec<String>,
    /// Those of the reasons that point at a mistake in the job.
    pub warnings: Vec<String>,
    /// Nearest first.
    pub nearest: Vec<NearestView>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NearestView {
    pub name: String,
    pub id: NodeId,
    /// Why the job's tasks do not run there. Empty if they can.
    pub obstacles: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingView {
    /// `section.key`.
    pub key: String,
    /// As TOML.
    pub value: String,
    /// `default`, `this machine`, a line of a file, or a variable.
    pub source: String,
}
