//! The jobs with `--ranks`, each of which is a gang. A gang reserves all its slots or none, in its turn,
//! and then sees a run through.

mod gang;
mod run;
mod size;
mod turns;

use std::collections::BTreeMap;

use gang::{Gang, NeedsTurn};
use potluck_proto::{AttemptId, Blob, JobId, Seat, TaskNumber, Time};
use run::{Cause, LEADER};
use turns::Turns;

use super::attempts::Attempts;
use super::job::Job;
use super::runner::{JobScope, JobView, Parts, Runner};
use super::tracked::Tracked;
use crate::Tries;

pub struct Ranks {
    gangs: Tracked<JobId, Gang>,
    turns: Turns,
    /// The host name or IP address at which ranks can reach this machine.
    address: String,
}

impl Default for Ranks {
    fn default() -> Self {
        Self { gangs: Tracked::default(), turns: Turns::default(), address: "127.0.0.1".into() }
    }
}

/// The place of an attempt in a run that is under way.
pub fn seat(attempts: &Attempts, id: AttemptId) -> Option<&Seat> {
    attempts.get(id).filter(|attempt| !attempt.withdrawn)?.task.as_ref()?.seat.as_ref()
}

impl Ranks {
    pub fn set_address(&mut self, address: String) {
        self.address = address;
    }

    pub fn admit(&mut self, job: &mut Job, ranks: u32, tries: &BTreeMap<TaskNumber, Tries>) {
        self.gangs.insert(job.id, Gang::new(job, ranks, tries.get(&LEADER).copied().unwrap_or_default()));
        self.turns.join(job.id, job.terms.priority);
    }

    pub fn remove(&mut self, job: JobId) {
        self.gangs.remove(job);
        self.turns.leave(job);
    }

    pub fn runner(&self, job: JobId) -> Option<&dyn Runner> {
        Some(self.gangs.get(job)?)
    }

    pub fn runner_mut(&mut self, job: JobId) -> Option<&mut dyn Runner> {
        Some(self.gangs.edit(job)?)
    }

    pub fn is_called_off(&self, job: JobId) -> bool {
        self.gangs.get(job).and_then(Gang::run).is_some_and(|run| run.cause().is_some())
    }

    /// Call it before the job is ended from outside.
    pub fn give_up_run(&self, scope: &mut JobScope) {
        if let Some(run) =
            self.gangs.get(scope.job.id).and_then(Gang::run).filter(|_| !scope.job.results.has_ended())
        {
            run.record_unused_successes(&mut scope.context.out, scope.job.id);
        }
    }

    pub fn is_under_way(&self, job: JobId, run: u64) -> bool {
        self.gangs.get(job).and_then(Gang::run).is_some_and(|current| current.id() == run)
    }

    /// What the job waits for, if that is its turn at reserving.
    pub fn describe_turn(&self, view: &JobView) -> Option<String> {
        self.gangs.get(view.job.id)?.describe_turn(view, self.turns.current())
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.gangs.iter().flat_map(|(_, gang)| gang.blobs())
    }

    pub fn take_mpi(&mut self, scope: &mut JobScope, id: AttemptId, has_network: bool) {
        let run_suits = seat(scope.attempts, id).map(|seat| seat.suits_mpi(has_network));
        if let Some((run_suits, gang)) = run_suits.zip(self.gangs.edit(id.job)) {
            gang.take_mpi(scope, id.task, has_network, run_suits);
        }
    }

    pub fn take_abort(&mut self, scope: &mut JobScope, id: AttemptId, code: i32) {
        if let Some(gang) = self.gangs.edit(id.job).filter(|_| seat(scope.attempts, id).is_some()) {
            gang.call_off(scope, Cause::Abort(id.task, code));
        }
    }

    pub fn has_changes(&self) -> bool {
        self.gangs.has_edits()
    }

    /// Acts on whatever has happened to the runs.
    pub fn follow_runs(&mut self, parts: &mut Parts) {
        for id in self.gangs.take_edited() {
            if let Some((gang, mut scope)) = self.gangs.act_on(id).zip(parts.scope(id))
                && let Some(NeedsTurn) = gang.follow_run(&mut scope)
            {
                self.wait_for_another_turn(&mut scope);
            }
        }
    }

    /// `may_start` if tasks may be sent now.
    pub fn take_turns(&mut self, parts: &mut Parts, may_start: bool) {
        let has_run_out = self.turns.has_run_out(parts.context.now);
        if self.turns.is_empty() {
            return;
        }
        parts
            .slots
            .changed()
            .filter_map(|open| open.spec.spread_job)
            .for_each(|job| self.turns.reconsider(job));
        if let Some(mut scope) = self.turns.current().and_then(|id| parts.scope(id)) {
            self.go_on_reserving(&mut scope, may_start, has_run_out);
        }
        while let Some(id) = self.turns.next(|id| could_fit(&self.gangs, parts, id))
            && let Some((gang, mut scope)) = self.gangs.act_on(id).zip(parts.scope(id))
        {
            self.turns.begin_turn(scope.context, id, gang.expiries);
            gang.set_reserving(&mut scope, true);
            self.go_on_reserving(&mut scope, may_start, false);
        }
    }

    fn go_on_reserving(&mut self, scope: &mut JobScope, may_start: bool, has_run_out: bool) {
        let Some(gang) = self.gangs.act_on(scope.job.id) else { return };
        if may_start && gang.size.held(&scope.view()) >= gang.size.slots() {
            // The slots of a job that has ended come free together, and the first to be granted may be its slowest.
            let wait = gang.wait_for_faster(&scope.view()).filter(|_| !has_run_out);
            if wait.is_some_and(|wait| self.turns.linger(scope.context.now, wait)) {
                return;
            }
            self.turns.succeed(scope.job.id);
            gang.start(scope, &self.address);
        } else if has_run_out {
            gang.expiries = gang.expiries.saturating_add(1);
            gang.set_reserving(scope, false);
            scope.job.queues.reconsider();
            self.wait_for_another_turn(scope);
        } else if !gang.size.could_fit(&scope.view()) {
            gang.set_reserving(scope, false);
            self.turns.end_turn();
        }
    }

    fn wait_for_another_turn(&mut self, scope: &mut JobScope) {
        self.turns.join(scope.job.id, scope.job.terms.priority);
        self.turns.back_off(scope.context);
    }

    /// A gang that the known sellers could not hold reserves nothing, and only searches.
    pub fn seek_room(&mut self, parts: &mut Parts) {
        for id in self.turns.waiting() {
            let Some((gang, mut scope)) = self.gangs.act_on(id).zip(parts.scope(id)) else { continue };
            let Some(order) = scope.job.main_order().filter(|_| !gang.size.could_fit(&scope.view())) else {
                continue;
            };
            scope.slots.survey(scope.context, order);
            if gang.size.is_too_large(&scope.view())
                && let Some(NeedsTurn) = gang.let_held_failure_stand(&mut scope)
            {
                self.wait_for_another_turn(&mut scope);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.turns.next_deadline()
    }
}

fn could_fit(gangs: &Tracked<JobId, Gang>, parts: &Parts, id: JobId) -> bool {
    gangs.get(id).zip(parts.view(id)).is_some_and(|(gang, view)| gang.size.could_fit(&view))
}
