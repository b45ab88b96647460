//! The messages between a buyer and a seller. A node's own tasks take the same way, in memory.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::probe::{Probe, ProbeAnswer, ProbeRequest};
use crate::v1::Freeze;
use crate::{
    Amounts, AttemptId, Favours, Features, JobId, Key, NodeId, Outcome, Requirement, Signature, Task, codec,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TradeMessage {
    /// From the buyer, every heartbeat: asks what the seller holds for it.
    Poll {
        round: u64,
    },
    /// From the buyer, whenever its need changes, and every heartbeat to renew the lease.
    Request(Box<Request>),
    Run {
        ticket: Ticket,
        time: Option<Duration>,
        task: Arc<Task>,
    },
    /// Asks for an attempt back, unless it has started.
    Retract(AttemptId),
    Cancel(AttemptId),
    /// These results are on the buyer's disk, or of no use to it: the seller may forget them.
    Settled(Vec<AttemptId>),
    Receipt(Box<Receipt>),
    Probe(Box<ProbeRequest>),

    /// From the seller, in answer to a request, and whenever the number of slots changes.
    Grant(Grant),
    /// An attempt has started, been suspended, or been resumed.
    Moved {
        attempt: AttemptId,
        stand: Stand,
    },
    Ended(Box<AttemptReport>),
    /// The attempt is the buyer's again, through no fault of the task.
    Returned {
        attempt: AttemptId,
        why: Return,
    },
    /// All that the seller holds for the buyer. `round` is that of the poll, if one asked.
    Holding {
        round: Option<u64>,
        attempts: Vec<(Ticket, Stand)>,
    },
    /// The receipt with these totals is on the payee's disk.
    Banked {
        book: u64,
        totals: Totals,
    },
    Probed(ProbeAnswer),
}

/// Names an [`Order`] among one buyer's. Equal orders have equal ids, also after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OrderId(pub u64);

/// A machine in a site. A peer's own machine has the peer's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub seller: NodeId,
    pub machine: NodeId,
}

/// A kind of slot that a buyer wants. Tasks of any of its jobs that want the same share one order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub needs: Amounts,
    pub require: Option<Requirement>,
    pub probe: Option<Probe>,
    pub network: bool,
    /// Ranks this order among those of the same user.
    pub priority: i32,
    pub user: User,
    /// Only the submitting machine will do.
    pub home: bool,
    /// For copies of tasks that already run: only slots that nobody else wants.
    pub spare: bool,
    /// For ranks. Their slots preempt nobody, stay theirs while they wait for the rest, and have the
    /// network where the owner allows it.
    pub gang: bool,
    pub avoid: BTreeSet<Place>,
}

/// What tells a buyer's orders apart, besides what their sellers see of them.
#[derive(Clone, Copy, Debug)]
pub struct OrderScope<'a> {
    pub max_price: Favours,
    /// A job with a budget or a deadline has orders of its own.
    pub sole_job: Option<JobId>,
    /// So has a job with ranks or replicas.
    pub spread_job: Option<JobId>,
    pub required: &'a Features,
}

impl Order {
    /// An order that requires no feature has the id that release 0.1.0 gave it, so that its attempts
    /// outlast an upgrade of their buyer.
    pub fn id(&self, scope: OrderScope<'_>) -> OrderId {
        let OrderScope { max_price, sole_job, spread_job, required } = scope;
        let home = self.probe.as_ref().map(|probe| &probe.home);
        let id =
            codec::digest(&(self.freeze(), home, max_price.freeze(), sole_job.freeze(), spread_job.freeze()));
        OrderId(if required.is_empty() { id } else { codec::digest(&(id, required)) })
    }
}

/// Whose job it is on the buyer's node. Users share the buyer's slots equally.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum User {
    #[default]
    Owner,
    Other(u32),
}

/// Orders a buyer's requests. `life` is new each time that the buyer starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Serial {
    pub life: u64,
    pub count: u64,
}

/// A supplying request: how many slots the buyer wants in all, not how many more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: OrderId,
    pub order: Order,
    pub serial: Serial,
    pub slots: u32,
    /// Of those with tasks queued or running under the order. It ranks orders of equal priority.
    pub oldest_job: Option<JobId>,
    pub price: Favours,
    /// The buyer's, on the [`Contract`]. A node signs none with itself.
    pub signature: Option<Signature>,
    /// The buyer will not come back once it is gone, so nothing need be kept for it.
    pub transient: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub id: OrderId,
    /// Of the latest request that the seller has seen.
    pub serial: Serial,
    pub slots: u32,
    /// The most that the seller could grant if nobody else wanted anything.
    pub capacity: u32,
    /// The seller's price. If it is not the request's, there are no slots and no signature.
    pub price: Favours,
    pub signature: Option<Signature>,
}

/// What buyer and seller both sign.
#[derive(Debug, Serialize)]
pub struct Contract<'a> {
    pub buyer: NodeId,
    pub seller: NodeId,
    pub life: u64,
    pub id: OrderId,
    pub order: &'a Order,
    pub price: Favours,
}

impl Contract<'_> {
    const PURPOSE: &'static str = "potluck contract";

    pub fn sign(&self, key: &Key) -> Signature {
        key.sign(Self::PURPOSE, &self.statement())
    }

    pub fn is_signed(&self, signer: NodeId, signature: Option<Signature>) -> bool {
        signature.is_some_and(|signature| signature.is_by(signer, Self::PURPOSE, &self.statement()))
    }

    fn statement(&self) -> impl Serialize {
        let Self { buyer, seller, life, id, order, price } = self;
        (buyer.freeze(), seller.freeze(), *life, id.freeze(), order.freeze(), price.freeze())
    }
}

/// Goes with an attempt and comes back with its result. The attempt's seal covers all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub attempt: AttemptId,
    pub order: OrderId,
    pub price: Favours,
    /// The value of `{%}`.
    pub slot: u32,
}

impl Ticket {
    /// The seal that the buyer with this key and ledger gives it, for one seller and one round of its job.
    pub fn seal(&self, buyer: &Key, book: u64, seller: NodeId, job_round: u32) -> u64 {
        let unsealed = Self { attempt: AttemptId { seal: 0, ..self.attempt }, ..*self };
        buyer.seal(&(book, seller.freeze(), job_round, unsealed.freeze()))
    }

    /// A seal that also covers the task, and `job_mark`, which no other job of that id has. A home that
    /// is restored from a backup gives out job ids and task numbers a second time.
    pub fn seal_for_task(
        &self,
        buyer: &Key,
        seller: NodeId,
        job_mark: u64,
        job_round: u32,
        task: &Task,
    ) -> u64 {
        let unsealed = Self { attempt: AttemptId { seal: 0, ..self.attempt }, ..*self };
        let work = (&task.command, &task.env, &task.inputs, &task.required);
        buyer.seal(&(job_mark, seller.freeze(), job_round, unsealed.freeze(), work))
    }
}

/// Where an attempt runs, and the name to show for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub machine: NodeId,
    pub name: String,
}

/// How an attempt stands at the seller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stand {
    Waiting,
    Running(Host),
    Suspended(Host),
    Ended,
}

pub use AttemptReport as Report;

/// How an attempt ended, as its seller tells the buyer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptReport {
    pub ticket: Ticket,
    pub host: Host,
    pub outcome: Outcome,
    /// How long ago the attempt ended.
    pub age: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Return {
    /// The buyer asked for it.
    Asked,
    /// The contract has no slot, or its reservation has expired.
    NoSlot,
    /// It had started, but the owner took the machine back or a worker went away.
    Evicted,
}

/// All that a payer has ever paid a payee.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub work: Favours,
    pub fees: Favours,
}

impl Totals {
    pub fn covers(self, other: Self) -> bool {
        self.work >= other.work && self.fees >= other.fees
    }
}

/// A receipt states running totals, so a lost one is made good by the next, and a repeat adds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// Names the payer's ledger. A node that loses its database starts a book with a higher number.
    pub book: u64,
    pub totals: Totals,
    pub signature: Signature,
}

impl Receipt {
    const PURPOSE: &'static str = "potluck receipt";

    pub fn signed(payer: &Key, payee: NodeId, book: u64, totals: Totals) -> Self {
        Self { book, totals, signature: payer.sign(Self::PURPOSE, &Self::statement(payee, book, totals)) }
    }

    pub fn is_genuine(&self, payer: NodeId, payee: NodeId) -> bool {
        self.signature.is_by(payer, Self::PURPOSE, &Self::statement(payee, self.book, self.totals))
    }

    fn statement(payee: NodeId, book: u64, totals: Totals) -> impl Serialize {
        (payee.freeze(), book, totals.freeze())
    }
}
