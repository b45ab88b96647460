//! Files each job's queued tasks under orders, and keeps what each seller has agreed to for each.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::message::probe::Probe;
use potluck_proto::message::trade::{Order, OrderId, Place};
use potluck_proto::{Amounts, AttemptId, Favours, JobId, NodeId, Signature, Time, codec, limits};

use super::Buyer;
use super::job::{Job, Lane};
use crate::context::Context;

pub struct OpenOrder {
    pub order: Order,
    pub max_price: Favours,
    /// A job with a budget or a deadline has orders of its own.
    pub sole_job: Option<JobId>,
    /// So has a job with ranks or replicas, since each seller may take only some of its tasks.
    pub spread_job: Option<JobId>,
    /// The lanes that have queued tasks, oldest job first.
    pub lanes: BTreeSet<(JobId, Lane)>,
    pub deals: BTreeMap<NodeId, Deal>,
    /// Its tasks wait, and no machine that is known could run them.
    pub is_hopeless: bool,
    /// Whether it has had a job whose queued tasks may have to wait although there is a slot.
    holds_back: bool,
    /// While this many tasks are queued, every seller is asked for all that it has.
    pub plenty: Option<u32>,
}

/// One order at one seller.
#[derive(Default)]
pub struct Deal {
    pub price: Favours,
    pub capacity: u32,
    pub wanted: u32,
    pub granted: u32,
    pub oldest_job: Option<JobId>,
    /// The serial of the latest request and, until it is answered, when it went.
    pub serial: u64,
    pub asked: Option<Time>,
    /// It granted less than was asked, or was slow to answer, so others should be asked as well.
    pub is_short: bool,
    /// When it last granted less than was asked.
    pub fell_short: Option<Time>,
    pub our_signature: Option<Signature>,
    pub their_signature: Option<Signature>,
    pub waiting: BTreeSet<AttemptId>,
    pub retracting: BTreeSet<AttemptId>,
    pub running: BTreeSet<AttemptId>,
    pub suspended: BTreeSet<AttemptId>,
}

impl Deal {
    pub fn new(price: Favours, capacity: u32, is_short: bool) -> Self {
        Self { price, capacity, is_short, ..Self::default() }
    }

    pub fn sent(&self) -> u32 {
        (self.waiting.len() + self.running.len()) as u32
    }

    /// Slots that have a task of ours.
    pub fn busy(&self) -> u32 {
        self.sent().min(self.granted).max(self.running.len() as u32)
    }

    /// Tasks sent ahead of a slot.
    pub fn backlog(&self) -> u32 {
        self.sent() - self.busy()
    }

    pub fn idle(&self) -> u32 {
        self.granted.min(self.wanted.saturating_sub(self.suspended.len() as u32)).saturating_sub(self.sent())
    }

    /// The further slots that the seller can be expected to give.
    pub fn hoped_for(&self) -> u32 {
        if self.is_short { self.granted } else { self.capacity }.saturating_sub(self.busy())
    }

    /// Whether the request that stands, and is not met, is near enough to one for `wanted` slots.
    /// Otherwise every change in the length of a queue would go to every busy seller.
    pub fn is_waiting_for_about(&self, wanted: u32) -> bool {
        let (old, new) = (self.wanted.saturating_sub(self.granted), wanted.saturating_sub(self.granted));
        self.is_short && new > 0 && new <= 2 * old && old <= 2 * new
    }

    pub fn is_unused(&self) -> bool {
        self.wanted == 0 && self.sent() == 0 && self.retracting.is_empty() && self.suspended.is_empty()
    }

    pub fn set_price(&mut self, price: Favours) {
        if price != self.price {
            (self.price, self.granted) = (price, 0);
            (self.our_signature, self.their_signature) = (None, None);
        }
    }
}

impl OpenOrder {
    fn for_lane(context: &Context, id: JobId, job: &Job, lane: &Lane) -> Self {
        let terms = &job.terms;
        let home = terms.local || *lane == Lane::Home;
        let mut avoid: BTreeSet<Place> = if home { BTreeSet::new() } else { job.blame.avoided(lane) };
        if let Lane::Copy(slow) = lane {
            avoid.extend(slow);
        }
        let mut order = Order {
            needs: terms.needs.clone(),
            require: terms.require.clone(),
            probe: terms.probe.clone().map(|command| Probe { command, home: job.home_env.clone() }),
            network: terms.network,
            // A second opinion goes first, because a machine waits to be benched or cleared by it.
            priority: terms.priority.saturating_add(matches!(lane, Lane::Elsewhere(_)).into()),
            user: job.user,
            home,
            spare: matches!(lane, Lane::Copy(_)),
            gang: job.gang.is_some(),
            avoid: avoid.into_iter().take(limits::AVOIDED_PLACES).collect(),
        };
        // Rank 0 takes no slot, and runs here whatever the others require.
        let is_leader = order.gang && *lane == Lane::Home;
        if is_leader {
            order = Order { needs: Amounts::default(), require: None, probe: None, network: false, ..order };
        }
        let is_paced = !order.gang && (terms.budget.is_some() || terms.deadline.is_some());
        let is_spread = (order.gang && !is_leader) || job.replicates(lane);
        Self {
            order,
            max_price: job.max_price(context.settings.max_price),
            sole_job: is_paced.then_some(id),
            spread_job: is_spread.then_some(id),
            lanes: BTreeSet::new(),
            deals: BTreeMap::new(),
            is_hopeless: false,
            holds_back: false,
            plenty: None,
        }
    }

    /// With more tasks queued than this, no request would be any different.
    pub fn most_to_ask_for(&self) -> u32 {
        let largest = self.deals.values().map(|deal| deal.capacity.saturating_sub(deal.busy())).max();
        self.deals.values().map(Deal::hoped_for).chain(largest).fold(1, u32::saturating_add)
    }

    /// A task counts wherever it stands. If sending it could make its order younger, the seller would
    /// take away the slot that it was sent to, and two orders could pass that slot between them for ever.
    pub fn oldest_job(&self) -> Option<JobId> {
        let stages =
            self.deals.values().flat_map(|it| [&it.waiting, &it.retracting, &it.running, &it.suspended]);
        let sent = stages.filter_map(BTreeSet::first).map(|attempt| attempt.job);
        sent.chain(self.lanes.first().map(|(job, _)| *job)).min()
    }

    fn id(&self) -> OrderId {
        let home = self.order.probe.as_ref().map(|probe| &probe.home);
        OrderId(codec::digest(&(&self.order, home, self.max_price, self.sole_job, self.spread_job)))
    }
}

impl Buyer {
    /// Puts each of the job's lanes that has tasks under the order that its terms now call for.
    pub(super) fn file_job(&mut self, context: &Context, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        for lane in job.lanes.keys().cloned().collect::<Vec<_>>() {
            let is_queued = job.lanes.get(&lane).is_some_and(|queue| !queue.tasks.is_empty());
            let wanted = is_queued.then(|| OpenOrder::for_lane(context, id, job, &lane));
            let filed = wanted.as_ref().map(OpenOrder::id);
            let before =
                job.lanes.get_mut(&lane).and_then(|queue| std::mem::replace(&mut queue.order, filed));
            self.touched_orders.extend(before.into_iter().chain(filed));
            if let Some(order) =
                before.filter(|_| before != filed).and_then(|before| self.orders.get_mut(&before))
            {
                order.lanes.remove(&(id, lane.clone()));
            }
            let Some((filed, mut wanted)) = filed.zip(wanted) else {
                job.lanes.remove(&lane);
                continue;
            };
            let order = self.orders.entry(filed).or_insert_with(|| {
                wanted.deals.insert(context.me, Deal::new(Favours::ZERO, limits::SLOTS_PER_REQUEST, false));
                self.market.seed(context, &mut wanted);
                wanted
            });
            order.holds_back |= job.terms.at_once.is_some()
                || job.terms.halt.is_some()
                || job.gang.is_some()
                || job.replicates(&lane);
            order.lanes.insert((id, lane));
        }
    }

    /// How many of the order's tasks could start now, counted no further than `enough`.
    pub(super) fn ready(&self, order: &OpenOrder, enough: u32) -> u32 {
        if !order.holds_back && order.lanes.len() >= enough as usize {
            return enough;
        }
        let mut ready = 0;
        for (job, lane) in &order.lanes {
            ready += self.jobs.get(job).map_or(0, |job| job.ready(lane));
            if ready >= enough.into() {
                return enough;
            }
        }
        ready as u32
    }

    /// Whether a task's start or end can change no request, so that only its own seller needs a look.
    pub(super) fn is_flowing(&self, id: OrderId) -> bool {
        let open = self.orders.get(&id).filter(|open| !open.holds_back && self.orders.len() == 1);
        open.is_some_and(|open| open.plenty.is_some_and(|plenty| self.ready(open, plenty) == plenty))
    }

    /// The most of the order's queued tasks that one seller may take.
    pub(super) fn share_for(&self, order: &OpenOrder, seller: NodeId) -> u32 {
        match order.spread_job.and_then(|job| self.jobs.get(&job)) {
            None => u32::MAX,
            Some(Job { gang: Some(gang), .. }) => gang.slots_per_seller(),
            Some(job) => {
                order.lanes.iter().flat_map(|(_, lane)| job.replicas_for(lane, seller)).count() as u32
            }
        }
    }

    pub(super) fn deal_mut(&mut self, order: OrderId, seller: NodeId) -> Option<&mut Deal> {
        self.orders.get_mut(&order)?.deals.get_mut(&seller)
    }
}
