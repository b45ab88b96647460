//! What a node tells its owner of guests, and of what it holds for them. The field names are those of `--json`.

use std::fmt;

use jiff::Timestamp;
use potluck_proto::NodeId;
use serde::{Deserialize, Serialize};

/// One run, on this machine, of another member's task or probe.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GuestView {
    /// Counts up on this machine.
    pub id: u64,
    /// The member's name, or its id if that is not known.
    pub buyer: String,
    pub buyer_id: NodeId,
    /// As a line of shell, which may be cut short.
    pub command: String,
    pub state: GuestState,
    pub cpus: u32,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub cpu_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuestState {
    Running,
    Suspended,
    /// It has been told to end, and may be saving a checkpoint.
    Stopping,
    Succeeded,
    Failed,
    /// By `evict`, or as its member was expelled.
    Evicted,
    /// Its buyer cancelled it, or it gave way to the owner.
    Stopped,
    /// The node died under it.
    Lost,
}

impl GuestState {
    pub const ALL: [Self; 8] = [
        Self::Running,
        Self::Suspended,
        Self::Stopping,
        Self::Succeeded,
        Self::Failed,
        Self::Evicted,
        Self::Stopped,
        Self::Lost,
    ];

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Suspended | Self::Stopping)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::Stopping => "stopping",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Evicted => "evicted",
            Self::Stopped => "stopped",
            Self::Lost => "lost",
        }
    }
}

impl fmt::Display for GuestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What the node keeps on disk that none of its own jobs needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheView {
    pub bytes: u64,
    pub limit: u64,
    /// The part that is tasks' inputs and outputs. The rest is in `projects`.
    pub files: u64,
    pub projects: Vec<CachedProjectsView>,
    /// By this request.
    pub freed: u64,
}

/// The pieces of one buyer's shared projects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CachedProjectsView {
    pub buyer: String,
    pub buyer_id: NodeId,
    pub bytes: u64,
}
