//! All that a node remembers about one peer.

use potluck_proto::message::trade::{Receipt, Totals};
use potluck_proto::{Card, Favours};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub card: Card,
    /// What we have paid it, for work and as finder's fees.
    pub paid: Totals,
    /// How much of that it has confirmed.
    pub banked: Totals,
    /// What it has paid us, by its signed receipts.
    pub earned: Totals,
    pub receipt: Option<Receipt>,
    /// What we owe it. This falls by our own measure of our work, whether or not it signs for it,
    /// and never below zero, so a debtor gains nothing by taking a new identity.
    pub debt: Favours,
    pub conduct: Conduct,
    /// It may hold attempts of ours, so a restart should ask it before running them again.
    pub dealing: bool,
}

/// How a peer has served us as a seller.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conduct {
    pub completed: u64,
    /// Attempts that it gave up after starting them.
    pub cancelled: u64,
    /// Attempts lost with it, or failed by its machine's fault.
    pub failed: u64,
    pub requests: u64,
    pub grants: u64,
    /// How fast our tasks run there, against their siblings.
    pub speed: f64,
}

impl Default for Conduct {
    fn default() -> Self {
        Self { completed: 0, cancelled: 0, failed: 0, requests: 0, grants: 0, speed: 1.0 }
    }
}

impl Conduct {
    /// The chance that an attempt comes back with a result. A stranger gets the benefit of the doubt.
    pub fn reliability(&self) -> f64 {
        const TRUST: f64 = 4.0;
        (self.completed as f64 + TRUST) / ((self.completed + self.cancelled + self.failed) as f64 + TRUST)
    }
}

impl Account {
    pub fn new(card: Card) -> Self {
        let (paid, banked, earned) = Default::default();
        let (debt, conduct) = Default::default();
        Self { card, paid, banked, earned, receipt: None, debt, conduct, dealing: false }
    }

    /// Its standing when our slots are scarce. The logarithm keeps an old lender above a stranger.
    pub fn rank(&self) -> f64 {
        self.debt.as_f64() + (self.paid.work + self.paid.fees).as_f64().ln_1p()
    }
}
