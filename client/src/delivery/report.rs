//! What a delivery has to tell.

use std::io;

use potluck_proto::{RelativePath, TaskNumber};

use crate::error::Error;

/// A file that a task made, and that did not reach the job's folder. [`Job::fetch`](crate::Job::fetch)
/// copies it, unless it is lost.
#[derive(Debug)]
#[non_exhaustive]
pub struct Undelivered {
    /// The task that made it.
    pub task: TaskNumber,
    /// Its path in the task's folder.
    pub path: RelativePath,
    /// Why it was not delivered.
    pub reason: UndeliveredReason,
    /// Why it could not be kept either. That happens only with a temporary node, whose files must be copied
    /// to the user's home.
    pub lost: Option<Error>,
}

/// Why a file was not delivered. It displays as a clause for a user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UndeliveredReason {
    /// It is none of the task's outputs, or the task failed.
    #[error("it is no output")]
    NotAnOutput,
    /// It may replace nothing, and another file has its name.
    #[error("one of that name is here")]
    NameTaken,
    /// It could not be written. Following the job again tries again.
    #[error(transparent)]
    CannotWrite(#[from] io::Error),
    /// The file of its name is newer than the job. Once that is gone, following the job again delivers it.
    #[error("it has changed since the job was submitted")]
    ChangedSinceSubmission,
    /// The same, for a file that a job delivered which was submitted later.
    #[error("a later job has written it")]
    WrittenByLaterJob,
    /// The same, for a file that another task of this job has delivered or appended to.
    #[error("another task of this job has written it")]
    WrittenByOtherTask,
    /// It was being appended when a delivery was cut short, and the file has been changed since.
    #[error(
        "appending to it was cut short and it has changed since, so the task's part may or may not be there"
    )]
    AppendInDoubt,
}

impl Undelivered {
    /// Whether it was to be delivered and was not, as opposed to being kept by the rules.
    pub fn is_error(&self) -> bool {
        self.lost.is_some()
            || !matches!(self.reason, UndeliveredReason::NotAnOutput | UndeliveredReason::NameTaken)
    }
}

/// A file that was delivered in place of one that may still be wanted: one that the task could not see, or
/// that an earlier job delivered. [`Job::fetch`](crate::Job::fetch) copies the old content.
#[derive(Debug)]
#[non_exhaustive]
pub struct Replaced {
    /// The task that made the new one.
    pub task: TaskNumber,
    /// Its path in the job's folder.
    pub path: RelativePath,
}

#[derive(Default)]
pub struct Report {
    pub undelivered: Vec<Undelivered>,
    pub replaced: Vec<Replaced>,
    /// Sentences about what has happened to the folder.
    pub notices: Vec<String>,
}
