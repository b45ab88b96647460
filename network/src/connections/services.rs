//! Discovery's two services: Kademlia finds the peers closest to a key, and gossipsub spreads listings.
//! Kademlia stores no records, and gossipsub forwards only what discovery has judged good.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use hashlink::LruCache;
use libp2p::gossipsub::{
    self, IdentTopic, MessageAcceptance, MessageAuthenticity, MessageId, ValidationMode,
};
use libp2p::kad::store::MemoryStore;
use libp2p::kad::{self, BucketInserts, GetClosestPeersError, Mode, QueryId, QueryResult, StoreInserts};
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId, StreamProtocol};
use potluck_engine::discovery::{ServiceEvent, ServiceRequest};
use potluck_proto::{Card, Hash, NodeId, codec, limits};

use super::address::addresses_on;
use super::behaviour::Behaviour;
use super::gossip::Gossip;
use super::kademlia::Kademlia;
use super::peer_id::{node_id, peer_id};

const KADEMLIA: StreamProtocol = StreamProtocol::new("/potluck/kad/1");
const TOPIC: &str = "potluck/listings/1";
const CLOSEST: NonZeroUsize = NonZeroUsize::new(limits::CLOSEST_PEERS).expect("the limit is not zero");
/// A query that meets a frozen peer ends with what it has, while a search may still be waiting.
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// A refresh of the routing table walks to every bucket, over new connections, and costs more than all other upkeep
/// for many minutes. Between two, each new neighbour and each walk adds to the table.
const REFRESH: Duration = Duration::from_secs(3600);

pub fn kademlia(id: PeerId, serves: bool) -> Kademlia {
    let mut config = kad::Config::new(KADEMLIA);
    config
        .set_replication_factor(CLOSEST)
        .set_query_timeout(QUERY_TIMEOUT)
        .set_kbucket_inserts(BucketInserts::Manual)
        .set_record_filtering(StoreInserts::FilterBoth)
        .set_periodic_bootstrap_interval(serves.then_some(REFRESH));
    let mut behaviour = kad::Behaviour::with_config(id, MemoryStore::new(id), config);
    behaviour.set_mode(Some(if serves { Mode::Server } else { Mode::Client }));
    Kademlia(behaviour)
}

pub fn gossipsub(serves: bool) -> Gossip {
    // A listing carries its own signature. The mesh is thin, as neighbours also compare what they have.
    let config = gossipsub::ConfigBuilder::default()
        .validation_mode(ValidationMode::Anonymous)
        .validate_messages()
        .message_id_fn(|message| MessageId::new(&Hash::of(&message.data).0[..16]))
        .max_transmit_size(2 * limits::SITE_BYTES)
        .heartbeat_interval(Duration::from_secs(2))
        .mesh_outbound_min(1)
        .mesh_n_low(2)
        .mesh_n(3)
        .mesh_n_high(5)
        .gossip_lazy(2)
        .gossip_factor(0.0)
        .build()
        .expect("the mesh's bounds are in order");
    let mut behaviour =
        gossipsub::Behaviour::new(MessageAuthenticity::Anonymous, config).expect("both are anonymous");
    if serves {
        behaviour.subscribe(&IdentTopic::new(TOPIC)).expect("no topic is filtered");
    }
    Gossip(behaviour)
}

pub struct Services {
    serves: bool,
    /// Connected peers that are not in the routing table yet. Filling it starts a walk of the grid, which
    /// a node that serves nobody can put off until it has a key to locate.
    unlisted: HashMap<NodeId, Card>,
    queries: HashMap<QueryId, Hash>,
    unjudged: LruCache<u64, (MessageId, PeerId)>,
    tickets: u64,
}

impl Services {
    pub fn new(serves: bool) -> Self {
        let (unlisted, queries) = Default::default();
        Self { serves, unlisted, queries, unjudged: LruCache::new(limits::NETWORK_EVENTS), tickets: 0 }
    }

    pub fn request(&mut self, behaviour: &mut Behaviour, request: ServiceRequest) {
        match request {
            ServiceRequest::Locate(key) => {
                self.list(behaviour);
                self.queries.insert(behaviour.kademlia.0.get_n_closest_peers(key.0.to_vec(), CLOSEST), key);
            }
            ServiceRequest::Publish(listing) => {
                let sent = codec::encode_frozen(&listing)
                    .map(|bytes| behaviour.gossip.0.publish(IdentTopic::new(TOPIC), bytes));
                if !matches!(sent, Ok(Ok(_))) {
                    tracing::debug!("gossiped this node's listing to nobody: {sent:?}");
                }
            }
            ServiceRequest::Judge { ticket, pass_on } => {
                if let Some((message, from)) = self.unjudged.remove(&ticket) {
                    let verdict = if pass_on { MessageAcceptance::Accept } else { MessageAcceptance::Ignore };
                    behaviour.gossip.0.report_message_validation_result(&message, &from, verdict);
                }
            }
        }
    }

    /// A peer that serves has said hello.
    pub fn met(&mut self, behaviour: &mut Behaviour, card: Card) -> Option<ServiceEvent> {
        self.unlisted.insert(card.id, card.clone());
        self.serves.then(|| {
            self.list(behaviour);
            ServiceEvent::Met(card)
        })
    }

    /// It has no connection left, and none is being made.
    pub fn lost(&mut self, behaviour: &mut Behaviour, peer: NodeId, was_connected: bool) {
        self.unlisted.remove(&peer);
        let peer = peer_id(peer);
        behaviour.kademlia.give_up_on(peer);
        // A connection may close for being idle, but a failed dial means that the peer is not worth naming.
        if !was_connected {
            behaviour.kademlia.0.remove_peer(&peer);
        }
    }

    fn list(&mut self, behaviour: &mut Behaviour) {
        for (peer, card) in self.unlisted.drain() {
            // What it says of itself replaces the addresses of an earlier run.
            let peer = peer_id(peer);
            behaviour.kademlia.0.remove_peer(&peer);
            for address in addresses_on(&card) {
                behaviour.kademlia.0.add_address(&peer, address);
            }
        }
    }

    pub fn on_kademlia(&mut self, event: kad::Event) -> Option<ServiceEvent> {
        let kad::Event::OutboundQueryProgressed {
            id,
            result: QueryResult::GetClosestPeers(result),
            stats,
            ..
        } = event
        else {
            return None;
        };
        tracing::debug!(requests = stats.num_requests(), "walked to a key");
        let peers = match result {
            Ok(found) => found.peers,
            Err(GetClosestPeersError::Timeout { peers, .. }) => peers,
        };
        let closest = peers.into_iter().filter_map(|peer| nameless_card(peer.peer_id, peer.addrs)).collect();
        Some(ServiceEvent::Located { key: self.queries.remove(&id)?, closest })
    }

    pub fn on_gossip(&mut self, behaviour: &mut Behaviour, event: gossipsub::Event) -> Option<ServiceEvent> {
        let gossipsub::Event::Message { propagation_source, message_id, message } = event else {
            return None;
        };
        let (Some(from), Ok(listing)) = (node_id(propagation_source), codec::decode_frozen(&message.data))
        else {
            behaviour.gossip.0.report_message_validation_result(
                &message_id,
                &propagation_source,
                MessageAcceptance::Reject,
            );
            return None;
        };
        self.tickets += 1;
        self.unjudged.insert(self.tickets, (message_id, propagation_source));
        Some(ServiceEvent::Heard { ticket: self.tickets, from, listing })
    }
}

/// Kademlia knows no names, and ends each address with the peer's id.
pub fn nameless_card(peer: PeerId, addresses: Vec<Multiaddr>) -> Option<Card> {
    let written = addresses.into_iter().map(|mut address| {
        if let Some(Protocol::P2p(_)) = address.iter().last() {
            address.pop();
        }
        address.to_string()
    });
    let addresses =
        written.filter(|address| address.len() <= limits::ADDRESS_BYTES).take(limits::ADDRESSES_PER_NODE);
    Some(Card { id: node_id(peer)?, name: String::new(), addresses: addresses.collect() })
}
