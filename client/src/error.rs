//! The one error type of the crate.

use std::io;
use std::path::PathBuf;

use potluck_bag::{DraftError, ListError};
use potluck_proto::{JobId, PathError, State};

/// The result of any call in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Its text is a whole sentence for a user, with the cause in it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No node serves this home.
    #[error("no node is running in {}; start one with `potluck node`", .0.display())]
    NotRunning(PathBuf),

    /// The home has a control socket that this process cannot open.
    #[error("cannot open {}: {cause}", path.display())]
    Unreachable {
        /// The socket.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },

    /// The node went away before it answered. It may or may not have done what was asked.
    #[error("the node stopped answering: {0}")]
    Lost(io::Error),

    /// The other member's node that has the job cannot be reached just now, for this reason.
    #[error("{0}")]
    OutOfReach(String),
    /// The node's own words.
    #[error("{0}")]
    Refused(String),

    /// Reading the file being uploaded, or writing the one being downloaded, failed. A
    /// [`Client`](crate::Client) that returns this is of no further use.
    #[error(transparent)]
    Local(io::Error),

    /// The running node is of a release that does not know the request. Nothing was sent to it.
    #[error("the node runs an older release of Potluck, which cannot do this; restart it with this release")]
    NodeTooOld,

    /// The node has no job of this id, or it is another user's.
    #[error("there is no job {0}; `potluck jobs` lists them")]
    NoSuchJob(JobId),

    /// The check given to [`NodeOptions::interrupt_when`](crate::NodeOptions::interrupt_when) ended a wait.
    #[error("interrupted")]
    Interrupted,

    /// No home was named, and the user has no home folder to find one in.
    #[error("you have no home folder; name one with POTLUCK_HOME")]
    NoHome,

    /// A temporary node did not start, for this reason.
    #[error("{0}")]
    CannotStart(String),

    /// A template's command, or a file that it names, cannot be used.
    #[error(transparent)]
    Template(#[from] DraftError),

    /// A template's arguments cannot be used.
    #[error("cannot use the arguments: {0}")]
    Arguments(ListError),

    /// A task's input or output has a name that leaves the task's folder.
    #[error(transparent)]
    Path(#[from] PathError),

    /// A file on this machine could not be read, written or removed.
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        /// What was tried, such as `send` or `write`.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },

    /// A folder cannot be shared.
    #[error(transparent)]
    Scope(#[from] potluck_project::ScopeError),

    /// Tasks were added to a job that has ended, as a cancelled or an idle one has.
    #[error("job {job} has ended ({state}), and takes no more tasks")]
    JobEnded {
        /// The job.
        job: JobId,
        /// How it ended.
        state: State,
    },

    /// Another program has added tasks to an open job, so the numbers of this one's are unknown.
    #[error("another program has added tasks to job {0}")]
    AddedElsewhere(JobId),

    /// The job's [`OpenJob`](crate::OpenJob) was dropped without being closed, and all its tasks have ended.
    #[error("job {0} was left open, so tasks may be missing from it; close or cancel it")]
    LeftOpen(JobId),

    /// This node cannot run the job's tasks, and no other may or ever will. The text says why.
    #[error("{0}")]
    CannotRun(String),
}

impl Error {
    /// Tells what fails one file from what ends a whole delivery.
    pub(crate) fn of_one_file(self) -> Result<io::Error> {
        match self {
            Self::Local(cause) => Ok(cause),
            Self::Refused(_) | Self::NoSuchJob(_) => Ok(io::Error::other(self)),
            _ => Err(self),
        }
    }

    pub(crate) fn into_cause(self) -> io::Error {
        self.of_one_file().unwrap_or_else(io::Error::other)
    }

    pub(crate) fn file(action: &'static str, path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::File { action, path: path.into(), cause }
    }
}
