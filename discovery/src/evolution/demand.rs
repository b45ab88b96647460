//! Wave's and Undertow's direct peers. Each requirement has its own, since a peer's record with one says little
//! about the next, and a change of demand would otherwise have to wear that record down first.

use std::collections::VecDeque;

use potluck_proto::message::discovery::{Hit, Query};
use potluck_proto::{NodeId, Requirement, Time, limits};
use rand::seq::IteratorRandom;

use super::ranking::{places, ranked};
use crate::local::Local;
use crate::membership::{Membership, Peer};

/// A peer with this many misses may be replaced. The latest may be a search that is still on its way.
const WEAK: u32 = 2;
/// A peer that has yet to lead to a hit has one search to do so.
const UNPROVEN: u32 = WEAK - 1;
/// Only its own searches tell a node that a direct peer is gone, so it vouches for one this many periods after them.
const FRESH_PERIODS: u32 = 10;

/// The requirements that this node has searched for, the latest first.
#[derive(Default)]
pub(super) struct Demands(VecDeque<Demand>);

pub(super) struct Demand {
    pub requirement: Option<Requirement>,
    /// This and the tag are the latest search's.
    pub ttl: u8,
    tag: u64,
    searched_at: Time,
    /// The searches since the last that found anything.
    pub misses: u32,
    pub sounded: Option<Sounded>,
    direct: Vec<DirectPeer>,
}

/// Undertow's latest sounding for a demand that has gone unmet since.
#[derive(Clone, Copy)]
pub(super) struct Sounded {
    pub ring: u8,
    /// The demand's, at the time.
    pub misses: u32,
}

struct DirectPeer {
    node: NodeId,
    /// The searches sent to it since it last led to a hit.
    misses: u32,
}

impl Demands {
    /// Counts a search of this node's own, and returns the direct peers to send it to.
    pub fn search(&mut self, local: &Local, membership: &Membership, query: &Query) -> Vec<NodeId> {
        let place = self.0.iter().position(|demand| demand.requirement == query.requirement);
        let mut demand = place.and_then(|place| self.0.remove(place)).unwrap_or_else(|| Demand::new(query));
        (demand.ttl, demand.tag, demand.searched_at) = (query.ttl, query.tag, local.now);
        demand.fill(local, membership);
        demand.misses = demand.misses.saturating_add(1);
        demand.direct.iter_mut().for_each(|peer| peer.misses = peer.misses.saturating_add(1));
        let direct = demand.direct().collect();
        self.0.push_front(demand);
        self.0.truncate(limits::DEMANDS);
        direct
    }

    /// The direct peers that have lately met this requirement, for another node's search.
    pub fn proven(&self, local: &Local, requirement: &Option<Requirement>) -> Vec<NodeId> {
        let fresh_for = local.settings.tuning.query_period.saturating_mul(FRESH_PERIODS);
        let fresh = self.0.iter().filter(|demand| local.now - demand.searched_at < fresh_for);
        let peers =
            fresh.filter(|demand| demand.requirement == *requirement).flat_map(|demand| &demand.direct);
        peers.filter(|peer| peer.misses == 0).map(|peer| peer.node).collect()
    }

    pub fn tagged(&mut self, tag: u64) -> Option<&mut Demand> {
        self.0.iter_mut().find(|demand| demand.tag == tag)
    }

    pub fn of(&mut self, requirement: &Option<Requirement>) -> Option<&mut Demand> {
        self.0.iter_mut().find(|demand| demand.requirement == *requirement)
    }

    pub fn searched_since(&mut self, since: Time) -> impl Iterator<Item = &mut Demand> {
        self.0.iter_mut().filter(move |demand| demand.searched_at >= since)
    }
}

impl Demand {
    fn new(query: &Query) -> Self {
        Self {
            requirement: query.requirement.clone(),
            ttl: query.ttl,
            tag: query.tag,
            searched_at: Time::ZERO,
            misses: 0,
            sounded: None,
            direct: Vec::new(),
        }
    }

    pub fn direct(&self) -> impl Iterator<Item = NodeId> {
        self.direct.iter().map(|peer| peer.node)
    }

    pub fn is_direct(&self, node: NodeId) -> bool {
        self.direct().any(|direct| direct == node)
    }

    pub fn best(&self) -> Option<NodeId> {
        self.direct.iter().min_by_key(|peer| peer.misses).map(|peer| peer.node)
    }

    pub fn has_weak_peer(&self) -> bool {
        self.direct.iter().any(|peer| peer.misses >= WEAK)
    }

    /// Gives the places of peers that are gone to the best of the peer list.
    fn fill(&mut self, local: &Local, membership: &Membership) {
        self.direct.retain(|peer| membership.peers.get(peer.node).is_some_and(Peer::is_sound));
        self.direct.truncate(places(local));
        if self.direct.len() < places(local) {
            let others = ranked(local, membership).into_iter().map(|peer| peer.card.id);
            let best: Vec<NodeId> = others.filter(|node| !self.is_direct(*node)).collect();
            let best = best.into_iter().take(places(local) - self.direct.len());
            self.direct.extend(best.map(|node| DirectPeer { node, misses: UNPROVEN }));
        }
    }

    /// Credits the direct peer that a hit came through, and makes its seller one if there is a weak peer to drop.
    pub fn hit(&mut self, local: &Local, membership: &mut Membership, hit: &Hit) {
        (self.misses, self.sounded) = (0, None);
        let seller = &hit.site.site.card;
        let remembers = local.settings.tuning.remember_path;
        // What only a wider flood finds through a peer is of no use to a steered one.
        if hit.path.len() <= self.ttl.into() {
            let first_hop = first_hop(hit);
            if !remembers {
                self.promote(first_hop);
            }
            self.credit(first_hop);
        }
        if remembers && self.promote(seller.id) {
            membership.peers.hear_of(local, seller);
            membership.peers.count(local, seller.id, 1.0, 1.0, 1.0);
        }
        self.credit(seller.id);
    }

    fn credit(&mut self, node: NodeId) {
        self.direct.iter_mut().filter(|peer| peer.node == node).for_each(|peer| peer.misses = 0);
    }

    /// Gives `node` the place of the weakest direct peer, if any is weak. Returns whether it did.
    pub fn promote(&mut self, node: NodeId) -> bool {
        self.replace(WEAK, DirectPeer { node, misses: UNPROVEN })
    }

    /// The same for a node that says it meets the requirement, which also beats a peer that is yet to be tried.
    pub fn adopt(&mut self, node: NodeId) -> bool {
        self.replace(UNPROVEN, DirectPeer { node, misses: 0 })
    }

    fn replace(&mut self, least_misses: u32, new: DirectPeer) -> bool {
        if self.is_direct(new.node) {
            return false;
        }
        let weakest = self.direct.iter_mut().max_by_key(|peer| peer.misses);
        weakest.filter(|peer| peer.misses >= least_misses).map(|peer| *peer = new).is_some()
    }

    /// Trades the weak peers for random ones, so that the next search covers new ground.
    pub fn scatter(&mut self, local: &mut Local, membership: &Membership) {
        let others = membership.peers.iter().filter(|peer| peer.is_sound() && !self.is_direct(peer.card.id));
        for peer in others.sample(&mut local.rng, self.direct.len()) {
            self.promote(peer.card.id);
        }
    }
}

/// The peer that this node sent the hit's query to.
pub(super) fn first_hop(hit: &Hit) -> NodeId {
    hit.path.get(1).copied().unwrap_or(hit.site.seller())
}
