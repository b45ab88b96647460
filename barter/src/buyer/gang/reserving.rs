//! Reserves all of a gang's slots or none. A buyer's gangs take turns, so that they never split its
//! slots among them. Against other buyers', a turn runs out: its slots go back, and the buyer waits
//! for a random time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use potluck_proto::message::trade::OrderId;
use potluck_proto::{JobId, NodeId, Seat, TaskNumber, Time};
use rand::{Rng, RngExt};

use super::{Gang, LEADER, Phase, Run};
use crate::buyer::job::{Job, Lane};
use crate::buyer::orders::Deal;
use crate::buyer::{Buyer, JobStatus};
use crate::context::{Context, is_due};
use crate::timing::{BACK_OFF, LONGEST_BACK_OFF, LONGEST_RESERVING, RESERVING};

/// Below the ports that Linux gives to outgoing connections.
const MASTER_PORTS: Range<u16> = 20_000..32_000;

/// The gangs that wait for slots.
#[derive(Default)]
pub struct Line {
    /// By priority, and then by when they joined.
    waiting: BTreeMap<(Reverse<i32>, u64), JobId>,
    joined: u64,
    /// The one that is reserving, and its place.
    turn: Option<(Reverse<i32>, u64)>,
    /// The end of the turn, or of the back-off.
    deadline: Option<Time>,
    /// Turns that have run out since one last succeeded.
    setbacks: u32,
}

impl Line {
    pub fn join(&mut self, id: JobId, job: &Job) {
        self.joined += 1;
        self.waiting.insert((Reverse(job.terms.priority), self.joined), id);
    }

    pub fn leave(&mut self, id: JobId) {
        self.waiting.retain(|_, waiting| *waiting != id);
        if self.turn.is_some_and(|place| !self.waiting.contains_key(&place)) {
            (self.turn, self.deadline) = (None, None);
        }
    }

    pub fn back_off(&mut self, context: &mut Context) {
        if self.turn.is_none() {
            let window = BACK_OFF.saturating_mul(2u32.saturating_pow(self.setbacks)).min(LONGEST_BACK_OFF);
            self.deadline = Some(context.now + window.mul_f64(context.rng.random()));
            self.setbacks = self.setbacks.saturating_add(1);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadline
    }

    fn reserving(&self) -> Option<JobId> {
        self.waiting.get(&self.turn?).copied()
    }
}

impl Buyer {
    pub(in crate::buyer) fn take_turns(&mut self, context: &mut Context) {
        let is_over = is_due(&mut self.line.deadline, context.now);
        if let Some(id) = self.line.reserving() {
            self.go_on_reserving(context, id, is_over);
        }
        while self.line.deadline.is_none()
            && let Some((&place, &id)) =
                self.line.waiting.iter().find(|(_, id)| self.could_fit(context, **id))
            && let Some(gang) = self.gang_mut(id)
        {
            // Turns last 1, 2, 1, 4, 1, 2, 1, 8... times the shortest. The short ones break deadlocks
            // soon, and the long ones outlast other buyers' long tasks.
            let scale = 1 << gang.expiries.saturating_add(1).trailing_zeros();
            let length = RESERVING.saturating_mul(scale).min(LONGEST_RESERVING);
            gang.phase = Phase::Reserving;
            self.line.turn = Some(place);
            self.line.deadline = Some(context.now + length.mul_f64(context.rng.random_range(1.0..1.5)));
            self.touched_orders.extend(self.gang_order(id));
            self.go_on_reserving(context, id, false);
        }
    }

    fn go_on_reserving(&mut self, context: &mut Context, id: JobId, is_over: bool) {
        let may_start = self.watch.recovery_end().is_none() && !context.out.disk_is_behind();
        if may_start && self.supply(context, id, Deal::idle) >= self.gang(id).map_or(0, Gang::slots) {
            self.line.leave(id);
            self.line.setbacks = 0;
            return self.start_run(context, id);
        }
        if !is_over && self.could_fit(context, id) {
            return;
        }
        self.touched_orders.extend(self.gang_order(id));
        (self.line.turn, self.line.deadline) = (None, None);
        let Some(gang) = self.gang_mut(id) else { return };
        gang.phase = Phase::Queued;
        if is_over {
            gang.expiries = gang.expiries.saturating_add(1);
            self.line.leave(id);
            self.line.join(id, &self.jobs[&id]);
            self.line.back_off(context);
        }
    }

    fn start_run(&mut self, context: &mut Context, id: JobId) {
        let offered: Vec<_> = self.usable_slots(context, id, Deal::idle).collect();
        let order = self.gang_order(id);
        let Some(Job { gang: Some(gang), .. }) = self.jobs.get_mut(&id) else { return };
        let seat = Seat {
            run: context.rng.next_u64(),
            rank: 0,
            ranks: gang.ranks,
            copy: 0,
            copies: gang.copies,
            master_address: self.address.clone(),
            master_port: context.rng.random_range(MASTER_PORTS),
        };
        let (seated, finishes, absences) = Default::default();
        gang.phase = Phase::Running(Box::new(Run { seat, seated, finishes, absences, stop: None }));
        gang.tries.attempts += 1;
        gang.held = None;
        // A seller's slots are consecutive and no more than the ranks, so they get different ones.
        let tasks = (LEADER + 1..=TaskNumber::from(gang.ranks)).cycle().take(gang.slots() as usize);
        let mut sellers = Vec::new();
        for seller in order.map(|order| self.sellers_for(context, order, |_, _| true)).unwrap_or_default() {
            let slots = offered.iter().find(|(other, _)| *other == seller).map_or(0, |(_, slots)| *slots);
            sellers.extend(std::iter::repeat_n(seller, slots as usize));
        }
        if let Some(order) = order {
            tasks.zip(sellers).for_each(|(task, seller)| self.send_task(context, order, seller, id, task));
        }
        self.jobs.entry(id).and_modify(|job| job.enqueue(LEADER, Lane::Home));
        self.touched_jobs.insert(id);
    }

    /// A gang that the known sellers could not hold reserves nothing, and only searches.
    pub(in crate::buyer) fn seek_room_for_gangs(&mut self, context: &mut Context) {
        for id in self.line.waiting.values().copied().collect::<Vec<_>>() {
            let Some(order) = self.gang_order(id).filter(|_| !self.could_fit(context, id)) else { continue };
            // The answer says what this site could give by now.
            self.ask(context, order, context.me, 0);
            let order = &self.orders[&order].order;
            if !order.home && self.borrows(context) {
                self.market.need(context, &order.require, true);
            }
            if self.is_too_large(context, id) {
                self.let_held_failure_stand(context, id);
            }
        }
    }

    fn gang_order(&self, id: JobId) -> Option<OrderId> {
        self.jobs.get(&id)?.lanes.get(&Lane::Main)?.order
    }

    /// For each seller that the gang may buy from, as many of its `slots` as the gang can use.
    fn usable_slots(
        &self,
        context: &Context,
        id: JobId,
        slots: fn(&Deal) -> u32,
    ) -> impl Iterator<Item = (NodeId, u32)> {
        let (me, borrows) = (context.me, self.borrows(context));
        let most = self.gang(id).map_or(0, Gang::slots_per_seller);
        self.gang_order(id).and_then(|order| self.orders.get(&order)).into_iter().flat_map(move |open| {
            let deals = open.deals.iter();
            deals
                .filter(move |(seller, deal)| **seller == me || (borrows && deal.price <= open.max_price))
                .map(move |(&seller, deal)| (seller, slots(deal).min(most)))
        })
    }

    fn supply(&self, context: &Context, id: JobId, slots: fn(&Deal) -> u32) -> u32 {
        self.usable_slots(context, id, slots).map(|(_, slots)| slots).sum()
    }

    fn could_fit(&self, context: &Context, id: JobId) -> bool {
        self.gang(id).is_some_and(|gang| self.supply(context, id, |deal| deal.capacity) >= gang.slots())
    }

    /// For every seller that a thorough search has found, even if they were idle.
    pub(in crate::buyer) fn is_too_large(&self, context: &Context, id: JobId) -> bool {
        let Some(open) = self.gang_order(id).and_then(|order| self.orders.get(&order)) else { return false };
        let roams = !open.order.home && self.borrows(context);
        self.gang(id).is_some()
            && !self.could_fit(context, id)
            && (!roams || self.market.has_searched_thoroughly(context.now, &open.order.require))
    }

    pub(in crate::buyer) fn describe_gang(&self, context: &Context, id: JobId, status: &mut JobStatus) {
        let Some((job, gang)) = self.jobs.get(&id).zip(self.gang(id)) else { return };
        let slots = gang.slots();
        if gang.copies < job.terms.replicas {
            status.notices.push("MPI cannot switch to a replica, so each rank runs once".into());
        }
        match (&gang.phase, self.line.reserving()) {
            (Phase::Running(_), _) => {}
            (Phase::Reserving, _) => {
                let held = self.supply(context, id, Deal::idle);
                status.waits.push(format!("its ranks start together, and it holds {held} of {slots} slots"));
            }
            _ if self.is_too_large(context, id) => {
                let nodes = match () {
                    () if job.terms.local || !self.borrows(context) => "this node has",
                    () if job.terms.network => "the nodes that suit it and allow the network have",
                    () => "the nodes that suit it have",
                };
                let apart = if gang.copies > 1 { ", with replicas on different nodes" } else { "" };
                let most = self.supply(context, id, |deal| deal.capacity);
                status
                    .notices
                    .push(format!("its ranks need {slots} slots at once{apart}, and {nodes} {most}"));
                if gang.uses_mpi && !job.terms.local && self.borrows(context) {
                    status
                        .notices
                        .push("MPI needs the network, which owners allow with [lend] network".into());
                }
            }
            (_, Some(other)) => status.waits.push(format!("job {other} is reserving its slots first")),
            _ => status.waits.push(format!("it could not get {slots} slots at once, and will try again")),
        }
    }
}
