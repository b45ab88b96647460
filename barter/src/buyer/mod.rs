//! The side of a peer that has the jobs. [`Buyer`] only routes between its parts, which own the state:
//!
//! - `slots` finds sellers and holds slots there, and `liveness` knows which sellers are still there.
//! - `attempts` follows the attempts in flight, and `placement` joins queued tasks with slots.
//! - Each `job` has its `queues`, its `results` and its `payment`.
//! - A `runner` decides what each event means for a job: `tasks` if they stand alone, `ranks` if they run together.

mod attempts;
mod checkpoints;
mod counted;
mod finish;
mod job;
mod liveness;
mod omissions;
mod payment;
mod placement;
mod queues;
mod ranks;
mod remarks;
mod report;
mod results;
mod runner;
mod runners;
#[cfg(test)]
mod samples;
mod slots;
mod status;
mod tasks;
#[cfg(test)]
mod tests;
mod timers;
mod tracked;

use std::collections::BTreeSet;
use std::ops::Range;

use attempts::{Attempts, Ended, Event};
use counted::tasks_between;
use job::{Job, Jobs};
use liveness::{Disconnection, Liveness};
use payment::Bill;
use placement::{Placement, file_queues};
use potluck_proto::checkpoint::Saved;
use potluck_proto::message::trade::{AttemptReport, Grant, Place, Return, Stand, Ticket};
use potluck_proto::{
    AttemptId, Blob, Ending, JobId, JobTerms, NodeId, Offer, Outcome, Seat, State, TaskNumber, TaskSet, Time,
    fates,
};
use results::Source;
use runner::{JobEvent, JobView, Parts};
use runners::Runners;
use slots::Slots;
pub use status::{JobStatus, OpenTask, RunningAttempt};
use timers::Timers;

use crate::context::Context;
use crate::{NewJob, Record};

const SILENT: &str = "it stopped answering";

pub struct Buyer {
    jobs: Jobs,
    runners: Runners,
    attempts: Attempts,
    slots: Slots,
    liveness: Liveness,
    timers: Timers,
    has_workers: bool,
}

/// What the owner's jobs ask.
impl Buyer {
    pub fn new(context: &mut Context, networked: bool, transient: bool) -> Self {
        let (slots, liveness) = (Slots::new(context, networked, transient), Liveness::after_start(context));
        let (jobs, runners, timers) = Default::default();
        Self {
            jobs,
            runners,
            attempts: Attempts::new(liveness.round()),
            slots,
            liveness,
            timers,
            has_workers: false,
        }
    }

    pub fn submit(&mut self, context: &mut Context, new: NewJob) {
        let (id, tasks) = (new.id, tasks_between(1, new.bag.task_count()));
        if self.admit(context, new, Source::Complete) {
            self.add_tasks(context, id, &tasks);
        }
    }

    pub fn open(&mut self, context: &mut Context, new: NewJob) {
        self.admit(context, new, Source::Growing);
    }

    pub fn mark(&mut self, id: JobId, mark: u64) {
        if let Some(job) = self.jobs.get(id) {
            self.attempts.mark_job(id, mark, job.bag.clone());
        }
    }

    pub fn take_ready(&mut self, context: &mut Context, id: JobId, tasks: TaskSet) {
        if self.jobs.get(id).is_some_and(|job| job.results.grows()) {
            self.add_tasks(context, id, &tasks);
        }
    }

    pub fn reuse(&mut self, context: &mut Context, id: JobId, task: TaskNumber, outcome: Outcome) {
        if let Some(mut scope) = self.split(context).1.scope(id) {
            scope.reuse(task, outcome);
        }
    }

    /// Returns false if the job is here already, and has not ended.
    fn admit(&mut self, context: &Context, mut new: NewJob, source: Source) -> bool {
        if let Some(earlier) = self.jobs.act_on(new.id) {
            if !earlier.results.has_ended() {
                return false;
            }
            file_queues(context, &mut self.slots, earlier, None);
            new.past.cost = new.past.cost.max(earlier.spending.cost());
        }
        let mut job = Job::new(context.now, &new, source);
        self.attempts.open_job(job.id, &new.past);
        self.runners.admit(&mut job, &new.past.tries);
        self.jobs.insert(job.id, job);
        true
    }

    fn add_tasks(&mut self, context: &mut Context, id: JobId, tasks: &TaskSet) {
        let Some(job) = self.jobs.edit(id).filter(|job| !job.results.has_ended()) else { return };
        let tasks = job.results.add(tasks);
        if let Some(first) = tasks.first() {
            job.sample(first.start);
        }
        self.tell(context, id, JobEvent::Ready(tasks));
    }

    pub fn retry(&mut self, context: &mut Context, id: JobId, tasks: Vec<(TaskNumber, u32)>) {
        for (task, attempts) in tasks {
            let Some(job) = self.jobs.edit(id).filter(|job| !job.results.has_ended()) else { return };
            if job.results.reopen(&mut context.out, task, attempts) {
                job.sample(task);
                self.attempts.reopen_task(id, task, attempts);
                self.tell(context, id, JobEvent::Reopened(task));
            }
        }
    }

    pub fn take_supplies(&mut self, context: &mut Context, id: JobId) {
        self.tell(context, id, JobEvent::Supplied);
    }

    pub fn cancel(&mut self, context: &mut Context, id: JobId) {
        self.end_job(context, id, State::Cancelled, None);
    }

    pub fn end_job(&mut self, context: &mut Context, id: JobId, state: State, reason: Option<String>) {
        let (runners, mut parts) = self.split(context);
        if let Some(mut scope) = parts.scope(id) {
            runners.ranks.give_up_run(&mut scope);
            scope.end(state, reason);
        }
    }

    /// Takes in a change of the owner's settings.
    pub fn reconsider(&mut self) {
        self.jobs.edit_all(|job| job.queues.reconsider());
    }

    pub fn set_address(&mut self, address: String) {
        self.runners.ranks.set_address(address);
    }

    pub fn take_mpi(&mut self, context: &mut Context, id: AttemptId, has_network: bool) {
        let (runners, mut parts) = self.split(context);
        if let Some(mut scope) = parts.scope(id.job) {
            runners.ranks.take_mpi(&mut scope, id, has_network);
        }
    }

    pub fn take_unread(&mut self, context: &mut Context, job: JobId, rank: u32) {
        if let Some(scope) = self.split(context).1.scope(job) {
            scope.job.remarks.note_unread(rank);
        }
    }

    pub fn take_abort(&mut self, context: &mut Context, id: AttemptId, code: i32) {
        let (runners, mut parts) = self.split(context);
        if let Some(mut scope) = parts.scope(id.job) {
            runners.ranks.take_abort(&mut scope, id, code);
        }
    }

    fn split<'a>(&'a mut self, context: &'a mut Context) -> (&'a mut Runners, Parts<'a>) {
        let Self { jobs, runners, attempts, slots, .. } = self;
        (runners, Parts { context, jobs, attempts, slots })
    }

    fn tell(&mut self, context: &mut Context, id: JobId, event: JobEvent) {
        let (runners, mut parts) = self.split(context);
        if let Some((runner, mut scope)) = runners.get_mut(id).zip(parts.scope(id)) {
            runner.take(&mut scope, event);
        }
    }
}

/// What sellers say.
impl Buyer {
    pub fn take_offer(&mut self, context: &mut Context, search: u64, offer: Offer) {
        self.slots.take_offer(context, search, offer);
    }

    pub fn take_grant(&mut self, context: &mut Context, seller: NodeId, grant: Grant) {
        self.hear_from(context, seller);
        self.slots.take_grant(context, seller, grant);
    }

    pub fn take_move(&mut self, context: &mut Context, seller: NodeId, id: AttemptId, stand: Stand) {
        self.hear_from(context, seller);
        self.attempts.take_move(context.now, seller, id, stand, self.slots.finders(seller));
        self.route_attempts(context);
    }

    pub fn take_return(&mut self, context: &mut Context, seller: NodeId, id: AttemptId, why: Return) {
        self.hear_from(context, seller);
        let host = self.attempts.host_of(id).filter(|_| why == Return::Evicted).map(String::from);
        let order = self.attempts.take_return(context, seller, id, why);
        if let Some(host) = host.filter(|_| order.is_some())
            && let Some(job) = self.jobs.edit(id.job)
        {
            job.remarks.note_move(&host, "it stopped, or its owner needed it");
        }
        self.route_attempts(context);
        if let Some(order) = order.filter(|_| why != Return::Asked) {
            self.slots.doubt_grant(context, order, seller);
        }
    }

    pub fn take_report(&mut self, context: &mut Context, seller: NodeId, report: AttemptReport) {
        self.hear_from(context, seller);
        if self.attempts.take_report(context, seller, report, could_use(&self.jobs, &self.runners)) {
            self.liveness.deal_with(context, seller);
        }
        self.route_attempts(context);
    }

    pub fn take_files(&mut self, context: &mut Context, id: AttemptId, fetched: Result<(), String>) {
        self.attempts.take_files(context, id, fetched);
        self.route_attempts(context);
    }

    pub fn take_offered_copy(&mut self, context: &mut Context, seller: NodeId, id: AttemptId, copy: Saved) {
        if self.jobs.get(id.job).is_some_and(|job| job.checkpoints.is_some()) {
            self.attempts.take_offered_copy(context, seller, id, copy);
            self.route_attempts(context);
        }
    }

    pub fn take_copy(&mut self, context: &mut Context, id: AttemptId, fetched: Result<(), String>) {
        self.attempts.take_copy(id, fetched);
        self.route_attempts(context);
    }

    pub fn take_holding(
        &mut self,
        context: &mut Context,
        seller: NodeId,
        round: Option<u64>,
        held: Vec<(Ticket, Stand)>,
    ) {
        self.hear_from(context, seller);
        let Some(round) = self.liveness.take_answer(context, seller, round) else { return };
        let (finders, could_use) = (self.slots.finders(seller), could_use(&self.jobs, &self.runners));
        if self.attempts.take_holding(context, (seller, round), held, finders, could_use) {
            self.liveness.deal_with(context, seller);
        }
        let has_deal = |order| self.slots.order(order).is_some_and(|open| open.deals.contains_key(&seller));
        self.attempts.withdraw_stranded(context, seller, has_deal);
        self.route_attempts(context);
    }

    pub fn lose_connection(&mut self, context: &mut Context, seller: NodeId) {
        match self.liveness.lose_connection(context, seller) {
            Disconnection::Stranger => self.slots.forget_seller(seller),
            Disconnection::InDoubt => {}
            Disconnection::Gone => self.lose_seller(context, seller, SILENT),
        }
    }

    pub fn sellers(&self) -> impl Iterator<Item = NodeId> {
        self.liveness.sellers()
    }

    pub fn drop_seller(&mut self, context: &mut Context, seller: NodeId) {
        self.liveness.stop_dealing_with(context, seller);
        self.lose_seller(context, seller, "it and this node may no longer deal with each other");
    }

    fn hear_from(&mut self, context: &Context, seller: NodeId) {
        self.liveness.hear_from(seller);
        self.slots.hear_from(context.now, seller);
    }

    fn lose_seller(&mut self, context: &mut Context, seller: NodeId, why: &'static str) {
        for (id, host) in self.attempts.hosts_at(seller) {
            if let Some(job) = self.jobs.edit(id) {
                job.remarks.note_move(host, why);
            }
        }
        self.attempts.lose_seller(context, seller);
        self.route_attempts(context);
        self.slots.forget_seller(seller);
    }

    fn route_attempts(&mut self, context: &mut Context) {
        while let Some(event) = self.attempts.poll_event() {
            match event {
                Event::Load { order, seller, load } => self.slots.take_load(order, seller, load),
                Event::Adopted(id) => self.tell(context, id.job, JobEvent::Adopted(id.task)),
                Event::Suspension(id) => self.tell(context, id.job, JobEvent::Suspension(id.task)),
                Event::Lost(id, loss) => self.tell(context, id.job, JobEvent::Lost(id.task, loss)),
                Event::Ended(ended) => self.route_ended(context, ended),
                Event::Saved(id, place, blob) => self.note_checkpoint(context, id, place, blob),
                Event::Setback { id: AttemptId { job, task, .. }, node, reason } => {
                    context.out.record(Record::Setback { job, task, node, reason })
                }
            }
        }
    }

    fn note_checkpoint(&mut self, context: &mut Context, id: AttemptId, place: Option<Place>, blob: Blob) {
        let job = self.jobs.act_on(id.job).filter(|job| job.results.is_open(id.task));
        if let Some(checkpoints) = job.and_then(|job| job.checkpoints.as_mut()) {
            checkpoints.note(context, id.task, place, blob);
        }
    }

    fn route_ended(&mut self, context: &mut Context, ended: Ended) {
        let Ended { ticket, withdrawn, ref finders, longest_run, mut finish } = ended;
        let Ticket { attempt: AttemptId { job: id, task, .. }, order, price, .. } = ticket;
        if let Some(blob) = finish.outcome.checkpoint.take().filter(|_| !withdrawn) {
            self.note_checkpoint(context, ticket.attempt, Some(finish.place), blob);
        }
        let Some(job) = self.jobs.edit(id) else { return };
        let (seller, outcome) = (finish.place.seller, &finish.outcome);
        job.spending.pay(context, Bill { seller, finders, price, outcome, longest_run });
        if !withdrawn {
            let is_called_off =
                finish.outcome.ending == Ending::Stopped && self.runners.ranks.is_called_off(id);
            let setback = if is_called_off {
                Some("it was stopped with the other ranks".into())
            } else {
                finish.setback()
            };
            if let Some(reason) = setback {
                if job.checkpoints.is_some() && finish.outcome.ending == Ending::Stopped {
                    job.remarks.note_move(&finish.node, &reason);
                }
                context.out.record(Record::Setback { job: id, task, node: finish.node.clone(), reason });
            }
            fates::check_links(&mut finish.outcome.files, || job.bag.task(task, finish.slot).inputs);
            self.slots.makers.note(seller, &finish.outcome);
            job.omissions.note(context, &finish, self.slots.machines(seller));
            // `-j`, `--halt` and the budget are shared by all the job's queues.
            job.queues.reconsider_beside(order);
            let has_other_machines = self.slots.borrows(context) || self.has_workers;
            self.tell(context, id, JobEvent::Finished { task, finish, has_other_machines });
        }
    }
}

/// Whether an attempt that the buyer had forgotten is worth taking up.
fn could_use<'a>(jobs: &'a Jobs, runners: &'a Runners) -> impl Fn(AttemptId) -> bool + 'a {
    |id| {
        jobs.get(id.job).is_some_and(|job| job.results.is_open(id.task))
            && runners.get(id.job).is_some_and(|runner| runner.adopts())
    }
}

/// Decisions.
impl Buyer {
    /// Acts on all that has come in since the last call, as one batch.
    pub fn decide(&mut self, context: &mut Context, has_workers: bool) {
        self.has_workers = has_workers;
        if self.timers.take_heartbeat(context.now) {
            self.heartbeat(context);
        }
        if let Some(awaiting) = self.timers.take_review(context.now) {
            self.review(context, awaiting);
        }
        while let Some(id) = self.timers.take_start(context.now) {
            self.jobs.edit(id).into_iter().for_each(Job::allow_next_start);
        }
        self.slots.tick(context.now);
        if self.liveness.has_just_recovered(context.now) {
            self.slots.reconsider_all();
        }

        let (runners, mut parts) = self.split(context);
        runners.ranks.follow_runs(&mut parts);
        self.file_jobs(context);
        let may_send = !self.liveness.is_recovering() && !context.out.disk_is_behind();
        let (runners, mut parts) = self.split(context);
        runners.ranks.take_turns(&mut parts, may_send);
        for order in self.slots.take_changed() {
            let Self { jobs, runners, attempts, slots, .. } = self;
            for (job, queue) in (Placement { context, jobs, runners, attempts, slots, may_send }).serve(order)
            {
                self.tell(context, job, JobEvent::NowhereElse(queue));
            }
        }
        self.file_jobs(context);
        self.watch_asked_sellers(context);

        if self.slots.has_orders() {
            self.timers.want_review(context, None);
        }
        if !self.jobs.is_empty()
            || self.slots.has_orders()
            || self.slots.is_searching()
            || self.liveness.is_polling()
        {
            self.timers.want_heartbeat(context);
        }
    }

    fn file_jobs(&mut self, context: &Context) {
        for id in self.jobs.take_edited() {
            let Some(job) = self.jobs.act_on(id) else { continue };
            if job.results.has_ended() {
                self.runners.remove(id);
            }
            job.next_start.into_iter().for_each(|at| self.timers.want_start(at, id));
            let runner = self.runners.get(id);
            if job.queues.has_changed() {
                file_queues(context, &mut self.slots, job, runner);
            }
            if runner.is_some_and(|runner| runner.awaits_review()) {
                self.timers.want_review(context, Some(id));
            }
        }
    }

    fn watch_asked_sellers(&mut self, context: &mut Context) -> Vec<NodeId> {
        let asked = self.slots.take_asked();
        asked.iter().for_each(|&seller| self.liveness.deal_with(context, seller));
        asked
    }

    fn heartbeat(&mut self, context: &mut Context) {
        for seller in self.liveness.next_round(context) {
            self.lose_seller(context, seller, SILENT);
        }
        self.attempts.begin_poll_round(self.liveness.round());
        self.slots.renew(context);
        let asked = BTreeSet::from_iter(self.watch_asked_sellers(context));
        self.liveness.poll(context, |seller| asked.contains(&seller) || self.attempts.has_any_at(seller));
        self.slots.stop_idle_searches(context);
        // An ended job's queues are taken from their orders when it is next filed.
        self.file_jobs(context);
        self.jobs.retain(|id, job| !job.results.has_ended() || self.attempts.of_job(id).next().is_some());
    }

    fn review(&mut self, context: &mut Context, mut jobs: BTreeSet<JobId>) {
        jobs.extend(self.attempts.iter().map(|attempt| attempt.ticket.attempt.job));
        jobs.extend(self.slots.first_jobs());
        for job in jobs {
            self.tell(context, job, JobEvent::Review);
        }
        let (runners, mut parts) = self.split(context);
        runners.ranks.seek_room(&mut parts);
        self.slots.reconsider_all();
    }

    pub fn is_undecided(&self) -> bool {
        self.jobs.has_edits() || self.slots.has_changes() || self.runners.ranks.has_changes()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([
            self.timers.next_deadline(),
            self.slots.next_deadline(),
            self.liveness.next_deadline(),
            self.runners.ranks.next_deadline(),
        ])
    }
}

/// What it shows.
impl Buyer {
    fn view<'a>(&'a self, context: &'a Context, id: JobId) -> Option<JobView<'a>> {
        Some(JobView { context, job: self.jobs.get(id)?, attempts: &self.attempts, slots: &self.slots })
    }

    pub fn status(&self, context: &Context, id: JobId) -> Option<JobStatus> {
        let view = self.view(context, id).filter(|view| !view.job.results.has_ended())?;
        Some(report::status(&view, self.runners.get(id)?, self.runners.ranks.describe_turn(&view)))
    }

    pub fn open_tasks(&self, id: JobId, numbers: Range<TaskNumber>) -> Vec<OpenTask> {
        let runner = self.runners.get(id);
        runner.map(|runner| report::open_tasks(&self.attempts, id, runner, numbers)).unwrap_or_default()
    }

    pub fn obstacles(&self, context: &Context, id: JobId, offer: &Offer) -> Vec<String> {
        let view = self.view(context, id);
        view.map(|view| report::obstacles(&view, self.runners.get(id), offer)).unwrap_or_default()
    }

    pub fn unknown_names(&self, id: JobId, offers: &[Offer]) -> Vec<String> {
        self.terms(id).map(|terms| report::unknown_names(terms, offers)).unwrap_or_default()
    }

    pub fn terms(&self, id: JobId) -> Option<&JobTerms> {
        self.jobs.get(id).map(|job| &job.terms)
    }

    pub fn running_attempts(&self) -> impl Iterator<Item = RunningAttempt> {
        self.attempts.iter().filter(|attempt| attempt.is_running()).filter_map(|attempt| {
            let (id, seller) = (attempt.ticket.attempt, attempt.seller);
            Some(RunningAttempt { attempt: id, seller, cpus: self.terms(id.job)?.needs.cpus })
        })
    }

    /// The place of an attempt in a run that is under way.
    pub fn seat(&self, id: AttemptId) -> Option<&Seat> {
        ranks::seat(&self.attempts, id)
    }

    pub fn turn(&self, id: AttemptId) -> Option<&potluck_proto::calls::Turn> {
        self.attempts.get(id).filter(|attempt| !attempt.withdrawn)?.task.as_ref()?.turn()
    }

    pub fn is_under_way(&self, id: JobId, run: u64) -> bool {
        self.jobs.get(id).is_some_and(|job| !job.results.has_ended())
            && self.runners.ranks.is_under_way(id, run)
    }

    /// The inputs of an attempt that was sent to `seller`.
    pub fn input_blobs(&self, seller: NodeId, id: AttemptId) -> Vec<Blob> {
        let attempt = self.attempts.get(id).filter(|attempt| attempt.seller == seller);
        attempt
            .and_then(|attempt| attempt.task.as_ref())
            .map(|task| task.blobs().collect())
            .unwrap_or_default()
    }

    /// Whether the attempt is out at `seller`, and still counts.
    pub fn is_running_at(&self, seller: NodeId, id: AttemptId) -> bool {
        self.attempts.get(id).is_some_and(|attempt| attempt.seller == seller && !attempt.withdrawn)
    }

    pub fn blobs_in_use(&self, blobs: &mut Vec<Blob>) {
        blobs.extend(self.attempts.blobs().chain(self.runners.blobs()));
    }
}
