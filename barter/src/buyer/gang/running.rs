//! Sees a run through. It succeeds when a copy of every rank has, and is called off when a rank has no
//! copy left. Results are held until then, so that they are all from one run.

use std::time::Duration;

use potluck_proto::message::TradeMessage;
use potluck_proto::{AttemptId, Ending, JobId, Seat, State, TaskNumber};

use super::{Cause, LEADER, Phase, Run, Stop};
use crate::Record;
use crate::buyer::Buyer;
use crate::buyer::blame::machine_fault;
use crate::buyer::job::{Job, Lane};
use crate::buyer::results::{Finish, claim_files, failure_reason};
use crate::context::Context;
use crate::timing::HEARTBEAT;

/// Why a copy of a rank will bring no result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    /// The run was called off before it started.
    Recalled,
    /// Its slot was taken away.
    Preempted,
    Lost,
}

impl Run {
    fn is_done(&self, task: TaskNumber) -> bool {
        self.finishes.get(&task).is_some_and(|finish| finish.outcome.succeeded())
    }

    /// A rank that has no result, for this reason.
    fn absentee(&self, why: Absence) -> Option<TaskNumber> {
        let absent = self.absences.iter().filter(|(task, _)| !self.finishes.contains_key(task));
        absent.filter(|(_, absence)| **absence == why).map(|(&task, _)| task).next()
    }

    /// The rank whose failure ended the run, and how it ended.
    fn culprit(&self) -> Option<(TaskNumber, &Finish)> {
        let Cause::Rank(task) = self.stop.as_ref()?.cause else { return None };
        Some((task, self.finishes.get(&task)?))
    }

    fn explain(&self) -> String {
        if let Some(task) = self.absentee(Absence::Lost) {
            return format!("rank {} was lost with its node; --retries starts the job again", task - LEADER);
        }
        if let Some(Stop { cause: Cause::Abort(task, code), .. }) = self.stop {
            return format!("rank {} called MPI_Abort with code {code}", task - LEADER);
        }
        let Some((task, Finish { node, outcome, .. })) = self.culprit() else {
            return "a rank failed".into();
        };
        let how = match (failure_reason(outcome), &outcome.ending) {
            (Some(reason), _) => format!(": {reason}"),
            (_, Ending::Exited(status)) => format!(" with exit status {status}"),
            (_, Ending::Signalled(signal)) => format!(" by signal {signal}"),
            _ => String::new(),
        };
        format!("rank {} failed on {node}{how}", task - LEADER)
    }
}

impl Buyer {
    /// The first word on a rank counts, since a general cause follows a particular one.
    pub(in crate::buyer) fn note_absence(&mut self, id: AttemptId, why: Absence) {
        if let Some(run) = self.gang_mut(id.job).and_then(|gang| gang.run_mut()) {
            run.absences.entry(id.task).or_insert(why);
        }
    }

    pub(in crate::buyer) fn note_finish(&mut self, id: AttemptId, finish: Finish) {
        self.touched_jobs.insert(id.job);
        let Some(run) = self.gang_mut(id.job).and_then(|gang| gang.run_mut()) else { return };
        if finish.outcome.ending == Ending::Stopped && run.stop.is_none() {
            self.note_absence(id, Absence::Lost);
        } else if !run.finishes.contains_key(&id.task)
            || (finish.outcome.succeeded() && !run.is_done(id.task))
        {
            run.finishes.insert(id.task, finish);
        }
    }

    /// The place of an attempt in a run that is under way.
    pub fn seat(&self, id: AttemptId) -> Option<&Seat> {
        self.attempts.get(&id).filter(|attempt| !attempt.withdrawn)?.task.as_ref()?.seat.as_ref()
    }

    pub fn is_under_way(&self, id: JobId, run: u64) -> bool {
        self.gang(id).and_then(|gang| gang.run()).is_some_and(|current| current.seat.run == run)
    }

    /// A rank has started an MPI library, which needs the network and can use no replicas.
    pub fn take_mpi(&mut self, context: &mut Context, id: AttemptId, has_network: bool) {
        let Some(suits) = self.seat(id).map(|seat| seat.suits_mpi(has_network)) else { return };
        let Some(Job { gang: Some(gang), terms, .. }) = self.jobs.get_mut(&id.job) else { return };
        (gang.uses_mpi, gang.copies, terms.network) = (true, 1, true);
        if id.task == LEADER && !has_network && gang.ranks > 1 {
            let reason = "MPI needs the network, which this node's owner does not allow to other users";
            self.end_job(context, id.job, State::Failed, Some(reason.into()));
        } else if !suits {
            self.call_off(context, id.job, Cause::Refit);
        }
    }

    pub fn take_abort(&mut self, context: &mut Context, id: AttemptId, code: i32) {
        if self.seat(id).is_some() {
            self.call_off(context, id.job, Cause::Abort(id.task, code));
        }
    }

    /// Acts on whatever has happened to the job's ranks.
    pub(in crate::buyer) fn watch_run(&mut self, context: &mut Context, id: JobId) {
        let Some((job, gang)) = self.jobs.get(&id).zip(self.gang(id)) else { return };
        let Some(run) = gang.run() else { return };
        let has_copy = |task| {
            let is_queued = job.lanes.get(&Lane::Home).is_some_and(|lane| lane.tasks.contains(task));
            is_queued || job.progress.get(&task).is_some_and(|progress| progress.live > 0)
        };
        if gang.tasks().all(|task| run.is_done(task)) {
            return self.close_run(context, id);
        }
        if let Some(task) = gang.tasks().find(|&task| !run.is_done(task) && !has_copy(task)) {
            self.call_off(context, id, Cause::Rank(task));
        }
        if self.attempts_in(id, ..).all(|attempt| attempt.withdrawn)
            && self.gang(id).and_then(|gang| gang.run()).is_some_and(|run| run.stop.is_some())
        {
            self.close_run(context, id);
        }
    }

    /// Repeats the call to stop, and keeps the budget.
    pub(in crate::buyer) fn review_run(&mut self, context: &mut Context, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let is_paying = self.attempts_in(id, ..).any(|attempt| attempt.ticket.price.0 > 0);
        let spent = job.cost + self.cost_in_flight(context, id, job, Duration::ZERO);
        if let Some(budget) = job.terms.budget.filter(|budget| is_paying && spent >= *budget) {
            let reason =
                format!("the budget of {budget} favours does not cover it; submit it with a higher --budget");
            return self.end_job(context, id, State::Failed, Some(reason));
        }
        let stop = self.gang(id).and_then(|gang| gang.run()?.stop.as_ref());
        if let Some(cause) = stop.map(|stop| stop.cause) {
            self.call_off(context, id, cause);
        }
    }

    fn call_off(&mut self, context: &mut Context, id: JobId, cause: Cause) {
        let Some(run) = self.gang_mut(id).and_then(|gang| gang.run_mut()) else { return };
        let stop = run.stop.get_or_insert(Stop { cause, next_reminder: context.now });
        if context.now < stop.next_reminder {
            return;
        }
        stop.next_reminder = context.now + HEARTBEAT;
        self.jobs.entry(id).and_modify(|job| job.dequeue(LEADER));
        self.touched_jobs.insert(id);
        for attempt in self.attempts_in(id, ..) {
            context.out.send(attempt.seller, TradeMessage::Cancel(attempt.ticket.attempt));
        }
    }

    fn close_run(&mut self, context: &mut Context, id: JobId) {
        let Some(Job { gang: Some(gang), blame, terms, .. }) = self.jobs.get_mut(&id) else { return };
        let Phase::Running(run) = std::mem::replace(&mut gang.phase, Phase::Queued) else { return };
        if gang.tasks().all(|task| run.is_done(task)) {
            return self.record_run(context, id, *run, None);
        }
        let is_lost = run.absentee(Absence::Lost).is_some();
        let is_blameless = matches!(run.stop, Some(Stop { cause: Cause::Refit, .. }))
            || run.absentee(Absence::Preempted).is_some()
            || (is_lost && !gang.uses_mpi);
        let is_fault = |finish: &Finish| machine_fault(&finish.outcome).is_some();
        // What fails at home too is the job's own fault.
        let may_move = !is_lost && !terms.local && !run.finishes.get(&LEADER).is_some_and(is_fault);
        let faulty = run.finishes.values().filter(|finish| is_fault(finish)).map(|finish| finish.place);
        let faulty: Vec<_> = faulty.filter(|place| may_move && !blame.is_benched(*place)).collect();
        if is_blameless {
            self.queue_again(context, id);
        } else if !faulty.is_empty() {
            faulty.into_iter().for_each(|place| blame.bench(place));
            gang.held = Some(run);
            self.queue_again(context, id);
        } else {
            self.fail_run(context, id, *run);
        }
    }

    pub(super) fn let_held_failure_stand(&mut self, context: &mut Context, id: JobId) {
        let Some(Job { gang: Some(gang), blame, .. }) = self.jobs.get_mut(&id) else { return };
        if let Some(run) = gang.held.take() {
            *blame = Default::default();
            self.line.leave(id);
            self.fail_run(context, id, *run);
        }
    }

    fn fail_run(&mut self, context: &mut Context, id: JobId, run: Run) {
        let Some(Job { gang: Some(gang), terms, .. }) = self.jobs.get_mut(&id) else { return };
        gang.tries.failures += 1;
        if gang.tries.failures < terms.tries {
            self.queue_again(context, id);
        } else {
            let reason = run.explain();
            self.record_run(context, id, run, Some(reason));
        }
    }

    fn queue_again(&mut self, context: &mut Context, id: JobId) {
        let Some((tasks, tries)) = self.gang(id).map(|gang| (gang.tasks(), gang.tries)) else { return };
        let Some(job) = self.jobs.get_mut(&id) else { return };
        tasks.skip(1).for_each(|task| job.enqueue(task, Lane::Main));
        context.out.record(Record::Retrying { job: id, task: LEADER, tries });
        self.touched_jobs.insert(id);
        self.line.join(id, job);
        self.line.back_off(context);
    }

    /// Every rank shares the run's fate, so that `retry` runs them all, and a failed run delivers no file.
    fn record_run(&mut self, context: &mut Context, id: JobId, run: Run, failure: Option<String>) {
        let Some(attempts) = self.gang(id).map(|gang| gang.tries.attempts) else { return };
        let Some(job) = self.jobs.get_mut(&id) else { return };
        for (task, finish) in run.finishes {
            let outcome = &finish.outcome;
            let verdict = match &failure {
                Some(reason) if outcome.succeeded() || outcome.ending == Ending::Stopped => {
                    Err(Some(reason.clone()))
                }
                _ => claim_files(job, task, finish.slot, outcome),
            };
            context.out.record(finish.into_record(id, task, attempts, verdict));
        }
        self.end_job(context, id, if failure.is_none() { State::Succeeded } else { State::Failed }, failure);
    }
}
