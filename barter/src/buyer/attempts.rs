//! Attempts in flight: where each stands, and what happens to its task when it moves or comes back.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{Host, Place, Report, Return, Stand, Ticket};
use potluck_proto::{AttemptId, Blob, JobId, NodeId, Task, TaskNumber, Time, limits};

use super::Buyer;
use super::gang::Absence;
use super::job::Lane;
use crate::context::Context;
use crate::timing::LEASE;

pub struct Attempt {
    pub seller: NodeId,
    pub ticket: Ticket,
    /// Nothing for an attempt that was sent before a restart or given up for lost.
    pub task: Option<Arc<Task>>,
    pub stage: Stage,
    pub host: Option<Host>,
    /// When it was sent, or else taken up again.
    pub sent: Time,
    pub started: Option<Time>,
    /// The poll round in which it was sent.
    pub round: u64,
    /// Its result no longer counts, though its time is still paid for.
    pub withdrawn: bool,
    pub failed_fetches: u32,
    /// Those who had led to the seller when it started. A shorter path found later does not unmake the sale.
    pub finders: Option<Vec<NodeId>>,
}

pub enum Stage {
    Waiting,
    Retracting,
    Running,
    Suspended,
    /// It has ended. Its report, if here, waits for its files.
    Ended(Option<Box<Ending>>),
}

pub struct Ending {
    pub report: Report,
    pub at: Time,
}

impl Attempt {
    pub fn sent(now: Time, seller: NodeId, ticket: Ticket, task: Arc<Task>, round: u64) -> Self {
        Self { task: Some(task), ..Self::adopted(now, seller, ticket, round) }
    }

    fn adopted(now: Time, seller: NodeId, ticket: Ticket, round: u64) -> Self {
        let (task, host, started, stage) = (None, None, None, Stage::Ended(None));
        Self {
            seller,
            ticket,
            task,
            stage,
            host,
            sent: now,
            started,
            round,
            withdrawn: false,
            failed_fetches: 0,
            finders: None,
        }
    }

    pub fn place(&self) -> Option<Place> {
        self.host.as_ref().map(|host| Place { seller: self.seller, machine: host.machine })
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running) && !self.withdrawn
    }
}

pub fn seal(context: &Context, seller: NodeId, job_round: u32, ticket: &Ticket) -> u64 {
    let unsealed = Ticket { attempt: AttemptId { seal: 0, ..ticket.attempt }, ..*ticket };
    context.key.seal(&(context.ledger.book(), seller, job_round, unsealed))
}

impl Buyer {
    pub(super) fn attempts_of(&self, job: JobId, tasks: impl RangeBounds<TaskNumber>) -> Vec<AttemptId> {
        self.attempts_in(job, tasks).map(|attempt| attempt.ticket.attempt).collect()
    }

    pub(super) fn attempts_in(
        &self,
        job: JobId,
        tasks: impl RangeBounds<TaskNumber>,
    ) -> impl Iterator<Item = &Attempt> {
        let task = if let Bound::Included(first) = tasks.start_bound() { *first } else { 0 };
        let from = self.attempts.range(AttemptId { job, task, number: 0, nonce: 0, seal: 0 }..);
        from.take_while(move |(id, _)| id.job == job && tasks.contains(&id.task)).map(|(_, attempt)| attempt)
    }

    /// Also keeps the deal's tallies of attempts.
    pub(super) fn set_stage(&mut self, id: AttemptId, stage: Stage) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let order = attempt.ticket.order;
        if let Some(deal) = self.orders.get_mut(&order).and_then(|order| order.deals.get_mut(&attempt.seller))
        {
            for (set, belongs) in [
                (&mut deal.waiting, matches!(stage, Stage::Waiting)),
                (&mut deal.retracting, matches!(stage, Stage::Retracting)),
                (&mut deal.running, matches!(stage, Stage::Running)),
                (&mut deal.suspended, matches!(stage, Stage::Suspended)),
            ] {
                if belongs {
                    set.insert(id)
                } else {
                    set.remove(&id)
                };
            }
        }
        match (&attempt.stage, &stage) {
            (_, Stage::Retracting) | (Stage::Ended(None), Stage::Waiting) => {}
            (Stage::Suspended, _) | (_, Stage::Suspended) => drop(self.touched_orders.insert(order)),
            _ => drop(self.touched_deals.insert((order, attempt.seller))),
        }
        attempt.stage = stage;
    }

    pub(super) fn remove_attempt(&mut self, id: AttemptId) -> Option<Attempt> {
        self.set_stage(id, Stage::Ended(None));
        let attempt = self.attempts.remove(&id)?;
        if let Some(job) = self.jobs.get_mut(&id.job).filter(|_| !attempt.withdrawn) {
            job.land(id.task);
            // With `-j`, a task that lands lets one in any lane take off.
            self.touched_deals
                .extend(job.lanes.values().filter_map(|lane| Some((lane.order?, attempt.seller))));
        }
        Some(attempt)
    }

    pub(super) fn requeue(&mut self, job: JobId, task: TaskNumber) {
        if !self.replenish(job, task) {
            self.jobs.entry(job).and_modify(|job| job.requeue(task));
        }
        self.touched_jobs.insert(job);
    }

    /// The attempt will bring no result. Unless it had started, its number is free again.
    pub(super) fn lose_attempt(&mut self, id: AttemptId) {
        let Some(attempt) = self.remove_attempt(id).filter(|attempt| !attempt.withdrawn) else { return };
        if let Some(progress) = self.jobs.get_mut(&id.job).and_then(|job| job.progress.get_mut(&id.task))
            && attempt.host.is_none()
            && progress.tries.attempts == id.number
        {
            progress.tries.attempts -= 1;
        }
        self.note_absence(id, if attempt.host.is_some() { Absence::Lost } else { Absence::Preempted });
        self.try_again(id.job, id.task);
    }

    /// An attempt has come to nothing. Another takes its place, unless one is running already.
    pub(super) fn try_again(&mut self, job: JobId, task: TaskNumber) {
        self.requeue(job, task);
        self.copy_if_suspended(job, task);
    }

    /// A seller resumes an attempt only while a request stands for its order, and one that was adopted
    /// may be under an order that is gone. It has as long as a lease for that order to come back.
    pub(super) fn replace_if_stranded(&mut self, context: &mut Context, id: AttemptId) {
        let Some(attempt) = self.attempts.get(&id) else { return };
        let order = self.orders.get(&attempt.ticket.order);
        if matches!(attempt.stage, Stage::Suspended)
            && order.is_none_or(|order| !order.deals.contains_key(&attempt.seller))
            && context.now - attempt.sent >= context.stretched(LEASE)
        {
            self.withdraw(context, id);
            self.try_again(id.job, id.task);
        }
    }

    /// Queues a copy of a task whose attempts are all suspended.
    fn copy_if_suspended(&mut self, job: JobId, task: TaskNumber) {
        let live = || self.attempts_in(job, task..=task).filter(|attempt| !attempt.withdrawn);
        if live().next().is_some()
            && live().all(|attempt| matches!(attempt.stage, Stage::Suspended))
            && let Some(job) = self.jobs.get_mut(&job).filter(|job| job.terms.copies)
        {
            job.enqueue(task, Lane::Copy(None));
        }
    }

    pub(super) fn withdraw(&mut self, context: &mut Context, id: AttemptId) {
        let Some(attempt) = self.attempts.get_mut(&id).filter(|attempt| !attempt.withdrawn) else { return };
        attempt.withdrawn = true;
        self.jobs.entry(id.job).and_modify(|job| job.land(id.task));
        context.out.send(attempt.seller, TradeMessage::Cancel(id));
    }

    /// Takes up an attempt that this node sent but no longer has, if its task could still use it.
    pub(super) fn adopt(&mut self, context: &Context, seller: NodeId, ticket: Ticket) -> bool {
        let id = ticket.attempt;
        let Some(job) = self.jobs.get_mut(&id.job).filter(|job| job.open.contains(id.task)) else {
            tracing::info!(from = %seller, job = %id.job, task = id.task, "refused an attempt at a task that is not open");
            return false;
        };
        if id.seal != seal(context, seller, job.round, &ticket) {
            tracing::warn!(from = %seller, job = %id.job, task = id.task, "refused an attempt that was never sent");
            return false;
        }
        // A rank is of no use without the rest of its run.
        if job.gang.is_some() || job.progress.get(&id.task).is_some_and(|task| id.number <= task.settled) {
            return false;
        }
        let tries = &mut job.take_off(id.task).tries;
        tries.attempts = tries.attempts.max(id.number);
        self.touched_jobs.insert(id.job);
        self.attempts.insert(id, Attempt::adopted(context.now, seller, ticket, self.watch.round()));
        self.replenish(id.job, id.task);
        true
    }

    pub(super) fn attempt_at(&mut self, seller: NodeId, id: AttemptId) -> Option<&mut Attempt> {
        self.attempts.get_mut(&id).filter(|attempt| attempt.seller == seller)
    }

    pub fn take_move(&mut self, context: &mut Context, seller: NodeId, id: AttemptId, stand: Stand) {
        self.hear_from(context, seller);
        let finders = self.market.seller(seller).map(|seller| seller.finders.clone());
        let Some(attempt) = self.attempt_at(seller, id) else { return };
        let (host, stage) = match stand {
            _ if matches!(attempt.stage, Stage::Ended(Some(_))) => return,
            Stand::Running(host) => (host, Stage::Running),
            Stand::Suspended(host) => (host, Stage::Suspended),
            Stand::Waiting | Stand::Ended => return,
        };
        if host.name.len() > limits::NAME_BYTES {
            return;
        }
        attempt.host = Some(host);
        attempt.finders = attempt.finders.take().or(finders);
        attempt.started.get_or_insert(context.now);
        let was_suspended = matches!(attempt.stage, Stage::Suspended);
        let (is_suspended, counts) = (matches!(stage, Stage::Suspended), !attempt.withdrawn);
        self.set_stage(id, stage);

        if was_suspended != is_suspended && counts {
            self.jobs.entry(id.job).and_modify(|job| job.dequeue(id.task));
            self.copy_if_suspended(id.job, id.task);
            self.touched_jobs.insert(id.job);
            self.replenish(id.job, id.task);
        }
    }

    pub fn take_return(&mut self, context: &mut Context, seller: NodeId, id: AttemptId, why: Return) {
        self.hear_from(context, seller);
        let Some(order) = self.attempt_at(seller, id).map(|attempt| attempt.ticket.order) else { return };
        self.note_absence(id, if why == Return::Asked { Absence::Recalled } else { Absence::Preempted });
        self.lose_attempt(id);
        if why == Return::Evicted && seller != context.me {
            context.ledger.edit(seller).conduct.cancelled += 1;
        }
        // Send no more until a grant, which this request calls for, says that there are slots.
        if let Some(deal) =
            self.deal_mut(order, seller).filter(|deal| why != Return::Asked && deal.granted > 0)
        {
            deal.granted = 0;
            self.send_request(context, order, seller);
        }
    }

    /// The inputs of an attempt that was sent to `seller`.
    pub fn input_blobs(&self, seller: NodeId, id: AttemptId) -> Vec<Blob> {
        let task =
            self.attempts.get(&id).filter(|attempt| attempt.seller == seller).and_then(|at| at.task.as_ref());
        task.map(|task| task.blobs().collect()).unwrap_or_default()
    }

    pub fn blobs_in_use(&self, blobs: &mut Vec<Blob>) {
        for attempt in self.attempts.values() {
            if let Stage::Ended(Some(ending)) = &attempt.stage {
                blobs.extend(ending.report.outcome.blobs());
            }
        }
        let held =
            self.jobs.values().flat_map(|job| job.progress.values()).filter_map(|task| task.held.as_ref());
        blobs.extend(held.flat_map(|held| held.finish.outcome.blobs()));
        for job in self.jobs.values() {
            blobs.extend(job.gang.iter().flat_map(|gang| gang.blobs()));
            blobs.extend(job.progress.values().flat_map(|task| task.replicas.blobs()));
        }
    }
}
