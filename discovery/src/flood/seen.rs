//! The cache of queries that have passed here.

use std::collections::{BTreeMap, VecDeque};

use potluck_proto::{NodeId, limits};

/// A copy with this many hops left reaches all that a better one would.
const AMPLE_TTL: u8 = 9;

#[derive(Default)]
pub(super) struct Seen {
    /// The best copy's TTL, and enough of its sender's id to know the same message again.
    best: BTreeMap<u64, (u8, [u8; 3])>,
    order: VecDeque<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sighting {
    First,
    /// It came by a shorter way than the copy that outran it, and so will reach further.
    Better,
    Redundant,
    /// The network delivered one message twice.
    Repeated,
}

impl Seen {
    pub fn note(&mut self, id: u64, ttl: u8, from: NodeId) -> Sighting {
        let copy = (ttl, [from.0[0], from.0[1], from.0[2]]);
        match self.best.get_mut(&id) {
            Some(best) if *best == copy => Sighting::Repeated,
            Some(best) if best.0 < ttl && best.0 < AMPLE_TTL => {
                *best = copy;
                Sighting::Better
            }
            Some(_) => Sighting::Redundant,
            None => {
                if self.order.len() >= limits::SEEN_QUERIES
                    && let Some(oldest) = self.order.pop_front()
                {
                    self.best.remove(&oldest);
                }
                self.order.push_back(id);
                self.best.insert(id, copy);
                Sighting::First
            }
        }
    }
}
