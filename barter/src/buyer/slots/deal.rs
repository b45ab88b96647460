//! One order at one seller: what was asked, what was granted, and how much of that is in use.

use potluck_proto::{Favours, JobId, Time};

use super::signing::Signing;
use crate::buyer::attempts::Load;

#[derive(Default)]
pub struct Deal {
    pub price: Favours,
    /// The most that the seller could grant if nobody else wanted anything.
    pub capacity: u32,
    /// For ranks, which all wait for the slowest: how fast the seller says that its processors are. Most have about 1.
    pub listed_speed: Option<f64>,
    pub wanted: u32,
    pub granted: u32,
    pub oldest_job: Option<JobId>,
    /// The serial of the latest request and, until it is answered, when it went.
    pub serial: u64,
    pub asked: Option<Time>,
    /// The serial of the latest request that asked for fewer. An earlier grant may name slots that have gone since.
    pub lowered: u64,
    /// It granted less than was asked, or was slow to answer, so others should be asked as well.
    pub is_short: bool,
    /// When it last granted less than was asked.
    pub fell_short: Option<Time>,
    pub signing: Signing,
    pub load: Load,
}

impl Deal {
    fn sent(&self) -> u32 {
        self.load.waiting + self.load.running
    }

    /// Slots that have a task of ours.
    pub fn busy(&self) -> u32 {
        self.sent().min(self.granted).max(self.load.running)
    }

    /// Slots that are busy, or kept for a suspended task.
    pub fn occupied(&self) -> u32 {
        self.busy() + self.load.suspended
    }

    /// Tasks sent ahead of a slot.
    pub fn backlog(&self) -> u32 {
        self.sent() - self.busy()
    }

    pub fn idle(&self) -> u32 {
        self.granted.min(self.wanted.saturating_sub(self.load.suspended)).saturating_sub(self.sent())
    }

    /// The further slots that the seller can be expected to give.
    pub fn hoped_for(&self) -> u32 {
        if self.is_short { self.granted } else { self.capacity }.saturating_sub(self.busy())
    }

    /// Whether the request that stands, and is not met, is near enough to one for `wanted` slots.
    /// Otherwise every change in the length of a queue would go to every busy seller.
    pub fn is_waiting_for_about(&self, wanted: u32) -> bool {
        let (old, new) = (self.wanted.saturating_sub(self.granted), wanted.saturating_sub(self.granted));
        self.is_short && new > 0 && new <= 2 * old && old <= 2 * new
    }

    pub fn is_unused(&self) -> bool {
        self.wanted == 0 && self.sent() == 0 && self.load.retracting == 0 && self.load.suspended == 0
    }

    pub fn set_price(&mut self, price: Favours) {
        if price != self.price {
            (self.price, self.granted) = (price, 0);
            self.signing.start_over();
        }
    }
}
