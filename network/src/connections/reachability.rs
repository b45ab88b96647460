//! Finds out whether peers can dial this node and, where they cannot, has relays take its calls.
//!
//! Being reachable depends on who dials, so there is no single verdict. Each peer that this node has
//! dialled is a witness. One that sees it at a foreign IP address, or whose AutoNAT call does not get
//! through, is beyond a NAT or a firewall, and so is just where a relay is needed. A call costs a whole
//! handshake, so only a few witnesses of each network are asked to make one.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use hashlink::LruCache;
use libp2p::autonat::{self, OutboundProbeError, OutboundProbeEvent, ResponseError};
use libp2p::core::transport::ListenerId;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::{FromSwarm, NetworkBehaviour, NewExternalAddrCandidate};
use libp2p::{Multiaddr, PeerId, relay};
use potluck_proto::{NodeId, limits};

use super::address;
use super::behaviour::Swarm;
use super::listen::Listeners;
use super::peer_id::peer_id;

pub fn autonat(id: PeerId) -> autonat::Behaviour {
    // Each caller is asked soon after it is chosen, and then seldom.
    let next_witness = Duration::from_secs(2);
    let max_peer_addresses = 4;
    let config = autonat::Config {
        timeout: Duration::from_secs((max_peer_addresses as u64 + 1) * limits::HANDSHAKE_SECONDS),
        boot_delay: next_witness / 2,
        retry_interval: next_witness,
        refresh_interval: next_witness,
        throttle_server_period: Duration::from_secs(limits::DIAL_BACK_SECONDS),
        use_connected: false,
        max_peer_addresses,
        only_global_ips: false,
        ..autonat::Config::default()
    };
    autonat::Behaviour::new(id, config)
}

/// A circuit may have to carry a whole job, so only the number of circuits is limited.
pub fn relay(id: PeerId, relays: bool) -> relay::Behaviour {
    const BURST: NonZeroU32 = NonZeroU32::new(limits::CIRCUITS_PER_PEER as u32).expect("it is not zero");
    let interval = Duration::from_secs(1) / limits::CIRCUITS_PER_SECOND;
    let config = relay::Config {
        max_reservations: limits::RELAYED_NODES,
        reservation_rate_limiters: Vec::new(),
        max_circuits: limits::CIRCUITS,
        max_circuits_per_peer: limits::CIRCUITS_PER_PEER,
        max_circuit_duration: Duration::from_secs(u32::MAX.into()),
        max_circuit_bytes: 0,
        circuit_src_rate_limiters: Vec::new(),
        ..relay::Config::default()
    };
    let config = config.reservation_rate_per_peer(BURST, interval).circuit_src_per_peer(BURST, interval);
    let mut relay = relay::Behaviour::new(id, config);
    relay.set_status(Some(if relays { relay::Status::Enable } else { relay::Status::Disable }));
    relay
}

pub struct Reachability {
    /// Oldest first, which puts contacts, the nodes that everyone can reach, at the front.
    witnesses: Vec<Witness>,
    /// Peers that could not dial back. It outlasts their connections, as they are not soon asked again.
    shut_out: LruCache<NodeId, ()>,
}

struct Witness {
    peer: NodeId,
    address: Multiaddr,
    sees_nat: bool,
    /// Where it did get through a NAT: a forwarded port.
    forwarded: Option<Multiaddr>,
    relay: Relay,
}

#[derive(Clone, Copy, PartialEq)]
enum Relay {
    Unasked,
    Asked(ListenerId),
    Agreed(ListenerId),
    /// It refused, or the connection broke. It is asked again at the next review.
    Resting,
}

impl Witness {
    fn circuit(&self) -> Multiaddr {
        self.address.clone().with(Protocol::P2p(peer_id(self.peer))).with(Protocol::P2pCircuit)
    }

    /// The first 24 bits of an IPv4 address, or the first 64 of an IPv6 one.
    fn network(&self) -> Option<IpAddr> {
        address::socket(&self.address).map(|socket| match socket.ip() {
            IpAddr::V4(ip) => IpAddr::V4((ip.to_bits() >> 8 << 8).into()),
            IpAddr::V6(ip) => IpAddr::V6((ip.to_bits() >> 64 << 64).into()),
        })
    }

    fn listener(&self) -> Option<ListenerId> {
        if let Relay::Asked(listener) | Relay::Agreed(listener) = self.relay { Some(listener) } else { None }
    }
}

/// The oldest few of each network.
fn callers(witnesses: &[Witness]) -> impl Iterator<Item = NodeId> {
    let mut counts: HashMap<Option<IpAddr>, usize> = HashMap::new();
    let is_needed = move |witness: &&Witness| {
        let count = counts.entry(witness.network()).or_default();
        *count += 1;
        *count <= limits::CALLERS_PER_NETWORK
    };
    witnesses.iter().filter(is_needed).take(limits::CALLERS).map(|witness| witness.peer)
}

impl Reachability {
    pub fn new() -> Self {
        Self { witnesses: Vec::new(), shut_out: LruCache::new(limits::KNOWN_PEERS) }
    }

    /// Forwarded ports and then relays, to go on the node's card.
    pub fn addresses(&self) -> Vec<Multiaddr> {
        let forwarded = self.witnesses.iter().find_map(|witness| witness.forwarded.clone());
        let relays = self.witnesses.iter().filter(|witness| matches!(witness.relay, Relay::Agreed(_)));
        forwarded.into_iter().chain(relays.map(Witness::circuit)).collect()
    }

    /// This node dialled `peer` directly at `dialled`, and was seen to come from `seen_at`.
    pub fn met(
        &mut self,
        swarm: &mut Swarm,
        listeners: &Listeners,
        peer: NodeId,
        dialled: Multiaddr,
        seen_at: IpAddr,
    ) {
        if address::is_loopback(&dialled) {
            return;
        }
        // Most NATs keep a port's number where they can, so these are the holes to punch.
        for hole in listeners.moved_to(seen_at) {
            let candidate = FromSwarm::NewExternalAddrCandidate(NewExternalAddrCandidate { addr: &hole });
            swarm.behaviour_mut().hole_punching.on_swarm_event(candidate);
        }
        if !listeners.are_guesses() {
            return;
        }
        let sees_nat = !listeners.cover(seen_at);
        match self.witnesses.iter_mut().find(|witness| witness.peer == peer) {
            Some(witness) => (witness.address, witness.sees_nat) = (dialled, sees_nat),
            None => {
                let relay = Relay::Unasked;
                self.witnesses.push(Witness { peer, address: dialled, sees_nat, forwarded: None, relay });
            }
        }
        self.choose_callers(swarm);
        self.find_relays(swarm);
    }

    /// No direct connection to the peer is left.
    pub fn lost(&mut self, swarm: &mut Swarm, peer: NodeId) {
        if self.witnesses.extract_if(.., |witness| witness.peer == peer).count() > 0 {
            swarm.behaviour_mut().autonat.remove_server(&peer_id(peer));
            self.choose_callers(swarm);
            self.find_relays(swarm);
        }
    }

    fn choose_callers(&self, swarm: &mut Swarm) {
        let autonat = &mut swarm.behaviour_mut().autonat;
        self.witnesses.iter().for_each(|witness| autonat.remove_server(&peer_id(witness.peer)));
        callers(&self.witnesses).for_each(|caller| autonat.add_server(peer_id(caller), None));
    }

    pub fn on_autonat(&mut self, swarm: &mut Swarm, event: autonat::Event) {
        let autonat::Event::OutboundProbe(probe) = event else { return };
        let (peer, reached_at) = match probe {
            OutboundProbeEvent::Response { peer, address, .. } => (peer, Some(address)),
            OutboundProbeEvent::Error {
                peer: Some(peer),
                error: OutboundProbeError::Response(ResponseError::DialError),
                ..
            } => (peer, None),
            _ => return,
        };
        let is_asked = |witness: &&mut Witness| peer_id(witness.peer) == peer;
        let Some(witness) = self.witnesses.iter_mut().find(is_asked) else { return };
        tracing::debug!("node {} dialled back, and got through at {reached_at:?}", witness.peer);
        match reached_at {
            Some(_) => self.shut_out.remove(&witness.peer),
            None => self.shut_out.insert(witness.peer, ()),
        };
        let written = reached_at.filter(|_| witness.sees_nat).map(|at| address::parse(&at.to_string()));
        witness.forwarded = written.and_then(|written| written.ok()?.addresses.pop());
        self.find_relays(swarm);
    }

    pub fn on_listening(&mut self, listener: ListenerId) {
        if let Some(witness) = self.witnesses.iter_mut().find(|it| it.relay == Relay::Asked(listener)) {
            witness.relay = Relay::Agreed(listener);
            tracing::info!("some peers cannot dial this node, so node {} relays for it", witness.peer);
        }
    }

    pub fn on_closed(&mut self, swarm: &mut Swarm, listener: ListenerId) {
        if let Some(witness) = self.witnesses.iter_mut().find(|it| it.listener() == Some(listener)) {
            witness.relay = Relay::Resting;
            self.find_relays(swarm);
        }
    }

    pub fn review(&mut self, swarm: &mut Swarm) {
        for witness in self.witnesses.iter_mut().filter(|witness| witness.relay == Relay::Resting) {
            witness.relay = Relay::Unasked;
        }
        self.find_relays(swarm);
    }

    fn find_relays(&mut self, swarm: &mut Swarm) {
        let held = self.witnesses.iter().filter_map(Witness::listener).count();
        let beyond = self.witnesses.iter_mut().filter(|witness| {
            witness.relay == Relay::Unasked && (witness.sees_nat || self.shut_out.contains_key(&witness.peer))
        });
        for witness in beyond.take(limits::RELAYS.saturating_sub(held)) {
            witness.relay = swarm.listen_on(witness.circuit()).map_or(Relay::Resting, Relay::Asked);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn callers_among(hosts: impl Iterator<Item = String>) -> Vec<u8> {
        let witness = |(host, number)| Witness {
            peer: NodeId([number; 32]),
            address: format!("{host}/tcp/7450").parse().unwrap(),
            sees_nat: false,
            forwarded: None,
            relay: Relay::Unasked,
        };
        callers(&Vec::from_iter(hosts.zip(0..).map(witness))).map(|peer| peer.0[0]).collect()
    }

    #[test]
    fn a_crowd_on_one_network_makes_two_calls_and_hides_no_other_network() {
        let crowd = (1..100).map(|host| format!("/ip4/192.0.2.{host}"));
        let others = [
            "/ip4/192.0.3.1",
            "/ip6/2001:db8::1",
            "/ip6/2001:db8::2",
            "/ip6/2001:db8::3",
            "/ip6/2001:db8:0:1::1",
        ];
        assert_eq!(callers_among(crowd.chain(others.map(String::from))), [0, 1, 99, 100, 101, 103]);
    }

    #[test]
    fn calls_are_bounded_however_many_networks_there_are() {
        assert_eq!(callers_among((0..100).map(|net| format!("/ip4/10.0.{net}.1"))).len(), limits::CALLERS);
    }
}
