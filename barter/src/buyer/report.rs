//! What the buyer shows of its jobs, and why they wait.

use std::collections::BTreeSet;
use std::ops::Range;

use potluck_proto::message::trade::Place;
use potluck_proto::units::{show_duration, show_size};
use potluck_proto::{
    Amounts, AttemptId, JobId, JobTerms, Listing, NodeId, Offer, TaskNumber, Time, printable,
};

use super::Buyer;
use super::attempts::{Attempt, Stage};
use super::job::{Job, Lane};
use super::orders::OpenOrder;
use crate::context::Context;

#[derive(Clone, Debug, Default)]
pub struct JobStatus {
    /// Tasks, not attempts.
    pub running: u64,
    /// What the user should hear without asking.
    pub notices: Vec<String>,
    /// What its queued tasks wait for in the ordinary way.
    pub waits: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct OpenTask {
    pub task: TaskNumber,
    pub attempts: u32,
    /// The machine's name and the start, if it is running.
    pub running: Option<(String, Time)>,
    pub is_suspended: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct RunningAttempt {
    pub attempt: AttemptId,
    pub seller: NodeId,
    pub cpus: u32,
}

/// To the user, a task whose files are still on their way is running.
fn shows_as_running(attempt: &Attempt) -> bool {
    !attempt.withdrawn && matches!(attempt.stage, Stage::Running | Stage::Ended(_))
}

impl Buyer {
    pub fn status(&self, context: &Context, id: JobId) -> Option<JobStatus> {
        let job = self.jobs.get(&id).filter(|job| !job.has_ended)?;
        let running = self.attempts_in(id, ..).filter(|attempt| shows_as_running(attempt));
        let mut running: BTreeSet<_> = running.map(|attempt| attempt.ticket.attempt.task).collect();
        running.extend(job.gang.iter().flat_map(|gang| gang.finishes()).map(|(task, _)| task));
        let running = running.len() as u64;
        let mut status = JobStatus { running, ..JobStatus::default() };
        if job.open.is_empty() {
            return Some(status);
        }
        self.describe_gang(context, id, &mut status);
        status.notices.extend(self.lacks_voters(context, id).filter(|_| running == 0));
        let lanes = job.lanes.iter().filter(|_| job.gang.is_none());
        for (lane, queue) in lanes.filter(|(lane, _)| matches!(lane, Lane::Home | Lane::Main)) {
            let Some(open) = queue.order.and_then(|order| self.orders.get(&order)) else { continue };
            if open.is_hopeless && open.order.avoid.is_empty() {
                status.notices.push(self.why_hopeless(context, open));
            } else if job.ready(lane) == 0 {
                status.waits.push("as many of its tasks are running as -j allows".into());
            } else if let Some((first, _)) = open.lanes.first().filter(|(first, _)| *first != id) {
                status.waits.push(format!("its tasks are queued behind those of job {first}"));
            } else {
                status.waits.push(format!("{} tasks wait for a free slot", queue.tasks.len()));
            }
        }
        if self.attempts_in(id, ..).any(|attempt| matches!(attempt.stage, Stage::Suspended)) {
            status.waits.push("some of its tasks are suspended while a machine's owner uses it".into());
        }
        if let Some(budget) = job.terms.budget.filter(|_| job.out_of_budget) {
            status.notices.push(format!("the budget of {budget} favours buys no more slots on other nodes"));
        }
        if let Some(deadline) = job.terms.deadline.filter(|_| job.will_be_late) {
            let deadline = show_duration(deadline);
            status
                .notices
                .push(format!("the job will miss its deadline of {deadline} with the slots that it can buy"));
        }
        Some(status)
    }

    pub fn terms(&self, id: JobId) -> Option<&JobTerms> {
        self.jobs.get(&id).map(|job| &job.terms)
    }

    fn why_hopeless(&self, context: &Context, open: &OpenOrder) -> String {
        let prices = open.deals.values().filter(|deal| deal.capacity > 0).map(|deal| deal.price);
        match prices.min() {
            _ if open.order.probe.is_some() && (open.order.home || !self.borrows(context)) => {
                "this node fails the probe, or has no room for its tasks, and no other may run them".into()
            }
            _ if open.order.home => "its tasks must stay on this node, which cannot run them".into(),
            _ if !self.networked => "this node cannot run its tasks, and is in no grid".into(),
            _ if !context.trades() => "this node cannot run its tasks, and is set not to borrow".into(),
            Some(price) => format!(
                "the cheapest node that could run its tasks asks a price of {price}, over the --max-price of {}",
                open.max_price
            ),
            None if open.order.probe.is_some() => {
                "waiting for a node that can run its tasks and passes the probe".into()
            }
            None => "waiting for a node that can run its tasks".into(),
        }
    }

    pub fn open_tasks(&self, id: JobId, numbers: Range<TaskNumber>) -> Vec<OpenTask> {
        let progress = self.jobs.get(&id).into_iter().flat_map(|job| job.progress.range(numbers.clone()));
        let open = progress.map(|(&task, progress)| {
            let attempts = || self.attempts_in(id, task..=task).filter(|attempt| !attempt.withdrawn);
            let unstarted =
                attempts().filter(|attempt| matches!(attempt.stage, Stage::Waiting | Stage::Retracting));
            let mut running = attempts().filter(|attempt| shows_as_running(attempt));
            let gang = self.jobs.get(&id).and_then(|job| job.gang.as_ref());
            let ended = gang.and_then(|gang| gang.finishes().find(|(rank, _)| *rank == task));
            OpenTask {
                task,
                attempts: progress.tries.attempts.saturating_sub(unstarted.count() as u32),
                running: running
                    .find_map(|attempt| Some((attempt.host.as_ref()?.name.clone(), attempt.started?)))
                    .or(ended.map(|(_, finish)| (finish.node.clone(), finish.started))),
                is_suspended: attempts().any(|attempt| matches!(attempt.stage, Stage::Suspended)),
            }
        });
        open.collect()
    }

    pub fn running_attempts(&self) -> impl Iterator<Item = RunningAttempt> {
        let running =
            self.attempts.iter().filter(|(_, it)| !it.withdrawn && matches!(it.stage, Stage::Running));
        running.filter_map(|(&attempt, Attempt { seller, .. })| {
            Some(RunningAttempt {
                attempt,
                seller: *seller,
                cpus: self.jobs.get(&attempt.job)?.terms.needs.cpus,
            })
        })
    }

    pub fn unknown_names(&self, id: JobId, offers: &[Offer]) -> Vec<String> {
        let labels =
            offers.iter().flat_map(|offer| &offer.machines).flat_map(|machine| machine.labels.keys());
        let requirement = self.jobs.get(&id).and_then(|job| job.terms.require.as_ref());
        requirement.map(|requirement| requirement.warnings(labels.map(String::as_str))).unwrap_or_default()
    }

    pub fn obstacles(&self, context: &Context, id: JobId, offer: &Offer) -> Vec<String> {
        let Some(job) = self.jobs.get(&id) else { return Vec::new() };
        let (seller, is_own) = (offer.seller.id, offer.seller.id == context.me);
        let machines = offer.machines.iter().map(|machine| machine_obstacles(context, job, machine, is_own));
        let mut obstacles = machines.min_by_key(Vec::len).unwrap_or_default();
        if !is_own
            && (job.terms.local || job.lanes.keys().all(|lane| *lane == Lane::Home) && !job.lanes.is_empty())
        {
            obstacles.push("the tasks must stay on the submitting node".into());
        }
        if is_own && obstacles.is_empty() && self.lacks_voters(context, id).is_some() {
            obstacles.push("it cannot agree with itself".into());
        }
        if is_own && obstacles.is_empty() && self.is_too_large(context, id) {
            obstacles.push("it cannot hold all the ranks by itself".into());
        }
        if job.blame.is_benched(Place { seller, machine: seller }) {
            obstacles.push("it is benched: tasks that failed there succeeded elsewhere".into());
        }
        obstacles
    }
}

fn machine_obstacles(context: &Context, job: &Job, machine: &Listing, is_own: bool) -> Vec<String> {
    let terms = &job.terms;
    let mut obstacles: Vec<String> =
        terms.require.iter().flat_map(|require| require.unmet(machine)).collect();
    let (limit, verb) = if is_own { (&machine.total, "has") } else { (&machine.lendable, "lends") };
    obstacles.extend(
        shortfalls(limit, &terms.needs)
            .map(|(has, needs)| format!("it {verb} {has}, and a task needs {needs}")),
    );
    let max_price = job.max_price(context.settings.max_price);
    if !is_own && machine.price > max_price {
        obstacles.push(format!("its price of {} is over the --max-price of {max_price}", machine.price));
    }
    if !is_own && terms.network && !machine.network {
        obstacles.push("it does not let guests use the network".into());
    }
    obstacles
}

fn shortfalls<'a>(has: &'a Amounts, needs: &'a Amounts) -> impl Iterator<Item = (String, String)> + 'a {
    let cpus = (has.cpus < needs.cpus).then(|| (format!("{} cpus", has.cpus), needs.cpus.to_string()));
    let size =
        |has, needs, of| (has < needs).then(|| (format!("{} of {of}", show_size(has)), show_size(needs)));
    let counted = needs.counted.iter().filter(|(name, count)| has.count(name) < **count);
    [cpus, size(has.memory, needs.memory, "memory"), size(has.disk, needs.disk, "disk")]
        .into_iter()
        .flatten()
        .chain(
            counted
                .map(|(name, count)| (format!("{} {}", has.count(name), printable(name)), count.to_string())),
        )
}
