//! Probes: commands that a machine must pass before it counts as a match.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::Requirement;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Probe {
    /// A script for bash.
    pub command: String,
    /// The caller's `PATH` and `HOME`, which a job's tasks have on the submitting machine.
    #[serde(skip)]
    pub home: Vec<(BString, BString)>,
}

/// Asks for the verdicts of a site's matching machines. It is repeated while any is pending.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeRequest {
    pub id: u32,
    pub command: String,
    pub requirement: Option<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeAnswer {
    pub id: u32,
    /// By the machine's name.
    pub verdicts: Vec<(String, Verdict)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Passed,
    /// With the exit status and the last line of stderr, or the limit that it passed.
    Failed(String),
    /// It runs, or waits for others to end.
    Pending,
    /// The asker has had too many run lately.
    Throttled,
    /// The machine runs no probes for this asker.
    Refused,
}
