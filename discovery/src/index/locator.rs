//! Finds a cell's owners, the peers closest to its key, and remembers them for a while.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::message::index::{Cell, Owners};
use potluck_proto::{Card, Hash, NodeId, Time, limits};

use super::compact;
use super::referrals::Referrals;
use crate::local::Local;
use crate::position::Position;
use crate::{Output, ServiceRequest};

const REMEMBER: Duration = Duration::from_secs(10);
/// A node that has just started may be in a grid that is just forming, where owners change fast.
const REMEMBER_AT_FIRST: Duration = Duration::from_millis(250);
const FRESH: Duration = Duration::from_secs(1);

/// The driver answers every `Locate`; this is in case it does not.
const LOCATE_TIMEOUT: Duration = Duration::from_secs(30);
/// Just under the time after which the driver answers with what it has.
const SLOW_WALK: Duration = Duration::from_millis(4500);

pub(super) fn replicas(local: &Local) -> usize {
    local.settings.replicas.clamp(1, limits::CLOSEST_PEERS)
}

#[derive(Default)]
pub(crate) struct Locator {
    known: BTreeMap<Hash, Known>,
    referrals: Referrals,
    asked: BTreeMap<Hash, Time>,
    /// The grid's size, judged by how crowded the key space is.
    estimate: Option<f64>,
}

struct Known {
    owners: Vec<Card>,
    until: Time,
    /// When this node's own walk found them. None if another node named them.
    found_at: Option<Time>,
}

impl Locator {
    pub fn population(&self) -> usize {
        self.estimate.unwrap_or_default() as usize
    }

    /// The owners if they are known; if not, asks for them. None at all means that Kademlia has failed.
    pub(super) fn owners(&mut self, local: &mut Local, cell: Cell) -> Option<Vec<Card>> {
        let key = cell.key();
        if let Some(known) = self.known.get(&key).filter(|known| known.until > local.now) {
            return Some(known.owners.clone());
        }
        self.walk_to(local, key);
        None
    }

    /// Whether this node's own walk has just found the cell's owners.
    pub(super) fn is_fresh(&self, now: Time, cell: Cell) -> bool {
        self.known.get(&cell.key()).and_then(|known| known.found_at).is_some_and(|at| now - at < FRESH)
    }

    /// Looks for the cell's owners again, unless it has just done so.
    pub(super) fn check(&mut self, local: &mut Local, cell: Cell) {
        if !self.is_fresh(local.now, cell) {
            self.known.remove(&cell.key());
            self.walk_to(local, cell.key());
        }
    }

    fn walk_to(&mut self, local: &mut Local, key: Hash) {
        self.asked.retain(|_, until| *until > local.now);
        if self.asked.len() < limits::OPEN_LOCATES && !self.asked.contains_key(&key) {
            self.asked.insert(key, local.now + LOCATE_TIMEOUT);
            local.emit(Output::Service(ServiceRequest::Locate(key)));
        }
    }

    /// Whether the walk to this key has taken so long that it may have ended short of the owners.
    pub(super) fn is_late(&self, now: Time, key: Hash) -> bool {
        self.asked.get(&key).is_some_and(|until| *until + SLOW_WALK <= now + LOCATE_TIMEOUT)
    }

    pub(super) fn located(&mut self, local: &mut Local, key: Hash, mut closest: Vec<Card>) {
        let is_late = self.is_late(local.now, key);
        self.asked.remove(&key);
        let distance = |card: &Card| Position::of_node(card.id).distance(Position::of_key(key));
        closest.retain(Card::is_within_limits);
        let size = match closest.iter().map(distance).max() {
            Some(farthest) if closest.len() >= limits::CLOSEST_PEERS => {
                (closest.len() - 1) as f64 * u64::MAX as f64 / farthest.max(1) as f64
            }
            _ => closest.len() as f64,
        };
        self.estimate = Some(self.estimate.map_or(size, |estimate| 0.75 * estimate + 0.25 * size));
        if local.is_peer() && !closest.is_empty() {
            closest.push(local.card.clone());
        }
        closest.sort_by_cached_key(distance);
        closest.truncate(replicas(local));
        if !is_late {
            self.referrals.located(local, key, &closest);
        }
        self.remember(local, key, closest, Some(local.now));
    }

    /// The known owners among these cells, for another node. The rest will be known next time.
    pub(super) fn hints(&mut self, local: &mut Local, cells: impl IntoIterator<Item = Cell>) -> Vec<Owners> {
        cells.into_iter().filter_map(|cell| self.hint(local, cell)).collect()
    }

    fn hint(&mut self, local: &mut Local, cell: Cell) -> Option<Owners> {
        if !compact::contains(cell) {
            return Some(Owners { cell, cards: self.owners(local, cell)? });
        }
        let key = cell.key();
        let (owners, is_due) = self.referrals.get(local.now, cell, key);
        if is_due {
            self.walk_to(local, key);
        }
        owners
    }

    /// Takes an owner's word for the owners of `cells`.
    pub(super) fn take_hints(&mut self, local: &Local, cells: &[Cell], hints: Vec<Owners>) {
        for Owners { cell, cards } in hints {
            let is_usable =
                !cards.is_empty() && cards.iter().all(Card::is_within_limits) && cells.contains(&cell);
            let key = cell.key();
            let is_needed = self.known.get(&key).is_none_or(|known| known.until <= local.now)
                && !(compact::contains(cell) && self.asked.contains_key(&key));
            if is_usable && is_needed {
                self.remember(local, key, cards, None);
            }
        }
    }

    fn remember(&mut self, local: &Local, key: Hash, mut owners: Vec<Card>, found_at: Option<Time>) {
        owners.truncate(replicas(local));
        self.known.retain(|_, known| known.until > local.now);
        if self.known.len() >= limits::CELLS_PER_UPDATE {
            self.known.pop_first();
        }
        let life = ((local.now - local.started) / 10).clamp(REMEMBER_AT_FIRST, REMEMBER);
        self.known.insert(key, Known { owners, until: local.now + life, found_at });
    }

    pub(super) fn met(&mut self, local: &Local, card: &Card) {
        self.referrals.met(card, replicas(local));
    }

    pub(super) fn lost(&mut self, node: NodeId) {
        self.known.retain(|_, known| known.owners.iter().all(|card| card.id != node));
        self.referrals.lost(node);
    }
}
