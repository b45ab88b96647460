//! What the buyer asks of the part that sees a job's tasks through. The other parts know it only by these
//! traits, so none of them knows of ranks or replicas.

use potluck_proto::message::trade::Place;
use potluck_proto::{Blob, JobId, NodeId, Outcome, State, Task, TaskNumber, TaskSet, fates};

use super::attempts::{Attempts, Destination, Launch, Loss};
use super::counted::{CountedSet, tasks_between};
use super::finish::Finish;
use super::job::{Job, Jobs};
use super::queues::QueueKind;
use super::slots::{OpenOrder, OrderSpec, Slots};
use super::status::JobStatus;
use crate::context::Context;

pub trait Runner {
    fn demand(&self) -> &dyn Demand;

    /// Changes the order that the job's terms call for. Returns whether the queue's tasks may have to wait
    /// although there is a slot.
    fn shape(&self, job: &Job, queue: &QueueKind, spec: &mut OrderSpec) -> bool;

    /// Sends a task that [`Demand::next_task`] has named.
    fn send(&mut self, scope: &mut JobScope, to: Destination, task: TaskNumber);

    /// Whether an attempt that the buyer had forgotten could still be of use.
    fn adopts(&self) -> bool;

    fn take(&mut self, scope: &mut JobScope, event: JobEvent);

    /// Whether it needs [`JobEvent::Review`] even with no attempt in flight and no task queued.
    fn awaits_review(&self) -> bool;

    fn describe(&self, view: &JobView, status: &mut JobStatus);

    /// Why the job's tasks do not run at the seller. `is_suitable` if its machines give no reason.
    fn obstacles(&self, view: &JobView, seller: NodeId, is_suitable: bool) -> Vec<String>;

    /// The tasks that have ended, and wait for others before they get their results, in order.
    fn awaiting_results(&self) -> Vec<(TaskNumber, &Finish)>;

    /// What the outcomes that it holds refer to.
    fn blobs(&self) -> Vec<Blob>;
}

/// What a job's queued tasks ask of the slots that are granted.
pub trait Demand {
    /// How many attempts could start now.
    fn wanted(&self, queued: &Queued) -> u64;

    fn next_task(&self, queued: &Queued, _seller: NodeId) -> Option<TaskNumber> {
        queued.tasks.first().filter(|_| self.wanted(queued) > 0)
    }

    /// Whether the queue's tasks may wait at a seller for a slot to come free.
    fn may_send_ahead(&self, job: &Job, queue: &QueueKind) -> bool;

    /// The most attempts that one seller may take of these queues, whose order is for this job alone.
    fn share(&self, _queues: &[Queued], _seller: NodeId) -> u32 {
        u32::MAX
    }
}

/// One of a job's queues.
pub struct Queued<'a> {
    pub job: &'a Job,
    pub kind: &'a QueueKind,
    pub tasks: &'a CountedSet,
    pub attempts: &'a Attempts,
}

pub enum JobEvent {
    /// These tasks are open, and have not been queued before.
    Ready(TaskSet),
    /// A task that had failed is open again.
    Reopened(TaskNumber),
    /// An attempt at the task has been taken up again.
    Adopted(TaskNumber),
    /// An attempt at the task has been suspended or resumed.
    Suspension(TaskNumber),
    Lost(TaskNumber, Loss),
    Finished {
        task: TaskNumber,
        finish: Box<Finish>,
        /// Whether this peer could run anything on a machine other than its own.
        has_other_machines: bool,
    },
    /// No machine but those that the queue's order avoids could run its tasks.
    NowhereElse(QueueKind),
    /// The files that tasks waited for have come from the job's client.
    Supplied,
    /// It comes a few times a second while the job has attempts in flight, or is the first of an order.
    Review,
}

/// The parts that all jobs share.
pub struct Parts<'a> {
    pub context: &'a mut Context,
    pub jobs: &'a mut Jobs,
    pub attempts: &'a mut Attempts,
    pub slots: &'a mut Slots,
}

impl Parts<'_> {
    /// Nothing if the job has ended.
    pub fn scope(&mut self, id: JobId) -> Option<JobScope<'_>> {
        let job = self.jobs.edit(id).filter(|job| !job.results.has_ended())?;
        Some(JobScope { context: self.context, job, attempts: self.attempts, slots: self.slots })
    }

    pub fn view(&self, id: JobId) -> Option<JobView<'_>> {
        Some(JobView {
            context: self.context,
            job: self.jobs.get(id)?,
            attempts: self.attempts,
            slots: self.slots,
        })
    }
}

/// One job, with the parts that its runner may act on.
pub struct JobScope<'a> {
    pub context: &'a mut Context,
    pub job: &'a mut Job,
    pub attempts: &'a mut Attempts,
    pub slots: &'a mut Slots,
}

impl JobScope<'_> {
    /// Sends an attempt, with the given number or else the task's next. `adapt` has the last word on the task.
    pub fn send(
        &mut self,
        to: Destination,
        task: TaskNumber,
        number: Option<u32>,
        adapt: impl FnOnce(Task) -> Task,
    ) {
        let Self { context, job, attempts, slots } = self;
        job.queues.remove_placed(task, to.order);
        job.next_start = job.bag.spacing().map(|gap| context.now + gap);
        let launch = Launch { job: job.id, task, number, time_limit: job.terms.time };
        let make = |slot| match &job.checkpoints {
            Some(checkpoints) => checkpoints.resumed(task, adapt(job.bag.task(task, slot))),
            None => adapt(job.bag.task(task, slot)),
        };
        if let Some(load) = attempts.send(context, to, launch, make) {
            slots.note_placement(to.order, to.seller, load);
        }
        if let Some(input) = job.large_input() {
            slots.note_input(to.seller, input);
        }
    }

    /// Gives a task that has not been ready its result, which costs nothing.
    pub fn reuse(&mut self, task: TaskNumber, mut outcome: Outcome) {
        let Self { context, job, .. } = self;
        if job.results.add(&tasks_between(task, task)).is_empty() {
            return;
        }
        fates::check_links(&mut outcome.files, || job.bag.task(task, 1).inputs);
        let (place, now) = (Place { seller: context.me, machine: context.me }, context.now);
        let finish = Finish { place, node: String::new(), slot: 1, started: now, ended: now, outcome };
        let verdict = job.results.claim(&finish.outcome, finish.fates(&*job.bag, task));
        job.results.record(&mut context.out, task, 0, finish, verdict);
        self.end_if_due();
    }

    pub fn end_if_due(&mut self) {
        let has_tasks_in_flight = || self.attempts.tasks_in_flight(self.job.id) > 0;
        if let Some((state, reason)) = self.job.results.due_end(has_tasks_in_flight) {
            self.end(state, reason);
        }
    }

    pub fn end(&mut self, state: State, reason: Option<String>) {
        let Self { context, job, attempts, .. } = self;
        if !job.results.has_ended() {
            if state != State::Succeeded {
                attempts.record_as_stopped(context, job.id, state);
            }
            attempts.close_job(context, job.id);
            job.queues.clear();
            // The reason outlasts the job, but a cancelled job's is also that of each task with no result.
            let notice = job.omissions.notice().filter(|_| state != State::Cancelled);
            let reason =
                reason.into_iter().chain(notice).reduce(|reason, notice| format!("{reason}; {notice}"));
            let reason = job
                .remarks
                .notices()
                .fold(reason, |reason, notice| Some(format!("{}\n{notice}", reason.unwrap_or_default())));
            job.results.end(&mut context.out, state, reason);
            context.ledger.close_batches(context.now);
        }
    }

    pub fn view(&self) -> JobView<'_> {
        JobView { context: self.context, job: self.job, attempts: self.attempts, slots: self.slots }
    }
}

/// A [`JobScope`] that is only looked at.
pub struct JobView<'a> {
    pub context: &'a Context,
    pub job: &'a Job,
    pub attempts: &'a Attempts,
    pub slots: &'a Slots,
}

impl<'a> JobView<'a> {
    pub fn main_order(&self) -> Option<&'a OpenOrder> {
        self.slots.order(self.job.main_order()?)
    }
}

/// The obstacle of a seller at which tasks failed that succeeded elsewhere.
pub const BENCHED: &str = "it is benched: tasks that failed there succeeded elsewhere";
