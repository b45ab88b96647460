//! The runner of one job with ranks. Its tasks start together, fail together and start again together.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use potluck_proto::message::TradeMessage;
use potluck_proto::message::trade::{Order, Place};
use potluck_proto::{Amounts, Blob, Ending, Fate, JobId, NodeId, Seat, State, Task, TaskNumber, limits};
use rand::{Rng, RngExt};

use super::run::{Cause, LEADER, Run};
use super::size::Size;
use crate::buyer::attempts::{Destination, Loss};
use crate::buyer::counted::tasks_between;
use crate::buyer::finish::Finish;
use crate::buyer::job::Job;
use crate::buyer::queues::QueueKind;
use crate::buyer::runner::{BENCHED, Demand, JobEvent, JobScope, JobView, Queued, Runner};
use crate::buyer::slots::OrderSpec;
use crate::buyer::status::JobStatus;
use crate::{Record, Tries};

/// Below the ports that Linux gives to outgoing connections.
const MASTER_PORTS: Range<u16> = 20_000..32_000;

pub struct Gang {
    pub size: Size,
    phase: Phase,
    /// Runs so far, and those that count against `--retries`.
    tries: Tries,
    /// Turns at reserving that ran out.
    pub expiries: u32,
    uses_mpi: bool,
    /// The machines by whose fault a run failed.
    benched: BTreeSet<Place>,
    /// The last such run. Its failure stands if the other machines are too few.
    held: Option<Box<Run>>,
    /// How each machine that was benched had failed, by its name. A success elsewhere shows it to be at fault.
    complaints: BTreeMap<String, String>,
}

enum Phase {
    Queued,
    Reserving,
    Running(Box<Run>),
}

/// The gang's run is over, and it needs another turn at reserving.
#[must_use]
pub struct NeedsTurn;

impl Gang {
    pub fn new(job: &mut Job, ranks: u32, tries: Tries) -> Self {
        job.terms.copies = false;
        job.terms.local |= !job.bag.home_only().is_empty();
        let size = Size { ranks, copies: job.terms.replicas.max(1) };
        let (phase, benched) = (Phase::Queued, BTreeSet::new());
        Self {
            size,
            phase,
            tries,
            expiries: 0,
            uses_mpi: false,
            benched,
            held: None,
            complaints: BTreeMap::new(),
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let Phase::Running(run) = &self.phase { Some(run) } else { None }
    }

    fn run_mut(&mut self) -> Option<&mut Run> {
        if let Phase::Running(run) = &mut self.phase { Some(run) } else { None }
    }

    /// It asks for slots only while it is reserving.
    pub fn set_reserving(&mut self, scope: &mut JobScope, is_reserving: bool) {
        self.phase = if is_reserving { Phase::Reserving } else { Phase::Queued };
        if let Some(order) = scope.job.main_order() {
            scope.slots.reconsider(order);
        }
    }

    /// Sends the ranks to the slots that it holds, and queues rank 0, which runs here.
    pub fn start(&mut self, scope: &mut JobScope, master_address: &str) {
        let seat = Seat {
            run: scope.context.rng.next_u64(),
            rank: 0,
            ranks: self.size.ranks,
            copy: 0,
            copies: self.size.copies,
            master_address: master_address.into(),
            master_port: scope.context.rng.random_range(MASTER_PORTS),
        };
        (self.phase, self.held) = (Phase::Running(Box::new(Run::new(seat))), None);
        self.tries.attempts += 1;
        // A seller's slots are consecutive and no more than the ranks, so they get different ones.
        let tasks = (LEADER + 1..=self.size.ranks.into()).cycle().take(self.size.slots() as usize);
        for (task, to) in tasks.zip(self.held_slots(&scope.view())) {
            self.send(scope, to, task);
        }
        scope.job.queues.insert(QueueKind::Home, LEADER);
    }

    /// The round trip to a seller that is faster than some that it holds, and has yet to grant what it was asked for.
    pub fn wait_for_faster(&self, view: &JobView) -> Option<Duration> {
        let deals =
            || Size::usable_deals(view).filter_map(|(id, deal)| Some((*id, deal, deal.listed_speed?)));
        let slowest =
            deals().filter(|(_, deal, _)| deal.idle() > 0).map(|(.., speed)| speed).reduce(f64::min)?;
        let faster = deals().filter(|(_, deal, speed)| *speed > slowest && deal.wanted > deal.granted);
        faster.map(|(seller, ..)| view.slots.round_trip(seller)).max()
    }

    fn held_slots(&self, view: &JobView) -> Vec<Destination> {
        let Some((order, open)) = view.job.main_order().zip(view.main_order()) else { return Vec::new() };
        let sellers =
            view.slots.by_preference(view.context, Size::usable_deals(view), view.job.large_input());
        let slots = sellers.into_iter().flat_map(|seller| {
            let deal = &open.deals[&seller];
            let slots = deal.idle().min(self.size.slots_per_seller());
            std::iter::repeat_n(Destination { order, seller, price: deal.price }, slots as usize)
        });
        slots.collect()
    }

    /// A rank has started an MPI library, which needs the network and can use no replicas.
    pub fn take_mpi(&mut self, scope: &mut JobScope, task: TaskNumber, has_network: bool, run_suits: bool) {
        (self.uses_mpi, self.size.copies, scope.job.terms.network) = (true, 1, true);
        if task == LEADER && !has_network && self.size.ranks > 1 {
            let reason = "MPI needs the network, which this node's owner does not allow to other users";
            scope.end(State::Failed, Some(reason.into()));
        } else if !run_suits {
            self.call_off(scope, Cause::Refit);
        }
    }

    pub fn call_off(&mut self, scope: &mut JobScope, cause: Cause) {
        if self.run_mut().is_some_and(|run| run.call_off(scope.context.now, cause)) {
            scope.job.queues.remove(LEADER);
            for attempt in scope.attempts.of_job(scope.job.id) {
                scope.context.out.send(attempt.seller, TradeMessage::Cancel(attempt.ticket.attempt));
            }
        }
    }

    /// Acts on whatever has happened to the ranks.
    pub fn follow_run(&mut self, scope: &mut JobScope) -> Option<NeedsTurn> {
        let (job, run) = (scope.job.id, self.run_mut()?);
        if let Some(task) = run.take_failed_rank(|task| scope.attempts.live(job, task).next().is_some()) {
            self.call_off(scope, Cause::Rank(task));
        }
        let run = self.run()?;
        let has_stopped = run.cause().is_some() && scope.attempts.tasks_in_flight(job) == 0;
        if (run.has_succeeded() || has_stopped)
            && let Phase::Running(run) = std::mem::replace(&mut self.phase, Phase::Queued)
        {
            return self.close_run(scope, run);
        }
        None
    }

    fn close_run(&mut self, scope: &mut JobScope, run: Box<Run>) -> Option<NeedsTurn> {
        if run.has_succeeded() {
            self.complaints.iter().for_each(|(host, cause)| scope.job.remarks.note_move(host, cause));
            self.record(scope, *run, None);
            return None;
        }
        let is_lost = run.missing(Loss::Vanished).is_some();
        if run.cause() == Some(Cause::Refit)
            || run.missing(Loss::Preempted).is_some()
            || (is_lost && !self.uses_mpi)
        {
            return Some(self.queue_again(scope, &run));
        }
        let is_fault = |finish: &&Finish| finish.machine_fault().is_some();
        // What fails at home too is the job's own fault.
        let may_move =
            !is_lost && !scope.job.terms.local && run.finishes().get(&LEADER).filter(is_fault).is_none();
        let benched_before = self.benched.len();
        if may_move {
            self.benched.extend(run.finishes().values().filter(is_fault).map(|finish| finish.place));
        }
        if self.benched.len() == benched_before {
            return self.fail(scope, *run);
        }
        let faults = run.finishes().values().filter(is_fault);
        self.complaints.extend(faults.map(|finish| (finish.node.clone(), finish.complaint())));
        let needs_turn = self.queue_again(scope, &run);
        self.held = Some(run);
        Some(needs_turn)
    }

    /// The machines that are not benched are too few.
    pub fn let_held_failure_stand(&mut self, scope: &mut JobScope) -> Option<NeedsTurn> {
        let run = self.held.take()?;
        self.benched.clear();
        self.fail(scope, *run)
    }

    fn fail(&mut self, scope: &mut JobScope, run: Run) -> Option<NeedsTurn> {
        self.tries.failures += 1;
        if self.tries.failures < scope.job.terms.tries {
            return Some(self.queue_again(scope, &run));
        }
        let reason = run.explain_failure();
        self.record(scope, run, Some(reason));
        None
    }

    fn queue_again(&mut self, scope: &mut JobScope, given_up: &Run) -> NeedsTurn {
        given_up.record_unused_successes(&mut scope.context.out, scope.job.id);
        self.set_reserving(scope, false);
        self.queue(scope.job);
        scope.context.out.record(Record::Retrying { job: scope.job.id, task: LEADER, tries: self.tries });
        NeedsTurn
    }

    fn queue(&self, job: &mut Job) {
        job.queues.extend(QueueKind::Main, &tasks_between(LEADER + 1, self.size.ranks.into()));
    }

    /// Every rank shares the run's fate, so that `retry` runs them all, and a failed run delivers no file.
    fn record(&self, scope: &mut JobScope, run: Run, failure: Option<String>) {
        let JobScope { context, job, .. } = scope;
        for (task, finish) in run.into_finishes() {
            let outcome = &finish.outcome;
            let verdict = if failure.is_none() {
                // Ranks run the same command, so several may write one file. The lowest rank's is delivered.
                let files = outcome.files.iter().zip(finish.fates(&*job.bag, task));
                let fates = files
                    .map(|(file, fate)| if job.results.is_claimed(&file.path) { Fate::Keep } else { fate });
                job.results.claim(outcome, fates.collect())
            } else if outcome.succeeded() || outcome.ending == Ending::Stopped {
                Err(failure.clone())
            } else {
                Err(finish.failure_reason())
            };
            job.remarks.note_result(&finish);
            job.results.record(&mut context.out, task, self.tries.attempts, finish, verdict);
        }
        scope.end(if failure.is_none() { State::Succeeded } else { State::Failed }, failure);
    }

    /// Keeps the budget, and repeats the call to stop.
    fn review(&mut self, scope: &mut JobScope) {
        let has_overrun = scope.job.has_overrun_budget(scope.context.now, scope.attempts);
        if let Some(budget) = scope.job.terms.budget.filter(|_| has_overrun) {
            let reason =
                format!("the budget of {budget} favours does not cover it; submit it with a higher --budget");
            scope.end(State::Failed, Some(reason));
        } else if let Some(cause) = self.run().and_then(Run::cause) {
            self.call_off(scope, cause);
        }
    }

    fn describe_shortage(&self, view: &JobView, status: &mut JobStatus) {
        let terms = &view.job.terms;
        let roams = !terms.local && view.slots.borrows(view.context);
        let nodes = match (roams, terms.network) {
            (false, _) => "this node has",
            (true, true) => "the nodes that suit it and allow the network have",
            (true, false) => "the nodes that suit it have",
        };
        let apart = if self.size.copies > 1 { ", with replicas on different nodes" } else { "" };
        let (slots, most) = (self.size.slots(), self.size.capacity(view));
        status.notices.push(format!("its ranks need {slots} slots at once{apart}, and {nodes} {most}"));
        if self.uses_mpi && roams {
            status.notices.push("MPI needs the network, which owners allow with [lend] network".into());
        }
    }

    /// What it waits for, if that is only its turn. `reserving` is the job whose turn it is.
    pub fn describe_turn(&self, view: &JobView, reserving: Option<JobId>) -> Option<String> {
        if !matches!(self.phase, Phase::Queued) || self.size.is_too_large(view) {
            return None;
        }
        Some(match reserving {
            Some(other) => format!("job {other} is reserving its slots first"),
            None => format!("it could not get {} slots at once, and will try again", self.size.slots()),
        })
    }
}

impl Demand for Gang {
    fn wanted(&self, queued: &Queued) -> u64 {
        match (&self.phase, queued.kind) {
            _ if queued.tasks.is_empty() => 0,
            (Phase::Reserving, QueueKind::Main) => self.size.slots().into(),
            (Phase::Running(_), QueueKind::Home) => 1,
            _ => 0,
        }
    }

    fn may_send_ahead(&self, _: &Job, _: &QueueKind) -> bool {
        false
    }

    fn share(&self, _: &[Queued], _: NodeId) -> u32 {
        self.size.slots_per_seller()
    }
}

impl Runner for Gang {
    fn demand(&self) -> &dyn Demand {
        self
    }

    fn shape(&self, job: &Job, queue: &QueueKind, spec: &mut OrderSpec) -> bool {
        (spec.order.gang, spec.paced_job) = (true, None);
        if *queue == QueueKind::Home {
            // Rank 0 takes no slot, and runs here whatever the others require.
            let needs = Amounts::default();
            spec.order = Order { needs, require: None, probe: None, network: false, ..spec.order.clone() };
        } else {
            spec.order.avoid = self.benched.iter().copied().take(limits::AVOIDED_PLACES).collect();
            (spec.spread_job, spec.reservation) = (Some(job.id), Some(self.expiries));
        }
        true
    }

    fn send(&mut self, scope: &mut JobScope, to: Destination, task: TaskNumber) {
        let Some(seat) = self.run_mut().map(|run| run.take_seat(task)) else { return };
        scope.send(to, task, Some(self.tries.attempts), |mut task| {
            if seat.rank > 0 {
                task.required.clear();
            }
            Task { seat: Some(seat), ..task }
        });
    }

    /// A rank is of no use without the rest of its run.
    fn adopts(&self) -> bool {
        false
    }

    fn take(&mut self, scope: &mut JobScope, event: JobEvent) {
        match (event, self.run_mut()) {
            (JobEvent::Ready(_), _) => {
                self.queue(scope.job);
                scope.end_if_due();
            }
            (JobEvent::Lost(task, loss), Some(run)) => run.take_loss(task, loss),
            (JobEvent::Finished { task, finish, .. }, Some(run)) => run.take_finish(task, *finish),
            (JobEvent::NowhereElse(_), _) => {
                self.benched.clear();
                scope.job.queues.reconsider();
            }
            (JobEvent::Review, _) => self.review(scope),
            _ => {}
        }
    }

    fn awaits_review(&self) -> bool {
        false
    }

    fn describe(&self, view: &JobView, status: &mut JobStatus) {
        if self.size.copies < view.job.terms.replicas {
            status.notices.push("MPI cannot switch to a replica, so each rank runs once".into());
        }
        match self.phase {
            Phase::Queued if self.size.is_too_large(view) => self.describe_shortage(view, status),
            Phase::Reserving => {
                let (held, slots) = (self.size.held(view), self.size.slots());
                status.waits.push(format!("its ranks start together, and it holds {held} of {slots} slots"));
            }
            Phase::Queued | Phase::Running(_) => {}
        }
    }

    fn obstacles(&self, view: &JobView, seller: NodeId, is_suitable: bool) -> Vec<String> {
        let is_too_small = is_suitable && seller == view.context.me && self.size.is_too_large(view);
        let too_small = is_too_small.then_some("it cannot hold all the ranks by itself");
        let benched = self.benched.contains(&Place { seller, machine: seller }).then_some(BENCHED);
        too_small.into_iter().chain(benched).map(String::from).collect()
    }

    fn awaiting_results(&self) -> Vec<(TaskNumber, &Finish)> {
        self.run().into_iter().flat_map(Run::finishes).map(|(&task, finish)| (task, finish)).collect()
    }

    fn blobs(&self) -> Vec<Blob> {
        let runs = self.run().into_iter().chain(self.held.as_deref());
        runs.flat_map(|run| run.finishes().values()).flat_map(|finish| finish.outcome.blobs()).collect()
    }
}
