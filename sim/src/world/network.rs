//! Connections and messages: latency, loss, bounded queues and partitions.

use std::time::Duration;

use potluck_engine::Input;
use potluck_proto::{Message, NodeId, Time, limits};

use super::{Event, Kind, Node, Notice, World};
use crate::chance::{happens, up_to};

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

impl World {
    /// Nobody is told. A node finds out when what it sends goes unanswered.
    pub fn set_side(&mut self, node: Node, side: u8) {
        self.machines[node.0].side = side;
    }

    pub(super) fn can_reach(&self, from: Node, to: Node) -> bool {
        self.engine(to).is_some() && self.machines[from.0].side == self.machines[to.0].side
    }

    pub(super) fn reach(&mut self, node: Node, address: String) {
        let other = address.parse().ok().map(Node).filter(|other| self.connect(node, *other));
        let input = match other {
            Some(other) => Input::Reached { address, peer: self.id(other) },
            None => Input::Unreached { address },
        };
        self.post(self.links.latency * 2, node, input);
    }

    fn connect(&mut self, from: Node, to: Node) -> bool {
        let is_reachable = self.can_reach(from, to);
        if is_reachable && from != to && self.machines[from.0].connections.insert(to) {
            self.machines[to.0].connections.insert(from);
            for (node, other) in [(from, to), (to, from)] {
                self.post(self.links.latency, node, Input::Connected(self.machines[other.0].card.clone()));
            }
        }
        is_reachable
    }

    /// Closes the connection, and tells `other` so: at once if word can reach it, else when it has stalled.
    pub(super) fn hang_up(&mut self, node: Node, other: Node) {
        self.machines[node.0].connections.remove(&other);
        self.machines[other.0].connections.remove(&node);
        let is_cut_off = self.machines[node.0].side != self.machines[other.0].side;
        let stall = Duration::from_secs(if is_cut_off { limits::STALL_SECONDS } else { 0 });
        let delay = self.links.latency * 2 + up_to(&mut self.rng, stall);
        self.post(delay, other, Input::Lost(self.id(node)));
    }

    pub(super) fn send(&mut self, from: Node, to: NodeId, message: Message) {
        let to = self.node(to);
        if !self.connect(from, to) {
            return self.hang_up(to, from);
        }
        let (kind, sender) = (Kind::of(&message), self.id(from));
        let arrives = self.transmit(from, to, kind);
        if (self.watch)(&message) {
            self.notify(from, Notice::Sent { message: message.clone().into(), arrives });
        }
        if happens(&mut self.rng, self.links.repeat)
            && let Some(at) = self.transmit(from, to, kind)
        {
            self.schedule(at, to, Event::Input(Input::Message { from: sender, message: message.clone() }));
        }
        if let Some(at) = arrives {
            self.schedule(at, to, Event::Input(Input::Message { from: sender, message }));
        }
    }

    /// Counts one message, and returns when it arrives, if it does.
    pub(super) fn transmit(&mut self, from: Node, to: Node, kind: Kind) -> Option<Time> {
        let Links { latency, jitter, loss, hold_up, queue, .. } = self.links;
        self.traffic.count(kind, 1);
        let mut leaves = self.now;
        if let Some(SendQueue { time_for_each, capacity }) = queue {
            let sending_until = &mut self.machines[from.0].sending_until;
            leaves = self.now.max(*sending_until) + time_for_each;
            if leaves - self.now > time_for_each * capacity {
                self.traffic.dropped += 1;
                return None;
            }
            *sending_until = leaves;
        }
        if happens(&mut self.rng, loss) {
            return None;
        }
        self.machines[to.0].received += 1;
        let extra = if happens(&mut self.rng, hold_up) { HOLD_UP } else { jitter };
        Some(leaves + latency + up_to(&mut self.rng, extra))
    }
}
