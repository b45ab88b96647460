//! The messages between a buyer and a seller.

use std::collections::BTreeSet;
use std::time::Duration;

use super::freeze::Freeze;
use super::task::{Outcome, Task};
use super::values::{Amounts, AttemptId, Favours, JobId, NodeId, OrderId, Requirement, Signature};
use crate::frozen;
use crate::message::{probe, trade};

frozen! {
    enum TradeMessage = trade::TradeMessage {
        Poll { round: u64 },
        Request(Request),
        Run { ticket: Ticket, time: Option<Duration>, task: Task },
        Retract(AttemptId),
        Cancel(AttemptId),
        Settled(Vec<AttemptId>),
        Receipt(Receipt),
        Probe(ProbeRequest),
        Grant(Grant),
        Moved { attempt: AttemptId, stand: Stand },
        Ended(AttemptReport),
        Returned { attempt: AttemptId, why: Return },
        Holding { round: Option<u64>, attempts: Vec<(Ticket, Stand)> },
        Banked { book: u64, totals: Totals },
        Probed(ProbeAnswer),
    }

    #[derive(Eq, PartialOrd, Ord)]
    struct Place = trade::Place {
        seller: NodeId,
        machine: NodeId,
    }

    struct Order = trade::Order {
        needs: Amounts,
        require: Option<Requirement>,
        probe: Option<Probe>,
        network: bool,
        priority: i32,
        user: User,
        home: bool,
        spare: bool,
        gang: bool,
        avoid: BTreeSet<Place>,
    }

    enum User = trade::User {
        Owner,
        Other(u32),
    }

    struct Serial = trade::Serial {
        life: u64,
        count: u64,
    }

    struct Request = trade::Request {
        id: OrderId,
        order: Order,
        serial: Serial,
        slots: u32,
        oldest_job: Option<JobId>,
        price: Favours,
        signature: Option<Signature>,
        transient: bool,
    }

    struct Grant = trade::Grant {
        id: OrderId,
        serial: Serial,
        slots: u32,
        capacity: u32,
        price: Favours,
        signature: Option<Signature>,
    }

    struct Ticket = trade::Ticket {
        attempt: AttemptId,
        order: OrderId,
        price: Favours,
        slot: u32,
    }

    struct Host = trade::Host {
        machine: NodeId,
        name: String,
    }

    enum Stand = trade::Stand {
        Waiting,
        Running(Host),
        Suspended(Host),
        Ended,
    }

    struct AttemptReport = trade::AttemptReport {
        ticket: Ticket,
        host: Host,
        outcome: Outcome,
        age: Duration,
    }

    enum Return = trade::Return {
        Asked,
        NoSlot,
        Evicted,
    }

    struct Totals = trade::Totals {
        work: Favours,
        fees: Favours,
    }

    struct Receipt = trade::Receipt {
        book: u64,
        totals: Totals,
        signature: Signature,
    }

    struct Probe = probe::Probe {
        command: String,
        ; local home
    }

    struct ProbeRequest = probe::ProbeRequest {
        id: u32,
        command: String,
        requirement: Option<Requirement>,
    }

    struct ProbeAnswer = probe::ProbeAnswer {
        id: u32,
        verdicts: Vec<(String, Verdict)>,
    }

    enum Verdict = probe::Verdict {
        Passed,
        Failed(String),
        Pending,
        Throttled,
        Refused,
    }
}
