//! Pays for one job's attempts, finder's fees included, and never more than its budget.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::message::trade::Totals;
use potluck_proto::{Ending, Favours, JobId, JobTerms, NodeId, Outcome};

use super::purse::{FEE_DIVISOR, Purse, with_fee};
use crate::Record;
use crate::context::Context;
use crate::policy::accountant::{Tally, Work};

/// What a budget sets aside for a task when none has finished and `--time` says nothing.
const UNKNOWN_TASK: Duration = Duration::from_secs(60);
/// How far one task moves a seller's recorded speed.
const SPEED_WEIGHT: f64 = 0.05;
/// The times of shorter tasks say more about chance than about the machine.
const TELLING_TASK: Duration = Duration::from_millis(50);

pub struct Spending {
    job: JobId,
    cpus: u32,
    time_limit: Option<Duration>,
    budget: Option<Favours>,
    cost: Favours,
    /// How long its successful tasks ran: anywhere, and in this site.
    mean: Mean,
    mean_at_home: Mean,
    tallies: BTreeMap<NodeId, Tally>,
    /// Whether the times of two tasks say anything about their machines.
    pub are_tasks_alike: bool,
}

/// An attempt that has ended.
pub struct Bill<'a> {
    pub seller: NodeId,
    pub finders: &'a [NodeId],
    pub price: Favours,
    pub outcome: &'a Outcome,
    /// The seller's clock is believed only as far as ours bears it out.
    pub longest_run: Duration,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    total: Duration,
    count: u32,
}

impl Mean {
    fn add(&mut self, time: Duration) {
        self.total = self.total.saturating_add(time);
        self.count = self.count.saturating_add(1);
    }

    fn get(self) -> Option<Duration> {
        self.total.checked_div(self.count)
    }
}

impl Spending {
    pub fn new(job: JobId, terms: &JobTerms, cost: Favours) -> Self {
        Self {
            job,
            cpus: terms.needs.cpus,
            time_limit: terms.time,
            budget: terms.budget,
            cost,
            mean: Mean::default(),
            mean_at_home: Mean::default(),
            tallies: BTreeMap::new(),
            are_tasks_alike: true,
        }
    }

    pub fn cost(&self) -> Favours {
        self.cost
    }

    /// Nothing until a task has succeeded.
    pub fn mean_task_time(&self) -> Option<Duration> {
        self.mean.get()
    }

    /// `in_flight` has the price of each unsettled attempt, and how long it has run.
    pub fn purse(&self, in_flight: impl Iterator<Item = (Favours, Duration)>) -> Purse {
        let Some(budget) = self.budget else { return Purse::default() };
        let expected = self.mean.get().or(self.time_limit).unwrap_or(UNKNOWN_TASK);
        let committed = self.cost_of(in_flight.map(|(price, so_far)| (price, so_far.max(expected))));
        let left = budget - self.cost - committed;
        let may_gamble = self.mean.get().is_none() && committed == Favours::ZERO && left > Favours::ZERO;
        Purse::new(left, expected.saturating_mul(self.cpus), may_gamble)
    }

    /// Whether the attempts in flight have already used what was left of the budget.
    pub fn is_overrun(&self, in_flight: impl Iterator<Item = (Favours, Duration)>) -> bool {
        let mut paid_for = in_flight.filter(|(price, _)| *price > Favours::ZERO).peekable();
        self.budget
            .is_some_and(|budget| paid_for.peek().is_some() && self.cost + self.cost_of(paid_for) >= budget)
    }

    fn cost_of(&self, attempts: impl Iterator<Item = (Favours, Duration)>) -> Favours {
        attempts.map(|(price, time)| with_fee(price.cost_of(time.saturating_mul(self.cpus)))).sum()
    }

    /// Enters the attempt in the job's statistics and in the ledger.
    pub fn pay(&mut self, context: &mut Context, bill: Bill) {
        let Bill { seller, outcome, .. } = bill;
        let wall = outcome.usage.wall.min(bill.longest_run);
        let is_fault = matches!(outcome.ending, Ending::HostFault(_)) || outcome.missing_program.is_some();
        let (siblings, succeeded) = (self.mean, outcome.succeeded() && !is_fault);
        if succeeded {
            self.mean.add(wall);
        }
        if seller == context.me {
            if succeeded && self.are_tasks_alike {
                self.mean_at_home.add(wall);
            }
            return;
        }
        let conduct = &mut context.ledger.edit(seller).conduct;
        conduct.failed += u64::from(is_fault);
        conduct.completed += u64::from(!is_fault && outcome.ending != Ending::Stopped);
        // One that got by without a program may well be the result that counts.
        if is_fault && !outcome.succeeded() {
            return;
        }
        if let Some(siblings) =
            siblings.get().filter(|mean| succeeded && self.are_tasks_alike && *mean >= TELLING_TASK)
        {
            let speed = siblings.div_duration_f64(wall.max(TELLING_TASK)).clamp(0.25, 4.0);
            conduct.speed += (speed - conduct.speed) * SPEED_WEIGHT;
        }
        let credit = self.credit(context, &bill, wall, succeeded);
        self.transfer(context, &bill, bill.price.cost_of(credit));
    }

    /// The core time that the seller is credited with.
    fn credit(&mut self, context: &Context, bill: &Bill, wall: Duration, succeeded: bool) -> Duration {
        let tally = self.tallies.entry(bill.seller).or_default();
        let work = Work {
            elapsed: wall.saturating_mul(self.cpus),
            cpu: bill.outcome.usage.cpu,
            succeeded,
            baseline: self.mean_at_home.get().map(|mean| mean.saturating_mul(self.cpus)),
            earlier: *tally,
        };
        let credit = context.accountant_for(bill.seller).credit(&work);
        if succeeded {
            tally.tasks = tally.tasks.saturating_add(1);
            tally.elapsed = tally.elapsed.saturating_add(work.elapsed);
            tally.credited = tally.credited.saturating_add(credit);
        }
        credit
    }

    /// Pays the seller and then the finders, as far as the budget goes.
    fn transfer(&mut self, context: &mut Context, bill: &Bill, worth: Favours) {
        let left = self.budget.map_or(Favours(u64::MAX), |budget| budget - self.cost);
        let work = worth.min(left);
        context.ledger.pay(context.now, bill.seller, Totals { work, fees: Favours::ZERO });
        self.cost += work;
        let fee = (work.0 / FEE_DIVISOR).min((left - work).0);
        let share = Favours(fee.checked_div(bill.finders.len() as u64).unwrap_or(0));
        for &finder in bill.finders {
            context.ledger.pay(context.now, finder, Totals { work: Favours::ZERO, fees: share });
            self.cost += share;
        }
        context.out.record(Record::Cost { job: self.job, cost: self.cost });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buyer::samples::{JOB, context, node};

    fn favours(amount: f64) -> Favours {
        amount.try_into().unwrap()
    }

    fn with_budget(budget: Option<f64>) -> Spending {
        Spending::new(JOB, &JobTerms { budget: budget.map(favours), ..JobTerms::default() }, Favours::ZERO)
    }

    /// Node 1, which nodes 2 and 3 found, claims some seconds at a price of 1, and can have run for 100.
    fn pay(spending: &mut Spending, context: &mut Context, claimed: u64) {
        let mut outcome = Outcome::bare(Ending::Exited(0));
        outcome.usage.wall = Duration::from_secs(claimed);
        let (finders, longest_run) = (&[node(2), node(3)], Duration::from_secs(100));
        spending.pay(
            context,
            Bill { seller: node(1), finders, price: Favours::ONE, outcome: &outcome, longest_run },
        );
    }

    #[test]
    fn a_seller_is_paid_for_no_longer_than_it_had_the_task_and_its_finders_share_a_fee() {
        let (context, mut spending) = (&mut context(), with_budget(None));
        pay(&mut spending, context, 5000);
        let debts = [1, 2, 3].map(|payee| context.ledger.account(node(payee)).unwrap().debt);
        assert_eq!(debts, [100.0, 1.0, 1.0].map(favours));
        assert_eq!(spending.cost(), favours(102.0));
    }

    #[test]
    fn payment_stops_at_the_budget() {
        let (context, mut spending) = (&mut context(), with_budget(Some(150.0)));
        (0..3).for_each(|_| pay(&mut spending, context, 100));
        assert_eq!(spending.cost(), favours(150.0));
    }

    #[test]
    fn a_budget_too_small_for_a_task_of_unknown_length_still_tries_one() {
        let spending = with_budget(Some(1.0));
        assert_eq!(spending.purse(std::iter::empty()).affords(Favours::ONE, 8), 1);
        let one_running = std::iter::once((Favours::ONE, Duration::ZERO));
        assert_eq!(spending.purse(one_running).affords(Favours::ONE, 8), 0);
    }
}
