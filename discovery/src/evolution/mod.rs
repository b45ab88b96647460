//! Steers a job's first flood toward the peers that have led to sales, after Padala and Frank.
//!
//! Evolution picks where steered queries go and never touches the links, so it cannot split the grid. A steered
//! query also takes some random links, and a search that finds too little floods them all, so a newcomer is found.

mod demand;
mod plum;
mod ranking;
mod undertow;
mod wave;

use potluck_proto::message::discovery::{EvolutionMessage, Hit, Manner, Query, Rated};
use potluck_proto::settings::Evolution as Kind;
use potluck_proto::{NodeId, Time, limits};
use rand::seq::IteratorRandom;

use self::demand::{Demands, first_hop};
use self::ranking::{places, ranked, shuffle_equals};
use self::undertow::Undertow;
use self::wave::Wave;
use crate::local::Local;
use crate::membership::{Membership, Peer};
use crate::own_site::OwnSite;

/// In a grid this small, a plain flood is cheap and finds everyone at once.
const LARGEST_UNSTEERED_GRID: usize = 32;

#[derive(Default)]
pub(crate) struct Evolution {
    /// Wave's and Undertow's direct peers. PLUM's are whichever rate best at the moment.
    demands: Demands,
    /// Those whose peer lists are awaited.
    asked: Vec<NodeId>,
    wave: Wave,
    undertow: Undertow,
    /// Set by a search, so that an idle node spends nothing.
    step_at: Option<Time>,
    stepped_at: Time,
    decayed_at: Time,
}

impl Evolution {
    pub fn new(now: Time) -> Self {
        Self { decayed_at: now, ..Self::default() }
    }

    pub fn steers(local: &Local) -> bool {
        local.settings.evolution != Kind::None && local.population > LARGEST_UNSTEERED_GRID
    }

    /// Where a query goes from here. Its path already ends with this node.
    pub fn route(&mut self, local: &mut Local, membership: &mut Membership, query: &Query) -> Vec<NodeId> {
        let targets = if query.steered && local.settings.evolution != Kind::None {
            let best = self.best_for(local, membership, query);
            steer(local, membership, best, &query.path)
        } else {
            membership.flood_targets(local).into_iter().filter(|node| !query.path.contains(node)).collect()
        };
        self.note_sent(local, membership, query, &targets);
        targets
    }

    /// Counts a trial for each target. Only a job's search can end in a sale, and only PLUM hears of others' sales.
    pub fn note_sent(
        &mut self,
        local: &mut Local,
        membership: &mut Membership,
        query: &Query,
        targets: &[NodeId],
    ) {
        let is_own = query.path.len() == 1;
        if query.manner == Manner::Echoed || !(is_own || local.settings.evolution == Kind::Plum) {
            return;
        }
        self.decay(local, membership);
        targets.iter().for_each(|target| membership.peers.try_out(local, *target));
        if is_own && query.steered {
            self.step_at =
                self.step_at.or_else(|| Some(local.after_about(local.settings.tuning.query_period)));
        }
    }

    fn decay(&mut self, local: &Local, membership: &mut Membership) {
        let tuning = &local.settings.tuning;
        let periods = (local.now - self.decayed_at).div_duration_f64(tuning.decay_period);
        if periods >= 1.0 {
            membership.peers.decay((1.0 - tuning.decay_fraction).powf(periods) as f32);
            self.decayed_at = local.now;
        }
    }

    /// The peers that a steered query goes to on merit.
    fn best_for(&mut self, local: &Local, membership: &Membership, query: &Query) -> Vec<NodeId> {
        if local.settings.evolution == Kind::Plum {
            let peers = ranked(local, membership).into_iter().map(|peer| peer.card.id);
            peers.filter(|node| !query.path.contains(node)).take(places(local)).collect()
        } else if query.path.len() == 1 {
            self.demands.search(local, membership, query)
        } else {
            self.demands.proven(local, &query.requirement)
        }
    }

    /// A job's search has had an offer.
    pub fn offered(&mut self, local: &Local, membership: &mut Membership, hit: &Hit) {
        match local.settings.evolution {
            Kind::Wave | Kind::Undertow => {
                membership.peers.hit(local, first_hop(hit));
                if let Some(demand) = self.demands.tagged(hit.tag) {
                    demand.hit(local, membership, hit);
                }
            }
            _ => plum::remember(local, membership, [&hit.site.site.card].into_iter().chain(&hit.trail)),
        }
    }

    pub fn sold(
        &mut self,
        local: &mut Local,
        membership: &mut Membership,
        seller: NodeId,
        mut path: Vec<NodeId>,
    ) {
        path.push(seller);
        match local.settings.evolution {
            Kind::Plum => plum::sold(local, membership, path),
            Kind::None => membership.peers.count(local, path[0], 1.0, 1.0, 0.0),
            Kind::Wave | Kind::Undertow => {}
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.step_at
    }

    pub fn tick(&mut self, local: &mut Local, membership: &Membership) {
        if self.step_at.take_if(|at| *at <= local.now).is_none() {
            return;
        }
        let demands = self.demands.searched_since(std::mem::replace(&mut self.stepped_at, local.now));
        self.asked = match local.settings.evolution {
            Kind::Plum => {
                let best = ranked(local, membership).into_iter().map(|peer| peer.card.id);
                best.take(local.settings.tuning.n_to_query).collect()
            }
            Kind::Wave => self.wave.whom_to_ask(demands).into_iter().collect(),
            Kind::Undertow => return self.undertow.sound(local, membership, demands),
            Kind::None => Vec::new(),
        };
        for peer in self.asked.iter().filter_map(|node| membership.peers.get(*node)) {
            local.learn(&peer.card);
            local.send_evolution(
                peer.card.id,
                EvolutionMessage::AskPeers(local.is_peer().then(|| local.card.clone())),
            );
        }
    }

    pub fn receive(
        &mut self,
        local: &mut Local,
        membership: &mut Membership,
        site: &OwnSite,
        from: NodeId,
        message: EvolutionMessage,
    ) {
        match message {
            EvolutionMessage::Peers(hearsay) => self.hearsay(local, membership, from, hearsay),
            EvolutionMessage::Polo { id, card, matches: 1.., .. } if card.id == from => {
                self.undertow.polo(local, membership, &mut self.demands, id, &card);
            }
            _ if !local.is_peer() => {}
            EvolutionMessage::AskPeers(card) => {
                let mut best = ranked(local, membership);
                best.retain(|peer| peer.card.id != from);
                if local.settings.evolution == Kind::Wave {
                    shuffle_equals(local, &mut best);
                }
                let count = local.settings.tuning.n_to_return.min(limits::NEIGHBOURS);
                local.send_evolution(
                    from,
                    EvolutionMessage::Peers(best.into_iter().take(count).map(Peer::rated).collect()),
                );
                if let Some(card) = card.filter(|card| card.id == from && card.is_within_limits()) {
                    membership.peers.meet(local, &card);
                }
            }
            EvolutionMessage::Sale { ahead, trail } if local.settings.evolution == Kind::Plum => {
                plum::report(local, membership, ahead, trail);
            }
            EvolutionMessage::Marco(marco) => {
                let behind = [marco.origin.id, from];
                let proven = marco.requirements.first().map(|wanted| self.demands.proven(local, wanted));
                let onward =
                    |local: &mut Local| steer(local, membership, proven.unwrap_or_default(), &behind);
                self.undertow.marco(local, site, marco, onward);
            }
            EvolutionMessage::Sale { .. } | EvolutionMessage::Polo { .. } => {}
        }
    }

    fn hearsay(
        &mut self,
        local: &mut Local,
        membership: &mut Membership,
        from: NodeId,
        mut hearsay: Vec<Rated>,
    ) {
        let Some(place) = self.asked.iter().position(|node| *node == from) else { return };
        self.asked.swap_remove(place);
        hearsay.truncate(limits::NEIGHBOURS);
        hearsay.retain(|Rated { card, successes, trials }| {
            card.is_within_limits()
                && card.id != from
                && trials.is_finite()
                && (0.0..=*trials).contains(successes)
        });
        if local.settings.evolution == Kind::Plum {
            plum::blend(local, membership, hearsay);
        } else {
            self.wave.hear(local, membership, &mut self.demands, &hearsay);
        }
    }
}

/// Those of the `best` peers that answer, then random neighbours, none of them on `path`.
fn steer(local: &mut Local, membership: &Membership, best: Vec<NodeId>, path: &[NodeId]) -> Vec<NodeId> {
    let mut targets = Vec::new();
    let best = best.into_iter().filter(|node| !path.contains(node));
    for peer in best.filter_map(|node| membership.peers.get(node)).filter(|peer| peer.is_sound()) {
        if !membership.links.is_neighbour(peer.card.id) {
            local.learn(&peer.card);
        }
        targets.push(peer.card.id);
    }
    let missing = local.settings.tuning.n_to_attempt.saturating_sub(targets.len()).max(1);
    let others = membership.links.neighbours().map(|card| card.id);
    let random =
        others.filter(|node| !path.contains(node) && !targets.contains(node)).sample(&mut local.rng, missing);
    targets.extend(random);
    targets
}
