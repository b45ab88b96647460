//! What goes into discovery, and what comes out.

use std::time::Duration;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Leased, Rated};
use potluck_proto::settings::{DiscoverySettings, Method};
use potluck_proto::{Card, Hash, Listing, NodeId, Offer, Requirement};

#[derive(Clone, Debug)]
pub enum Input {
    /// The deadline has come.
    Tick,
    Message {
        from: NodeId,
        message: DiscoveryMessage,
    },
    /// A contact address led to this peer, which may be the node itself.
    Reached {
        address: String,
        peer: NodeId,
    },
    Unreached {
        address: String,
    },
    /// The last connection to a peer closed, or a dial failed.
    Lost(NodeId),
    /// This node's own card changed.
    Introduce(Card),
    /// This site's machines, as they are now.
    Describe(Vec<Listing>),
    Search {
        id: SearchId,
        search: Search,
    },
    /// A standing search should go on until it has about so many sellers.
    Want {
        id: SearchId,
        sellers: usize,
    },
    StopSearch(SearchId),
    /// A contract was made on an offer.
    Sold {
        seller: NodeId,
        finders: Vec<NodeId>,
    },
    Reconfigure(DiscoverySettings),
    Service(ServiceEvent),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    Send {
        to: NodeId,
        message: DiscoveryMessage,
    },
    /// Resolve and dial a contact address, and answer with `Reached` or `Unreached`.
    Reach(String),
    /// Addresses for the driver's book. It comes before the first message to a node.
    Learn(Card),
    Found {
        search: SearchId,
        offer: Offer,
    },
    Finished {
        search: SearchId,
        report: SearchReport,
    },
    /// Replaces the stored peer list.
    Remember(Vec<Remembered>),
    Service(ServiceRequest),
}

/// Work for Kademlia and gossipsub, which have clocks of their own and so live in the driver.
#[derive(Clone, Debug, PartialEq)]
pub enum ServiceRequest {
    /// Find the peers closest to this key, and answer with `Located`.
    Locate(Hash),
    /// Gossip this node's description to the grid.
    Publish(Leased),
    /// Whether to pass on the gossip that was `Heard` with this ticket.
    Judge { ticket: u64, pass_on: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ServiceEvent {
    /// The driver has both services. Until then, every search floods.
    Started,
    /// Other peers. Their cards may lack names.
    Located { key: Hash, closest: Vec<Card> },
    /// A peer that answers Kademlia queries has connected.
    Met(Card),
    /// Gossip, to be answered with `Judge`.
    Heard { ticket: u64, from: NodeId, listing: Leased },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SearchId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Search {
    pub requirement: Option<Requirement>,
    /// `None` for this and for `ttl` takes the node's setting.
    pub method: Option<Method>,
    pub ttl: Option<u8>,
    pub aim: Aim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aim {
    /// Every live match once, this node included, and then `Finished`.
    Everyone,
    /// Other nodes' offers as they come, repeats included, until the search is stopped.
    Standing,
    /// As `Everyone`, but it ends once it has this many offers of other nodes.
    Enough(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SearchReport {
    /// The one that gave the answer, so never `Auto`.
    pub method: Method,
    /// Sent for this search, by all nodes together.
    pub messages: u64,
    pub elapsed: Duration,
    pub warnings: Vec<String>,
}

/// An entry of the peer list, as it is stored across restarts.
pub type Remembered = Rated;

#[derive(Clone, Debug, PartialEq)]
pub struct KnownPeer {
    pub card: Card,
    pub neighbour: bool,
    /// The estimated chance that a query sent to it leads to a sale.
    pub rating: f64,
}
