//! One attempt in flight.

use std::sync::Arc;
use std::time::Duration;

use potluck_proto::message::trade::{AttemptReport, Host, Place, Ticket};
use potluck_proto::{NodeId, Task, TaskNumber, Time};

use crate::buyer::finish::Finish;
use crate::copy_fetch::CopyFetch;

pub struct Attempt {
    pub seller: NodeId,
    pub ticket: Ticket,
    /// Nothing for an attempt that was sent before a restart or given up for lost.
    pub task: Option<Arc<Task>>,
    pub stage: Stage,
    pub host: Option<Host>,
    /// When it was sent, or else taken up again.
    pub sent: Time,
    pub started: Option<Time>,
    /// The poll round in which it was sent.
    pub round: u64,
    /// Its result no longer counts, though its time is still paid for.
    pub withdrawn: bool,
    /// Its report and when it ended, while its files are being fetched.
    pub report: Option<Box<(AttemptReport, Time)>>,
    pub failed_fetches: u32,
    /// Those who had led to the seller when it started. A shorter path found later does not unmake the sale.
    pub finders: Option<Vec<NodeId>>,
    pub copies: CopyFetch,
    /// It is suspended, and its seller has been asked to have it save its checkpoint.
    pub is_to_move: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    /// It waits at the seller, and has been asked back.
    Retracting,
    Running,
    Suspended,
    Ended,
}

impl Attempt {
    pub fn new(now: Time, round: u64, seller: NodeId, ticket: Ticket, task: Option<Arc<Task>>) -> Self {
        Self {
            seller,
            ticket,
            // One that is taken up again holds no slot until its seller says so.
            stage: if task.is_some() { Stage::Waiting } else { Stage::Ended },
            task,
            host: None,
            sent: now,
            started: None,
            round,
            withdrawn: false,
            report: None,
            failed_fetches: 0,
            finders: None,
            copies: CopyFetch::default(),
            is_to_move: false,
        }
    }

    pub fn task_number(&self) -> TaskNumber {
        self.ticket.attempt.task
    }

    pub fn place(&self) -> Option<Place> {
        self.host.as_ref().map(|host| Place { seller: self.seller, machine: host.machine })
    }

    pub fn is_running(&self) -> bool {
        self.stage == Stage::Running && !self.withdrawn
    }

    /// The time since its start, or none if it is not running.
    pub fn running_for(&self, now: Time) -> Duration {
        self.started.filter(|_| self.is_running()).map_or(Duration::ZERO, |started| now - started)
    }

    pub fn into_ended(
        self,
        now: Time,
        AttemptReport { host, outcome, .. }: AttemptReport,
        ended: Time,
    ) -> Ended {
        let Self { seller, ticket, withdrawn, .. } = self;
        let seen_to_start = self.started.filter(|_| self.task.is_some());
        let finish = Box::new(Finish {
            place: Place { seller, machine: host.machine },
            node: host.name,
            slot: ticket.slot,
            started: seen_to_start.unwrap_or(ended.before(outcome.usage.wall)).min(ended),
            ended,
            outcome,
        });
        let longest_run = if self.task.is_some() { now - self.sent } else { Duration::MAX };
        Ended { ticket, withdrawn, finders: self.finders.unwrap_or_default(), longest_run, finish }
    }
}

/// An attempt that has been reported, and is to be paid for.
pub struct Ended {
    pub ticket: Ticket,
    pub withdrawn: bool,
    pub finders: Vec<NodeId>,
    /// The longest that it can have run, by our own clock.
    pub longest_run: Duration,
    pub finish: Box<Finish>,
}
