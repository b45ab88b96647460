//! Counts what nodes send and receive, and refuses what none may do.

use std::collections::BTreeSet;

use potluck_engine::discovery::ServiceEvent;
use potluck_engine::{Input, Output};
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::index::{IndexMessage, Splits};
use potluck_proto::{Message, NodeId, codec};
use potluck_sim::world::{Node, Observed};

/// The copies of a gossiped listing that each node is charged for.
const MESH: usize = 4;

#[derive(Default)]
pub struct Tally {
    pub messages: u64,
    /// With about what Kademlia and gossipsub would send.
    pub bytes: u64,
    /// How often a node sent to one whose address it had not been told.
    pub blind_sends: u64,
    pub nodes: Vec<NodeTally>,
}

pub struct NodeTally {
    pub queries_received: u64,
    pub stores_received: u64,
    /// What the pages that it was sent said of their cells.
    pub splits_seen: Splits,
    id: NodeId,
    told_of: BTreeSet<NodeId>,
    has_services: bool,
}

impl Tally {
    pub fn add_node(&mut self, id: NodeId) {
        let (splits_seen, told_of) = Default::default();
        self.nodes.push(NodeTally {
            queries_received: 0,
            stores_received: 0,
            splits_seen,
            id,
            told_of,
            has_services: false,
        });
    }

    pub fn note_crash(&mut self, node: usize) {
        self.nodes[node].told_of.clear();
        self.nodes[node].has_services = false;
    }

    pub fn queries_received(&self) -> u64 {
        self.nodes.iter().map(|node| node.queries_received).sum()
    }

    pub fn stores(&self) -> u64 {
        self.nodes.iter().map(|node| node.stores_received).sum()
    }

    pub fn count(&mut self, Node(node): Node, observed: Observed) {
        let node = &mut self.nodes[node];
        match observed {
            Observed::Input(Input::Message { from, message: Message::Discovery(message) }) => {
                node.receive(*from, message);
            }
            Observed::Input(Input::Reached { peer, .. }) => _ = node.told_of.insert(*peer),
            Observed::Input(Input::Service(ServiceEvent::Started)) => node.has_services = true,
            Observed::Input(Input::Service(ServiceEvent::Located { closest, .. })) => {
                self.bytes += (closest.len() * codec::encode(closest).len()) as u64;
            }
            Observed::Input(Input::Service(ServiceEvent::Heard { listing, .. })) => {
                self.bytes += (MESH * codec::encode(listing).len()) as u64;
            }
            Observed::Output(Output::Learn(card)) => _ = node.told_of.insert(card.id),
            Observed::Output(Output::Send { to, message: Message::Discovery(message) }) => {
                assert_ne!(*to, node.id, "a node sent itself {message:?}");
                self.messages += 1;
                self.bytes += codec::encode(message).len() as u64;
                self.blind_sends += u64::from(!node.told_of.contains(to));
            }
            Observed::Output(Output::Service(request)) => {
                assert!(node.has_services, "no service was announced, yet {request:?}");
            }
            _ => {}
        }
    }
}

impl NodeTally {
    fn receive(&mut self, from: NodeId, message: &DiscoveryMessage) {
        self.told_of.insert(from);
        self.queries_received += u64::from(matches!(message, DiscoveryMessage::Query(_)));
        let DiscoveryMessage::Index(message) = message else { return };
        self.stores_received += u64::from(matches!(**message, IndexMessage::Store { .. }));
        if let IndexMessage::Page(page) = &**message {
            self.splits_seen.divided |= page.splits.divided;
            self.splits_seen.sharded |= page.splits.sharded;
        }
    }
}
