//! What a job can still commit to new attempts.

use std::time::Duration;

use potluck_proto::Favours;

/// The finder's fee is one part in this many of a sale, on top of its price.
pub const FEE_DIVISOR: u64 = 50;

pub fn with_fee(cost: Favours) -> Favours {
    cost + Favours(cost.0 / FEE_DIVISOR)
}

/// The default has no limit.
#[derive(Clone, Copy, Default)]
pub struct Purse {
    left: Option<Favours>,
    /// What one attempt is expected to use.
    core_time: Duration,
    /// With no idea of a task's cost, one may run on whatever is left.
    may_gamble: bool,
}

impl Purse {
    pub fn new(left: Favours, core_time: Duration, may_gamble: bool) -> Self {
        Self { left: Some(left), core_time, may_gamble }
    }

    /// How many of `count` attempts at this price it can pay for.
    pub fn affords(&self, price: Favours, count: u32) -> u32 {
        let most = self.left.and_then(|left| left.0.checked_div(with_fee(price.cost_of(self.core_time)).0));
        most.map_or(count, |most| most.max(self.may_gamble.into()).min(count.into()) as u32)
    }

    pub fn spend(&mut self, price: Favours, count: u32) {
        let Some(left) = &mut self.left else { return };
        let cost = with_fee(price.cost_of(self.core_time.saturating_mul(count)));
        *left = *left - cost;
        self.may_gamble &= cost == Favours::ZERO;
    }
}
