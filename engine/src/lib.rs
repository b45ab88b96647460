//! One whole node as a pure state machine: jobs, barter and discovery, and the wires between them.
//!
//! A driver feeds it with [`Engine::handle`], then drains [`Engine::poll_output`], and sends a tick
//! at [`Engine::next_deadline`]. It has no socket, clock, file or unseeded randomness, so the same
//! code runs in the daemon and in virtual time.

mod interface;
mod job_layer;
mod peer;
mod worker;

pub use interface::{FindId, Input, Output, Settings};
pub use peer::Peer;
pub use potluck_barter as barter;
pub use potluck_discovery as discovery;
pub use potluck_jobs as jobs;
use potluck_proto::{AttemptId, Blob, NodeId, Time};
pub use worker::Worker;

pub enum Engine {
    Peer(Box<Peer>),
    Worker(Box<Worker>),
}

impl Engine {
    pub fn handle(&mut self, now: Time, input: impl Into<Input>) {
        match self {
            Self::Peer(peer) => peer.handle(now, input.into()),
            Self::Worker(worker) => worker.handle(now, input.into()),
        }
    }

    /// Inputs handled since the last call are decided on together.
    pub fn poll_output(&mut self) -> Option<Output> {
        match self {
            Self::Peer(peer) => peer.poll_output(),
            Self::Worker(worker) => worker.poll_output(),
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        match self {
            Self::Peer(peer) => peer.next_deadline(),
            Self::Worker(worker) => Some(worker.next_deadline()),
        }
    }

    pub fn jobs(&self) -> &jobs::Jobs {
        match self {
            Self::Peer(peer) => &peer.layer.jobs,
            Self::Worker(worker) => &worker.layer.jobs,
        }
    }

    /// For a request or an answer to the jobs layer. As after [`Self::handle`], drain the outputs next.
    pub fn jobs_mut(&mut self, now: Time) -> &mut jobs::Jobs {
        self.handle(now, barter::Input::Tick);
        match self {
            Self::Peer(peer) => &mut peer.layer.jobs,
            Self::Worker(worker) => &mut worker.layer.jobs,
        }
    }

    pub fn standing(&self, job: &jobs::Job) -> jobs::Standing {
        job.standing(self.market_status(job).running)
    }

    /// How many of the job's tasks run, and what the rest wait for.
    pub fn job_status(&self, job: &jobs::Job) -> barter::JobStatus {
        let mut status = self.market_status(job);
        status.notices.extend(self.jobs().notices(job.description().id));
        status.waits.extend(job.waits());
        status
    }

    fn market_status(&self, job: &jobs::Job) -> barter::JobStatus {
        self.as_peer().and_then(|peer| peer.barter().job(job.description().id)).unwrap_or_default()
    }

    pub fn as_peer(&self) -> Option<&Peer> {
        match self {
            Self::Peer(peer) => Some(peer),
            Self::Worker(_) => None,
        }
    }

    /// The blobs that `reader` may fetch from this node for this attempt.
    pub fn blobs_for(&self, reader: NodeId, attempt: AttemptId) -> Vec<Blob> {
        match self {
            Self::Peer(peer) => peer.barter().blobs_for(reader, attempt),
            Self::Worker(worker) => worker.site().blobs_for(reader, attempt),
        }
    }

    /// The blobs that attempts need now.
    pub fn blobs_in_use(&self) -> Vec<Blob> {
        match self {
            Self::Peer(peer) => peer.barter().blobs_in_use(),
            Self::Worker(worker) => worker.site().blobs_in_use(),
        }
    }

    /// The other nodes that this one has work for, or from.
    pub fn partners(&self) -> Vec<NodeId> {
        match self {
            Self::Peer(peer) => peer.barter().partners().into_iter().collect(),
            Self::Worker(worker) => worker.site().peer().into_iter().collect(),
        }
    }

    pub fn cpus(&self) -> barter::SiteCpus {
        match self {
            Self::Peer(peer) => peer.barter().cpus(),
            Self::Worker(worker) => worker.site().cpus(),
        }
    }

    pub fn is_drained(&self) -> bool {
        match self {
            Self::Peer(peer) => peer.barter().is_drained(),
            Self::Worker(worker) => worker.site().is_drained(),
        }
    }

    /// Whether a checkpoint would be lost if the node stopped now.
    pub fn has_checkpoints_to_save(&self) -> bool {
        match self {
            Self::Peer(peer) => peer.barter().has_checkpoints_to_save(),
            Self::Worker(worker) => worker.site().has_checkpoints_to_save(),
        }
    }

    pub fn is_paused(&self) -> bool {
        match self {
            Self::Peer(peer) => peer.barter().is_paused(),
            Self::Worker(worker) => worker.site().is_paused(),
        }
    }
}
