//! Limits the rate of each peer's requests.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{NodeId, Time, limits};

pub struct Throttle {
    interval: Duration,
    burst: u32,
    /// When each peer will have paid off what it has sent.
    clear_at: BTreeMap<NodeId, Time>,
}

impl Throttle {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self::every(Duration::from_secs(1) / per_second, burst)
    }

    pub fn every(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, clear_at: BTreeMap::new() }
    }

    pub fn admits(&mut self, now: Time, peer: NodeId) -> bool {
        let known = self.clear_at.get(&peer).copied();
        // Sweeping at each doubling keeps the table small at little cost.
        if known.is_none() && self.clear_at.len() >= 8 && self.clear_at.len().is_power_of_two() {
            self.clear_at.retain(|_, clear_at| *clear_at > now);
            if self.clear_at.len() >= limits::THROTTLED_PEERS {
                return false;
            }
        }
        let clear_at = known.unwrap_or(now).max(now) + self.interval;
        let admitted = clear_at - now <= self.interval * self.burst;
        if admitted {
            self.clear_at.insert(peer, clear_at);
        }
        admitted
    }
}
