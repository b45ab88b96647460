//! Checks a running job against its budget and its deadline, and copies its stragglers.

use std::time::Duration;

use potluck_proto::{Favours, JobId, State};

use super::Buyer;
use super::job::Lane;
use super::orders::OpenOrder;
use crate::context::Context;

/// A straggler has run this many times as long as its siblings, and at least `STRAGGLER_SLACK` longer.
const STRAGGLER_FACTOR: u32 = 3;
const STRAGGLER_SLACK: Duration = Duration::from_secs(3);
/// The share of the time left within which a job must look like finishing.
const DEADLINE_MARGIN: f64 = 0.85;

impl Buyer {
    pub(super) fn keep_pace(&mut self, context: &mut Context, id: JobId) {
        if self.jobs.get(&id).is_some_and(|job| job.gang.is_some()) {
            return self.review_run(context, id);
        }
        self.keep_budget(context, id);
        self.keep_deadline(context, id);
        self.copy_stragglers(context, id);
    }

    pub(super) fn main_order(&self, id: JobId) -> Option<&OpenOrder> {
        self.orders.get(&self.jobs.get(&id)?.lanes.get(&Lane::Main)?.order?)
    }

    fn keep_budget(&mut self, context: &mut Context, id: JobId) {
        let Some((job, budget)) = self.jobs.get(&id).and_then(|job| Some((job, job.terms.budget?))) else {
            return;
        };
        let paid_for = || self.attempts_in(id, ..).filter(|attempt| attempt.ticket.price > Favours::ZERO);
        if paid_for().next().is_some() {
            // Payment stops at the budget in any case. Stopping here spares the sellers unpaid work.
            if job.cost + self.cost_in_flight(context, id, job, Duration::ZERO) >= budget {
                for attempt in paid_for().map(|attempt| attempt.ticket.attempt).collect::<Vec<_>>() {
                    self.withdraw(context, attempt);
                    self.requeue(id, attempt.task);
                }
            }
            return;
        }
        let Some(open) = self.main_order(id) else { return };
        let purse = self.purse(context, open);
        let usable =
            || open.deals.iter().filter(|(_, deal)| deal.capacity > 0 && deal.price <= open.max_price);
        let others = || usable().filter(|(seller, _)| **seller != context.me);
        let out_of_budget = others().next().is_some()
            && others().all(|(_, deal)| purse.affords(deal.price, 1) == 0)
            && self.market.has_searched_thoroughly(context.now, &open.order.require);
        let has_own_slots = usable().any(|(seller, _)| *seller == context.me);
        let reason = format!(
            "the budget of {budget} favours does not cover it ({} are spent); submit it with a higher --budget",
            job.cost
        );
        self.jobs.entry(id).and_modify(|job| job.out_of_budget = out_of_budget);
        if out_of_budget && !has_own_slots && self.attempts_in(id, ..).next().is_none() {
            self.end_job(context, id, State::Failed, Some(reason));
        }
    }

    fn keep_deadline(&mut self, context: &Context, id: JobId) {
        let Some((job, due)) = self.jobs.get(&id).and_then(|job| Some((job, job.due?))) else { return };
        let running = || self.attempts_in(id, ..).filter(|attempt| attempt.is_running());
        let slots = running().count() as u64;
        let longest = running()
            .filter_map(|attempt| attempt.started)
            .min()
            .map_or(Duration::ZERO, |at| context.now - at);
        let task_time = job.mean.get().unwrap_or(longest);
        let queued = job.open.len().saturating_sub(slots);
        // Those that run now are on average half done.
        let needed = task_time.as_secs_f64() * (queued.div_ceil(slots.max(1)) as f64 + 0.5);
        let left = (due - context.now).as_secs_f64();
        let dearer = self.main_order(id).and_then(|open| {
            let ceiling = self.price_ceiling(context, open);
            let prices = open.deals.values().filter(|deal| deal.capacity > 0).map(|deal| deal.price);
            prices.filter(|price| *price > ceiling && *price <= open.max_price).min()
        });
        // Busy cheap sellers are worth waiting for, but not for long.
        let waited = job.terms.deadline.is_some_and(|whole| left < whole.as_secs_f64() * DEADLINE_MARGIN);
        let is_behind = needed > left * DEADLINE_MARGIN || (slots == 0 && waited);
        self.jobs.entry(id).and_modify(|job| {
            job.ceiling = dearer.filter(|_| is_behind).unwrap_or(job.ceiling);
            job.will_be_late = left == 0.0 || (needed > left && dearer.is_none());
        });
    }

    fn copy_stragglers(&mut self, context: &Context, id: JobId) {
        let job = self.jobs.get(&id).filter(|job| job.terms.copies && !job.has_queued_tasks());
        let Some(mean) = job.and_then(|job| job.mean.get()) else { return };
        let too_long = mean.saturating_mul(STRAGGLER_FACTOR).max(mean.saturating_add(STRAGGLER_SLACK));
        let stragglers: Vec<_> = self
            .attempts_in(id, ..)
            .filter(|attempt| {
                attempt.is_running() && attempt.started.is_some_and(|at| context.now - at > too_long)
            })
            .map(|attempt| (attempt.ticket.attempt.task, attempt.place()))
            .collect();
        let Some(job) = self.jobs.get_mut(&id) else { return };
        for (task, place) in stragglers {
            if !job.stays_home(task)
                && let Some(progress) =
                    job.progress.get_mut(&task).filter(|task| task.live == 1 && !task.copied)
            {
                progress.copied = true;
                job.enqueue(task, Lane::Copy(place));
                self.touched_jobs.insert(id);
            }
        }
    }
}
