//! What the library has to say in the middle of a call. It prints nothing itself.

use std::fmt;

use potluck_proto::JobId;

/// Given to the callback of [`NodeOptions::on_notice`](crate::NodeOptions::on_notice). It displays as a
/// sentence for a user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The node has stopped, and a call about this job waits for it to come back.
    NodeStopped(JobId),
    /// Something about a template that its author should know, such as why its tasks stay on this node.
    Template(String),
    /// The node runs release 0.1.0, for which files are only bytes and a run bit.
    NoFileDetails,
    /// This job's files wait for another process that is delivering files, and is slow or stopped.
    DeliveryWaits(JobId),
    /// A job is not forgotten until another process has read its results. The text names both.
    StillRead(String),
    /// This machine can have no view of a shared project, for this reason.
    NoView(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeStopped(job) => write!(f, "the node has stopped; job {job} goes on when it is back"),
            Self::Template(text) => f.write_str(text),
            Self::NoFileDetails => f.write_str(
                "the node runs an older release, which carries no times, modes, links or empty folders; restart it",
            ),
            Self::DeliveryWaits(job) => {
                write!(f, "the files of job {job} wait for another `run` or `wait` that is delivering")
            }
            Self::NoView(cause) => write!(
                f,
                "this machine can have no view of the project ({cause}), so tasks here run in the real folder: they see \
                 hidden files, later edits and each other's writes, and no outputs that wait for delivery; all that they \
                 change stays, even if they fail, and `undo` does not take it back; `potluck doctor` says how to mend this"
            ),
            Self::StillRead(text) => write!(f, "{text}; waiting for it"),
        }
    }
}

/// The caller's two ways into a call that blocks.
#[derive(Default)]
pub struct Callbacks {
    pub on_notice: Option<Box<dyn Fn(Notice) + Send + Sync>>,
    pub interrupt_when: Option<Box<dyn Fn() -> bool + Send + Sync>>,
}

impl Callbacks {
    pub fn notify(&self, notice: Notice) {
        if let Some(on_notice) = &self.on_notice {
            on_notice(notice);
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt_when.as_ref().is_some_and(|check| check())
    }
}
