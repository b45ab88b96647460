//! What experiments are told.

use potluck_engine::FindId;
use potluck_engine::barter::Record;
use potluck_engine::discovery::SearchReport;
use potluck_proto::{AttemptId, Hash, JobId, Message, Offer, RunId, TaskNumber, Time};

use super::node::Node;
use super::processes::Process;

/// What an experiment can see a node do.
pub enum Notice {
    Found {
        id: FindId,
        offer: Box<Offer>,
    },
    FindEnded {
        id: FindId,
        report: SearchReport,
    },
    /// A watched message has left, and will arrive then unless it is lost.
    Sent {
        message: Box<Message>,
        arrives: Option<Time>,
    },
    Locating(Hash),
    /// `hops` is the length of the chain of referrals that led to the closest peer.
    Located {
        key: Hash,
        hops: u32,
        messages: u64,
    },
    /// Records are on their way to the disk.
    Writing,
    Committed(Record),
    /// The job is on disk, and its user has been given its id.
    Acknowledged(JobId),
    /// A process has started or been resumed.
    Running(RunId),
    Exited(Box<Process>),
    /// A process has started. `Running` follows.
    Started(AttemptId),
    /// The job's tasks up to this number are on disk, and its user has been told so.
    TasksAcknowledged {
        job: JobId,
        last: TaskNumber,
    },
    CloseAcknowledged(JobId),
    /// A task has been answered from its job's shared project.
    Read {
        buyer: Node,
        job: JobId,
    },
}
