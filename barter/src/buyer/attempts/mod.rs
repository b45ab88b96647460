//! The attempts in flight. It sends them, follows them by what their sellers say, takes up those that it
//! had forgotten, and fetches their files. What that means for their tasks, it leaves to its [`Event`]s.

mod attempt;
mod loads;
mod numbering;
mod seals;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

pub use attempt::{Attempt, Ended, Stage};
pub use loads::Load;
use loads::Loads;
use numbering::End;
pub use numbering::Numbering;
use potluck_proto::checkpoint::Saved;
use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{AttemptReport, OrderId, Place, Return, Stand, Ticket};
use potluck_proto::{
    AttemptId, Bag, Blob, Ending, Favours, JobId, NodeId, Outcome, State, Task, TaskNumber, Time, limits,
};
use rand::Rng;
use seals::Seals;

use super::finish::EVICTED;
use crate::context::Context;
use crate::timing::LEASE;
use crate::{FetchPurpose, JobPast, Output, Record, Tries};

/// Tries at fetching a result's files before the attempt counts as lost to its machine's fault.
const FETCH_TRIES: u32 = 3;

pub struct Attempts {
    attempts: BTreeMap<AttemptId, Attempt>,
    loads: Loads,
    /// For each job that has not ended.
    numberings: BTreeMap<JobId, Numbering>,
    seals: BTreeMap<JobId, Seals>,
    poll_round: u64,
    events: VecDeque<Event>,
}

pub enum Event {
    Load {
        order: OrderId,
        seller: NodeId,
        load: Load,
    },
    Adopted(AttemptId),
    /// A live attempt has been suspended or resumed.
    Suspension(AttemptId),
    /// A live attempt will bring no report.
    Lost(AttemptId, Loss),
    Ended(Ended),
    /// A copy of a live attempt's checkpoint is here.
    Saved(AttemptId, Option<Place>, Blob),
    /// Comes before `Lost`, if the attempt had started.
    Setback {
        id: AttemptId,
        node: String,
        reason: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It was asked back before it started.
    Recalled,
    /// Its slot was taken away.
    Preempted,
    /// It had started, and is gone with its node.
    Vanished,
}

/// A granted slot that an attempt is sent to.
#[derive(Clone, Copy)]
pub struct Destination {
    pub order: OrderId,
    pub seller: NodeId,
    pub price: Favours,
}

/// An attempt that is about to be sent.
pub struct Launch {
    pub job: JobId,
    pub task: TaskNumber,
    /// Nothing for the task's next.
    pub number: Option<u32>,
    pub time_limit: Option<Duration>,
}

impl Attempts {
    pub fn new(poll_round: u64) -> Self {
        let (attempts, loads, numberings, seals, events) = Default::default();
        Self { attempts, loads, numberings, seals, poll_round, events }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub fn get(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempts.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.values()
    }

    pub fn of_job(&self, job: JobId) -> impl Iterator<Item = &Attempt> + Clone {
        self.attempts.range(ids(job, 0..=TaskNumber::MAX)).map(|(_, attempt)| attempt)
    }

    /// The task's attempts that may yet count.
    pub fn live(&self, job: JobId, task: TaskNumber) -> impl Iterator<Item = &Attempt> + Clone {
        let attempts = self.attempts.range(ids(job, task..=task)).map(|(_, attempt)| attempt);
        attempts.filter(|attempt| !attempt.withdrawn)
    }

    pub fn has_any_at(&self, seller: NodeId) -> bool {
        self.loads.at(seller).next().is_some()
    }

    /// Nothing once the job has ended.
    pub fn numbering(&self, job: JobId) -> Option<&Numbering> {
        self.numberings.get(&job)
    }

    pub fn tasks_in_flight(&self, job: JobId) -> u64 {
        self.numbering(job).map_or(0, Numbering::tasks_in_flight)
    }

    /// The results and checkpoints that are being fetched.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.iter()
            .filter_map(|attempt| attempt.report.as_deref())
            .flat_map(|(report, _)| report.outcome.blobs())
            .chain(self.iter().filter_map(|attempt| attempt.copies.blob()))
    }

    pub fn open_job(&mut self, job: JobId, past: &JobPast) {
        self.numberings.insert(job, Numbering::new(past));
        self.seals.insert(job, Seals::new(past.round));
    }

    /// From now on the job's seals cover this mark, and each attempt's task.
    pub fn mark_job(&mut self, job: JobId, mark: u64, bag: Arc<dyn Bag>) {
        self.seals.entry(job).and_modify(|seals| seals.mark(mark, bag));
    }

    /// Each of those open tasks that has had an attempt, and how many of its attempts have started.
    pub fn started(&self, job: JobId, tasks: Range<TaskNumber>) -> Vec<(TaskNumber, u32)> {
        let count = |(task, latest): (TaskNumber, u32)| {
            let unstarted =
                self.live(job, task).filter(|it| matches!(it.stage, Stage::Waiting | Stage::Retracting));
            (task, latest.saturating_sub(unstarted.count() as u32))
        };
        self.numbering(job).map(|numbering| numbering.tried(tasks).map(count).collect()).unwrap_or_default()
    }

    /// For a job that ends early: `tasks` shows what had run of it, and `retry` counts on from there.
    pub fn record_as_stopped(&self, context: &mut Context, job: JobId, state: State) {
        for (task, attempts) in
            self.started(job, 0..TaskNumber::MAX).into_iter().filter(|(_, count)| *count > 0)
        {
            context.out.record(Record::Retrying { job, task, tries: Tries { attempts, failures: 0 } });
        }
        let end = if state == State::Cancelled { "was cancelled" } else { "failed" };
        for attempt in self.of_job(job).filter(|attempt| !attempt.withdrawn) {
            if let Some(host) = &attempt.host {
                let (task, node) = (attempt.task_number(), host.name.clone());
                let reason = format!("it was stopped when its job {end}");
                context.out.record(Record::Setback { job, task, node, reason });
            }
        }
    }

    /// Withdraws the job's attempts. They stay here until they are settled, so that they are paid for.
    pub fn close_job(&mut self, context: &mut Context, job: JobId) {
        self.withdraw_all(context, ids(job, 0..=TaskNumber::MAX));
        self.numberings.remove(&job);
        self.seals.remove(&job);
    }

    pub fn reopen_task(&mut self, job: JobId, task: TaskNumber, attempts: u32) {
        self.numberings.entry(job).and_modify(|numbering| numbering.resume(task, attempts));
    }

    /// The task has its result, so any other attempts at it are withdrawn.
    pub fn close_task(&mut self, context: &mut Context, job: JobId, task: TaskNumber) {
        if self.numbering(job).is_some_and(|numbering| numbering.live(task) > 0) {
            self.withdraw_all(context, ids(job, task..=task));
        }
        self.numberings.entry(job).and_modify(|numbering| numbering.forget(task));
    }

    pub fn withdraw(&mut self, context: &mut Context, id: AttemptId) {
        self.withdraw_all(context, id..=id);
    }

    fn withdraw_all(&mut self, context: &mut Context, ids: RangeInclusive<AttemptId>) {
        for (&id, attempt) in self.attempts.range_mut(ids).filter(|(_, attempt)| !attempt.withdrawn) {
            attempt.withdrawn = true;
            self.numberings.entry(id.job).and_modify(|numbering| numbering.end(id, End::Abandoned));
            context.out.send(attempt.seller, TradeMessage::Cancel(id));
        }
    }

    /// `make_task` is given the value of `{%}`. Returns the seller's load with this attempt.
    pub fn send(
        &mut self,
        context: &mut Context,
        Destination { order, seller, price }: Destination,
        Launch { job, task, number, time_limit }: Launch,
        make_task: impl FnOnce(u32) -> Task,
    ) -> Option<Load> {
        let (numbering, seals) = self.numberings.get_mut(&job).zip(self.seals.get(&job))?;
        let (number, slot) = numbering.begin(task, number);
        let id = AttemptId { job, task, number, nonce: context.rng.next_u32(), seal: 0 };
        let mut ticket = Ticket { attempt: id, order, price, slot };
        let task = Arc::new(make_task(slot));
        ticket.attempt.seal = seals.make(context, seller, ticket, &task);
        context.out.send(seller, TradeMessage::Run { ticket, time: time_limit, task: task.clone() });
        Some(self.insert(Attempt::new(context.now, self.poll_round, seller, ticket, Some(task))))
    }

    /// Asks for the last of the attempts that wait at the seller, and returns the load without it.
    pub fn retract(&mut self, context: &mut Context, order: OrderId, seller: NodeId) -> Option<Load> {
        let id = self.loads.last_waiting(seller, order)?;
        let attempt = self.attempts.get_mut(&id)?;
        context.out.send(seller, TradeMessage::Retract(id));
        Some(self.loads.set_stage(attempt, Stage::Retracting))
    }

    /// Asks for the task's suspended attempts to save their checkpoints and end. Returns whether it has any.
    pub fn ask_to_move(&mut self, context: &mut Context, job: JobId, task: TaskNumber) -> bool {
        let attempts = self.attempts.range_mut(ids(job, task..=task));
        let mut has_any = false;
        for (&id, attempt) in attempts.filter(|(_, it)| !it.withdrawn && it.stage == Stage::Suspended) {
            (attempt.is_to_move, has_any) = (true, true);
            context.out.send(attempt.seller, TradeMessage::Retract(id));
        }
        has_any
    }

    pub fn take_offered_copy(&mut self, context: &mut Context, seller: NodeId, id: AttemptId, copy: Saved) {
        let attempt = self.attempts.get_mut(&id).filter(|it| it.seller == seller && !it.withdrawn);
        if !attempt.is_some_and(|attempt| attempt.report.is_none() && attempt.copies.begin(copy)) {
            return;
        } else if seller == context.me {
            return self.take_copy(id, Ok(()));
        }
        let errand = FetchPurpose::Checkpoint(id);
        context.out.push(Output::Fetch { errand, from: seller, attempt: id, blobs: vec![copy.blob] });
    }

    pub fn take_copy(&mut self, id: AttemptId, fetched: Result<(), String>) {
        if let Some(attempt) = self.attempts.get_mut(&id)
            && let Some(blob) = attempt.copies.end(fetched).filter(|_| !attempt.withdrawn)
        {
            self.events.push_back(Event::Saved(id, attempt.place(), blob));
        }
    }

    pub fn take_move(
        &mut self,
        now: Time,
        seller: NodeId,
        id: AttemptId,
        stand: Stand,
        finders: Option<&[NodeId]>,
    ) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let (host, stage) = match stand {
            Stand::Running(host) => (host, Stage::Running),
            Stand::Suspended(host) => (host, Stage::Suspended),
            Stand::Waiting | Stand::Ended => return,
        };
        if attempt.seller != seller || attempt.report.is_some() || host.name.len() > limits::NAME_BYTES {
            return;
        }
        attempt.host = Some(host);
        attempt.finders = attempt.finders.take().or_else(|| finders.map(<[NodeId]>::to_vec));
        attempt.started.get_or_insert(now);
        attempt.is_to_move &= stage == Stage::Suspended;
        let is_suspension = (attempt.stage == Stage::Suspended) != (stage == Stage::Suspended);
        let load = self.loads.set_stage(attempt, stage);
        self.events.push_back(Event::Load { order: attempt.ticket.order, seller, load });
        if is_suspension && !attempt.withdrawn {
            self.events.push_back(Event::Suspension(id));
        }
    }

    /// Returns the attempt's order, if the seller had the attempt.
    pub fn take_return(
        &mut self,
        context: &mut Context,
        seller: NodeId,
        id: AttemptId,
        why: Return,
    ) -> Option<OrderId> {
        let order = self.get(id).filter(|attempt| attempt.seller == seller)?.ticket.order;
        self.lose(id, Some(if why == Return::Asked { Loss::Recalled } else { Loss::Preempted }));
        if why == Return::Evicted && seller != context.me {
            context.ledger.edit(seller).conduct.cancelled += 1;
        }
        Some(order)
    }

    /// `could_use` says whether an attempt that is not here is worth taking up. Returns whether the report
    /// was taken.
    pub fn take_report(
        &mut self,
        context: &mut Context,
        seller: NodeId,
        mut report: AttemptReport,
        could_use: impl Fn(AttemptId) -> bool,
    ) -> bool {
        let id = report.ticket.attempt;
        let counts = match self.get(id) {
            Some(attempt) if attempt.seller != seller || attempt.ticket != report.ticket => {
                tracing::warn!(from = %seller, job = %id.job, "refused a result for an attempt never sent there");
                return false;
            }
            Some(attempt) if attempt.report.is_some() => return false,
            Some(attempt) => !attempt.withdrawn,
            None => {
                if report.outcome.ending == Ending::Stopped && report.outcome.checkpoint.is_none()
                    || !self.adopt(context, seller, report.ticket, could_use)
                {
                    context.out.settle(seller, id);
                    return false;
                }
                true
            }
        };
        if !is_within_limits(&report) {
            report.host.name.clear();
            report.outcome = Outcome::bare(Ending::HostFault("its report is outside the limits".into()));
        }
        let blobs: Vec<_> = report.outcome.blobs().filter(|_| counts && seller != context.me).collect();
        let ended = context.now.before(report.age);
        if blobs.is_empty() {
            self.settle(context, report, ended);
        } else if let Some(attempt) = self.attempts.get_mut(&id) {
            attempt.report = Some(Box::new((report, ended)));
            let load = self.loads.set_stage(attempt, Stage::Ended);
            self.events.push_back(Event::Load { order: attempt.ticket.order, seller, load });
            context.out.push(Output::Fetch {
                errand: FetchPurpose::Results(id),
                from: seller,
                attempt: id,
                blobs,
            });
        }
        true
    }

    pub fn take_files(&mut self, context: &mut Context, id: AttemptId, fetched: Result<(), String>) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let Some((mut report, ended)) = attempt.report.take().map(|report| *report) else { return };
        if let Err(cause) = fetched {
            attempt.failed_fetches += 1;
            if attempt.failed_fetches < FETCH_TRIES {
                // The seller reports again at its next poll.
                return tracing::warn!(job = %id.job, task = id.task, "a result's files did not arrive: {cause}");
            }
            report.outcome = Outcome::bare(Ending::HostFault(format!("its files did not arrive: {cause}")));
        }
        self.settle(context, report, ended);
    }

    pub fn begin_poll_round(&mut self, round: u64) {
        self.poll_round = round;
        self.loads.tidy();
    }

    /// Mends any difference from what the seller says that it holds, in answer to the poll of this round.
    /// Returns whether it has an attempt that counts.
    pub fn take_holding(
        &mut self,
        context: &mut Context,
        (seller, round): (NodeId, u64),
        held: Vec<(Ticket, Stand)>,
        finders: Option<&[NodeId]>,
        could_use: impl Fn(AttemptId) -> bool,
    ) -> bool {
        let listed: BTreeSet<AttemptId> = held.iter().map(|(ticket, _)| ticket.attempt).collect();
        // A poll can overtake a task on another connection, but not by a whole heartbeat.
        let is_overdue = |attempt: &Attempt| attempt.round + 1 < round && attempt.report.is_none();
        let missing =
            self.loads.at(seller).filter(|id| !listed.contains(id) && self.get(*id).is_some_and(is_overdue));
        for id in missing.collect::<BTreeSet<_>>() {
            self.lose(id, None);
        }
        let mut any_counts = false;
        for (ticket, stand) in held.into_iter().filter(|(_, stand)| *stand != Stand::Ended) {
            let counts = match self.get(ticket.attempt) {
                Some(attempt) => !attempt.withdrawn,
                None => stand != Stand::Waiting && self.adopt(context, seller, ticket, &could_use),
            };
            if counts {
                any_counts = true;
                self.take_move(context.now, seller, ticket.attempt, stand, finders);
                if self.get(ticket.attempt).is_some_and(|attempt| attempt.is_to_move) {
                    context.out.send(seller, TradeMessage::Retract(ticket.attempt));
                }
            } else {
                context.out.send(seller, TradeMessage::Cancel(ticket.attempt));
            }
        }
        any_counts
    }

    /// A seller resumes an attempt only while a request stands for its order, and one that was adopted
    /// may be under an order that is gone. It has as long as a lease for that order to come back.
    pub fn withdraw_stranded(
        &mut self,
        context: &mut Context,
        seller: NodeId,
        has_deal: impl Fn(OrderId) -> bool,
    ) {
        let is_stranded = |attempt: &Attempt| {
            attempt.stage == Stage::Suspended
                && !attempt.withdrawn
                && !has_deal(attempt.ticket.order)
                && context.now - attempt.sent >= context.stretched(LEASE)
        };
        let stranded = self.loads.at(seller).filter(|&id| self.get(id).is_some_and(is_stranded));
        for id in stranded.collect::<Vec<_>>() {
            self.withdraw(context, id);
            self.events.push_back(Event::Lost(id, Loss::Preempted));
        }
    }

    /// The names of the seller's machines that have started an attempt which may yet count, with its job.
    pub fn hosts_at(&self, seller: NodeId) -> impl Iterator<Item = (JobId, &str)> {
        self.loads.at(seller).filter_map(|id| Some((id.job, self.host_of(id)?)))
    }

    /// The name of the machine that has started the attempt, if it may yet count.
    pub fn host_of(&self, id: AttemptId) -> Option<&str> {
        Some(&self.get(id).filter(|attempt| !attempt.withdrawn)?.host.as_ref()?.name)
    }

    pub fn lose_seller(&mut self, context: &mut Context, seller: NodeId) {
        let lost: BTreeSet<AttemptId> = self.loads.at(seller).collect();
        if !lost.is_empty() {
            tracing::warn!(%seller, attempts = lost.len(), "a seller has gone; its tasks will run elsewhere");
        }
        let started = lost.iter().filter_map(|&id| self.get(id)?.host.as_ref()).count();
        context.ledger.edit(seller).conduct.failed += started as u64;
        lost.into_iter().for_each(|id| self.lose(id, None));
    }

    /// Takes up an attempt that this node sent but no longer has.
    fn adopt(
        &mut self,
        context: &Context,
        seller: NodeId,
        ticket: Ticket,
        could_use: impl Fn(AttemptId) -> bool,
    ) -> bool {
        let id = ticket.attempt;
        let Some(numbering) = self.numberings.get_mut(&id.job).filter(|_| could_use(id)) else {
            tracing::info!(from = %seller, job = %id.job, task = id.task, "refused an attempt at a task that is not open");
            return false;
        };
        if !self.seals.get(&id.job).is_some_and(|seals| seals.is_genuine(context, seller, ticket)) {
            tracing::warn!(
                from = %seller, job = %id.job, task = id.task,
                "refused an attempt that was never sent for this task; a home that is restored from a backup reuses job ids"
            );
            return false;
        }
        if !numbering.adopt(id) {
            return false;
        }
        self.insert(Attempt::new(context.now, self.poll_round, seller, ticket, None));
        self.events.push_back(Event::Adopted(id));
        true
    }

    fn settle(&mut self, context: &mut Context, report: AttemptReport, ended: Time) {
        let Some(attempt) = self.remove(report.ticket.attempt, |_| End::Reported) else { return };
        context.out.settle(attempt.seller, report.ticket.attempt);
        self.events.push_back(Event::Ended(attempt.into_ended(context.now, report, ended)));
    }

    /// Where the seller gives no reason, an attempt that had not started has only lost its slot.
    fn lose(&mut self, id: AttemptId, reason: Option<Loss>) {
        let end = |attempt: &Attempt| if attempt.host.is_some() { End::Abandoned } else { End::Unstarted };
        if let Some(attempt) = self.remove(id, end).filter(|attempt| !attempt.withdrawn) {
            let guess = if attempt.host.is_some() { Loss::Vanished } else { Loss::Preempted };
            let loss = reason.unwrap_or(guess);
            let reason =
                if loss == Loss::Vanished { "its host stopped answering, or restarted" } else { EVICTED };
            self.events.extend(attempt.host.map(|host| Event::Setback {
                id,
                node: host.name,
                reason: reason.into(),
            }));
            self.events.push_back(Event::Lost(id, loss));
        }
    }

    fn insert(&mut self, attempt: Attempt) -> Load {
        let load = self.loads.insert(&attempt);
        self.attempts.insert(attempt.ticket.attempt, attempt);
        load
    }

    fn remove(&mut self, id: AttemptId, end: impl FnOnce(&Attempt) -> End) -> Option<Attempt> {
        let attempt = self.attempts.remove(&id)?;
        let load = self.loads.remove(&attempt);
        self.events.push_back(Event::Load { order: attempt.ticket.order, seller: attempt.seller, load });
        if let Some(numbering) = self.numberings.get_mut(&id.job).filter(|_| !attempt.withdrawn) {
            numbering.end(id, end(&attempt));
        }
        Some(attempt)
    }
}

/// Every id that an attempt at these tasks could have.
fn ids(job: JobId, tasks: RangeInclusive<TaskNumber>) -> RangeInclusive<AttemptId> {
    let first = AttemptId { job, task: *tasks.start(), number: 0, nonce: 0, seal: 0 };
    let last = AttemptId { job, task: *tasks.end(), number: u32::MAX, nonce: u32::MAX, seal: u64::MAX };
    first..=last
}

fn is_within_limits(report: &AttemptReport) -> bool {
    let Outcome { ending, files, missing_program, .. } = &report.outcome;
    let reason = match ending {
        Ending::OverLimit(reason) | Ending::BadOutput(reason) | Ending::HostFault(reason) => Some(reason),
        _ => None,
    };
    report.host.name.len() <= limits::NAME_BYTES
        && files.len() <= limits::FILES_PER_TASK
        && reason.into_iter().chain(missing_program).all(|text| text.len() <= limits::REASON_BYTES)
}
