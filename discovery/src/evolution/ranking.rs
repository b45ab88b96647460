//! The order of the peer list, and how much of it a steered query uses.

use rand::seq::SliceRandom;

use crate::local::Local;
use crate::membership::{Membership, Peer};

/// The peers that answer, best first, and neighbours first among equals.
pub(super) fn ranked<'a>(local: &Local, membership: &'a Membership) -> Vec<&'a Peer> {
    let mut peers: Vec<&Peer> = membership.peers.iter().filter(|peer| peer.is_sound()).collect();
    // A rating is never negative, so its bits sort as it does.
    peers.sort_by_cached_key(|peer| {
        std::cmp::Reverse((peer.rating(local).to_bits(), membership.links.is_neighbour(peer.card.id)))
    });
    peers
}

/// Equals are otherwise in the order of their ids, and going from list to list would circle among the lowest.
pub(super) fn shuffle_equals(local: &mut Local, peers: &mut [&Peer]) {
    peers.shuffle(&mut local.rng);
    peers.sort_by(|a, b| b.rating(local).total_cmp(&a.rating(local)));
}

/// How many of a steered query's targets are chosen on merit.
pub(super) fn places(local: &Local) -> usize {
    local.settings.tuning.n_to_attempt.saturating_sub(local.settings.tuning.random_links.max(1))
}
