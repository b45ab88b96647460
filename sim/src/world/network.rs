//! Connections and messages: latency, loss, bounded queues, partitions and NATs.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::time::Duration;

use potluck_engine::Input;
use potluck_engine::discovery::Position;
use potluck_members::Membership;
use potluck_proto::{Card, Message, NodeId, Time, limits};
use rand_chacha::ChaCha8Rng;

use super::agenda::{Agenda, Event};
use super::lists::pass_gate;
use super::node::Node;
use super::notice::Notice;
use super::traffic::{Kind, Traffic};
use crate::chance::{happens, up_to};

/// Sees each message with its sender and receiver, and may change it or, by returning false, drop it.
pub type Tap = Box<dyn FnMut(Node, Node, &mut Message) -> bool>;

/// The longest that a message is held up.
const HOLD_UP: Duration = Duration::from_secs(3);

/// What every link is like.
#[derive(Clone, Copy)]
pub struct Links {
    pub latency: Duration,
    /// Each message takes up to this much longer.
    pub jitter: Duration,
    /// The chances that a message is lost, comes twice, or is held up for seconds.
    pub loss: f64,
    pub repeat: f64,
    pub hold_up: f64,
    pub queue: Option<SendQueue>,
}

/// All that a node sends waits in one queue, and is dropped if that is full.
#[derive(Clone, Copy)]
pub struct SendQueue {
    pub time_for_each: Duration,
    pub capacity: u32,
}

impl Default for Links {
    fn default() -> Self {
        let (latency, jitter) = (Duration::from_millis(1), Duration::ZERO);
        Self { latency, jitter, loss: 0.0, repeat: 0.0, hold_up: 0.0, queue: None }
    }
}

/// A machine, as the network knows it.
pub(super) struct Endpoint {
    pub card: Card,
    /// In Kademlia's key space.
    pub place: u64,
    pub is_up: bool,
    /// Only nodes on the same side reach each other.
    pub side: u8,
    /// Behind a NAT, the nodes that have learnt its present card. No other can dial it.
    pub dialled_only_by: Option<BTreeSet<Node>>,
    pub received: u64,
    /// Only in a grid that may be closed.
    pub membership: Option<Box<Membership>>,
    connections: BTreeSet<Node>,
    /// When its queue of messages will be empty.
    sending_until: Time,
}

#[derive(Default)]
pub(super) struct Endpoints {
    all: Vec<Endpoint>,
    /// Only ever looked up, so its order does not matter.
    by_id: HashMap<NodeId, Node>,
    has_nats: bool,
}

impl Endpoints {
    pub fn add(&mut self, card: Card) {
        self.by_id.insert(card.id, Node(self.all.len()));
        self.all.push(Endpoint {
            place: Position::of_node(card.id).0,
            card,
            is_up: false,
            side: 0,
            dialled_only_by: None,
            received: 0,
            membership: None,
            connections: BTreeSet::new(),
            sending_until: Time::ZERO,
        });
    }

    pub fn find(&self, id: NodeId) -> Option<Node> {
        self.by_id.get(&id).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (Node, NodeId)> {
        self.all.iter().enumerate().map(|(index, endpoint)| (Node(index), endpoint.card.id))
    }

    pub fn put_behind_nat(&mut self, node: Node, relay_address: String) {
        self[node].card.addresses.push(relay_address);
        self[node].dialled_only_by = Some(BTreeSet::new());
        self.has_nats = true;
    }

    pub fn learn(&mut self, learner: Node, card: &Card) {
        if self.has_nats
            && let Some(node) = self.find(card.id).filter(|node| self[*node].card == *card)
            && let Some(diallers) = &mut self[node].dialled_only_by
        {
            diallers.insert(learner);
        }
    }

    pub fn can_reach(&self, from: Node, to: Node) -> bool {
        self[to].is_up && self[from].side == self[to].side
    }

    fn has_way_in(&self, from: Node, to: Node) -> bool {
        let Endpoint { dialled_only_by, connections, .. } = &self[to];
        dialled_only_by
            .as_ref()
            .is_none_or(|diallers| diallers.contains(&from) || connections.contains(&from))
    }
}

impl Index<Node> for Endpoints {
    type Output = Endpoint;

    fn index(&self, node: Node) -> &Endpoint {
        &self.all[node.0]
    }
}

impl IndexMut<Node> for Endpoints {
    fn index_mut(&mut self, node: Node) -> &mut Endpoint {
        &mut self.all[node.0]
    }
}

/// The endpoints, with what the world lends them to carry a message.
pub(super) struct Network<'a> {
    pub endpoints: &'a mut Endpoints,
    pub links: &'a Links,
    pub traffic: &'a mut Traffic,
    pub rng: &'a mut ChaCha8Rng,
    pub agenda: &'a mut Agenda,
    pub tap: &'a mut Option<Tap>,
    pub watch: fn(&Message) -> bool,
}

impl Network<'_> {
    pub fn reach(&mut self, node: Node, address: String) {
        let other = address.parse().ok().filter(|index| *index < self.endpoints.all.len()).map(Node);
        let input = match other.filter(|other| self.connect(node, *other)) {
            Some(other) => Input::Reached { address, peer: self.endpoints[other].card.id },
            None => Input::Unreached { address },
        };
        self.agenda.post(self.links.latency * 2, node, input);
    }

    pub fn connect(&mut self, from: Node, to: Node) -> bool {
        let is_reachable = self.endpoints.can_reach(from, to) && self.endpoints.has_way_in(from, to);
        if is_reachable
            && self.endpoints[to].membership.is_some()
            && !self.endpoints[from].connections.contains(&to)
        {
            let has_passed = pass_gate(self.endpoints, from, to);
            for node in [from, to] {
                self.agenda.schedule(self.agenda.now() + self.links.latency, node, Event::List);
            }
            if !has_passed {
                return false;
            }
        }
        if is_reachable && from != to && self.endpoints[from].connections.insert(to) {
            self.endpoints[to].connections.insert(from);
            for (node, other) in [(from, to), (to, from)] {
                self.agenda.post(
                    self.links.latency,
                    node,
                    Input::Connected(self.endpoints[other].card.clone()),
                );
            }
        }
        is_reachable
    }

    pub fn go_down(&mut self, node: Node) {
        self.endpoints[node].is_up = false;
        for other in self.endpoints[node].connections.clone() {
            self.hang_up(node, other);
        }
    }

    /// Closes the connection if there is one, and tells both sides.
    pub fn close(&mut self, node: Node, other: Node) {
        if self.endpoints[node].connections.contains(&other) {
            self.hang_up(node, other);
            self.hang_up(other, node);
        }
    }

    /// Closes the connection, and tells `other` so: at once if word can reach it, else when it has stalled.
    fn hang_up(&mut self, node: Node, other: Node) {
        self.endpoints[node].connections.remove(&other);
        self.endpoints[other].connections.remove(&node);
        let is_cut_off = self.endpoints[node].side != self.endpoints[other].side;
        let stall = Duration::from_secs(if is_cut_off { limits::STALL_SECONDS } else { 0 });
        let delay = self.links.latency * 2 + up_to(self.rng, stall);
        self.agenda.post(delay, other, Input::Lost(self.endpoints[node].card.id));
    }

    pub fn send(&mut self, from: Node, to: NodeId, mut message: Message) {
        let Some(to) = self.endpoints.find(to) else {
            return self.agenda.post(self.links.latency * 2, from, Input::Lost(to));
        };
        if !self.connect(from, to) {
            return self.hang_up(to, from);
        }
        if self.tap.as_mut().is_some_and(|tap| !tap(from, to, &mut message)) {
            return;
        }
        let (kind, sender) = (Kind::of(&message), self.endpoints[from].card.id);
        let arrives = self.transmit(from, to, kind);
        if (self.watch)(&message) {
            self.agenda.notify(from, Notice::Sent { message: message.clone().into(), arrives });
        }
        if happens(self.rng, self.links.repeat)
            && let Some(at) = self.transmit(from, to, kind)
        {
            self.agenda.schedule(
                at,
                to,
                Event::Input(Input::Message { from: sender, message: message.clone() }),
            );
        }
        if let Some(at) = arrives {
            self.agenda.schedule(at, to, Event::Input(Input::Message { from: sender, message }));
        }
    }

    /// Counts one message, and returns when it arrives, if it does.
    pub fn transmit(&mut self, from: Node, to: Node, kind: Kind) -> Option<Time> {
        let Links { latency, jitter, loss, hold_up, queue, .. } = *self.links;
        self.traffic.count(kind, 1);
        let now = self.agenda.now();
        let mut leaves = now;
        if let Some(SendQueue { time_for_each, capacity }) = queue {
            let sending_until = &mut self.endpoints[from].sending_until;
            leaves = now.max(*sending_until) + time_for_each;
            if leaves - now > time_for_each * capacity {
                self.traffic.dropped += 1;
                return None;
            }
            *sending_until = leaves;
        }
        if happens(self.rng, loss) {
            return None;
        }
        self.endpoints[to].received += 1;
        let extra = if happens(self.rng, hold_up) { HOLD_UP } else { jitter };
        Some(leaves + latency + up_to(self.rng, extra))
    }
}
