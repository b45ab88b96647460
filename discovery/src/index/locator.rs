//! Finds a cell's owners, the peers closest to its key, and remembers them for a while.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::message::index::{Cell, Owners};
use potluck_proto::{Card, Hash, NodeId, Time, limits};

use crate::local::Local;
use crate::position::Position;
use crate::{Output, ServiceRequest};

const REMEMBER: Duration = Duration::from_secs(10);
/// A node that has just started may be in a grid that is just forming, where owners change fast.
const REMEMBER_AT_FIRST: Duration = Duration::from_millis(250);

/// The driver answers every `Locate`; this is in case it does not.
const LOCATE_TIMEOUT: Duration = Duration::from_secs(30);
/// Just under the time after which the driver answers with what it has.
const SLOW_WALK: Duration = Duration::from_millis(4500);

pub(super) fn replicas(local: &Local) -> usize {
    local.settings.replicas.clamp(1, limits::CLOSEST_PEERS)
}

#[derive(Default)]
pub(crate) struct Locator {
    known: BTreeMap<Hash, (Vec<Card>, Time)>,
    asked: BTreeMap<Hash, Time>,
    /// The grid's size, judged by how crowded the key space is.
    estimate: Option<f64>,
}

impl Locator {
    pub fn population(&self) -> usize {
        self.estimate.unwrap_or_default() as usize
    }

    /// The owners if they are known; if not, asks for them. None at all means that Kademlia has failed.
    pub(super) fn owners(&mut self, local: &mut Local, cell: Cell) -> Option<Vec<Card>> {
        let key = cell.key();
        if let Some((owners, _)) = self.known.get(&key).filter(|(_, until)| *until > local.now) {
            return Some(owners.clone());
        }
        self.asked.retain(|_, until| *until > local.now);
        if self.asked.len() < limits::OPEN_LOCATES && !self.asked.contains_key(&key) {
            self.asked.insert(key, local.now + LOCATE_TIMEOUT);
            local.emit(Output::Service(ServiceRequest::Locate(key)));
        }
        None
    }

    /// Whether the walk to this key has taken so long that it may have ended short of the owners.
    pub(super) fn is_late(&self, now: Time, key: Hash) -> bool {
        self.asked.get(&key).is_some_and(|until| *until + SLOW_WALK <= now + LOCATE_TIMEOUT)
    }

    pub(super) fn located(&mut self, local: &Local, key: Hash, mut closest: Vec<Card>) {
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
        self.remember(local, key, closest);
    }

    /// The known owners among these children of an overloaded cell. The rest will be known next time.
    pub(super) fn hints(
        &mut self,
        local: &mut Local,
        children: impl IntoIterator<Item = Cell>,
    ) -> Vec<Owners> {
        children
            .into_iter()
            .filter_map(|cell| Some(Owners { cell, cards: self.owners(local, cell)? }))
            .collect()
    }

    /// Takes a parent's word for the owners of `children`.
    pub(super) fn take_hints(&mut self, local: &Local, children: &[Cell], hints: Vec<Owners>) {
        for Owners { cell, cards } in hints {
            let is_usable =
                !cards.is_empty() && cards.iter().all(Card::is_within_limits) && children.contains(&cell);
            if is_usable && self.known.get(&cell.key()).is_none_or(|(_, until)| *until <= local.now) {
                self.remember(local, cell.key(), cards);
            }
        }
    }

    fn remember(&mut self, local: &Local, key: Hash, mut owners: Vec<Card>) {
        owners.truncate(replicas(local));
        self.known.retain(|_, (_, until)| *until > local.now);
        if self.known.len() >= limits::CELLS_PER_UPDATE {
            self.known.pop_first();
        }
        let life = ((local.now - local.started) / 10).clamp(REMEMBER_AT_FIRST, REMEMBER);

        self.known.insert(key, (owners, local.now + life));
    }

    pub(super) fn lost(&mut self, node: NodeId) {
        self.known.retain(|_, (owners, _)| owners.iter().all(|card| card.id != node));
    }
}
