//! Works out how many slots to ask of each seller, and takes in their grants.

use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{Contract, Grant, OrderId, Request, Serial};
use potluck_proto::{Favours, NodeId, limits};

use super::Buyer;
use super::orders::{Deal, OpenOrder};
use crate::ForDiscovery;
use crate::context::Context;
use crate::timing::PATIENCE;

impl Buyer {
    /// Goes through the sellers in order of preference. Each is asked for what those before it are
    /// not expected to give, and a request that falls short stays standing.
    pub(super) fn negotiate(&mut self, context: &mut Context, id: OrderId) {
        let Some(open) = self.orders.get_mut(&id) else { return };
        for deal in open.deals.values_mut() {
            deal.is_short |= deal.asked.is_some_and(|asked| context.now - asked >= PATIENCE);
        }
        let open = &self.orders[&id];
        let supply = open.deals.values().fold(1, |sum: u32, deal| sum.saturating_add(deal.capacity));
        let backlog: u32 =
            open.deals.values().map(|deal| deal.backlog() + deal.retracting.len() as u32).sum();
        let is_gathering = self.market.is_gathering(context.now, &open.order.require);
        let enough = if is_gathering { supply } else { open.most_to_ask_for() };
        let ready = self.ready(open, enough);
        let mut unplaced = ready.saturating_add(backlog);
        // A seller needs the age only to rank this order against our others.
        let has_rival =
            self.orders.values().filter(|other| other.order.spare == open.order.spare).nth(1).is_some();
        let is_elastic = open.sole_job.or(open.spread_job).is_none();
        let (requirement, roams) = (open.order.require.clone(), !open.order.home && self.borrows(context));
        let (ceiling, mut may_ask_others) = (self.price_ceiling(context, open), roams);
        let (mut purse, oldest_job) = (self.purse(context, open), open.oldest_job());
        let is_steady = |deal: &Deal| deal.busy() + deal.suspended.len() as u32 <= deal.capacity;
        let is_saturated =
            is_elastic && !is_gathering && ready == enough && open.deals.values().all(is_steady);
        // With room for everything at home, the only others that matter are those already dealt with.
        let fits_at_home = unplaced == 0
            || (is_elastic && open.deals.get(&context.me).is_some_and(|own| own.hoped_for() >= unplaced));
        let matters = |seller, deal: &Deal| !fits_at_home || seller == context.me || !deal.is_unused();
        for seller in self.sellers_for(context, id, matters) {
            let deal = &self.orders[&id].deals[&seller];
            let (busy, suspended) = (deal.busy(), deal.suspended.len() as u32);
            // Even a seller with nothing to give is asked for one, so that it says when that changes.
            let mut more = unplaced.min(deal.capacity.max(1).saturating_sub(busy + suspended));
            more = more.min(self.share_for(&self.orders[&id], seller));
            if seller != context.me {
                more =
                    if may_ask_others && deal.price <= ceiling { purse.affords(deal.price, more) } else { 0 };
            }
            let expected = more.min(deal.hoped_for());
            purse.spend(deal.price, expected);
            unplaced -= expected;
            let wanted = (busy + suspended + more).min(limits::SLOTS_PER_REQUEST);
            let may_stand =
                is_elastic && seller != context.me && more > 0 && deal.is_waiting_for_about(wanted);
            if (wanted != deal.wanted && !may_stand)
                || (wanted > 0 && oldest_job != deal.oldest_job && has_rival)
            {
                self.ask(context, id, seller, wanted);
            }
            if seller == context.me && roams && unplaced > 0 {
                self.market.need(context, &requirement, false);
                // With more sellers than it needs, a buyer waits a moment to choose among them all.
                let open = &self.orders[&id];
                let may_choose =
                    open.sole_job.is_some() || unplaced < supply - 1 - open.deals[&seller].capacity;
                may_ask_others = !(may_choose && self.market.is_gathering(context.now, &requirement));
            }
        }
        if roams && unplaced > 0 {
            self.market.need(context, &requirement, true);
        }
        self.orders.entry(id).and_modify(|open| open.plenty = is_saturated.then(|| supply.saturating_mul(2)));
        self.conclude(context, id, unplaced > 0, roams);
    }

    fn conclude(&mut self, context: &mut Context, id: OrderId, lacking: bool, roams: bool) {
        // A second opinion that the budget will never pay for is not worth waiting for.
        let is_idle = |job| self.attempts_in(job, ..).next().is_none();
        let avoiding = self.orders.get(&id).filter(|open| !open.order.avoid.is_empty());
        let purse =
            avoiding.filter(|open| open.sole_job.is_some_and(is_idle)).map(|open| self.purse(context, open));
        let Some(open) = self.orders.get_mut(&id) else { return };
        let could_serve = |(&seller, deal): (&NodeId, &Deal)| {
            let is_affordable = purse.as_ref().is_none_or(|purse| purse.affords(deal.price, 1) > 0);
            deal.capacity > 0
                && (seller == context.me || (roams && deal.price <= open.max_price && is_affordable))
        };
        open.is_hopeless = lacking
            && !open.deals.iter().any(could_serve)
            && (!roams || self.market.has_searched_thoroughly(context.now, &open.order.require));
        if open.is_hopeless && !open.order.avoid.is_empty() {
            for (job, lane) in open.lanes.clone() {
                self.give_up_avoiding(context, job, &lane);
            }
        } else if open.lanes.is_empty() && open.deals.values().all(|deal| deal.is_unused()) {
            self.orders.remove(&id);
        }
    }

    pub(super) fn sellers_for(
        &self,
        context: &Context,
        id: OrderId,
        matters: impl Fn(NodeId, &Deal) -> bool,
    ) -> Vec<NodeId> {
        let Some(open) = self.orders.get(&id) else { return Vec::new() };
        let input = open.lanes.first().and_then(|(job, _)| self.jobs.get(job)?.large_input);
        self.market.by_preference(
            context,
            open.deals.iter().filter(|(seller, deal)| matters(**seller, deal)),
            input,
        )
    }

    /// The dearest slot that the order may take now. A job with a deadline starts with the cheapest
    /// on offer, and pays more only when those will not make it.
    pub(super) fn price_ceiling(&self, context: &Context, open: &OpenOrder) -> Favours {
        let Some(job) = open.sole_job.and_then(|job| self.jobs.get(&job)).filter(|job| job.due.is_some())
        else {
            return open.max_price;
        };
        let others = open.deals.iter().filter(|(seller, deal)| **seller != context.me && deal.capacity > 0);
        let cheapest = others.map(|(_, deal)| deal.price).min().unwrap_or_default();
        job.ceiling.max(cheapest).min(open.max_price)
    }

    pub(super) fn ask(&mut self, context: &mut Context, id: OrderId, seller: NodeId, slots: u32) {
        self.serial.count += 1;
        let (count, oldest_job) = (self.serial.count, self.orders.get(&id).and_then(OpenOrder::oldest_job));
        let Some(deal) = self.deal_mut(id, seller) else { return };
        if deal.wanted == 0 && seller != context.me {
            context.ledger.edit(seller).conduct.requests += 1;
        }
        (deal.wanted, deal.serial, deal.oldest_job) = (slots, count, oldest_job);
        deal.granted = deal.granted.min(slots);
        deal.asked.get_or_insert(context.now);
        self.send_request(context, id, seller);
    }

    pub(super) fn send_request(&mut self, context: &mut Context, id: OrderId, seller: NodeId) {
        let Some(OpenOrder { order, deals, .. }) = self.orders.get_mut(&id) else { return };
        let Some(deal) = deals.get_mut(&seller) else { return };
        let (life, price) = (self.serial.life, deal.price);
        if seller != context.me {
            let contract = Contract { buyer: context.me, seller, life, id, order, price };
            deal.our_signature.get_or_insert_with(|| contract.sign(&context.key));
            self.watch.deal_with(context, seller);
        }
        let request = Request {
            id,
            order: order.clone(),
            serial: Serial { life, count: deal.serial },
            slots: deal.wanted,
            oldest_job: deal.oldest_job,
            price,
            signature: deal.our_signature,
            transient: self.transient,
        };
        context.out.send(seller, TradeMessage::Request(Box::new(request)));
    }

    pub fn take_grant(&mut self, context: &mut Context, seller: NodeId, grant: Grant) {
        self.hear_from(context, seller);
        let Some(OpenOrder { order, deals, .. }) = self.orders.get_mut(&grant.id) else { return };
        let Some(deal) = deals.get_mut(&seller).filter(|_| grant.serial.life == self.serial.life) else {
            return;
        };
        let is_answer = grant.serial.count == deal.serial;
        if grant.serial.count > deal.serial || (is_answer && grant.slots > deal.wanted) {
            return tracing::warn!(from = %seller, "refused a grant: it is larger than the request");
        }
        self.touched_orders.insert(grant.id);
        if grant.price != deal.price {
            // The next negotiation makes a new contract at this price, if the job will pay it.
            deal.set_price(grant.price);
            deal.asked = None;
            return self.ask(context, grant.id, seller, 0);
        }
        if seller != context.me && (grant.signature.is_none() || grant.signature != deal.their_signature) {
            let (life, id, price) = (self.serial.life, grant.id, deal.price);
            if !(Contract { buyer: context.me, seller, life, id, order, price })
                .is_signed(seller, grant.signature)
            {
                return tracing::warn!(from = %seller, "refused a grant: its contract is unsigned or altered");
            }
            deal.their_signature = grant.signature;
        }
        let slots = grant.slots.min(deal.wanted);
        if let Some(known) = self.market.seller_mut(seller) {
            if let Some(asked) = deal.asked.filter(|_| is_answer && deal.granted == 0) {
                known.round_trip = (context.now - asked).min(PATIENCE);
            }
            if deal.granted == 0 && slots > 0 {
                context.ledger.edit(seller).conduct.grants += 1;
                context.out.tell_discovery(ForDiscovery::Sold { seller, finders: known.finders.clone() });
            }
        }
        (deal.granted, deal.capacity) = (slots, grant.capacity.min(limits::SLOTS_PER_REQUEST));
        if is_answer {
            deal.asked = None;
            deal.is_short = slots < deal.wanted;
            deal.fell_short = if deal.is_short { Some(context.now) } else { deal.fell_short };
        }
    }
}
