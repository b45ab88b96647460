//! Works out how many slots of an order to ask of each seller.

use potluck_proto::{Favours, Hash, NodeId, limits};

use super::deal::Deal;
use super::order::OpenOrder;
use super::searches::Searches;
use super::sellers::Sellers;
use crate::buyer::payment::Purse;
use crate::context::Context;

/// A search grows by at most this many times the known sellers in one step, which bounds the counting of ready tasks.
const MOST_WIDENING: u32 = 16;

/// What an order's jobs need of it now.
pub struct Need<'a> {
    /// How many tasks could start, counted no further than the given number.
    pub ready: &'a dyn Fn(&OpenOrder, u32) -> u32,
    /// The most of them that one seller may take.
    pub share: &'a dyn Fn(&OpenOrder, NodeId) -> u32,
    pub limits: Limits,
}

/// What an order may spend, and what makes a seller cheaper for it.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub purse: Purse,
    /// Its job has no attempt in flight, so the purse will never hold more.
    pub is_purse_final: bool,
    /// The price that its job's deadline has called for.
    pub called_for: Option<Favours>,
    pub large_input: Option<Hash>,
    /// The seller that made the input of its next task.
    pub maker: Option<NodeId>,
}

pub struct Negotiation<'a> {
    pub open: &'a OpenOrder,
    pub sellers: &'a Sellers,
    pub searches: &'a mut Searches,
    /// Whether the order may go beyond this site.
    pub roams: bool,
    /// Whether a seller needs the age of the order's jobs, to rank it against another of ours.
    pub has_rival: bool,
}

pub struct Plan {
    /// The sellers whose requests must change, and to how many slots.
    pub requests: Vec<(NodeId, u32)>,
    /// If every seller is asked for all that it has, the number of ready tasks at which that stays so.
    pub plenty: Option<u32>,
    pub is_hopeless: bool,
}

impl Negotiation<'_> {
    /// Goes through the sellers in order of preference. Each is asked for what those before it are
    /// not expected to give, and a request that falls short stays standing.
    pub fn plan(mut self, context: &mut Context, need: &Need) -> Plan {
        let (open, me) = (self.open, context.me);
        let (requirement, is_elastic) = (&open.spec.order.require, open.spec.is_elastic());
        let supply = open.deals.values().fold(1, |sum: u32, deal| sum.saturating_add(deal.capacity));
        let is_gathering = self.searches.is_gathering(context.now, requirement);
        let enough = if is_gathering { supply } else { most_to_ask_for(open) };
        let ready = (need.ready)(open, enough);
        let sent_ahead: u32 = open.deals.values().map(|deal| deal.backlog() + deal.load.retracting).sum();
        let mut unplaced = ready.saturating_add(sent_ahead);

        // With room for everything at home, the only others that matter are those already dealt with.
        let fits_at_home = unplaced == 0
            || (is_elastic && open.deals.get(&me).is_some_and(|own| own.hoped_for() >= unplaced));
        let deals =
            open.deals.iter().filter(|(seller, deal)| !fits_at_home || **seller == me || !deal.is_unused());
        let (ceiling, oldest_job) = (open.price_ceiling(me, need.limits.called_for), open.oldest_job());
        let (mut purse, mut may_ask_others, mut requests) = (need.limits.purse, self.roams, Vec::new());
        let mut sellers = self.sellers.by_preference(context, deals, need.limits.large_input);
        // This node has every output too.
        sellers.sort_by_key(|seller| (*seller != me, Some(*seller) != need.limits.maker));
        for seller in sellers {
            let deal = &open.deals[&seller];
            // Even a seller with nothing to give is asked for one, so that it says when that changes.
            let room = deal.capacity.max(1).saturating_sub(deal.occupied());
            let mut more = unplaced.min(room).min((need.share)(open, seller));
            if seller != me {
                more =
                    if may_ask_others && deal.price <= ceiling { purse.affords(deal.price, more) } else { 0 };
            }
            let expected = more.min(deal.hoped_for());
            purse.spend(deal.price, expected);
            unplaced -= expected;

            let wanted = (deal.occupied() + more).min(limits::SLOTS_PER_REQUEST);
            let may_stand = is_elastic && seller != me && more > 0 && deal.is_waiting_for_about(wanted);
            let has_aged = wanted > 0 && oldest_job != deal.oldest_job && self.has_rival;
            if (wanted != deal.wanted && !may_stand) || has_aged {
                requests.push((seller, wanted));
            }
            if seller == me && self.roams && unplaced > 0 {
                self.searches.need(context, requirement, false);
                // With more sellers than it needs, a buyer waits a moment to choose among them all.
                let may_choose = open.spec.paced_job.is_some() || unplaced < supply - 1 - deal.capacity;
                may_ask_others = !(may_choose && self.searches.is_gathering(context.now, requirement));
            }
        }
        if self.roams && unplaced > 0 {
            self.searches.need(context, requirement, true);
            if !is_gathering {
                self.widen_search(context, need, supply, (ready, unplaced));
            }
        }

        let is_steady = |deal: &Deal| deal.occupied() <= deal.capacity;
        let is_saturated =
            is_elastic && !is_gathering && ready == enough && open.deals.values().all(is_steady);
        Plan {
            requests,
            plenty: is_saturated.then(|| supply.saturating_mul(2)),
            is_hopeless: unplaced > 0 && self.nobody_could_serve(context, &need.limits),
        }
    }

    /// Asks for enough sellers to take all the ready tasks, if further ones are like those that are known.
    fn widen_search(
        &mut self,
        context: &mut Context,
        need: &Need,
        supply: u32,
        (counted, unplaced): (u32, u32),
    ) {
        let requirement = &self.open.spec.order.require;
        if !self.searches.could_widen(requirement) {
            return;
        }
        let known = self.sellers.recent(context).count();
        if known < limits::SELLERS_AT_FIRST {
            return;
        }
        let ready = (need.ready)(self.open, counted.saturating_add(supply.saturating_mul(MOST_WIDENING)));
        let lacking = ready.saturating_add(unplaced).saturating_sub(counted) as usize;
        if lacking > 0 {
            self.searches.want(context, requirement, known + (lacking * known).div_ceil(supply as usize));
        }
    }

    fn nobody_could_serve(&self, context: &Context, limits: &Limits) -> bool {
        let order = &self.open.spec.order;
        // A second opinion that the budget will never pay for is not worth waiting for.
        let minds_purse = !order.avoid.is_empty() && limits.is_purse_final;
        let could_serve = |(seller, deal): (NodeId, &Deal)| {
            seller == context.me || (self.roams && (!minds_purse || limits.purse.affords(deal.price, 1) > 0))
        };
        !self.open.within_price().any(could_serve)
            && (!self.roams || self.searches.is_thorough(context.now, &order.require))
    }
}

/// With more tasks ready than this, no request would be any different.
fn most_to_ask_for(open: &OpenOrder) -> u32 {
    let largest = open.deals.values().map(|deal| deal.capacity.saturating_sub(deal.busy())).max();
    open.deals.values().map(Deal::hoped_for).chain(largest).fold(1, u32::saturating_add)
}
