//! Pays for attempts, finder's fees included, and keeps jobs within their budgets.

use std::time::Duration;

use potluck_proto::message::trade::Totals;
use potluck_proto::{Ending, Favours, JobId, NodeId, Outcome};

use super::Buyer;
use super::attempts::Attempt;
use super::job::Job;
use super::orders::OpenOrder;
use crate::Record;
use crate::context::Context;
use crate::policy::accountant::Work;

/// The finder's fee is one part in this many of a sale, on top of its price.
const FEE_DIVISOR: u64 = 50;
/// What a budget sets aside for a task when none has finished and `--time` says nothing.
const UNKNOWN_TASK: Duration = Duration::from_secs(60);
/// How far one task moves a seller's recorded speed.
const SPEED_WEIGHT: f64 = 0.05;
/// The times of shorter tasks say more about chance than about the machine.
const TELLING_TASK: Duration = Duration::from_millis(50);

fn with_fee(cost: Favours) -> Favours {
    cost + Favours(cost.0 / FEE_DIVISOR)
}

/// What a job can still commit to new attempts.
pub struct Purse {
    /// Nothing if the job has no budget.
    left: Option<Favours>,
    core_time: Duration,
    /// With no idea of a task's cost, one may run on whatever is left.
    may_gamble: bool,
}

impl Purse {
    /// How many of `count` attempts at this price it can pay for.
    pub fn affords(&self, price: Favours, count: u32) -> u32 {
        let most = self.left.and_then(|left| left.0.checked_div(with_fee(price.cost_of(self.core_time)).0));
        most.map_or(count, |most| most.max(self.may_gamble.into()).min(count.into()) as u32)
    }

    pub fn spend(&mut self, price: Favours, count: u32) {
        let cost = with_fee(price.cost_of(self.core_time.saturating_mul(count)));
        self.left = self.left.map(|left| left - cost);
        self.may_gamble &= cost == Favours::ZERO;
    }
}

impl Buyer {
    pub(super) fn purse(&self, context: &Context, open: &OpenOrder) -> Purse {
        let job = open.sole_job.and_then(|id| Some((id, self.jobs.get(&id)?)));
        let Some(((id, job), budget)) = job.zip(job.and_then(|(_, job)| job.terms.budget)) else {
            return Purse { left: None, core_time: Duration::ZERO, may_gamble: false };
        };
        let expected = job.mean.get().or(job.terms.time).unwrap_or(UNKNOWN_TASK);
        let committed = self.cost_in_flight(context, id, job, expected);
        let left = budget - job.cost - committed;
        let may_gamble = job.mean.get().is_none() && committed == Favours::ZERO && left > Favours::ZERO;
        Purse { left: Some(left), core_time: expected.saturating_mul(job.terms.needs.cpus), may_gamble }
    }

    /// What the job's attempts will cost if each runs for at least `time`.
    pub(super) fn cost_in_flight(&self, context: &Context, id: JobId, job: &Job, time: Duration) -> Favours {
        let cost = |attempt: &Attempt| {
            let so_far = attempt
                .started
                .filter(|_| attempt.is_running())
                .map_or(Duration::ZERO, |at| context.now - at);
            with_fee(attempt.ticket.price.cost_of(so_far.max(time).saturating_mul(job.terms.needs.cpus)))
        };
        self.attempts_in(id, ..).map(cost).sum()
    }

    /// Enters an attempt that has ended in the job's statistics and in the register.
    pub(super) fn pay(&mut self, context: &mut Context, attempt: &Attempt, outcome: &Outcome) {
        let (id, seller) = (attempt.ticket.attempt.job, attempt.seller);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        // The seller's clock is believed only as far as ours bears it out.
        let longest = if attempt.task.is_some() { context.now - attempt.sent } else { Duration::MAX };
        let wall = outcome.usage.wall.min(longest);
        let is_fault = matches!(outcome.ending, Ending::HostFault(_)) || outcome.missing_program.is_some();
        let (siblings, succeeded) = (job.mean.get(), outcome.succeeded() && !is_fault);
        if succeeded {
            job.mean.add(wall);
        }
        if seller == context.me {
            if succeeded {
                job.mean_at_home.add(wall);
            }
            return;
        }
        let conduct = &mut context.ledger.edit(seller).conduct;
        if is_fault {
            conduct.failed += 1;
            return;
        }
        conduct.completed += u64::from(outcome.ending != Ending::Stopped);
        if let Some(siblings) = siblings.filter(|mean| succeeded && *mean >= TELLING_TASK) {
            let speed = siblings.div_duration_f64(wall.max(TELLING_TASK)).clamp(0.25, 4.0);
            conduct.speed += (speed - conduct.speed) * SPEED_WEIGHT;
        }
        let cpus = job.terms.needs.cpus;
        let tally = job.tallies.entry(seller).or_default();
        let baseline = job.mean_at_home.get().map(|mean| mean.saturating_mul(cpus));
        let work = Work {
            elapsed: wall.saturating_mul(cpus),
            cpu: outcome.usage.cpu,
            succeeded,
            baseline,
            earlier: *tally,
        };
        let credit = context.accountant_for(seller).credit(&work);
        if succeeded {
            tally.tasks = tally.tasks.saturating_add(1);
            tally.elapsed = tally.elapsed.saturating_add(work.elapsed);
            tally.credited = tally.credited.saturating_add(credit);
        }
        let finders = attempt.finders.as_deref().unwrap_or_default();
        let left = job.terms.budget.map_or(Favours(u64::MAX), |budget| budget - job.cost);
        job.cost += settle_sale(context, seller, finders, attempt.ticket.price.cost_of(credit), left);
        context.out.record(Record::Cost { job: id, cost: job.cost });
    }
}

/// Pays the seller, then the finders, never more than `most` in all. Returns what was paid.
fn settle_sale(
    context: &mut Context,
    seller: NodeId,
    finders: &[NodeId],
    cost: Favours,
    most: Favours,
) -> Favours {
    let work = cost.min(most);
    context.ledger.pay(context.now, seller, Totals { work, fees: Favours::ZERO });
    let fee = (work.0 / FEE_DIVISOR).min((most - work).0);
    let share = fee.checked_div(finders.len() as u64).unwrap_or(0);
    for &finder in finders {
        context.ledger.pay(context.now, finder, Totals { work: Favours::ZERO, fees: Favours(share) });
    }
    work + Favours(share * finders.len() as u64)
}
