//! Wave: a node replaces its weakest direct peer with one that its best direct peer names.

use potluck_proto::message::discovery::Rated;
use potluck_proto::{NodeId, Requirement};
use rand::seq::IteratorRandom;

use super::demand::{Demand, Demands};
use crate::local::Local;
use crate::membership::Membership;

#[derive(Default)]
pub(super) struct Wave {
    /// The requirement that the awaited peer list is for.
    asked_for: Option<Requirement>,
}

impl Wave {
    /// The best direct peer of the demand that has gone unmet for longest, among those with a peer to drop.
    pub fn whom_to_ask<'a>(&mut self, demands: impl Iterator<Item = &'a mut Demand>) -> Option<NodeId> {
        let demand = demands.filter(|demand| demand.has_weak_peer()).max_by_key(|demand| demand.misses)?;
        self.asked_for.clone_from(&demand.requirement);
        demand.best()
    }

    pub fn hear(
        &self,
        local: &mut Local,
        membership: &mut Membership,
        demands: &mut Demands,
        peers: &[Rated],
    ) {
        let Some(demand) = demands.of(&self.asked_for) else { return };
        let strangers =
            peers.iter().filter(|peer| peer.card.id != local.card.id && !demand.is_direct(peer.card.id));
        if let Some(peer) = strangers.choose(&mut local.rng)
            && demand.promote(peer.card.id)
        {
            membership.peers.hear_of(local, &peer.card);
        }
    }
}
