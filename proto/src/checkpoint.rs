//! A folder that passes from an interrupted attempt to the next. Only nodes with [`Feature::CHECKPOINTS`] carry it.
//!
//! [`Feature::CHECKPOINTS`]: crate::Feature::CHECKPOINTS

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::v1::{self, Freeze};
use crate::{AttemptId, Blob, RelativePath, RunId, Task, frozen};

/// Begins the last line of an unsuccessful task's stderr, if its folder was not taken. The cause follows.
pub const NOT_SAVED: &str = "potluck: no checkpoint was taken: ";

/// Ends the reason of a task that was sent SIGTERM at its time limit.
pub const GOES_ON: &str = "a retry goes on from its checkpoint";

/// What a task asks of its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpointing {
    /// Within the task's folder.
    pub folder: RelativePath,
    /// From SIGTERM until the task is killed.
    pub grace: Duration,
    /// Between two copies while it runs.
    pub period: Duration,
    /// What the folder holds at the start, if an earlier attempt left it.
    pub resume: Option<Checkpoint>,
}

/// The folder as one file, which only launchers open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub blob: Blob,
    /// Another machine made it, or one that it grew from. Loading it could run that machine's code.
    pub is_foreign: bool,
}

/// The latest copy of a task that still runs. It is repeated at each heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckpointMessage {
    /// From a seller to its buyer.
    OfAttempt { attempt: AttemptId, copy: Saved },
    /// From a worker to its peer.
    OfRun { run: RunId, copy: Saved },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Saved {
    /// Counts one run's copies from 1, since messages may overtake each other.
    pub serial: u64,
    pub blob: Blob,
}

impl Saved {
    pub fn after(earlier: Option<Self>, blob: Blob) -> Self {
        Self { serial: earlier.map_or(1, |earlier| earlier.serial + 1), blob }
    }
}

impl Task {
    pub fn checkpointing(&self) -> Option<&Checkpointing> {
        self.details.as_ref()?.checkpointing.as_ref()
    }

    pub fn checkpointing_mut(&mut self) -> Option<&mut Checkpointing> {
        self.details.as_mut()?.checkpointing.as_mut()
    }

    /// If so, it must run in the sandbox even on its submitter's machine.
    pub fn resumes_from_foreign(&self) -> bool {
        self.checkpointing().and_then(|terms| terms.resume).is_some_and(|resume| resume.is_foreign)
    }
}

frozen! {
    struct FrozenCheckpointing = Checkpointing {
        folder: <RelativePath as Freeze>::Frozen,
        grace: Duration,
        period: Duration,
        resume: Option<FrozenCheckpoint>,
    }

    struct FrozenCheckpoint = Checkpoint {
        blob: v1::Blob,
        is_foreign: bool,
    }

    enum FrozenCheckpointMessage = CheckpointMessage {
        OfAttempt { attempt: v1::AttemptId, copy: FrozenSaved },
        OfRun { run: v1::RunId, copy: FrozenSaved },
    }

    struct FrozenSaved = Saved {
        serial: u64,
        blob: v1::Blob,
    }
}
