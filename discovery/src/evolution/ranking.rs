//! The order of the peer list, and how much of it a steered query uses.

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

/// How many of a steered query's targets are chosen on merit.
pub(super) fn places(local: &Local) -> usize {
    local.settings.tuning.n_to_attempt.saturating_sub(local.settings.tuning.random_links.max(1))
}
