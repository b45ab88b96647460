//! Undertow: when its searches keep missing, a node sounds the rings beyond them for a seller.

use std::collections::VecDeque;

use potluck_proto::message::discovery::{EvolutionMessage, Marco};
use potluck_proto::{Card, NodeId, Requirement, limits};
use rand::RngExt;

use super::demand::{Demand, Demands, Sounded};
use crate::local::Local;
use crate::membership::Membership;
use crate::own_site::{OwnSite, matching};

/// The Marcos that a node remembers having passed on.
const SEEN: usize = 16;
/// A sounding costs several searches, so a requirement that was asked for only once gets none.
const MISSES_BEFORE_SOUNDING: u32 = 2;
/// A seller may appear at any time, so soundings never stop for good.
const MOST_MISSES_BETWEEN_SOUNDINGS: u32 = 64;

#[derive(Default)]
pub(super) struct Undertow {
    sounding: Option<Sounding>,
    seen: VecDeque<u64>,
}

struct Sounding {
    id: u64,
    requirement: Option<Requirement>,
}

impl Undertow {
    /// Sends a Marco through each direct peer of a demand that goes unmet. It goes further than the searches do,
    /// or it would find only what they find.
    pub fn sound<'a>(
        &mut self,
        local: &mut Local,
        membership: &Membership,
        mut demands: impl Iterator<Item = &'a mut Demand>,
    ) {
        let Some(demand) = demands.find(|demand| is_due(demand)) else { return };
        let last_ring = demand.sounded.map_or(demand.ttl, |sounded| sounded.ring);
        let (id, hops) = (local.rng.random(), last_ring.saturating_add(1).min(limits::MARCO_HOPS));
        demand.sounded = Some(Sounded { ring: hops, misses: demand.misses });
        self.sounding = Some(Sounding { id, requirement: demand.requirement.clone() });
        for peer in demand.direct().filter_map(|node| membership.peers.get(node)) {
            let (via, requirements) = (peer.card.id, vec![demand.requirement.clone()]);
            let marco = Marco { id, origin: local.card.clone(), via, hops, requirements };
            local.learn(&peer.card);
            local.send_evolution(via, EvolutionMessage::Marco(marco));
        }
        demand.scatter(local, membership);
    }

    pub fn marco(
        &mut self,
        local: &mut Local,
        site: &OwnSite,
        marco: Marco,
        onward: impl FnOnce(&mut Local) -> Vec<NodeId>,
    ) {
        let is_valid = (1..=limits::MARCO_HOPS).contains(&marco.hops)
            && marco.requirements.len() <= limits::MARCO_REQUIREMENTS
            && marco.origin.is_within_limits();
        if !is_valid || marco.origin.id == local.id() || self.seen.contains(&marco.id) {
            return;
        }
        self.seen.push_front(marco.id);
        self.seen.truncate(SEEN);
        if marco.hops > 1 {
            for peer in onward(local) {
                local.send_evolution(
                    peer,
                    EvolutionMessage::Marco(Marco { hops: marco.hops - 1, ..marco.clone() }),
                );
            }
        }
        // Nodes on the way answer too, since a Marco need not take the way that the searches did.
        let meets = |requirement: &&Option<Requirement>| {
            matching(site.machines(), requirement.as_ref()).next().is_some()
        };
        let matches = marco.requirements.iter().filter(meets).count() as u8;
        // A Polo needs a connection of its own, and nearly all of them would say no.
        if matches == 0 {
            return;
        }
        local.learn(&marco.origin);
        local.send_evolution(
            marco.origin.id,
            EvolutionMessage::Polo { id: marco.id, via: marco.via, card: local.card.clone(), matches },
        );
    }

    /// A node says that it meets what was sounded for.
    pub fn polo(
        &self,
        local: &Local,
        membership: &mut Membership,
        demands: &mut Demands,
        id: u64,
        card: &Card,
    ) {
        let sounding = self.sounding.as_ref().filter(|sounding| sounding.id == id && card.is_within_limits());
        let demand = sounding.and_then(|sounding| demands.of(&sounding.requirement));
        if demand.is_some_and(|demand| demand.adopt(card.id)) {
            membership.peers.meet(local, card);
        }
    }
}

/// The wait doubles with each sounding, so that what nobody sells costs less and less.
fn is_due(demand: &Demand) -> bool {
    let earlier = demand.sounded.map_or(0, |sounded| sounded.misses);
    demand.misses - earlier >= earlier.clamp(MISSES_BEFORE_SOUNDING, MOST_MISSES_BETWEEN_SOUNDINGS)
}
