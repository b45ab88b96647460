//! A model of libp2p's Kademlia, which has its own clock and so cannot run here.
//!
//! A walk follows libp2p's rules, and its messages cross the simulated links. The routing tables are
//! taken to be full, so none is stored: a bucket is a sample of one stretch of the sorted nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_engine::Input;
use potluck_engine::discovery::{Position, ServiceEvent};
use potluck_proto::Hash;
use potluck_proto::limits::CLOSEST_PEERS;
use potluck_proto::settings::Role;

use super::{Event, Kind, Node, Notice, World};

/// The peers in a bucket, and in an answer.
const BUCKET: usize = 20;
/// Requests in flight. After as many answers that bring it no closer, a walk has stalled and widens.
const PARALLEL: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(5);

/// A node, after its place in the key space.
type Member = (u64, Node);

#[derive(Default)]
pub(super) struct Kademlia {
    /// Sorted.
    members: Vec<Member>,
    walks: BTreeMap<u64, Walk>,
    last_walk: u64,
}

pub(super) enum Routing {
    Ask { walk: u64, walker: Node, target: u64 },
    Answer { walk: u64, from: u64, peers: Vec<Member> },
    Timeout { walk: u64 },
}

struct Walk {
    key: Hash,
    target: u64,
    /// By distance from the target.
    peers: BTreeMap<u64, Peer>,
    waiting: usize,
    fruitless: usize,
    messages: u64,
}

struct Peer {
    node: Node,
    state: State,
    /// One for the walker's own table, and one more for each referral.
    hops: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unasked,
    Asked,
    Answered,
}

impl Kademlia {
    pub fn members(&self) -> impl Iterator<Item = Node> {
        self.members.iter().map(|(_, node)| *node)
    }

    /// The members whose places begin with the first `bits` of `target`.
    fn stretch(&self, target: u64, bits: u32) -> &[Member] {
        let rest = u64::MAX.checked_shr(bits).unwrap_or(0);
        let start = self.members.partition_point(|(place, _)| *place < target & !rest);
        &self.members[start..self.members.partition_point(|(place, _)| *place <= target | rest)]
    }

    fn closest(&self, target: u64) -> Vec<Member> {
        let bits = (0..=self.members.len().max(1).ilog2()).rev();
        let stretch = bits.map(|bits| self.stretch(target, bits)).find(|stretch| stretch.len() >= BUCKET);
        let mut closest = stretch.unwrap_or(&self.members).to_vec();
        closest.sort_by_key(|(place, _)| place ^ target);
        closest.truncate(BUCKET);
        closest
    }

    /// What the routing table of the node at `own` has closest to `target`.
    fn table(&self, own: u64, target: u64) -> Vec<Member> {
        let bucket = self.stretch(target, (own ^ target).leading_zeros() + 1);
        if bucket.len() <= BUCKET {
            return self.closest(target);
        }
        let first = (own % bucket.len() as u64) as usize;
        (0..BUCKET).map(|nth| bucket[(first + nth * bucket.len() / BUCKET) % bucket.len()]).collect()
    }
}

impl Walk {
    fn is_done(&self) -> bool {
        self.waiting == 0 || self.peers.values().take(CLOSEST_PEERS).all(|peer| peer.state == State::Answered)
    }

    fn next_to_ask(&mut self) -> Option<Node> {
        let width = if self.fruitless >= PARALLEL { CLOSEST_PEERS } else { PARALLEL };
        let has_answer = self.peers.values().take(CLOSEST_PEERS).all(|peer| peer.state == State::Answered);
        let peer = self.peers.values_mut().find(|peer| peer.state == State::Unasked)?;
        (self.waiting < width && !has_answer).then(|| {
            (peer.state, self.waiting, self.messages) = (State::Asked, self.waiting + 1, self.messages + 1);
            peer.node
        })
    }

    fn hear_of(&mut self, peers: impl Iterator<Item = Member>, hops: u32) {
        let to_beat = self.peers.keys().nth(CLOSEST_PEERS - 1).copied().unwrap_or(u64::MAX);
        self.fruitless += 1;
        for (place, node) in peers {
            self.peers.entry(place ^ self.target).or_insert_with(|| {
                if place ^ self.target < to_beat {
                    self.fruitless = 0;
                }
                Peer { node, state: State::Unasked, hops }
            });
        }
    }
}

impl World {
    /// Gives running peers Kademlia and gossipsub, with routing tables that have them all.
    pub fn start_all_services(&mut self, peers: &[Node], stagger: Duration) {
        self.kademlia.members = peers.iter().map(|peer| (self.place_of(*peer), *peer)).collect();
        self.kademlia.members.sort();
        for peer in peers {
            self.input(*peer, Input::Service(ServiceEvent::Started));
            if !stagger.is_zero() {
                self.run_for(stagger);
            }
        }
    }

    pub(super) fn start_services(&mut self, node: Node) {
        let (own, spec) = (self.place_of(node), self.spec(node));
        if spec.site.is_some() || spec.settings.discovery.role != Role::Peer {
            return;
        }
        if let Err(index) = self.kademlia.members.binary_search(&(own, node)) {
            self.kademlia.members.insert(index, (own, node));
        }
        self.input(node, Input::Service(ServiceEvent::Started));
        // Joining, a node looks itself up, and so meets those closest to it.
        for (_, other) in
            self.reachable(node, self.kademlia.closest(own)).take(CLOSEST_PEERS).collect::<Vec<_>>()
        {
            let met = ServiceEvent::Met(self.machines[node.0].card.clone());
            self.post(self.links.latency, other, Input::Service(met));
        }
    }

    fn place_of(&self, node: Node) -> u64 {
        self.machines[node.0].place
    }

    fn reachable(&self, node: Node, members: Vec<Member>) -> impl Iterator<Item = Member> {
        members.into_iter().filter(move |(_, other)| *other != node && self.can_reach(node, *other))
    }

    pub(super) fn locate(&mut self, node: Node, key: Hash) {
        let target = Position::of_key(key).0;
        if !self.walks {
            let closest =
                self.reachable(node, self.kademlia.closest(target)).map(|(_, other)| other).collect();
            return self.tell_closest(node, key, closest);
        }
        let mut walk = Walk { key, target, peers: BTreeMap::new(), waiting: 0, fruitless: 0, messages: 0 };
        walk.hear_of(self.reachable(node, self.kademlia.table(self.place_of(node), target)), 1);
        self.kademlia.last_walk += 1;
        let id = self.kademlia.last_walk;
        self.notify(node, Notice::Locating(key));
        self.schedule(self.now + TIMEOUT, node, Event::Routing(Routing::Timeout { walk: id }));
        self.walk_on(node, id, walk);
    }

    pub(super) fn route(&mut self, node: Node, routing: Routing) {
        match routing {
            Routing::Ask { walk, walker, target } => {
                let from = self.place_of(node);
                self.kademlia.walks.entry(walk).and_modify(|walk| walk.messages += 1);
                let peers = self.kademlia.table(from, target);
                self.pass(node, walker, Routing::Answer { walk, from, peers });
            }
            Routing::Answer { walk: id, from, peers } => {
                let Some(mut walk) = self.kademlia.walks.remove(&id) else { return };
                let peer = walk.peers.get_mut(&(from ^ walk.target)).expect("only those asked answer");
                let hops = peer.hops + 1;
                (peer.state, walk.waiting) = (State::Answered, walk.waiting - 1);
                walk.hear_of(self.reachable(node, peers), hops);
                self.walk_on(node, id, walk);
            }
            Routing::Timeout { walk } => {
                if let Some(walk) = self.kademlia.walks.remove(&walk) {
                    self.end_walk(node, walk);
                }
            }
        }
    }

    fn pass(&mut self, from: Node, to: Node, routing: Routing) {
        if let Some(at) = self.transmit(from, to, Kind::Routing) {
            self.schedule(at, to, Event::Routing(routing));
        }
    }

    fn walk_on(&mut self, walker: Node, id: u64, mut walk: Walk) {
        while let Some(peer) = walk.next_to_ask() {
            self.pass(walker, peer, Routing::Ask { walk: id, walker, target: walk.target });
        }
        if walk.is_done() {
            self.end_walk(walker, walk);
        } else {
            self.kademlia.walks.insert(id, walk);
        }
    }

    fn end_walk(&mut self, node: Node, Walk { key, peers, messages, .. }: Walk) {
        let answered = || peers.values().filter(|peer| peer.state == State::Answered);
        let hops = answered().next().map_or(0, |peer| peer.hops);
        self.notify(node, Notice::Located { key, hops, messages });
        self.tell_closest(node, key, answered().map(|peer| peer.node).collect());
    }

    fn tell_closest(&mut self, node: Node, key: Hash, closest: Vec<Node>) {
        let cards = closest.iter().take(CLOSEST_PEERS).map(|other| self.machines[other.0].card.clone());
        let located = ServiceEvent::Located { key, closest: cards.collect() };
        self.post(Duration::ZERO, node, Input::Service(located));
    }
}
