//! A kind of slot that queued tasks wait for, and what each seller has agreed to give of it.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::message::trade::OrderId;
use potluck_proto::{Favours, JobId, Listing, NodeId, limits};

use super::deal::Deal;
use super::lineup::Standing;
use super::negotiation::Need;
use super::spec::OrderSpec;
use super::suitability;
use crate::buyer::attempts::Load;
use crate::buyer::queues::QueueKind;

pub type QueueId = (JobId, QueueKind);

pub struct OpenOrder {
    pub spec: OrderSpec,
    kind: OrderId,
    /// The queues that have tasks, oldest job first.
    pub queues: BTreeSet<QueueId>,
    pub deals: BTreeMap<NodeId, Deal>,
    /// Whether it has had a queue whose tasks may have to wait although there is a slot.
    pub holds_back: bool,
    /// Its tasks wait, and no machine that is known could run them.
    pub is_hopeless: bool,
    /// For a reservation, how many slots its sellers have been told that it holds.
    pub gathered: u32,
    /// Set while every seller is asked for all that it has, and nothing but the loads has changed since.
    pub saturation: Option<Saturation>,
}

/// It spares a long job a negotiation for each task.
pub struct Saturation {
    /// While this many tasks are ready, no request would be any different.
    pub plenty: u32,
    /// The sellers at which an attempt has started or ended.
    pub moved: BTreeSet<NodeId>,
}

impl OpenOrder {
    pub fn new(spec: OrderSpec, me: NodeId) -> Self {
        // Until this node's own seller answers, it is hoped to take everything.
        let own = Deal { capacity: limits::SLOTS_PER_REQUEST, ..Deal::default() };
        let (queues, deals) = (BTreeSet::new(), BTreeMap::from([(me, own)]));
        Self {
            kind: spec.kind(),
            spec,
            queues,
            deals,
            holds_back: false,
            is_hopeless: false,
            gathered: 0,
            saturation: None,
        }
    }

    /// Opens or refreshes the deal with a seller whose machines could serve the order. Once a request
    /// stands, the seller's grants keep the deal up to date.
    pub fn consider(&mut self, seller: NodeId, machines: &[Listing], is_fresh: bool) {
        if self.deals.get(&seller).is_none_or(Deal::is_unused)
            && let Some(supply) = suitability::supply(&self.spec, seller, machines)
        {
            let deal = self.deals.entry(seller).or_default();
            deal.set_price(supply.price);
            (deal.capacity, deal.is_short) = (supply.capacity, is_fresh && supply.is_full);
            deal.listed_speed = supply.speed.filter(|_| self.spec.order.gang);
            deal.signing.take_listings(machines);
        } else if machines
            .iter()
            .any(|it| it.site.is_none() && !it.has_features(&self.spec.required.of_release()))
        {
            // The peer itself lacks one. It may be unable to read the request, and so to say that in a grant.
            self.deals.entry(seller).and_modify(|deal| (deal.capacity, deal.granted) = (0, 0));
        }
    }

    pub fn take_load(&mut self, seller: NodeId, load: Load) {
        let Some(deal) = self.deals.get_mut(&seller) else { return };
        if std::mem::replace(&mut deal.load, load).suspended != load.suspended {
            self.saturation = None;
        } else if let Some(saturation) = &mut self.saturation {
            saturation.moved.insert(seller);
        }
    }

    /// The deals with sellers that could run one of its tasks, whatever their prices.
    pub fn capable(&self) -> impl Iterator<Item = (NodeId, &Deal)> + Clone {
        self.deals.iter().filter(|(_, deal)| deal.capacity > 0).map(|(&seller, deal)| (seller, deal))
    }

    /// Those of them that ask no more than the highest price.
    pub fn within_price(&self) -> impl Iterator<Item = (NodeId, &Deal)> + Clone {
        self.capable().filter(|(_, deal)| deal.price <= self.spec.max_price)
    }

    /// The dearest slot that it may take now, if its job's deadline has `called_for` some price.
    pub fn price_ceiling(&self, me: NodeId, called_for: Option<Favours>) -> Favours {
        let Some(called_for) = called_for else { return self.spec.max_price };
        let cheapest = self.capable().filter(|(seller, _)| *seller != me).map(|(_, deal)| deal.price).min();
        called_for.max(cheapest.unwrap_or_default()).min(self.spec.max_price)
    }

    /// A task counts wherever it stands. If sending it could make its order younger, the seller would
    /// take away the slot that it was sent to, and two orders could pass that slot between them for ever.
    pub fn oldest_job(&self) -> Option<JobId> {
        let sent = self.deals.values().filter_map(|deal| deal.load.oldest_job);
        sent.chain(self.queues.first().map(|(job, _)| *job)).min()
    }

    /// Nothing if its tasks cannot stand in for a later order's, or its own seller has yet to say what it has.
    pub fn standing(&self, me: NodeId, roams: bool, need: &Need) -> Option<Standing> {
        let (order, ceiling) = (&self.spec.order, self.price_ceiling(me, need.limits.called_for));
        let usable =
            self.capable().filter(|(seller, deal)| *seller == me || (roams && deal.price <= ceiling));
        let supply = usable.clone().fold(0, |sum: u32, (_, deal)| sum.saturating_add(deal.capacity));
        let dearest = usable.map(|(_, deal)| deal.price).max()?;
        if self.spec.spread_job.is_some() || supply >= limits::SLOTS_PER_REQUEST {
            return None;
        }
        let tasks =
            need.limits.purse.affords(dearest, (need.ready)(self, Standing::most_tasks_that_matter(supply)));
        (tasks > 0).then_some(Standing {
            kind: (self.kind, ceiling),
            priority: order.priority,
            oldest_job: self.oldest_job()?,
            memory: order.needs.memory,
            disk: order.needs.disk,
            tasks,
            supply,
        })
    }

    pub fn is_unused(&self) -> bool {
        self.queues.is_empty() && self.deals.values().all(Deal::is_unused)
    }
}
