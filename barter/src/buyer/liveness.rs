//! Knows which sellers are still there. Every heartbeat it polls those that the buyer deals with for what
//! they hold, so one exchange covers lost messages, restarts of either side, and silence.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::message::TradeMessage;
use potluck_proto::{NodeId, Time};

use crate::Output;
use crate::context::{Context, is_due};
use crate::timing::{MISSED_BEATS, RECOVERY};

pub struct Liveness {
    round: u64,
    /// The sellers being dealt with, and how many heartbeats each has left unanswered.
    missed: BTreeMap<NodeId, u32>,
    /// Sellers that may hold attempts from before a restart. No task starts until they have said,
    /// because it might already be running or done.
    unheard: BTreeSet<NodeId>,
    recovery_end: Option<Time>,
}

/// What a closed connection means.
#[derive(Debug, PartialEq, Eq)]
pub enum Disconnection {
    /// Nothing of ours is at that node.
    Stranger,
    /// The connection may have been an idle one, or half of a pair, so the seller is polled.
    InDoubt,
    Gone,
}

impl Liveness {
    pub fn after_start(context: &mut Context) -> Self {
        let dealing = context.ledger.accounts().filter(|account| account.dealing);
        let cards: Vec<_> = dealing.map(|account| account.card.clone()).collect();
        let unheard: BTreeSet<NodeId> = cards.iter().map(|card| card.id).collect();
        for card in cards {
            context.out.push(Output::Learn(card.clone()));
            context.out.send(card.id, TradeMessage::Poll { round: 0 });
        }
        let recovery_end = (!unheard.is_empty()).then(|| context.now + RECOVERY);
        Self { round: 1, missed: unheard.iter().map(|&seller| (seller, 0)).collect(), unheard, recovery_end }
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn is_polling(&self) -> bool {
        !self.missed.is_empty()
    }

    pub fn is_recovering(&self) -> bool {
        self.recovery_end.is_some()
    }

    pub fn has_just_recovered(&mut self, now: Time) -> bool {
        self.recovery_end.take_if(|_| self.unheard.is_empty()).is_some()
            || is_due(&mut self.recovery_end, now)
    }

    pub fn deal_with(&mut self, context: &mut Context, seller: NodeId) {
        if seller != context.me && !self.missed.contains_key(&seller) {
            self.missed.insert(seller, 0);
            context.ledger.edit(seller).dealing = true;
        }
    }

    pub fn sellers(&self) -> impl Iterator<Item = NodeId> {
        self.missed.keys().copied()
    }

    pub fn stop_dealing_with(&mut self, context: &mut Context, seller: NodeId) {
        self.unheard.remove(&seller);
        if self.missed.remove(&seller).is_some() {
            context.ledger.edit(seller).dealing = false;
        }
    }

    pub fn hear_from(&mut self, seller: NodeId) {
        self.missed.entry(seller).and_modify(|missed| *missed = 0);
    }

    /// Returns the round of the poll that a seller's list of attempts answers, if it answers one.
    pub fn take_answer(&mut self, context: &mut Context, seller: NodeId, round: Option<u64>) -> Option<u64> {
        let round = round.filter(|round| *round <= self.round);
        if round.is_some() {
            self.unheard.remove(&seller);
        } else {
            // The seller has not heard from us for a while. A poll brings its results as well.
            context.out.send(seller, TradeMessage::Poll { round: 0 });
        }
        round
    }

    pub fn lose_connection(&mut self, context: &mut Context, seller: NodeId) -> Disconnection {
        let Some(missed) = self.missed.get_mut(&seller) else { return Disconnection::Stranger };
        *missed += MISSED_BEATS / 2;
        if *missed >= MISSED_BEATS {
            self.stop_dealing_with(context, seller);
            return Disconnection::Gone;
        }
        context.out.send(seller, TradeMessage::Poll { round: self.round });
        Disconnection::InDoubt
    }

    /// Begins the next round, and returns the sellers that have been silent for too long.
    pub fn next_round(&mut self, context: &mut Context) -> Vec<NodeId> {
        self.round += 1;
        let silent = self.missed.iter().filter(|(_, missed)| **missed >= MISSED_BEATS);
        let silent: Vec<NodeId> = silent.map(|(&seller, _)| seller).collect();
        silent.iter().for_each(|&seller| self.stop_dealing_with(context, seller));
        silent
    }

    /// Polls the sellers that have something of ours, and stops dealing with the others.
    pub fn poll(&mut self, context: &mut Context, has_something: impl Fn(NodeId) -> bool) {
        let is_awaited = |seller| self.is_recovering() && self.unheard.contains(&seller);
        let idle =
            self.missed.keys().copied().filter(|&seller| !has_something(seller) && !is_awaited(seller));
        for seller in idle.collect::<Vec<_>>() {
            self.stop_dealing_with(context, seller);
        }
        for (&seller, missed) in &mut self.missed {
            *missed += 1;
            context.out.send(seller, TradeMessage::Poll { round: self.round });
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.recovery_end
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buyer::samples::{context, node};

    #[test]
    fn only_the_seller_that_stays_silent_is_given_up() {
        let context = &mut context();
        let mut liveness = Liveness::after_start(context);
        liveness.deal_with(context, node(1));
        liveness.deal_with(context, node(2));
        for _ in 0..MISSED_BEATS {
            assert_eq!(liveness.next_round(context), []);
            liveness.poll(context, |_| true);
            liveness.hear_from(node(1));
        }
        assert_eq!(liveness.next_round(context), [node(2)]);
    }

    #[test]
    fn a_restart_waits_for_the_sellers_that_it_was_dealing_with() {
        let context = &mut context();
        context.ledger.edit(node(1)).dealing = true;
        let mut liveness = Liveness::after_start(context);
        assert_eq!(liveness.take_answer(context, node(1), None), None);
        assert!(!liveness.has_just_recovered(context.now));
        assert_eq!(liveness.take_answer(context, node(1), Some(0)), Some(0));
        assert!(liveness.has_just_recovered(context.now));
    }
}
