//! The frames on the control socket. A connection opens with the client's [`CONTROL_VERSION`]; then
//! each [`Request`] gets one [`Reply`].

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use bstr::BString;
use potluck_proto::message::tail::Offsets;
use potluck_proto::settings::Method;
use potluck_proto::{Blob, JobId, JobTerms, RelativePath, Requirement, TaskNumber};
use serde::{Deserialize, Serialize};

use crate::stamp::Stamp;

pub const CONTROL_VERSION: u32 = 1;

/// An error is a sentence for the user.
pub type Reply<T> = Result<T, String>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    Peers,
    Find(Find),
    FindMore(Find),
    Ledger,
    LedgerHistory,
    Reservations,
    Pause(bool),
    Reload,
    Settings,
    Drain(Option<std::time::Duration>),
    /// Followed by `size` raw bytes.
    Upload {
        size: u64,
    },
    /// Asks for the blob of a file that this user has uploaded before, to spare sending it again.
    Recall(Stamp),
    Remember(Stamp, Blob),
    /// The reply is followed by the blob's raw bytes.
    Download {
        job: JobId,
        blob: Blob,
    },
    Submit(Box<Submission>),
    Jobs,
    Job(JobId),
    Tasks {
        job: JobId,
        from: TaskNumber,
    },
    Results {
        job: JobId,
        from: TaskNumber,
    },
    Watch {
        job: JobId,
        after: Cursor,
    },
    Tail {
        job: JobId,
        only: Option<TaskNumber>,
        bookmarks: BTreeMap<TaskNumber, Bookmark>,
    },
    Delivered {
        job: JobId,
        files: Vec<(TaskNumber, RelativePath, Delivery)>,
    },
    Why(JobId),
    Cancel(JobId),
    Retry(JobId),
    Forget(JobId),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    pub name: String,
    /// The absolute folder that the job was submitted from, where its files are delivered.
    pub folder: BString,
    pub terms: JobTerms,
    /// Every blob that it names has been uploaded on this connection.
    pub recipe: potluck_bag::Recipe,
    /// The jobs that must succeed first.
    pub after: Vec<JobId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Find {
    pub requirement: Option<Requirement>,
    pub method: Option<Method>,
    pub ttl: Option<u8>,
    pub probe: Option<String>,
}

/// A place in the order in which a job's results were committed. It outlasts a restart of the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor(pub i64);

/// How far the output of a running attempt has been read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    pub attempt: u32,
    pub offsets: Offsets,
}

/// How far a task's file has come on its way to the job's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    Waiting,
    /// An append was about to begin at this length of the target, so a second try can tell whether it did.
    Appending {
        at: u64,
    },
    Done,
    /// Its name was taken. It is tried again, but no longer keeps its job from expiring.
    Kept,
}

const SOCKET: &str = "control.sock";

pub fn socket_path(home: &Path) -> PathBuf {
    home.join(SOCKET)
}

/// Calls `act` with a path to the home's socket that fits the 108 bytes of a socket address.
pub fn with_short_socket_path<T>(home: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    use rustix::fs::{Mode, OFlags};
    let folder = File::from(rustix::fs::open(home, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    act(&socket_path(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd()))))
}
