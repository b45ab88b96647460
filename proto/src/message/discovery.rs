//! The messages of membership and search.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::index::IndexMessage;
use crate::settings::IndexShape;
use crate::v1::Freeze;
use crate::{Card, Key, Listing, NodeId, Requirement, Signature, codec, limits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DiscoveryMessage {
    Register(Box<Register>),
    Welcome(Box<Welcome>),
    /// Asks to be a neighbour, or to stay one.
    Link(Box<NeighbourRequest>),
    Linked(IndexShape),
    /// The sender no longer chooses the receiver.
    Unlink,
    /// The sender will not be the receiver's neighbour.
    Refused,
    Query(Query),
    Hit(Hit),
    Echo(Echo),
    /// Fingerprints of the gossiped listings that the sender has. The answer is `Listings`, with the rest.
    Roster(Vec<u64>),
    Listings(Vec<Leased>),
    Index(Box<IndexMessage>),
    Evolution(Box<EvolutionMessage>),
}

/// Asks a contact node for neighbours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Register {
    pub card: Card,
    /// How long to hand the sender out to others; `None` only asks.
    pub lease: Option<Duration>,
    pub wanted: u8,
    /// Nodes that the sender has just failed to reach.
    pub avoid: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    /// The node that registered just before the receiver. These links chain all of a contact's nodes together.
    pub anchor: Option<Card>,
    /// Random nodes, and then the present cards of those to avoid.
    pub peers: Vec<Card>,
    /// How many nodes are registered at the sender.
    pub population: u32,
}

pub use NeighbourRequest as Link;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NeighbourRequest {
    pub card: Card,
    /// How long to pass queries to the sender; `None` from a leaf, which wants none.
    pub lease: Option<Duration>,
    /// The sender has had no answer yet, so it may have missed the standing queries.
    pub fresh: bool,
    pub shape: IndexShape,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// Random, and new for each flood.
    pub id: u64,
    /// The buyer's name for the search, which hits carry back.
    pub tag: u64,
    pub requirement: Option<Requirement>,
    /// The hops left, counting the one that it is making.
    pub ttl: u8,
    /// The buyer first and the sender last.
    pub path: Vec<NodeId>,
    pub manner: Manner,
    /// Each node forwards it to its best peers, not to all of its neighbours.
    pub steered: bool,
    /// The buyer's card, if sellers are to answer it directly.
    pub reply_to: Option<Arc<Card>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Manner {
    /// Each copy is answered with an echo, so that the buyer knows when the flood is over.
    Echoed,
    /// Each node keeps it for this long: to answer if it comes to match, and to pass to new neighbours.
    Standing(Duration),
}

/// An offer on its way back along the query's path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    pub tag: u64,
    /// From the buyer to the node that passed the query to the seller.
    pub path: Vec<NodeId>,
    pub site: Arc<SignedSite>,
    /// The cards of the path's last nodes, for the buyer's peer list.
    pub trail: Vec<Card>,
}

/// Says that a copy of a query, and all that was forwarded from it, has run its course.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Echo {
    pub id: u64,
    /// As the copy had it.
    pub ttl: u8,
    pub tally: Tally,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub messages: u32,
    pub hits: u32,
    /// A node went away while it had the query, so others may have been missed.
    pub broken: bool,
    /// The label names met on the way, if the requirement names any.
    pub labels: BTreeSet<String>,
}

/// A site's machines, as its peer describes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub card: Card,
    pub machines: Vec<Listing>,
    /// Random for each run of the node, which has no clock that others could trust.
    pub run: u32,
    /// Orders the descriptions of one run.
    pub serial: u64,
}

/// A description that others can pass on but not alter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignedSite {
    pub site: Site,
    pub signature: Signature,
}

const SITE_PURPOSE: &str = "site";

impl SignedSite {
    pub fn new(site: Site, key: &Key) -> Self {
        Self { signature: key.sign(SITE_PURPOSE, &site.freeze()), site }
    }

    pub fn seller(&self) -> NodeId {
        self.site.card.id
    }

    pub fn is_within_limits(&self) -> bool {
        let Site { card, machines, .. } = &self.site;
        card.is_within_limits()
            && machines.len() <= limits::MACHINES_PER_SITE
            && machines.iter().all(Listing::is_within_limits)
    }

    /// Whether it is within limits, and signed by the node that it describes.
    pub fn is_genuine(&self) -> bool {
        self.is_within_limits() && self.signature.is_by(self.seller(), SITE_PURPOSE, &self.site.freeze())
    }

    /// Names it in a roster.
    pub fn fingerprint(&self) -> u64 {
        codec::digest(&self.signature.freeze())
    }
}

/// A description for others to keep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leased {
    pub site: Arc<SignedSite>,
    /// What is left of it.
    pub lease: Duration,
}

impl Leased {
    /// Its size, if it is one that may be kept.
    pub fn checked_size(&self) -> Option<usize> {
        let size = self.site.is_within_limits().then(|| codec::encode(&self.site.freeze()).len());
        size.filter(|size| *size <= limits::SITE_BYTES)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EvolutionMessage {
    /// Asks for the receiver's best peers. With a card, the sender also asks to be listed.
    AskPeers(Option<Card>),
    Peers(Vec<Rated>),
    /// Reports a sale along its query's path.
    Sale {
        /// The nodes after the receiver, down to the seller.
        ahead: Vec<NodeId>,
        /// The cards of the last of them.
        trail: Vec<Card>,
    },
    Marco(Marco),
    /// Goes straight to the Marco's origin.
    Polo {
        id: u64,
        via: NodeId,
        card: Card,
        matches: u8,
    },
}

/// An entry of a peer list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rated {
    pub card: Card,
    pub successes: f32,
    pub trials: f32,
}

/// Asks the nodes up to `hops` away whether they meet any of these requirements, and how many.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marco {
    pub id: u64,
    pub origin: Card,
    /// The origin's direct peer that it left through.
    pub via: NodeId,
    pub hops: u8,
    pub requirements: Vec<Option<Requirement>>,
}
