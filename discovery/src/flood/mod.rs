//! Carries queries from neighbour to neighbour and hits back the same way, after Mastroianni, Talia and Verta.

mod echoes;
mod hop;
mod seen;
mod watches;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Echo, Hit, Manner, Query, Tally};
use potluck_proto::{NodeId, Time, limits};

use self::echoes::{Echoes, Open};
use self::hop::{answer, onward};
use self::seen::{Seen, Sighting};
use self::watches::Watches;
use crate::local::Local;

use crate::own_site::{OwnSite, label_names, terms};

#[derive(Default)]
pub(crate) struct Flood {
    seen: Seen,
    echoes: Echoes,
    watches: Watches,
}

/// The TTL with the most hits for each message in a grid of this size, as Mastroianni et al. measured it.
pub(crate) fn ttl_for(population: usize) -> u8 {
    match population {
        0..400 => 3,
        400..=2000 => 4,
        2001..=5000 => 5,
        5001..=20_000 => 6,
        _ => 7,
    }
}

impl Flood {
    /// Sends this node's own query.
    pub fn launch(&mut self, local: &mut Local, query: &Query, targets: Vec<NodeId>) {
        let tally = Tally { messages: send(local, query, &targets), ..Tally::default() };
        if query.manner == Manner::Echoed {
            let Query { id, tag, ttl, .. } = *query;
            self.echoes.open(local, Open { id, tag, ttl: ttl + 1, parent: None, awaited: targets, tally });
        }
    }

    /// This node's own echoed floods that have ended since the last call, by tag.
    pub fn take_ended(&mut self) -> Vec<(u64, Tally)> {
        std::mem::take(&mut self.echoes.ended)
    }

    /// `route` names the nodes to forward a query to.
    pub fn query(
        &mut self,
        local: &mut Local,
        site: &mut OwnSite,
        from: NodeId,
        mut query: Query,
        route: impl FnOnce(&mut Local, &Query) -> Vec<NodeId>,
    ) {
        query.reply_to.take_if(|card| query.path.first() != Some(&card.id) || !card.is_within_limits());

        if query.ttl == 0 || query.path.last() != Some(&from) || !is_path(&query.path) {
            return;
        }
        let (id, asked_ttl) = (query.id, query.ttl);
        query.ttl = query.ttl.min(limits::TTL + 1 - query.path.len() as u8);
        let takes_part = local.is_peer() && !query.path.contains(&local.id());
        let sighting = if takes_part { self.seen.note(id, query.ttl, from) } else { Sighting::Redundant };
        match (sighting, query.manner) {
            (Sighting::Redundant, Manner::Echoed) => {
                return echoes::echo(local, from, id, asked_ttl, Tally::default());
            }
            (Sighting::Redundant | Sighting::Repeated, _) => return,
            (Sighting::First | Sighting::Better, _) => {}
        }

        let mut tally = Tally::default();
        let offered = terms(site.machines(), query.requirement.as_ref());
        if sighting == Sighting::First && offered.is_some() {
            answer(local, site, &query);
            (tally.hits, tally.messages) = (1, query.path.len() as u32);
        }
        let mut targets = Vec::new();
        let stops_here = query.steered && offered.is_some() && !local.settings.tuning.also_forward;
        if query.ttl > 1 && !stops_here {
            let onward = onward(local, &query);
            targets = route(local, &onward);
            tally.messages += send(local, &onward, &targets);
        }

        match query.manner {
            Manner::Standing(lease) => self.watches.keep(local.now, query, local.lease_end(lease), offered),
            Manner::Echoed => {
                if query.requirement.is_some_and(|requirement| !requirement.labels().is_empty()) {
                    echoes::add_labels(&mut tally, label_names(site.machines()).cloned());
                }
                let open =
                    Open { id, tag: query.tag, ttl: query.ttl, parent: Some(from), awaited: targets, tally };
                self.echoes.open(local, open);
            }
        }
    }

    /// Stops waiting for the echoes of this node's own queries with this tag.
    pub fn abandon(&mut self, tag: u64) {
        self.echoes.abandon(tag);
    }

    pub fn echo(&mut self, local: &mut Local, from: NodeId, echo: Echo) {
        self.echoes.receive(local, from, echo);
    }

    pub fn lost(&mut self, local: &mut Local, node: NodeId) {
        self.echoes.lost(local, node);
    }

    pub fn greet(&self, local: &mut Local, newcomer: NodeId) {
        self.watches.pass_to(local, newcomer);
    }

    pub fn site_changed(&mut self, now: Time, has_new_terms: impl FnOnce() -> bool) {
        self.watches.site_changed(now, has_new_terms);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.watches.next_deadline()
    }

    pub fn tick(&mut self, local: &mut Local, site: &mut OwnSite) {
        self.watches.tick(local, site);
    }
}

/// Passes a hit one hop back, or returns it if this node is its buyer.
pub(crate) fn retrace(local: &mut Local, from: NodeId, mut hit: Hit) -> Option<Hit> {
    let place = hit.path.iter().position(|node| *node == local.id())?;
    let seller = hit.site.seller();
    let is_in_turn = from == seller || hit.path.get(place + 1) == Some(&from);
    if !is_in_turn || !is_path(&hit.path) || hit.path.contains(&seller) || !hit.site.is_within_limits() {
        return None;
    }
    hit.trail.truncate(limits::REMEMBERED_HOPS);
    hit.trail.retain(|card| hit.path.contains(&card.id) && card.is_within_limits());
    let Some(previous) = place.checked_sub(1) else { return Some(hit) };
    if hit.path.len() - place < local.settings.tuning.n_to_remember {
        hit.trail.push(local.card.clone());
    }

    local.send(hit.path[previous], DiscoveryMessage::Hit(hit));
    None
}

/// Whether a query could have come this way: not too far, and through no node twice.
pub(crate) fn is_path(path: &[NodeId]) -> bool {
    (1..=limits::TTL.into()).contains(&path.len())
        && path.iter().enumerate().all(|(place, node)| !path[..place].contains(node))
}

fn send(local: &mut Local, query: &Query, targets: &[NodeId]) -> u32 {
    for target in targets {
        local.send(*target, DiscoveryMessage::Query(query.clone()));
    }
    targets.len() as u32
}
