//! Discovery's two services on the simulated network: Kademlia's walks, and a model of gossipsub.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_engine::Input;
use potluck_engine::discovery::{Position, ServiceEvent};
use potluck_proto::Hash;
use potluck_proto::limits::CLOSEST_PEERS;
use potluck_proto::message::discovery::Leased;
use rand_chacha::ChaCha8Rng;

use super::agenda::Event;
use super::buckets::Buckets;
use super::kademlia::{Member, Routing, RoutingTables, Walk};
use super::network::{Endpoints, Network};
use super::node::Node;
use super::notice::Notice;
use super::traffic::Kind;

/// The daemon's `mesh_n`.
const MESH: u32 = 3;
const WALK_TIMEOUT: Duration = Duration::from_secs(5);
/// The peers that a walk has heard from when it times out.
const PEERS_OF_A_SLOW_WALK: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KademliaFault {
    FindsNobody,
    /// Its walks time out, far from their keys.
    TimesOut,
}

#[derive(Default)]
pub(super) struct Services {
    tables: RoutingTables,
    /// If there are any, walks use these and not the full tables.
    buckets: Option<Buckets>,
    walks: BTreeMap<u64, Walk>,
    last_walk: u64,
}

impl Services {
    pub fn set_members(&mut self, endpoints: &Endpoints, peers: &[Node]) {
        self.tables = RoutingTables::of(peers.iter().map(|peer| member(endpoints, *peer)).collect());
    }

    pub fn keep_tables(&mut self, endpoints: &Endpoints, peers: &[Node], rng: &mut ChaCha8Rng) {
        let members: Vec<Member> = peers.iter().map(|peer| member(endpoints, *peer)).collect();
        self.buckets = Some(Buckets::formed_by(&members, rng));
    }

    pub fn admit(&mut self, endpoints: &Endpoints, node: Node) {
        self.tables.admit(member(endpoints, node));
    }

    /// Joining, a node looks itself up, and so meets those closest to it.
    pub fn introduce(&mut self, network: &mut Network, node: Node) {
        if let Some(buckets) = &mut self.buckets {
            let (endpoints, own) = (&*network.endpoints, member(network.endpoints, node));
            let others = self.tables.members().map(|other| member(endpoints, other)).collect();
            buckets.seed(own, &reachable(endpoints, node, others).collect::<Vec<_>>(), network.rng);
            return self.begin(network, node, Walk::new(None, own.0));
        }
        let closest = self.tables.closest(network.endpoints[node].place);
        let met: Vec<Member> = reachable(network.endpoints, node, closest).take(CLOSEST_PEERS).collect();
        for (_, other) in met {
            tell_of(network, other, node);
        }
    }

    /// A listing reaches every node in a few hops, and each gets it from its whole mesh.
    pub fn publish(&self, network: &mut Network, node: Node, listing: Leased) {
        let others = self.tables.members().filter(|other| *other != node);
        let others: Vec<Node> = others.filter(|other| network.endpoints.can_reach(node, *other)).collect();
        let delay = network.links.latency * (1 + (others.len() as u32 + 1).ilog(MESH));
        let from = network.endpoints[node].card.id;
        for other in others {
            network.traffic.count(Kind::Gossip, MESH.into());
            network.endpoints[other].received += u64::from(MESH);
            let heard = ServiceEvent::Heard { ticket: 0, from, listing: listing.clone() };
            network.agenda.post(delay, other, Input::Service(heard));
        }
    }

    /// Gives the right answer at once, for no messages.
    pub fn locate_at_once(&self, network: &mut Network, node: Node, key: Hash) {
        let closest = self.closest_within_reach(network.endpoints, node, Position::of_key(key).0);
        tell_closest(network, Duration::ZERO, node, key, &closest);
    }

    pub fn fail_to_locate(&self, network: &mut Network, node: Node, key: Hash, fault: KademliaFault) {
        match fault {
            KademliaFault::FindsNobody => tell_closest(network, network.links.latency, node, key, &[]),
            KademliaFault::TimesOut => {
                let mut far = self.closest_within_reach(network.endpoints, node, !Position::of_key(key).0);
                far.truncate(PEERS_OF_A_SLOW_WALK);
                tell_closest(network, WALK_TIMEOUT, node, key, &far);
            }
        }
    }

    fn closest_within_reach(&self, endpoints: &Endpoints, node: Node, target: u64) -> Vec<Node> {
        let among = |members| reachable(endpoints, node, members).map(|(_, other)| other).collect::<Vec<_>>();
        let nearby = among(self.tables.closest(target));
        if nearby.len() >= CLOSEST_PEERS { nearby } else { among(self.tables.by_distance(target)) }
    }

    pub fn start_walk(&mut self, network: &mut Network, node: Node, key: Hash) {
        network.agenda.notify(node, Notice::Locating(key));
        self.begin(network, node, Walk::new(Some(key), Position::of_key(key).0));
    }

    fn begin(&mut self, network: &mut Network, node: Node, mut walk: Walk) {
        let known = self.table(network.endpoints, node, walk.target);
        walk.hear_of(self.worth_asking(network.endpoints, node, known), 1);
        self.last_walk += 1;
        let (id, timeout) = (self.last_walk, network.agenda.now() + WALK_TIMEOUT);
        network.agenda.schedule(timeout, node, Event::Routing(Routing::Timeout { walk: id }));
        self.walk_on(network, node, id, walk);
    }

    fn table(&self, endpoints: &Endpoints, node: Node, target: u64) -> Vec<Member> {
        match &self.buckets {
            Some(buckets) => buckets.closest(node, target),
            None => self.tables.table(endpoints[node].place, target),
        }
    }

    /// Full tables are also taken to have no dead peers.
    fn worth_asking(
        &self,
        endpoints: &Endpoints,
        node: Node,
        peers: Vec<Member>,
    ) -> impl Iterator<Item = Member> {
        let is_listed = move |other| self.buckets.is_some() || endpoints.can_reach(node, other);
        peers.into_iter().filter(move |(_, other)| *other != node && is_listed(*other))
    }

    pub fn route(&mut self, network: &mut Network, node: Node, routing: Routing) {
        match routing {
            Routing::Ask { walk, walker, target } => {
                let (from, peers) =
                    (network.endpoints[node].place, self.table(network.endpoints, node, target));
                let asker = member(network.endpoints, walker);
                if self.buckets.as_mut().is_some_and(|buckets| buckets.meet((from, node), asker)) {
                    tell_of(network, node, walker);
                    tell_of(network, walker, node);
                }
                pass(network, node, walker, Routing::Answer { walk, from, peers });
            }
            Routing::Answer { walk: id, from, peers } => {
                let Some(mut walk) = self.walks.remove(&id) else { return };
                walk.take_answer(from, self.worth_asking(network.endpoints, node, peers));
                self.walk_on(network, node, id, walk);
            }
            Routing::Unreachable { walk: id, peer } => {
                self.buckets.iter_mut().for_each(|buckets| buckets.forget(node, peer.1));
                let Some(mut walk) = self.walks.remove(&id) else { return };
                walk.give_up_on(peer);
                self.walk_on(network, node, id, walk);
            }
            Routing::Timeout { walk } => {
                if let Some(walk) = self.walks.remove(&walk) {
                    self.end_walk(network, node, walk);
                }
            }
        }
    }

    fn walk_on(&mut self, network: &mut Network, walker: Node, id: u64, mut walk: Walk) {
        while let Some(peer) = walk.next_to_ask() {
            pass(network, walker, peer.1, Routing::Ask { walk: id, walker, target: walk.target });
            if self.buckets.is_some() && !network.endpoints.can_reach(walker, peer.1) {
                let at = network.agenda.now() + network.links.latency * 2;
                network.agenda.schedule(at, walker, Event::Routing(Routing::Unreachable { walk: id, peer }));
            }
        }
        if walk.is_done() {
            self.end_walk(network, walker, walk);
        } else {
            self.walks.insert(id, walk);
        }
    }

    fn end_walk(&mut self, network: &mut Network, node: Node, walk: Walk) {
        let Some(key) = walk.key else { return self.refresh_after(network, node, &walk) };
        let hops = walk.answered().next().map_or(0, |(_, hops)| hops);
        network.agenda.notify(node, Notice::Located { key, hops, messages: walk.messages });
        let closest: Vec<Node> = walk.answered().map(|(peer, _)| peer).collect();
        tell_closest(network, Duration::ZERO, node, key, &closest);
    }

    /// Once a newcomer has looked itself up, it walks to each of its further buckets.
    fn refresh_after(&mut self, network: &mut Network, node: Node, walk: &Walk) {
        let own = member(network.endpoints, node);
        let Some(buckets) = self.buckets.as_ref().filter(|_| walk.target == own.0) else { return };
        for target in buckets.places_to_refresh(own, network.rng) {
            self.begin(network, node, Walk::new(None, target));
        }
    }
}

fn member(endpoints: &Endpoints, node: Node) -> Member {
    (endpoints[node].place, node)
}

fn tell_of(network: &mut Network, node: Node, peer: Node) {
    let met = ServiceEvent::Met(network.endpoints[peer].card.clone());
    network.agenda.post(network.links.latency, node, Input::Service(met));
}

fn reachable(endpoints: &Endpoints, node: Node, members: Vec<Member>) -> impl Iterator<Item = Member> {
    members.into_iter().filter(move |(_, other)| *other != node && endpoints.can_reach(node, *other))
}

fn pass(network: &mut Network, from: Node, to: Node, routing: Routing) {
    if let Some(at) = network.transmit(from, to, Kind::Routing) {
        network.agenda.schedule(at, to, Event::Routing(routing));
    }
}

fn tell_closest(network: &mut Network, delay: Duration, node: Node, key: Hash, closest: &[Node]) {
    let cards = closest.iter().take(CLOSEST_PEERS).map(|other| network.endpoints[*other].card.clone());
    let located = ServiceEvent::Located { key, closest: cards.collect() };
    network.agenda.post(delay, node, Input::Service(located));
}
