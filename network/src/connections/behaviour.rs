//! The protocols that run on the swarm.

use libp2p::swarm::NetworkBehaviour;
use libp2p::{autonat, connection_limits, dcutr, relay};

use super::gossip::Gossip;
use super::kademlia::Kademlia;
use super::streams::Streams;
use super::unproved::UnprovedLimit;

pub type Swarm = libp2p::Swarm<Behaviour>;

#[derive(NetworkBehaviour)]
pub struct Behaviour {
    pub limits: connection_limits::Behaviour,
    pub unproved: UnprovedLimit,
    pub streams: Streams,
    pub kademlia: Kademlia,
    pub gossip: Gossip,
    pub autonat: autonat::Behaviour,
    pub relay: relay::Behaviour,
    pub relayed: relay::client::Behaviour,
    pub hole_punching: dcutr::Behaviour,
}
