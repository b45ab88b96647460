//! The side of a peer that has the jobs. Queued tasks are filed under orders; each order is
//! negotiated with this node's own seller first and then with others; tasks stream to the slots that
//! are granted; and one result of each is accepted, recorded and paid for.

mod attempts;
mod blame;
mod dispatch;
mod gang;
mod job;
mod liveness;
mod market;
mod negotiation;
mod orders;
mod pace;
mod payment;
mod queue;
mod replicas;
mod report;
mod results;

use std::collections::{BTreeMap, BTreeSet};

use attempts::Attempt;
use gang::Line;
use job::Job;
use liveness::Watch;
use market::Market;
use orders::OpenOrder;
use potluck_proto::message::trade::{OrderId, Serial};
use potluck_proto::{AttemptId, JobId, NodeId, State, TaskNumber, TaskSet, Time};
use rand::Rng;
pub use report::{JobStatus, OpenTask, RunningAttempt};

use crate::context::{Context, is_due};
use crate::timing::{HEARTBEAT, REVIEW};
use crate::{NewJob, Record};

pub struct Buyer {
    jobs: BTreeMap<JobId, Job>,
    orders: BTreeMap<OrderId, OpenOrder>,
    attempts: BTreeMap<AttemptId, Attempt>,
    market: Market,
    line: Line,
    /// The host name or IP address at which ranks can reach this machine.
    pub address: String,
    watch: Watch,
    serial: Serial,
    networked: bool,
    transient: bool,
    has_workers: bool,
    /// Jobs whose queues or terms have changed.
    touched_jobs: BTreeSet<JobId>,
    /// Orders that may have tasks to send or a request to change.
    touched_orders: BTreeSet<OrderId>,
    /// Deals in which an attempt has started or ended. That is all that changes while a long job flows.
    touched_deals: BTreeSet<(OrderId, NodeId)>,
    next_heartbeat: Option<Time>,
    next_review: Option<Time>,
}

impl Buyer {
    pub fn new(context: &mut Context, networked: bool, transient: bool) -> Self {
        Self {
            jobs: BTreeMap::new(),
            orders: BTreeMap::new(),
            attempts: BTreeMap::new(),
            market: Market::new(context.rng.next_u64()),
            line: Line::default(),
            address: "127.0.0.1".into(),
            watch: Watch::after_start(context),
            serial: Serial { life: context.rng.next_u64(), count: 0 },
            networked,
            transient,
            has_workers: false,
            touched_jobs: BTreeSet::new(),
            touched_orders: BTreeSet::new(),
            touched_deals: BTreeSet::new(),
            next_heartbeat: None,
            next_review: None,
        }
    }

    pub fn submit(&mut self, context: &mut Context, new: NewJob) {
        self.admit(context, new, false);
    }

    pub fn open(&mut self, context: &mut Context, new: NewJob) {
        self.admit(context, new, true);
    }

    pub fn take_ready(&mut self, id: JobId, tasks: TaskSet) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.grows && !job.has_ended) {
            job.add(tasks);
            self.touched_jobs.insert(id);
        }
    }

    fn admit(&mut self, context: &mut Context, new: NewJob, grows: bool) {
        let id = new.id;
        let mut job = Job::new(context.now, new, grows);
        match self.jobs.get(&id) {
            Some(earlier) if !earlier.has_ended => return,
            Some(earlier) => job.cost = job.cost.max(earlier.cost),
            None => {}
        }
        if job.gang.is_some() {
            self.line.join(id, &job);
        }
        self.jobs.insert(id, job);
        self.touched_jobs.insert(id);
        self.end_if_complete(context, id);
    }

    pub fn cancel(&mut self, context: &mut Context, id: JobId) {
        self.end_job(context, id, State::Cancelled, None);
    }

    pub fn retry(&mut self, context: &mut Context, id: JobId, tasks: Vec<(TaskNumber, u32)>) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.has_ended) else { return };
        for (task, attempts) in tasks {
            if job.reopen(task, attempts) {
                context.out.record(Record::Reopened { job: id, task, attempts });
            }
        }
        self.touched_jobs.insert(id);
    }

    /// Takes in a change of the owner's settings.
    pub fn reconsider(&mut self) {
        self.touched_jobs.extend(self.jobs.keys());
    }

    fn end_if_complete(&mut self, context: &mut Context, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        if job.open.is_empty() && !job.grows {
            self.end_job(context, id, if job.failed == 0 { State::Succeeded } else { State::Failed }, None);
        } else if job.has_halted() {
            self.end_job(context, id, State::Cancelled, Some("stopped by --halt".into()));
        }
    }

    /// The job stays in memory until its last attempt is settled, so that the sellers are paid.
    pub fn end_job(&mut self, context: &mut Context, id: JobId, state: State, reason: Option<String>) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.has_ended) else { return };
        job.end();
        self.line.leave(id);
        for attempt in self.attempts_of(id, ..) {
            self.withdraw(context, attempt);
        }
        self.touched_jobs.insert(id);
        context.out.record(Record::JobEnded { job: id, state, reason });
        context.ledger.close_batches(context.now);
    }

    /// Whether this peer may look beyond its own site.
    fn borrows(&self, context: &Context) -> bool {
        self.networked && context.trades()
    }

    /// Acts on all that has come in since the last call, as one batch.
    pub fn decide(&mut self, context: &mut Context, has_workers: bool) {
        self.has_workers = has_workers;
        if is_due(&mut self.next_heartbeat, context.now) {
            self.heartbeat(context);
        }
        if is_due(&mut self.next_review, context.now) {
            self.review(context);
        }
        if self.market.has_just_gathered(context.now) | self.watch.has_just_recovered(context.now) {
            self.touched_orders.extend(self.orders.keys());
        }
        for job in self.touched_jobs.clone() {
            self.watch_run(context, job);
        }
        for job in std::mem::take(&mut self.touched_jobs) {
            self.file_job(context, job);
        }
        self.take_turns(context);
        for (order, seller) in std::mem::take(&mut self.touched_deals) {
            if !self.touched_orders.contains(&order) && self.is_flowing(order) {
                self.dispatch(context, order, Some(seller));
            } else {
                self.touched_orders.insert(order);
            }
        }
        for order in std::mem::take(&mut self.touched_orders) {
            self.dispatch(context, order, None);
            self.negotiate(context, order);
        }
        if !self.orders.is_empty() || self.jobs.values().any(|job| job.blame.has_doubts()) {
            self.next_review.get_or_insert(context.now + context.stretched(REVIEW));
        }
        if !self.orders.is_empty()
            || !self.jobs.is_empty()
            || self.watch.is_busy()
            || self.market.is_searching()
        {
            self.next_heartbeat.get_or_insert(context.now + context.stretched(HEARTBEAT));
        }
    }

    fn review(&mut self, context: &mut Context) {
        let mut active: Vec<JobId> = self.attempts.keys().map(|attempt| attempt.job).collect();
        active.extend(self.orders.values().filter_map(|order| order.lanes.first()).map(|(job, _)| *job));
        active.extend(self.jobs.iter().filter(|(_, job)| job.blame.has_doubts()).map(|(id, _)| *id));
        for job in active.into_iter().collect::<BTreeSet<_>>() {
            self.resolve_doubts(context, job);
            self.keep_pace(context, job);
            // A halting job's last attempt may have been lost, and brought no result.
            self.end_if_complete(context, job);
        }
        self.seek_room_for_gangs(context);
        self.touched_orders.extend(self.orders.keys());
    }

    pub fn is_undecided(&self) -> bool {
        !self.touched_jobs.is_empty() || !self.touched_orders.is_empty() || !self.touched_deals.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([
            self.next_heartbeat,
            self.next_review,
            self.market.next_deadline(),
            self.line.next_deadline(),
            self.watch.recovery_end(),
        ])
    }
}
