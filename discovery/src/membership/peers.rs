//! The peer list: the nodes that this one knows, how each has served it, and which do not answer.
//! It lasts across restarts.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::{Card, NodeId, Time, limits};

use crate::local::{Local, backoff};
use crate::{Output, Remembered};

/// The least time between two writes of the list.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// In a large grid every visit to a contact brings new names. A list that has so many already is saved at leisure.
const ENOUGH_TO_REJOIN: usize = 16;
const LEISURELY_SAVE: Duration = Duration::from_secs(600);
/// How long contacts are asked to leave out a peer that failed.
const AVOID_FOR: Duration = Duration::from_secs(10);

/// A dial fails within this long.
const IN_USE_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct PeerList {
    peers: BTreeMap<NodeId, Peer>,
    save_at: Option<Time>,
    next_save: Time,
}

pub(crate) struct Peer {
    pub card: Card,
    pub successes: f32,
    pub trials: f32,
    /// In a row.
    failures: u8,
    failed_at: Time,
    /// When a query was last sent to it, unless that has been counted a success.
    tried_at: Option<Time>,
}

impl Peer {
    fn new(Remembered { card, successes, trials }: Remembered) -> Self {
        Self { card, successes, trials, failures: 0, failed_at: Time::ZERO, tried_at: None }
    }

    pub fn rating(&self, local: &Local) -> f64 {
        rating(local, self.successes, self.trials)
    }

    pub fn rated(&self) -> Remembered {
        Remembered { card: self.card.clone(), successes: self.successes, trials: self.trials }
    }

    pub fn is_sound(&self) -> bool {
        self.failures == 0
    }

    pub fn retry_at(&self, longest: Duration) -> Time {
        if self.is_sound() {
            Time::ZERO
        } else {
            self.failed_at + backoff(self.failures.saturating_add(2), longest)
        }
    }
}

impl PeerList {
    pub fn new(local: &Local, remembered: Vec<Remembered>) -> Self {
        let others = remembered.into_iter().filter(|peer| peer.card.id != local.id());
        Self {
            peers: others.take(capacity(local)).map(|peer| (peer.card.id, Peer::new(peer))).collect(),
            ..Self::default()
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values()
    }

    pub fn len(&self) -> usize {
        self.peers.len()
    }

    pub fn get(&self, node: NodeId) -> Option<&Peer> {
        self.peers.get(&node)
    }

    /// Takes a node's own word for its card.
    pub fn meet(&mut self, local: &Local, card: &Card) {
        self.put(local, card);
        self.answered(card.id);
    }

    /// Takes another's word for a card, unless the one that is here works.
    pub fn hear_of(&mut self, local: &Local, card: &Card) {
        if !self.get(card.id).is_some_and(Peer::is_sound) {
            self.put(local, card);
        }
    }

    fn put(&mut self, local: &Local, card: &Card) {
        let can_wait = self.peers.len() >= ENOUGH_TO_REJOIN && !self.peers.contains_key(&card.id);
        match self.peers.get_mut(&card.id) {
            Some(peer) if peer.card == *card => return,
            Some(peer) => (peer.card, peer.failures) = (card.clone(), 0),
            None if card.id == local.id() => return,
            None => {
                self.make_room(local);
                self.peers.insert(
                    card.id,
                    Peer::new(Remembered { card: card.clone(), successes: 0.0, trials: 0.0 }),
                );
            }
        }
        let due = if can_wait { local.now + LEISURELY_SAVE } else { self.next_save.max(local.now) };
        self.save_at = Time::earliest([self.save_at, Some(due)]);
    }

    fn make_room(&mut self, local: &Local) {
        while self.peers.len() >= capacity(local) {
            let worst = self
                .iter()
                .min_by(|a, b| b.failures.cmp(&a.failures).then(a.rating(local).total_cmp(&b.rating(local))));
            let Some(worst) = worst.map(|peer| peer.card.id) else { return };
            self.peers.remove(&worst);
        }
    }

    pub fn answered(&mut self, node: NodeId) {
        if let Some(peer) = self.peers.get_mut(&node) {
            peer.failures = 0;
        }
    }

    pub fn failed(&mut self, local: &Local, card: &Card) {
        self.hear_of(local, card);
        if let Some(peer) = self.peers.get_mut(&card.id) {
            (peer.failures, peer.failed_at) = (peer.failures.saturating_add(1), local.now);
        }
    }

    /// A connection to a peer that is no neighbour may just have been idle; not so if it was lately used.
    pub fn lost(&mut self, local: &Local, node: NodeId) {
        let was_in_use = |peer: &&mut Peer| peer.tried_at.is_some_and(|at| local.now - at < IN_USE_FOR);
        if let Some(peer) = self.peers.get_mut(&node).filter(was_in_use) {
            (peer.failures, peer.failed_at) = (peer.failures.saturating_add(1), local.now);
        }
    }

    /// Counts a query that is about to be sent to it.
    pub fn try_out(&mut self, local: &mut Local, node: NodeId) {
        if let Some(peer) = self.peers.get_mut(&node) {
            peer.trials += 1.0;
            if peer.tried_at.replace(local.now).is_none_or(|at| local.now - at >= IN_USE_FOR) {
                local.learn(&peer.card);
            }
        }
    }

    /// Counts a success for the last query that was sent to it, once.
    pub fn hit(&mut self, local: &Local, node: NodeId) {
        if self.peers.get_mut(&node).is_some_and(|peer| peer.tried_at.take().is_some()) {
            self.count(local, node, 1.0, 1.0, 0.0);
        }
    }

    /// Keeps a share of a peer's counts, and adds to them. Successes never outnumber trials.
    pub fn count(&mut self, local: &Local, node: NodeId, kept: f32, successes: f32, trials: f32) {
        if let Some(peer) = self.peers.get_mut(&node) {
            peer.successes = peer.successes * kept + successes;
            peer.trials = (peer.trials * kept + trials).max(peer.successes);
            self.save_at = Some(self.next_save.max(local.now));
        }
    }

    pub fn decay(&mut self, kept: f32) {
        for peer in self.peers.values_mut() {
            (peer.successes, peer.trials) = (peer.successes * kept, peer.trials * kept);
        }
    }

    pub fn just_failed(&self, now: Time) -> impl Iterator<Item = NodeId> {
        self.iter()
            .filter(move |peer| !peer.is_sound() && now - peer.failed_at < AVOID_FOR)
            .map(|peer| peer.card.id)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.save_at
    }

    pub fn tick(&mut self, local: &mut Local) {
        if local.is_due(self.save_at) {
            (self.save_at, self.next_save) = (None, local.now + SAVE_INTERVAL);
            local.emit(Output::Remember(self.iter().map(Peer::rated).collect()));
        }
    }
}

fn capacity(local: &Local) -> usize {
    local.settings.tuning.max_peers.clamp(1, limits::KNOWN_PEERS)
}

/// The estimated chance that a query sent to a peer with these counts leads to a sale.
pub(crate) fn rating(local: &Local, successes: f32, trials: f32) -> f64 {
    let tuning = &local.settings.tuning;
    ((f64::from(successes) + tuning.success_bias) / (f64::from(trials) + tuning.trial_bias)).min(1.0)
}
