//! What a delivery has to tell.

use std::io;
use std::path::PathBuf;

use potluck_project::Hold;
use potluck_proto::{RelativePath, TaskNumber, printable};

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
    /// The task deleted it, and it is still there. There is nothing to fetch.
    pub is_deletion: bool,
    /// Another file has its name, and could pass for it.
    pub(super) leaves_old: bool,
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
    /// A process that outlived the command was ended while it was writing the file.
    #[error("it was still being written when the command ended")]
    Unfinished,
    /// It is a link to this, which is neither an input of its task nor an output that has arrived.
    #[error("it is a link to {}, which is none of the task's own files", printable(&.0.to_string_lossy()))]
    LinkLeadsElsewhere(PathBuf),
    /// The task wrote it in its host's stand-in for the user's home, or above its own folder. Its path begins
    /// with `potluck-home`, or with one `potluck-above` for each `..`.
    #[error("it lies outside the job's folder")]
    Outside,
    /// It did not leave its host, for this reason, so it cannot be fetched either.
    #[error("{0}")]
    LeftOnHost(String),
    /// A rule of shared projects holds it back.
    #[error("{}", why_held(*.0))]
    Held(Hold),
    /// In a shared project, another task of this job did something else there first.
    #[error("another task wrote it first")]
    OtherTaskWasFirst,
    /// A folder that the task removed holds something that it could not see.
    #[error("it holds files that the task could not see")]
    NotEmpty,
}

fn why_held(hold: Hold) -> &'static str {
    match hold {
        Hold::Hidden => "it is hidden",
        Hold::Credentials => "it is named like a file of credentials",
        Hold::Code => "a script or source is changed only if {}, > or --out names it",
        Hold::ShadowsImport => "it could take the place of a module or a program",
        Hold::Outside => "it lies outside what is shared",
        Hold::ReadOnly => "the project is read-only",
        Hold::LinkLeadsOut => "it is a link to something that is not shared",
        Hold::Unfinished => "it was still being written when the command ended",
        Hold::LeftOnHost => "it stayed on its host",
        Hold::AfterHeldWrite => "some of what its task wrote was not delivered",
    }
}

impl Undelivered {
    /// Whether it was to be delivered and was not, as opposed to being kept by the rules.
    pub fn is_error(&self) -> bool {
        use UndeliveredReason::*;
        self.lost.is_some()
            || match self.reason {
                NotAnOutput | NameTaken | Outside | LeftOnHost(_) | Held(_) | OtherTaskWasFirst
                | NotEmpty => false,
                Unfinished | LinkLeadsElsewhere(_) => self.leaves_old,
                _ => true,
            }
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
    /// What a job that has ended did to its shared project.
    pub totals: Option<String>,
}
