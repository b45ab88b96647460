//! PLUM: a node rates its peers by the sales that they lead to, and trades ratings with the best of them.

use potluck_proto::message::discovery::{EvolutionMessage, Rated};
use potluck_proto::settings::Evolution;
use potluck_proto::{Card, NodeId, limits};

use crate::flood::is_path;
use crate::local::Local;
use crate::membership::Membership;

/// Blends another node's counts into the peer list.
pub(super) fn blend(local: &Local, membership: &mut Membership, hearsay: Vec<Rated>) {
    let tuning = &local.settings.tuning;
    for Rated { card, successes, trials } in hearsay {
        let weight = tuning.hearsay_penalty as f32 * (limits::HEARSAY_TRIALS / trials).min(1.0);
        membership.peers.hear_of(local, &card);
        membership.peers.count(
            local,
            card.id,
            1.0 - tuning.hearsay_factor as f32,
            successes * weight,
            trials * weight,
        );
    }
}

/// Lists the last nodes on the way to a seller, so that the next query can start there.
pub(super) fn remember<'a>(
    local: &Local,
    membership: &mut Membership,
    from_seller_back: impl Iterator<Item = &'a Card>,
) {
    let tuning = &local.settings.tuning;
    if local.settings.evolution == Evolution::Plum && tuning.remember_path {
        for card in from_seller_back.take(tuning.n_to_remember) {
            membership.peers.hear_of(local, card);
            membership.peers.count(local, card.id, 1.0, 1.0, 1.0);
        }
    }
}

/// This node's own sale: `path` runs from its first hop to the seller.
pub(super) fn sold(local: &mut Local, membership: &mut Membership, path: Vec<NodeId>) {
    let last = path.iter().rev().take(local.settings.tuning.n_to_remember.min(limits::REMEMBERED_HOPS));
    let trail = last.filter_map(|node| Some(membership.peers.get(*node)?.card.clone())).collect();
    report(local, membership, path, trail);
}

/// Credits the next node on a sale's path, and passes the report to it.
pub(super) fn report(
    local: &mut Local,
    membership: &mut Membership,
    ahead: Vec<NodeId>,
    mut trail: Vec<Card>,
) {
    if !is_path(&ahead) || ahead.contains(&local.id()) {
        return;
    }
    trail.truncate(limits::REMEMBERED_HOPS);
    trail.retain(|card| ahead.contains(&card.id) && card.is_within_limits());
    let next = ahead[0];
    if let Some(card) = membership.links.card(next) {
        membership.peers.hear_of(local, card);
    }
    membership.peers.count(local, next, 1.0, 1.0, 0.0);
    remember(local, membership, trail.iter().filter(|card| card.id != next));
    if let Some(peer) = membership.peers.get(next).filter(|_| ahead.len() > 1) {
        local.learn(&peer.card);
        local.send_evolution(next, EvolutionMessage::Sale { ahead: ahead[1..].into(), trail });
    }
}
