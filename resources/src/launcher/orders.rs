//! What the node tells a launcher. The launcher answers each `Start` with one `Outcome`.

use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use potluck_proto::{Amounts, HomeContext, Task};
use serde::{Deserialize, Serialize};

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
    pub network: bool,
}

/// The first frame that a launcher gets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// The launcher's own folder, which it makes and removes.
    pub slot: BString,
    pub blobs: BString,
}

/// Orders name no task: one that comes too late finds the launcher idle, and is ignored.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Start(Box<Launch>),
    Stop,
    Suspend,
    Resume,
}
