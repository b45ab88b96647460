//! A model of libp2p's Kademlia, which has its own clock and so cannot run here.
//!
//! A walk follows libp2p's rules, and its messages cross the simulated links. The routing tables here are
//! taken to be full, so none is stored: a bucket is a sample of one stretch of the sorted nodes. Those in
//! `buckets` are not.

use std::collections::BTreeMap;

use potluck_proto::Hash;
use potluck_proto::limits::CLOSEST_PEERS;

use super::node::Node;

/// The peers in a bucket, and in an answer.
pub(super) const BUCKET: usize = 20;
/// Requests in flight. After as many answers that bring it no closer, a walk has stalled and widens.
const PARALLEL: usize = 3;

/// A node, after its place in the key space.
pub(super) type Member = (u64, Node);

#[derive(Default)]
pub(super) struct RoutingTables {
    /// Sorted.
    members: Vec<Member>,
}

pub(super) enum Routing {
    Ask { walk: u64, walker: Node, target: u64 },
    Answer { walk: u64, from: u64, peers: Vec<Member> },
    Unreachable { walk: u64, peer: Member },
    Timeout { walk: u64 },
}

pub(super) struct Walk {
    /// None for a walk that only fills the walker's table.
    pub key: Option<Hash>,
    pub target: u64,
    /// By distance from the target.
    peers: BTreeMap<u64, Peer>,
    waiting: usize,
    fruitless: usize,
    unreachable: Vec<Node>,
    /// Each request counts with its answer, which may come after the walk has ended.
    pub messages: u64,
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

impl RoutingTables {
    pub fn of(mut members: Vec<Member>) -> Self {
        members.sort();
        Self { members }
    }

    pub fn admit(&mut self, member: Member) {
        if let Err(index) = self.members.binary_search(&member) {
            self.members.insert(index, member);
        }
    }

    /// Every member, the closest to `target` first.
    pub fn by_distance(&self, target: u64) -> Vec<Member> {
        let mut members = self.members.clone();
        members.sort_by_key(|(place, _)| place ^ target);
        members
    }

    pub fn members(&self) -> impl Iterator<Item = Node> {
        self.members.iter().map(|(_, node)| *node)
    }

    /// The members whose places begin with the first `bits` of `target`.
    fn stretch(&self, target: u64, bits: u32) -> &[Member] {
        let rest = u64::MAX.checked_shr(bits).unwrap_or(0);
        let start = self.members.partition_point(|(place, _)| *place < target & !rest);
        &self.members[start..self.members.partition_point(|(place, _)| *place <= target | rest)]
    }

    pub fn closest(&self, target: u64) -> Vec<Member> {
        let bits = (0..=self.members.len().max(1).ilog2()).rev();
        let stretch = bits.map(|bits| self.stretch(target, bits)).find(|stretch| stretch.len() >= BUCKET);
        let mut closest = stretch.unwrap_or(&self.members).to_vec();
        closest.sort_by_key(|(place, _)| place ^ target);
        closest.truncate(BUCKET);
        closest
    }

    /// What the routing table of the node at `own` has closest to `target`.
    pub fn table(&self, own: u64, target: u64) -> Vec<Member> {
        let bucket = self.stretch(target, (own ^ target).leading_zeros() + 1);
        if bucket.len() <= BUCKET {
            return self.closest(target);
        }
        let first = (own % bucket.len() as u64) as usize;
        (0..BUCKET).map(|nth| bucket[(first + nth * bucket.len() / BUCKET) % bucket.len()]).collect()
    }
}

impl Walk {
    pub fn new(key: Option<Hash>, target: u64) -> Self {
        Self {
            key,
            target,
            peers: BTreeMap::new(),
            waiting: 0,
            fruitless: 0,
            unreachable: Vec::new(),
            messages: 0,
        }
    }

    pub fn take_answer(&mut self, from: u64, peers: impl Iterator<Item = Member>) {
        let peer = self.peers.get_mut(&(from ^ self.target)).expect("only those asked answer");
        let hops = peer.hops + 1;
        peer.state = State::Answered;
        self.waiting -= 1;
        self.hear_of(peers, hops);
    }

    pub fn give_up_on(&mut self, (place, node): Member) {
        self.peers.remove(&(place ^ self.target));
        self.unreachable.push(node);
        self.waiting -= 1;
    }

    /// The peers that have answered, the closest first, each with the referrals that led to it.
    pub fn answered(&self) -> impl Iterator<Item = (Node, u32)> {
        self.peers.values().filter(|peer| peer.state == State::Answered).map(|peer| (peer.node, peer.hops))
    }

    pub fn is_done(&self) -> bool {
        self.waiting == 0 || self.peers.values().take(CLOSEST_PEERS).all(|peer| peer.state == State::Answered)
    }

    pub fn next_to_ask(&mut self) -> Option<Member> {
        let width = if self.fruitless >= PARALLEL { CLOSEST_PEERS } else { PARALLEL };
        let has_answer = self.peers.values().take(CLOSEST_PEERS).all(|peer| peer.state == State::Answered);
        let (distance, peer) = self.peers.iter_mut().find(|(_, peer)| peer.state == State::Unasked)?;
        (self.waiting < width && !has_answer).then(|| {
            (peer.state, self.waiting, self.messages) = (State::Asked, self.waiting + 1, self.messages + 2);
            (distance ^ self.target, peer.node)
        })
    }

    pub fn hear_of(&mut self, peers: impl Iterator<Item = Member>, hops: u32) {
        let to_beat = self.peers.keys().nth(CLOSEST_PEERS - 1).copied().unwrap_or(u64::MAX);
        self.fruitless += 1;
        for (place, node) in peers.filter(|(_, node)| !self.unreachable.contains(node)) {
            self.peers.entry(place ^ self.target).or_insert_with(|| {
                if place ^ self.target < to_beat {
                    self.fruitless = 0;
                }
                Peer { node, state: State::Unasked, hops }
            });
        }
    }
}
