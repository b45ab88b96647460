//! Keeps the buyer's picture of each seller true. Every heartbeat it asks what the seller holds and
//! mends any difference, so one mechanism covers lost messages, restarts of either side, and silence.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{Stand, Ticket};
use potluck_proto::{AttemptId, NodeId, Time};

use super::Buyer;
use super::attempts::Stage;
use crate::Output;
use crate::context::{Context, is_due};
use crate::timing::{MISSED_BEATS, RECOVERY};

pub struct Watch {
    round: u64,
    /// The sellers being dealt with, and how many heartbeats each has left unanswered.
    missed: BTreeMap<NodeId, u32>,
    /// Sellers that may hold attempts from before a restart. No task starts until they have said,
    /// because it might already be running or done.
    unheard: BTreeSet<NodeId>,
    recovery_end: Option<Time>,
}

impl Watch {
    pub fn after_start(context: &mut Context) -> Self {
        let cards: Vec<_> =
            context.ledger.accounts().filter(|account| account.dealing).map(|a| a.card.clone()).collect();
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

    pub fn is_busy(&self) -> bool {
        !self.missed.is_empty()
    }

    pub fn recovery_end(&self) -> Option<Time> {
        self.recovery_end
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

    fn stop_dealing_with(&mut self, context: &mut Context, seller: NodeId) {
        self.unheard.remove(&seller);
        if self.missed.remove(&seller).is_some() {
            context.ledger.edit(seller).dealing = false;
        }
    }
}

impl Buyer {
    pub(super) fn hear_from(&mut self, context: &Context, seller: NodeId) {
        self.watch.missed.entry(seller).and_modify(|missed| *missed = 0);
        if let Some(known) = self.market.seller_mut(seller) {
            known.heard = context.now;
        }
    }

    pub(super) fn heartbeat(&mut self, context: &mut Context) {
        self.watch.round += 1;
        let silent = self.watch.missed.iter().filter(|(_, missed)| **missed >= MISSED_BEATS);
        for seller in silent.map(|(&seller, _)| seller).collect::<Vec<_>>() {
            self.lose_seller(context, seller);
        }
        let mut busy: BTreeSet<NodeId> = self.attempts.values().map(|attempt| attempt.seller).collect();
        let deals = self.orders.iter().flat_map(|(&id, open)| open.deals.iter().map(move |deal| (id, deal)));
        let standing = deals.filter(|(_, (_, deal))| deal.wanted > 0).map(|(id, (&seller, _))| (id, seller));
        for (order, seller) in standing.collect::<Vec<_>>() {
            self.send_request(context, order, seller);
            busy.insert(seller);
        }
        busy.extend(self.watch.unheard.iter().filter(|_| self.watch.recovery_end.is_some()));
        for seller in
            self.watch.missed.keys().copied().filter(|seller| !busy.contains(seller)).collect::<Vec<_>>()
        {
            self.watch.stop_dealing_with(context, seller);
        }
        for (&seller, missed) in &mut self.watch.missed {
            *missed += 1;
            context.out.send(seller, TradeMessage::Poll { round: self.watch.round });
        }
        self.market.tidy(context);
        let owing: BTreeSet<_> = self.attempts.keys().map(|attempt| attempt.job).collect();
        self.jobs.retain(|id, job| !job.has_ended || !job.lanes.is_empty() || owing.contains(id));
    }

    /// A closed connection may be an idle one, or half of a pair. If a new one fails too, the seller is gone.
    pub fn lose_connection(&mut self, context: &mut Context, seller: NodeId) {
        let Some(missed) = self.watch.missed.get_mut(&seller) else { return self.drop_seller(seller) };
        *missed += MISSED_BEATS / 2;
        if *missed >= MISSED_BEATS {
            self.lose_seller(context, seller);
        } else {
            context.out.send(seller, TradeMessage::Poll { round: self.watch.round });
        }
    }

    fn lose_seller(&mut self, context: &mut Context, seller: NodeId) {
        let lost = self.attempts_at(seller);
        if !lost.is_empty() {
            tracing::warn!(%seller, attempts = lost.len(), "a seller has gone; its tasks will run elsewhere");
        }
        let started = lost.iter().filter(|id| self.attempts[id].host.is_some()).count();
        context.ledger.edit(seller).conduct.failed += started as u64;
        lost.into_iter().for_each(|id| self.lose_attempt(id));
        self.watch.stop_dealing_with(context, seller);
        self.drop_seller(seller);
    }

    fn drop_seller(&mut self, seller: NodeId) {
        self.market.forget(seller);
        for (&id, open) in &mut self.orders {
            self.touched_orders.extend(open.deals.remove(&seller).map(|_| id));
        }
    }

    fn attempts_at(&self, seller: NodeId) -> Vec<AttemptId> {
        self.attempts.iter().filter(|(_, attempt)| attempt.seller == seller).map(|(&id, _)| id).collect()
    }

    pub fn take_holding(
        &mut self,
        context: &mut Context,
        seller: NodeId,
        round: Option<u64>,
        held: Vec<(Ticket, Stand)>,
    ) {
        self.hear_from(context, seller);
        let Some(round) = round.filter(|round| *round <= self.watch.round) else {
            // The seller has not heard from us for a while. A poll brings its results as well.
            return context.out.send(seller, TradeMessage::Poll { round: 0 });
        };
        self.watch.unheard.remove(&seller);
        let listed: BTreeSet<AttemptId> = held.iter().map(|(ticket, _)| ticket.attempt).collect();
        for id in self.attempts_at(seller) {
            // A poll can overtake a task on another connection, but not by a whole heartbeat.
            let attempt = &self.attempts[&id];
            if !listed.contains(&id)
                && attempt.round + 1 < round
                && !matches!(attempt.stage, Stage::Ended(Some(_)))
            {
                self.lose_attempt(id);
            }
        }
        for (ticket, stand) in held.into_iter().filter(|(_, stand)| *stand != Stand::Ended) {
            let id = ticket.attempt;
            let counts = match self.attempts.get(&id) {
                Some(attempt) => !attempt.withdrawn,
                None => stand != Stand::Waiting && self.adopt(context, seller, ticket),
            };
            if counts {
                self.watch.deal_with(context, seller);
                self.take_move(context, seller, id, stand);
                self.replace_if_stranded(context, id);
            } else {
                context.out.send(seller, TradeMessage::Cancel(id));
            }
        }
    }
}
