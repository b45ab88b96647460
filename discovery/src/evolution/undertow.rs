//! Undertow: a node sounds the rings of peers beyond its direct ones, for one that serves it far better.

use std::collections::{BTreeMap, VecDeque};

use potluck_proto::message::discovery::{EvolutionMessage, Marco};
use potluck_proto::{Card, NodeId, Requirement, limits};
use rand::RngExt;

use crate::local::Local;
use crate::own_site::{OwnSite, matching};

/// The Marcos that a node remembers having passed on.
const SEEN: usize = 16;
const LONGEST_REST: u8 = 16;

#[derive(Default)]
pub(super) struct Undertow {
    /// What this node has lately searched for.
    demand: VecDeque<Option<Requirement>>,
    /// As far as its searches go.
    farthest: u8,
    sounding: Option<Sounding>,
    seen: VecDeque<u64>,
    /// Soundings since the last that found a better peer, and the steps to sit out because of them.
    fruitless: u8,
    rest: u8,
}

struct Sounding {
    id: u64,
    hops: u8,
    asked: usize,
    /// How many nodes answered through each direct peer.
    reach: BTreeMap<NodeId, u32>,
}

impl Undertow {
    pub fn note_search(&mut self, requirement: Option<Requirement>, ttl: u8) {
        self.demand.push_front(requirement);
        self.demand.truncate(limits::MARCO_REQUIREMENTS);
        self.farthest = ttl.min(limits::MARCO_HOPS);
    }

    /// Sounds the next ring through each direct peer. The first ring is the direct peers themselves,
    /// whom every search measures.
    pub fn sound(&mut self, local: &mut Local, direct: &[NodeId]) {
        if self.rest > 0 {
            self.rest -= 1;
            return;
        }
        self.rest = self.fruitless.min(LONGEST_REST);
        self.fruitless = self.fruitless.saturating_add(1);
        let hops = self
            .sounding
            .as_ref()
            .map(|last| last.hops + 1)
            .filter(|hops| *hops <= self.farthest)
            .unwrap_or(2);
        let id = local.rng.random();
        let reach = direct.iter().map(|peer| (*peer, 0)).collect();
        self.sounding = Some(Sounding { id, hops, asked: self.demand.len(), reach });
        for via in direct {
            let requirements = self.demand.iter().cloned().collect();
            local.send_evolution(
                *via,
                EvolutionMessage::Marco(Marco {
                    id,
                    origin: local.card.clone(),
                    via: *via,
                    hops,
                    requirements,
                }),
            );
        }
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
            return;
        }
        let meets = |requirement: &&Option<Requirement>| {
            matching(site.machines(), requirement.as_ref()).next().is_some()
        };
        let matches = marco.requirements.iter().filter(meets).count() as u8;
        local.learn(&marco.origin);
        local.send_evolution(
            marco.origin.id,
            EvolutionMessage::Polo { id: marco.id, via: marco.via, card: local.card.clone(), matches },
        );
    }

    /// Returns the share of this node's searches that the sender would have met.
    pub fn polo(&mut self, id: u64, via: NodeId, card: &Card, matches: u8) -> Option<f32> {
        let sounding =
            self.sounding.as_mut().filter(|sounding| sounding.id == id && card.is_within_limits())?;
        let reach = sounding.reach.get_mut(&via)?;
        *reach = reach.saturating_add(1);
        Some((f32::from(matches) / sounding.asked.max(1) as f32).min(1.0))
    }

    pub fn note_find(&mut self) {
        (self.fruitless, self.rest) = (0, 0);
    }

    pub fn reach(&self, via: NodeId) -> u32 {
        self.sounding.as_ref().and_then(|sounding| sounding.reach.get(&via)).copied().unwrap_or(0)
    }
}
