//! Checks a running job against its budget and its deadline, and finds its slow tasks.

use std::time::Duration;

use potluck_proto::{AttemptId, Favours, TaskNumber};

use crate::buyer::attempts::Attempt;
use crate::buyer::payment::Progress;
use crate::buyer::runner::{JobScope, JobView};

/// A straggler has run this many times as long as its siblings, and at least `STRAGGLER_SLACK` longer.
const STRAGGLER_FACTOR: u32 = 3;
const STRAGGLER_SLACK: Duration = Duration::from_secs(3);

pub enum Budget {
    /// These attempts have used up what was left. Payment stops at the budget in any case, but stopping
    /// them spares the sellers unpaid work.
    Overrun(Vec<AttemptId>),
    Suffices,
    /// It buys no more slots on other nodes.
    Exhausted,
    /// Nor can this node run the tasks, so the job fails for this reason.
    Fails(String),
}

/// Nothing if there is no budget, or no telling yet.
pub fn check_budget(view: &JobView) -> Option<Budget> {
    let JobView { context, job, attempts, slots } = *view;
    let budget = job.terms.budget?;
    let paid_for = attempts.of_job(job.id).filter(|attempt| attempt.ticket.price > Favours::ZERO);
    let paid_for: Vec<AttemptId> = paid_for.map(|attempt| attempt.ticket.attempt).collect();
    if !paid_for.is_empty() {
        return job.has_overrun_budget(context.now, attempts).then_some(Budget::Overrun(paid_for));
    }
    let (open, purse) = (view.main_order()?, job.purse(context.now, attempts));
    let mut others = open.within_price().filter(|(seller, _)| *seller != context.me).peekable();
    let is_exhausted = others.peek().is_some()
        && others.all(|(_, deal)| purse.affords(deal.price, 1) == 0)
        && slots.has_searched_thoroughly(context.now, open);
    if !is_exhausted {
        return Some(Budget::Suffices);
    }
    if open.within_price().any(|(seller, _)| seller == context.me) || attempts.of_job(job.id).next().is_some()
    {
        return Some(Budget::Exhausted);
    }
    let spent = job.spending.cost();
    Some(Budget::Fails(format!(
        "the budget of {budget} favours does not cover it ({spent} are spent); submit it with a higher --budget"
    )))
}

pub fn keep_deadline(scope: &mut JobScope) {
    let view = scope.view();
    let Some(deadline) = &view.job.deadline else { return };
    let running = view.attempts.of_job(view.job.id).filter(|attempt| attempt.is_running());
    let longest = running.clone().map(|attempt| attempt.running_for(view.context.now)).max();
    let progress = Progress {
        open_tasks: view.job.results.open_tasks(),
        running: running.count() as u64,
        task_time: view.job.spending.mean_task_time().or(longest).unwrap_or_default(),
    };
    let dearer = view.main_order().and_then(|open| {
        let ceiling = open.price_ceiling(view.context.me, Some(deadline.ceiling()));
        open.within_price().map(|(_, deal)| deal.price).filter(|price| *price > ceiling).min()
    });
    if let Some(deadline) = &mut scope.job.deadline {
        deadline.review(scope.context.now, progress, dearer);
    }
}

/// The slow tasks that may be copied. There are none while other tasks still wait for their first slot.
pub fn stragglers(&JobView { context, job, attempts, .. }: &JobView) -> Vec<TaskNumber> {
    // The siblings of a task with checkpoints may have seemed short only because they went on from one.
    let may_copy = job.terms.copies && job.checkpoints.is_none() && !job.queues.has_more_than_copies();
    let Some(mean) = job.spending.mean_task_time().filter(|_| may_copy) else { return Vec::new() };
    let too_long = mean.saturating_mul(STRAGGLER_FACTOR).max(mean.saturating_add(STRAGGLER_SLACK));
    let slow = attempts.of_job(job.id).filter(|attempt| attempt.running_for(context.now) > too_long);
    slow.map(Attempt::task_number).collect()
}
