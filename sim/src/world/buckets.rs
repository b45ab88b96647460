//! Kademlia's routing tables as real nodes come by them. A node lists only peers that it has talked to, while their
//! bucket has room, and keeps a dead one until it fails to reach it.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::kademlia::{BUCKET, Member, Walk};
use super::node::Node;

/// The peers that a newcomer knows at first. They stand for its neighbours.
const FIRST_PEERS: usize = 4;

#[derive(Default)]
pub(super) struct Buckets {
    /// By node.
    tables: Vec<Vec<Member>>,
}

impl Buckets {
    /// The tables after these nodes have joined one after another, each with libp2p's first walks.
    pub fn formed_by(members: &[Member], rng: &mut ChaCha8Rng) -> Self {
        let mut buckets = Self::default();
        for (earlier, member) in members.iter().enumerate() {
            buckets.seed(*member, &members[..earlier], rng);
            buckets.walk_at_once(*member, member.0);
            for target in buckets.places_to_refresh(*member, rng) {
                buckets.walk_at_once(*member, target);
            }
        }
        buckets
    }

    pub fn seed(&mut self, newcomer: Member, others: &[Member], rng: &mut ChaCha8Rng) {
        self.table(newcomer.1).clear();
        for other in others.sample(rng, FIRST_PEERS) {
            self.meet(newcomer, *other);
        }
    }

    fn walk_at_once(&mut self, walker: Member, target: u64) {
        let mut walk = Walk::new(None, target);
        walk.hear_of(self.closest(walker.1, target).into_iter(), 1);
        while let Some(peer) = walk.next_to_ask() {
            let answer = self.closest(peer.1, target);
            self.meet(walker, peer);
            walk.take_answer(peer.0, answer.into_iter().filter(|other| *other != walker));
        }
    }

    /// A random place in each bucket beyond the node's closest peer.
    pub fn places_to_refresh(&self, (own, node): Member, rng: &mut ChaCha8Rng) -> Vec<u64> {
        let closest = self.tables[node.0].iter().map(|(place, _)| (own ^ place).leading_zeros()).max();
        (0..closest.unwrap_or(0)).map(|bits| own ^ ((rng.random::<u64>() | 1 << 63) >> bits)).collect()
    }

    /// Returns whether either has newly listed the other.
    pub fn meet(&mut self, one: Member, other: Member) -> bool {
        self.list(one, other) | self.list(other, one)
    }

    fn list(&mut self, (own, node): Member, peer: Member) -> bool {
        let (table, bits) = (self.table(node), (own ^ peer.0).leading_zeros());
        let bucket = table.iter().filter(|(place, _)| (own ^ place).leading_zeros() == bits);
        let is_taken = bucket.count() < BUCKET && !table.contains(&peer);
        if is_taken {
            table.push(peer);
        }
        is_taken
    }

    pub fn forget(&mut self, node: Node, peer: Node) {
        self.table(node).retain(|(_, other)| *other != peer);
    }

    /// What the node's table has closest to `target`.
    pub fn closest(&self, node: Node, target: u64) -> Vec<Member> {
        let mut peers = self.tables.get(node.0).cloned().unwrap_or_default();
        if peers.len() > BUCKET {
            peers.select_nth_unstable_by_key(BUCKET, |(place, _)| place ^ target);
            peers.truncate(BUCKET);
        }
        peers
    }

    fn table(&mut self, node: Node) -> &mut Vec<Member> {
        if self.tables.len() <= node.0 {
            self.tables.resize_with(node.0 + 1, Vec::new);
        }
        &mut self.tables[node.0]
    }
}
