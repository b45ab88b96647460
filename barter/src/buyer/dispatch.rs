//! Sends tasks to granted slots, short ones a few ahead, and takes those back when another slot is idle.

use std::sync::Arc;
use std::time::Duration;

use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{OrderId, Ticket};
use potluck_proto::{AttemptId, JobId, NodeId, Task, TaskNumber, limits};
use rand::Rng;

use super::Buyer;
use super::attempts::{Attempt, Stage, seal};
use super::job::Lane;
use super::orders::Deal;
use crate::context::Context;

/// How long a busy node may take to turn a result into the next task, apart from the network.
const TURNAROUND: Duration = Duration::from_millis(10);
/// A task this many times longer than the wait for the next is not worth sending ahead.
const LONG_TASK: u32 = 50;

impl Buyer {
    /// To every seller, or `only` to one.
    pub(super) fn dispatch(&mut self, context: &mut Context, id: OrderId, only: Option<NodeId>) {
        let Some(open) = self.orders.get(&id) else { return };
        // Ranks go out together, once their slots are complete.
        let awaits_gang = open.order.gang && open.spread_job.is_some();
        if awaits_gang || self.watch.recovery_end().is_some() || context.out.disk_is_behind() {
            return;
        }
        if open.lanes.is_empty() && open.deals.values().all(|deal| deal.waiting.is_empty()) {
            return;
        }
        let (ceiling, borrows, mut purse) =
            (self.price_ceiling(context, open), self.borrows(context), self.purse(context, open));
        let is_usable = |seller, deal: &Deal| {
            deal.granted > 0 && (seller == context.me || (borrows && deal.price <= ceiling))
        };
        let sellers = match only {
            Some(_) => Vec::from_iter(
                only.filter(|seller| open.deals.get(seller).is_some_and(|deal| is_usable(*seller, deal))),
            ),
            None => self.sellers_for(context, id, is_usable),
        };
        let mut idle = 0;
        for &seller in &sellers {
            let deal = &self.orders[&id].deals[&seller];
            let room = purse.affords(deal.price, deal.idle());
            purse.spend(deal.price, room);
            for _ in 0..room {
                match self.next_task(id, seller) {
                    Some((job, _, task)) => self.send_task(context, id, seller, job, task),
                    None => idle += 1,
                }
            }
        }
        for &seller in &sellers {
            while let Some((job, lane, task)) = self.next_task(id, seller)
                && self.orders[&id].deals[&seller].backlog() < self.depth(id, seller, job, &lane)
            {
                self.send_task(context, id, seller, job, task);
            }
        }
        if idle > 0 {
            self.retract(context, id, idle);
        }
    }

    fn next_task(&self, id: OrderId, seller: NodeId) -> Option<(JobId, Lane, TaskNumber)> {
        let mut lanes = self.orders.get(&id)?.lanes.iter();
        lanes.find_map(|(job, lane)| Some((*job, lane.clone(), self.jobs.get(job)?.next_task(lane, seller)?)))
    }

    /// How many tasks should wait at the seller, so that its slots do not.
    fn depth(&self, id: OrderId, seller: NodeId, job: JobId, lane: &Lane) -> u32 {
        let (open, job) = (&self.orders[&id], &self.jobs[&job]);
        let wait =
            TURNAROUND + self.market.seller(seller).map_or(Duration::ZERO, |seller| seller.round_trip * 2);
        let may_wait = matches!(lane, Lane::Main | Lane::Home)
            && job.terms.budget.is_none()
            && job.terms.halt.is_none()
            && !open.order.gang
            && open.spread_job.is_none()
            && !job.bag.uses_slot();
        let Some(mean) = job.mean.get().filter(|mean| may_wait && *mean < wait * LONG_TASK) else { return 0 };
        let depth = f64::from(open.deals[&seller].granted) * wait.div_duration_f64(mean.max(TURNAROUND / 20));
        (depth.ceil() as u32).min(limits::BACKLOG_PER_CONTRACT / 2)
    }

    pub(super) fn send_task(
        &mut self,
        context: &mut Context,
        order: OrderId,
        seller: NodeId,
        id: JobId,
        number: TaskNumber,
    ) {
        let price = self.orders[&order].deals[&seller].price;
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let (seat, run) = job.gang.as_mut().and_then(|gang| gang.take_seat(number)).unzip();
        let progress = job.take_off(number);
        progress.tries.attempts = run.unwrap_or(progress.tries.attempts + 1);
        let attempt = AttemptId {
            job: id,
            task: number,
            number: progress.tries.attempts,
            nonce: context.rng.next_u32(),
            seal: 0,
        };
        let mut ticket = Ticket { attempt, order, price, slot: progress.slot };
        ticket.attempt.seal = seal(context, seller, job.round, &ticket);
        let mut task = job.bag.task(number, ticket.slot);
        if seat.as_ref().is_some_and(|seat| seat.rank > 0) {
            task.required.clear();
        }
        let task = Arc::new(Task { seat, ..task });
        if let Some((known, input)) = self.market.seller_mut(seller).zip(job.large_input) {
            known.note_input(input);
        }
        if job.lanes.values().any(|lane| lane.tasks.is_empty()) {
            self.touched_jobs.insert(id);
        }
        context.out.send(seller, TradeMessage::Run { ticket, time: job.terms.time, task: task.clone() });
        let attempt = Attempt::sent(context.now, seller, ticket, task, self.watch.round());
        self.attempts.insert(ticket.attempt, attempt);
        self.set_stage(ticket.attempt, Stage::Waiting);
        self.replenish(id, number);
    }

    /// Asks for as many waiting tasks back as there are `idle` slots, from the longest backlogs.
    fn retract(&mut self, context: &mut Context, id: OrderId, idle: usize) {
        let on_their_way: usize = self.orders[&id].deals.values().map(|deal| deal.retracting.len()).sum();
        for _ in on_their_way..idle {
            let longest = self.orders[&id].deals.iter().max_by_key(|(_, deal)| deal.backlog());
            let Some((&seller, deal)) = longest.filter(|(_, deal)| deal.backlog() > 0) else { return };
            let Some(&attempt) = deal.waiting.last() else { return };
            context.out.send(seller, TradeMessage::Retract(attempt));
            self.set_stage(attempt, Stage::Retracting);
        }
    }
}
