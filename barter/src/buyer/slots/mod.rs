//! Finds and holds slots. Queues of tasks are filed under orders, and each order is negotiated with this
//! node's own seller first and then with those that searches find. It knows of tasks only how many there are.

mod deal;
mod lineup;
mod makers;
mod negotiation;
mod order;
mod requests;
mod searches;
mod sellers;
mod signing;
mod spec;
mod suitability;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

pub use deal::Deal;
use lineup::Lineup;
use makers::Makers;
use negotiation::Negotiation;
pub use negotiation::{Limits, Need};
use order::Saturation;
pub use order::{OpenOrder, QueueId};
use potluck_proto::message::trade::{Grant, OrderId};
use potluck_proto::{Hash, JobId, Listing, NodeId, Offer, Time};
use rand::Rng;
use requests::Requests;
use searches::Searches;
use sellers::Sellers;
pub use spec::OrderSpec;
pub use suitability::obstacles;

use super::attempts::Load;
use super::tracked::Tracked;
use crate::context::Context;
use crate::timing::PATIENCE;

pub struct Slots {
    orders: Tracked<OrderId, OpenOrder>,
    /// How many of them are for copies.
    spare_orders: usize,
    lineup: Lineup,
    sellers: Sellers,
    pub makers: Makers,
    searches: Searches,
    requests: Requests,
    networked: bool,
}

impl Slots {
    pub fn new(context: &mut Context, networked: bool, transient: bool) -> Self {
        Self {
            orders: Tracked::default(),
            spare_orders: 0,
            lineup: Lineup::default(),
            sellers: Sellers::new(context.rng.next_u64()),
            makers: Makers::default(),
            searches: Searches::default(),
            requests: Requests::new(context.rng.next_u64(), transient),
            networked,
        }
    }

    pub fn order(&self, id: OrderId) -> Option<&OpenOrder> {
        self.orders.get(id)
    }

    pub fn has_orders(&self) -> bool {
        !self.orders.is_empty()
    }

    /// The job whose tasks go first, for each order.
    pub fn first_jobs(&self) -> impl Iterator<Item = JobId> {
        self.orders.iter().filter_map(|(_, open)| open.queues.first()).map(|(job, _)| *job)
    }

    pub fn is_networked(&self) -> bool {
        self.networked
    }

    /// Whether this peer may look beyond its own site.
    pub fn borrows(&self, context: &Context) -> bool {
        self.networked && context.trades()
    }

    pub fn roams(&self, context: &Context, open: &OpenOrder) -> bool {
        !open.spec.order.home && self.borrows(context)
    }

    pub fn is_searching(&self) -> bool {
        self.searches.any_is_running()
    }

    pub fn has_searched_thoroughly(&self, now: Time, open: &OpenOrder) -> bool {
        self.searches.is_thorough(now, &open.spec.order.require)
    }

    /// Whether the order's deals are with every seller that it is going to get.
    pub fn knows_all_sellers(&self, context: &Context, open: &OpenOrder) -> bool {
        !self.roams(context, open) || self.has_searched_thoroughly(context.now, open)
    }

    pub fn by_preference<'a>(
        &self,
        context: &Context,
        deals: impl Iterator<Item = (&'a NodeId, &'a Deal)>,
        large_input: Option<Hash>,
    ) -> Vec<NodeId> {
        self.sellers.by_preference(context, deals, large_input)
    }

    pub fn finders(&self, seller: NodeId) -> Option<&[NodeId]> {
        self.sellers.get(seller).map(|seller| &*seller.finders)
    }

    /// Those of the seller's latest offer.
    pub fn machines(&self, seller: NodeId) -> &[Listing] {
        self.sellers.get(seller).map_or(&[], |seller| &seller.machines)
    }

    pub fn round_trip(&self, seller: NodeId) -> Duration {
        self.sellers.get(seller).map_or(Duration::ZERO, |seller| seller.round_trip)
    }

    /// Puts the queue under the order that `spec` calls for, and takes it from the one it was under `before`.
    /// `holds_back` if its tasks may have to wait although there is a slot.
    pub fn file(
        &mut self,
        context: &Context,
        queue: QueueId,
        before: Option<OrderId>,
        spec: OrderSpec,
        holds_back: bool,
    ) -> OrderId {
        let unchanged = before.filter(|&before| self.order(before).is_some_and(|open| open.spec == spec));
        let id = unchanged.unwrap_or_else(|| spec.id());
        if let Some(before) = before.filter(|&before| before != id) {
            self.unfile(&queue, before);
        }
        if self.order(id).is_none() {
            let mut open = OpenOrder::new(spec, context.me);
            for (&seller, known) in self.sellers.recent(context) {
                // What was free then was often taken by our own last job, so it is not held against the seller.
                open.consider(seller, &known.machines, false);
            }
            self.spare_orders += usize::from(open.spec.order.spare);
            self.orders.insert(id, open);
        }
        if let Some(open) = change(&mut self.orders, id) {
            open.holds_back |= holds_back;
            open.queues.insert(queue);
        }
        id
    }

    pub fn unfile(&mut self, queue: &QueueId, order: OrderId) {
        if let Some(open) = change(&mut self.orders, order) {
            open.queues.remove(queue);
        }
    }

    /// More or fewer of the order's tasks could start.
    pub fn reconsider(&mut self, order: OrderId) {
        change(&mut self.orders, order);
    }

    pub fn reconsider_all(&mut self) {
        self.orders.edit_all(|open| open.saturation = None);
    }

    pub fn hear_from(&mut self, now: Time, seller: NodeId) {
        if let Some(known) = self.sellers.get_mut(seller) {
            known.heard = now;
        }
    }

    pub fn take_offer(&mut self, context: &mut Context, search: u64, offer: Offer) {
        let seller = offer.seller.id;
        if seller == context.me {
            return;
        }
        self.searches.note_offer(context.now, search);
        let Some(known) = self.sellers.take_offer(context, offer) else { return };
        self.orders.edit_all(|open| {
            open.saturation = None;
            open.consider(seller, &known.machines, true);
        });
    }

    pub fn take_grant(&mut self, context: &mut Context, seller: NodeId, grant: Grant) {
        if let Some(open) = change(&mut self.orders, grant.id) {
            self.requests.take_grant(context, open, seller, self.sellers.get_mut(seller), grant);
        }
    }

    /// Attempts have started, ended or been suspended at the seller.
    pub fn take_load(&mut self, order: OrderId, seller: NodeId, load: Load) {
        if let Some(open) = self.orders.edit(order) {
            open.take_load(seller, load);
        }
    }

    /// The buyer has itself changed the load, in acting on the order.
    pub fn note_placement(&mut self, order: OrderId, seller: NodeId, load: Load) {
        if let Some(deal) = self.orders.act_on(order).and_then(|open| open.deals.get_mut(&seller)) {
            deal.load = load;
        }
    }

    pub fn note_input(&mut self, seller: NodeId, input: Hash) {
        if let Some(known) = self.sellers.get_mut(seller) {
            known.note_input(input);
        }
    }

    /// The seller has handed a task back. It gets no more until a grant says that there are slots.
    pub fn doubt_grant(&mut self, context: &mut Context, id: OrderId, seller: NodeId) {
        let Some(open) = self.orders.edit(id) else { return };
        if let Some(deal) = open.deals.get_mut(&seller).filter(|deal| deal.granted > 0) {
            deal.granted = 0;
            self.requests.repeat(context, id, open, seller);
        }
    }

    pub fn forget_seller(&mut self, seller: NodeId) {
        self.sellers.give_up(seller);
        let dealing = self.orders.iter().filter(|(_, open)| open.deals.contains_key(&seller));
        for id in dealing.map(|(id, _)| id).collect::<Vec<_>>() {
            if let Some(open) = change(&mut self.orders, id) {
                open.deals.remove(&seller);
            }
        }
    }

    /// Learns what the order could get, here and elsewhere, without asking for a slot.
    pub fn survey(&mut self, context: &mut Context, id: OrderId) {
        let borrows = self.borrows(context);
        let Some(open) = self.orders.act_on(id) else { return };
        self.requests.ask(context, id, open, context.me, 0);
        if borrows && !open.spec.order.home {
            self.searches.need(context, &open.spec.order.require, true);
        }
    }

    /// Renews the lease of every request that stands.
    pub fn renew(&mut self, context: &mut Context) {
        let mut standing = Vec::new();
        for (id, open) in self.orders.iter() {
            standing.extend(
                open.deals.iter().filter(|(_, deal)| deal.wanted > 0).map(|(&seller, _)| (id, seller)),
            );
        }
        for (id, seller) in standing {
            if let Some(open) = self.orders.act_on(id) {
                self.requests.renew(context, id, open, seller);
            }
        }
    }

    pub fn stop_idle_searches(&mut self, context: &mut Context) {
        self.searches.tidy(context);
    }

    pub fn tick(&mut self, now: Time) {
        if self.searches.has_just_gathered(now) {
            self.reconsider_all();
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.searches.next_deadline()
    }

    /// The other sellers that have been sent a request since the last call.
    pub fn take_asked(&mut self) -> Vec<NodeId> {
        self.requests.take_asked()
    }

    pub fn has_changes(&self) -> bool {
        self.orders.has_edits()
    }

    pub fn changed(&self) -> impl Iterator<Item = &OpenOrder> {
        self.orders.edited()
    }

    /// The orders that may have slots to fill, or a request to change.
    pub fn take_changed(&mut self) -> Vec<OrderId> {
        self.orders.take_edited()
    }

    /// If the order needs no negotiation, the only sellers that may have a slot to fill.
    pub fn take_moved(
        &mut self,
        id: OrderId,
        ready: impl Fn(&OpenOrder, u32) -> u32,
    ) -> Option<BTreeSet<NodeId>> {
        // Beside another order, a request changes with the age of its oldest job.
        let is_alone = self.orders.len() == 1;
        let open = self.orders.act_on(id).filter(|open| is_alone && !open.holds_back)?;
        let Saturation { plenty, moved } = open.saturation.as_mut()?;
        let (plenty, moved) = (*plenty, std::mem::take(moved));
        (ready(open, plenty) == plenty).then_some(moved)
    }

    /// Brings the order's requests up to date. Returns its queues if nothing but the machines that it
    /// avoids could run their tasks.
    pub fn negotiate(&mut self, context: &mut Context, id: OrderId, need: &Need) -> Vec<QueueId> {
        let (borrows, orders) = (self.borrows(context), self.orders.len());
        let nothing = Need { ready: &|_, _| 0, ..*need };
        let need = if self.may_ask(context, id, need) { need } else { &nothing };
        let Some(open) = self.orders.act_on(id) else { return Vec::new() };
        for deal in open.deals.values_mut() {
            deal.is_short |= deal.asked.is_some_and(|asked| context.now - asked >= PATIENCE);
        }
        let (is_spare, roams) = (open.spec.order.spare, borrows && !open.spec.order.home);
        let has_rival = 1 < if is_spare { self.spare_orders } else { orders - self.spare_orders };
        let negotiation =
            Negotiation { open, sellers: &self.sellers, searches: &mut self.searches, roams, has_rival };
        let plan = negotiation.plan(context, need);
        for (seller, slots) in plan.requests {
            self.requests.ask(context, id, open, seller, slots);
        }
        open.saturation = plan.plenty.map(|plenty| Saturation { plenty, moved: BTreeSet::new() });
        open.is_hopeless = plan.is_hopeless;
        if open.is_hopeless && !open.spec.order.avoid.is_empty() {
            return open.queues.iter().cloned().collect();
        }
        if open.is_unused() {
            self.orders.remove(id);
            self.spare_orders -= usize::from(is_spare);
        }
        Vec::new()
    }

    /// Brings the order's place in its line up to date.
    fn may_ask(&mut self, context: &Context, id: OrderId, need: &Need) -> bool {
        let open = self.order(id).filter(|_| self.orders.len() > 1);
        let standing = open.and_then(|open| open.standing(context.me, self.roams(context, open), need));
        let may_ask = self.lineup.place(id, standing);
        self.lineup.take_moved().into_iter().for_each(|other| self.reconsider(other));
        may_ask
    }
}

/// For any edit that may change what the order should ask for.
fn change(orders: &mut Tracked<OrderId, OpenOrder>, id: OrderId) -> Option<&mut OpenOrder> {
    let open = orders.edit(id)?;
    open.saturation = None;
    Some(open)
}
