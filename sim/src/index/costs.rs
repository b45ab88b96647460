//! Charges each of the index's messages to lookups or to updates.
//!
//! Updates also bear all upkeep: every node's renewals, handovers, walks and questions to new neighbours, for as
//! long as brokers take on average to make their queries.

use std::collections::{BTreeMap, BTreeSet};

use potluck_engine::discovery::{ServiceEvent, ServiceRequest};
use potluck_engine::{Input, Output};
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::index::IndexMessage;
use potluck_proto::{Hash, Message, NodeId};

use crate::world::{Node, Observed};

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Lookup,
    Update,
    Upkeep,
}

#[derive(Default)]
pub(super) struct Costs {
    pub is_upkeep_over: bool,
    /// What each node's latest input was part of, and so any walk that it begins.
    causes: BTreeMap<Node, Cause>,
    walks: BTreeMap<(Node, Hash), Cause>,
    /// The brokers with a change that they have yet to publish.
    changed: BTreeSet<Node>,
    /// The serial number of each seller's latest publication, and why it was made.
    published: BTreeMap<NodeId, (u64, Cause)>,
    /// The brokers whose latest publication is of a change.
    updating: BTreeSet<Node>,
    /// Changes that come faster than a node publishes count as one update.
    pub updates: u64,
    pub for_updates: u64,
    pub for_lookups: u64,
    /// Of both, Kademlia's.
    pub routing: u64,
}

impl Costs {
    pub fn note_change(&mut self, broker: Node) {
        self.changed.insert(broker);
        self.updating.insert(broker);
    }

    pub fn observe(&mut self, node: Node, observed: Observed) {
        match observed {
            Observed::Input(Input::Connected(_)) => {}
            Observed::Input(input) => _ = self.causes.insert(node, self.cause_of(node, input)),
            Observed::Output(Output::Service(ServiceRequest::Locate(key))) => {
                self.walks.insert((node, *key), self.causes.get(&node).copied().unwrap_or(Cause::Upkeep));
            }
            Observed::Output(Output::Send { to, message }) => self.note_message(node, *to, message),
            Observed::Output(_) => {}
        }
    }

    fn cause_of(&self, node: Node, input: &Input) -> Cause {
        match input {
            Input::Find { .. } => Cause::Lookup,
            Input::Message { message, .. } if is_for_lookup(message) => Cause::Lookup,
            Input::Message { message, .. }
                if matches!(indexed(message), Some(IndexMessage::Store { .. })) =>
            {
                Cause::Upkeep
            }
            Input::Service(ServiceEvent::Located { key, .. }) => self.cause_of_walk(node, *key),
            _ if self.updating.contains(&node) => Cause::Update,
            _ => Cause::Upkeep,
        }
    }

    fn cause_of_walk(&self, node: Node, key: Hash) -> Cause {
        self.walks.get(&(node, key)).copied().unwrap_or(Cause::Upkeep)
    }

    fn note_message(&mut self, from: Node, to: NodeId, message: &Message) {
        let cause = match indexed(message) {
            _ if is_for_lookup(message) => Cause::Lookup,
            Some(IndexMessage::Store { update, .. }) => {
                self.note_publication(from, update.listing.site.seller(), update.listing.site.site.serial)
            }
            Some(IndexMessage::Stored { .. }) => self.published.get(&to).map_or(Cause::Upkeep, |it| it.1),
            Some(_) => Cause::Upkeep,
            None => return,
        };
        self.charge(cause, 1);
    }

    fn note_publication(&mut self, node: Node, id: NodeId, serial: u64) -> Cause {
        if let Some((_, cause)) = self.published.get(&id).filter(|(latest, _)| *latest == serial) {
            return *cause;
        }
        let cause = if self.changed.remove(&node) {
            self.updates += 1;
            Cause::Update
        } else {
            self.updating.remove(&node);
            Cause::Upkeep
        };
        self.published.insert(id, (serial, cause));
        cause
    }

    pub fn note_walk(&mut self, node: Node, key: Hash, messages: u64) {
        self.routing += self.charge(self.cause_of_walk(node, key), messages);
    }

    /// Returns how many were counted.
    fn charge(&mut self, cause: Cause, messages: u64) -> u64 {
        match cause {
            Cause::Lookup => self.for_lookups += messages,
            Cause::Upkeep if self.is_upkeep_over => return 0,
            Cause::Update | Cause::Upkeep => self.for_updates += messages,
        }
        messages
    }
}

pub(super) fn indexed(message: &Message) -> Option<&IndexMessage> {
    if let Message::Discovery(DiscoveryMessage::Index(message)) = message { Some(message) } else { None }
}

/// Neighbours also ask each other for a page, to learn each other's release. That has no tag, and is upkeep.
fn is_for_lookup(message: &Message) -> bool {
    let Message::Discovery(message) = message else { return false };
    match message {
        DiscoveryMessage::Query(_) | DiscoveryMessage::Hit(_) | DiscoveryMessage::Echo(_) => true,
        DiscoveryMessage::Index(message) => match &**message {
            IndexMessage::Lookup(lookup) => lookup.tag != 0,
            IndexMessage::Page(page) => page.tag != 0,
            IndexMessage::Notice { .. } => true,
            _ => false,
        },
        _ => false,
    }
}
