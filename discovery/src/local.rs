//! What every part of discovery shares: who this node is, the time, chance, and the way out.

use std::collections::VecDeque;
use std::time::Duration;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::EvolutionMessage;
use potluck_proto::message::index::IndexMessage;
use potluck_proto::settings::{DiscoverySettings, Role};
use potluck_proto::{Card, Key, NodeId, Time, limits};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::Output;

pub(crate) struct Local {
    pub now: Time,
    pub started: Time,
    pub key: Key,
    pub card: Card,
    pub settings: DiscoverySettings,
    pub rng: ChaCha8Rng,
    pub outputs: VecDeque<Output>,
    /// Messages to this node itself, which may own cells of the index that it uses.
    pub loopback: VecDeque<DiscoveryMessage>,
    /// The grid's size, as far as this node can tell.
    pub population: usize,
    /// Whether the driver has Kademlia and gossipsub.
    pub has_services: bool,
}

impl Local {
    pub fn id(&self) -> NodeId {
        self.card.id
    }

    /// Whether this node answers and forwards queries.
    pub fn is_peer(&self) -> bool {
        self.settings.role == Role::Peer
    }

    /// Whether the grid is small enough to gossip.
    pub fn is_small_grid(&self) -> bool {
        self.population <= self.settings.gossip_limit.min(limits::GOSSIP_NODES)
    }

    pub fn send_index(&mut self, to: NodeId, message: IndexMessage) {
        self.send(to, DiscoveryMessage::Index(message.into()));
    }

    pub fn send_evolution(&mut self, to: NodeId, message: EvolutionMessage) {
        self.send(to, DiscoveryMessage::Evolution(message.into()));
    }

    pub fn emit(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn send(&mut self, to: NodeId, message: DiscoveryMessage) {
        if to == self.id() {
            self.loopback.push_back(message);
        } else {
            self.emit(Output::Send { to, message });
        }
    }

    pub fn learn(&mut self, card: &Card) {
        if card.id != self.id() {
            self.emit(Output::Learn(card.clone()));
        }
    }

    /// Up to a fifth sooner than `period` from now, so that nodes which started together drift apart.
    pub fn after_about(&mut self, period: Duration) -> Time {
        self.now + period.mul_f64(self.rng.random_range(0.8..1.0))
    }

    /// When a lease that a peer asks for ends. Only a simulation sets its own above the limit.
    pub fn lease_end(&self, lease: Duration) -> Time {
        self.now + lease.min(self.settings.lease.max(Duration::from_secs(limits::LEASE_SECONDS)))
    }

    /// When to next drop lapsed listings, and try again the nodes that are gone.
    pub fn next_sweep(&self) -> Time {
        self.now + self.settings.register_period
    }

    pub fn is_due(&self, deadline: Option<Time>) -> bool {
        deadline.is_some_and(|deadline| deadline <= self.now)
    }
}

/// The wait after this many failures in a row: it doubles from 100 ms up to `longest`.
pub(crate) fn backoff(failures: u8, longest: Duration) -> Duration {
    (Duration::from_millis(50) * (1 << failures.min(20))).min(longest)
}
