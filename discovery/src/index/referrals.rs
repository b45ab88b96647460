//! The owners that this node names to others, of its compact cells and of those next to them.
//! One walk of its own so saves a walk for each of hundreds of sellers and buyers.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::message::index::{Cell, Owners};
use potluck_proto::{Card, Hash, NodeId, Time, limits};
use rand::RngExt;

use super::compact;
use crate::local::Local;
use crate::position::Position;

const LONGEST_LIFE: Duration = Duration::from_secs(120);
/// Only buyers are sent to a sibling, and they follow its owners' own word if this node's is out of date.
const SIBLING_LIVES: u32 = 3;

#[derive(Default)]
pub(super) struct Referrals(BTreeMap<Hash, Referral>);

struct Referral {
    position: Position,
    has_siblings: bool,
    /// The closest first, each with its distance. There are none until a walk has ended.
    owners: Vec<(u64, Card)>,
    refresh_at: Time,
    until: Time,
}

impl Referrals {
    /// The cell's owners if they are known, and whether it is time to walk to its key.
    pub fn get(&mut self, now: Time, cell: Cell, key: Hash) -> (Option<Owners>, bool) {
        if let Some(Referral { owners, refresh_at, .. }) = self.0.get(&key).filter(|it| it.until > now) {
            let cards: Vec<Card> = owners.iter().map(|(_, card)| card.clone()).collect();
            return ((!cards.is_empty()).then_some(Owners { cell, cards }), *refresh_at <= now);
        }
        self.0.retain(|_, referral| referral.until > now);
        let has_room = self.0.len() < limits::CELLS_PER_UPDATE;
        if has_room {
            let (position, until) = (Position::of_key(key), now + LONGEST_LIFE);
            let has_siblings = !compact::siblings(cell).is_empty();
            self.0
                .insert(key, Referral { position, has_siblings, owners: Vec::new(), refresh_at: now, until });
        }
        (None, has_room)
    }

    pub fn located(&mut self, local: &mut Local, key: Hash, owners: &[Card]) {
        let Some(referral) = self.0.get_mut(&key) else { return };
        let distance = |card: &Card| Position::of_node(card.id).distance(referral.position);
        referral.owners = owners.iter().map(|card| (distance(card), card.clone())).collect();
        // A young node's grid may be forming.
        let life = ((local.now - local.started) / 5).min(LONGEST_LIFE);
        let is_sibling = referral.has_siblings && owners.iter().all(|owner| owner.id != local.id());
        let life = if is_sibling { life * SIBLING_LIVES } else { life };
        referral.refresh_at = local.now + life.mul_f64(local.rng.random_range(0.6..0.9));
        referral.until = local.now + life;
    }

    /// A newcomer meets the peers that are close to it, so those that it displaces can send others on to it.
    pub fn met(&mut self, card: &Card, replicas: usize) {
        let position = Position::of_node(card.id);
        for referral in self.0.values_mut().filter(|referral| !referral.owners.is_empty()) {
            referral.owners.retain(|(_, owner)| owner.id != card.id);
            referral.owners.push((position.distance(referral.position), card.clone()));
            referral.owners.sort_by_key(|(distance, _)| *distance);
            referral.owners.truncate(replicas);
        }
    }

    pub fn lost(&mut self, node: NodeId) {
        self.0.retain(|_, referral| referral.owners.iter().all(|(_, owner)| owner.id != node));
    }
}
