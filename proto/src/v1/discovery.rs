//! The messages of membership and search.

use std::collections::BTreeSet;
use std::time::Duration;

use super::freeze::Freeze;
use super::index::{IndexMessage, IndexShape};
use super::values::{Card, Leased, NodeId, Requirement, SignedSite};
use crate::frozen;
use crate::message::discovery;

frozen! {
    enum DiscoveryMessage = discovery::DiscoveryMessage {
        Register(Register),
        Welcome(Welcome),
        Link(NeighbourRequest),
        Linked(IndexShape),
        Unlink,
        Refused,
        Query(Query),
        Hit(Hit),
        Echo(Echo),
        Roster(Vec<u64>),
        Listings(Vec<Leased>),
        Index(IndexMessage),
        Evolution(EvolutionMessage),
    }

    struct Register = discovery::Register {
        card: Card,
        lease: Option<Duration>,
        wanted: u8,
        avoid: Vec<NodeId>,
    }

    struct Welcome = discovery::Welcome {
        anchor: Option<Card>,
        peers: Vec<Card>,
        population: u32,
    }

    struct NeighbourRequest = discovery::NeighbourRequest {
        card: Card,
        lease: Option<Duration>,
        fresh: bool,
        shape: IndexShape,
    }

    struct Query = discovery::Query {
        id: u64,
        tag: u64,
        requirement: Option<Requirement>,
        ttl: u8,
        path: Vec<NodeId>,
        manner: Manner,
        steered: bool,
        reply_to: Option<Card>,
    }

    enum Manner = discovery::Manner {
        Echoed,
        Standing(Duration),
    }

    struct Hit = discovery::Hit {
        tag: u64,
        path: Vec<NodeId>,
        site: SignedSite,
        trail: Vec<Card>,
    }

    struct Echo = discovery::Echo {
        id: u64,
        ttl: u8,
        tally: Tally,
    }

    struct Tally = discovery::Tally {
        messages: u32,
        hits: u32,
        broken: bool,
        labels: BTreeSet<String>,
    }

    enum EvolutionMessage = discovery::EvolutionMessage {
        AskPeers(Option<Card>),
        Peers(Vec<Rated>),
        Sale { ahead: Vec<NodeId>, trail: Vec<Card> },
        Marco(Marco),
        Polo { id: u64, via: NodeId, card: Card, matches: u8 },
    }

    struct Rated = discovery::Rated {
        card: Card,
        successes: f32,
        trials: f32,
    }

    struct Marco = discovery::Marco {
        id: u64,
        origin: Card,
        via: NodeId,
        hops: u8,
        requirements: Vec<Option<Requirement>>,
    }
}
