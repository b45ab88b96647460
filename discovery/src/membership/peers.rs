//! The peer list: the nodes that this one knows, how each has served it, and which do not answer.
//! It lasts across restarts.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::{Card, NodeId, Time};

use crate::local::{Local, backoff};
use crate::{Output, Remembered};

const MAX_PEERS: usize = 64;
/// The least time between two writes of the list.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long contacts are asked to leave out a peer that failed.
const AVOID_FOR: Duration = Duration::from_secs(10);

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
}

impl Peer {
    fn new(Remembered { card, successes, trials }: Remembered) -> Self {
        Self { card, successes, trials, failures: 0, failed_at: Time::ZERO }
    }

    pub fn rating(&self) -> f64 {
        f64::from(self.successes + 1.0) / f64::from(self.trials + 2.0)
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
            peers: others.take(MAX_PEERS).map(|peer| (peer.card.id, Peer::new(peer))).collect(),
            ..Self::default()
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values()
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
        match self.peers.get_mut(&card.id) {
            Some(peer) if peer.card == *card => return,
            Some(peer) => (peer.card, peer.failures) = (card.clone(), 0),
            None if card.id == local.id() => return,
            None => {
                self.make_room();
                self.peers.insert(
                    card.id,
                    Peer::new(Remembered { card: card.clone(), successes: 0.0, trials: 0.0 }),
                );
            }
        }
        self.save_at = Some(self.next_save.max(local.now));
    }

    fn make_room(&mut self) {
        while self.peers.len() >= MAX_PEERS {
            let worst = self
                .iter()
                .min_by(|a, b| b.failures.cmp(&a.failures).then(a.rating().total_cmp(&b.rating())));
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

    pub fn credit(&mut self, local: &Local, node: NodeId) {
        if let Some(peer) = self.peers.get_mut(&node) {
            (peer.successes, peer.trials) = (peer.successes + 1.0, peer.trials + 1.0);
            self.save_at = Some(self.next_save.max(local.now));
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
            let remember = |peer: &Peer| Remembered {
                card: peer.card.clone(),
                successes: peer.successes,
                trials: peer.trials,
            };
            local.emit(Output::Remember(self.iter().map(remember).collect()));
        }
    }
}
