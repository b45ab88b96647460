//! Steers a job's first flood toward the peers that have led to sales, after Padala and Frank.
//!
//! Evolution picks where steered queries go and never touches the links, so it cannot split the grid. A steered
//! query also takes some random links, and a search that finds too little floods them all, so a newcomer is found.

mod plum;
mod undertow;

use potluck_proto::message::discovery::{EvolutionMessage, Hit, Manner, Query, Rated};
use potluck_proto::settings::Evolution as Kind;
use potluck_proto::{Card, NodeId, Time, limits};
use rand::seq::IteratorRandom;

use self::undertow::Undertow;
use crate::local::Local;
use crate::membership::{Membership, Peer};
use crate::own_site::OwnSite;

/// In a grid this small, a plain flood is cheap and finds everyone at once.
const LARGEST_UNSTEERED_GRID: usize = 32;
/// Wave and Undertow keep a direct peer through which this share of searches succeed.
const GOOD_ENOUGH: f32 = 0.5;
/// And they judge none on fewer trials than this.
const FAIR_TRIALS: f32 = 1.5;
/// How many times better an indirect peer must be for Undertow to take it.
const DRASTICALLY: f32 = 2.0;

#[derive(Default)]
pub(crate) struct Evolution {
    /// Wave's and Undertow's direct peers. PLUM's are whichever rate best at the moment.
    direct: Vec<NodeId>,
    /// Those whose peer lists are awaited.
    asked: Vec<NodeId>,
    undertow: Undertow,
    /// Set by a search, so that an idle node spends nothing.
    step_at: Option<Time>,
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
            self.steer(local, membership, &query.path)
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
            self.undertow.note_search(query.requirement.clone(), query.ttl);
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

    /// The best peers, then random neighbours, none of them on `path`.
    fn steer(&mut self, local: &mut Local, membership: &Membership, path: &[NodeId]) -> Vec<NodeId> {
        let mut targets = if local.settings.evolution == Kind::Plum {
            let peers = ranked(local, membership).into_iter().map(|peer| peer.card.id);
            peers.filter(|node| !path.contains(node)).take(places(local)).collect()
        } else {
            self.fill_direct(local, membership);
            self.direct.iter().copied().filter(|node| !path.contains(node)).collect::<Vec<_>>()
        };
        for peer in targets.iter().filter(|node| !membership.links.is_neighbour(**node)) {
            membership.peers.get(*peer).into_iter().for_each(|peer| local.learn(&peer.card));
        }
        let missing = local.settings.tuning.n_to_attempt.saturating_sub(targets.len()).max(1);
        let others = membership.links.neighbours().map(|card| card.id);
        let random = others
            .filter(|node| !path.contains(node) && !targets.contains(node))
            .sample(&mut local.rng, missing);
        targets.extend(random);
        targets
    }

    fn fill_direct(&mut self, local: &Local, membership: &Membership) {
        self.direct.retain(|node| membership.peers.get(*node).is_some_and(Peer::is_sound));
        self.direct.truncate(places(local));
        if self.direct.len() < places(local) {
            let others = ranked(local, membership).into_iter().map(|peer| peer.card.id);
            let best: Vec<NodeId> = others.filter(|node| !self.direct.contains(node)).collect();
            self.direct.extend(best.into_iter().take(places(local) - self.direct.len()));
        }
    }

    /// A job's search has had an offer.
    pub fn offered(&mut self, local: &Local, membership: &mut Membership, hit: &Hit) {
        match local.settings.evolution {
            Kind::Wave | Kind::Undertow => {
                membership.peers.hit(local, hit.path.get(1).copied().unwrap_or(hit.site.seller()))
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
        let has_weak_peer = self.weakest(membership).is_some();
        let best = ranked(local, membership).into_iter().map(|peer| peer.card.id);
        self.asked = match local.settings.evolution {
            Kind::Plum => best.take(local.settings.tuning.n_to_query).collect(),
            Kind::Wave if has_weak_peer => best.filter(|node| self.direct.contains(node)).take(1).collect(),
            Kind::Undertow if has_weak_peer => {
                let direct = self.steer(local, membership, &[]);
                return self.undertow.sound(local, &direct);
            }
            _ => Vec::new(),
        };
        for peer in self.asked.iter().filter_map(|node| membership.peers.get(*node)) {
            local.learn(&peer.card);
            local.send_evolution(
                peer.card.id,
                EvolutionMessage::AskPeers(local.is_peer().then(|| local.card.clone())),
            );
        }
    }

    /// The place and success ratio of the direct peer to drop first, if any deserves it.
    fn weakest(&self, membership: &Membership) -> Option<(usize, f32)> {
        let peers = self
            .direct
            .iter()
            .enumerate()
            .filter_map(|(place, node)| Some((place, membership.peers.get(*node)?)));
        let judged = peers.filter(|(_, peer)| peer.trials >= FAIR_TRIALS);
        let weak = judged
            .map(|(place, peer)| (place, peer.successes / peer.trials))
            .filter(|(_, ratio)| *ratio < GOOD_ENOUGH);
        let reach = |place: usize| self.undertow.reach(self.direct[place]);
        weak.min_by(|a, b| a.1.total_cmp(&b.1).then(reach(a.0).cmp(&reach(b.0))))
    }

    /// Makes `card` a direct peer with a clean record, in place of the weakest.
    fn promote(&mut self, local: &Local, membership: &mut Membership, card: &Card) {
        if let Some((place, _)) =
            self.weakest(membership).filter(|_| card.id != local.id() && !self.direct.contains(&card.id))
        {
            membership.peers.hear_of(local, card);
            membership.peers.count(local, card.id, 0.0, 0.0, 0.0);
            self.direct[place] = card.id;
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
            EvolutionMessage::Polo { id, via, card, matches } if card.id == from => {
                let share = self.undertow.polo(id, via, &card, matches);
                if share
                    .zip(self.weakest(membership))
                    .is_some_and(|(share, (_, ratio))| share > DRASTICALLY * ratio)
                    && !self.direct.contains(&from)
                {
                    self.undertow.note_find();
                    self.promote(local, membership, &card);
                }
            }
            _ if !local.is_peer() => {}
            EvolutionMessage::AskPeers(card) => {
                let mut best = ranked(local, membership);
                best.retain(|peer| peer.card.id != from);
                best.sort_by_key(|peer| !self.direct.contains(&peer.card.id));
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
                let (mut undertow, behind) = (std::mem::take(&mut self.undertow), [marco.origin.id, from]);
                undertow.marco(local, site, marco, |local| self.steer(local, membership, &behind));
                self.undertow = undertow;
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
            return plum::blend(local, membership, hearsay);
        }
        let strangers = hearsay
            .iter()
            .filter(|peer| peer.card.id != local.card.id && !self.direct.contains(&peer.card.id));
        if let Some(peer) = strangers.choose(&mut local.rng) {
            self.promote(local, membership, &peer.card);
        }
    }
}

/// The peers that answer, best first, and neighbours first among equals.
fn ranked<'a>(local: &Local, membership: &'a Membership) -> Vec<&'a Peer> {
    let mut peers: Vec<&Peer> = membership.peers.iter().filter(|peer| peer.is_sound()).collect();
    // A rating is never negative, so its bits sort as it does.
    peers.sort_by_cached_key(|peer| {
        std::cmp::Reverse((peer.rating(local).to_bits(), membership.links.is_neighbour(peer.card.id)))
    });
    peers
}

/// How many of a steered query's targets are chosen on merit.
fn places(local: &Local) -> usize {
    local.settings.tuning.n_to_attempt.saturating_sub(local.settings.tuning.random_links.max(1))
}
