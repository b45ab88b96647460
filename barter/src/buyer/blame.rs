//! Tells a task's own failure from its machine's, so that one broken node cannot swallow a bag.
//!
//! A missing program or a host fault sends the task elsewhere at once. A machine whose first few
//! tasks all fail quickly is doubted: its failures are held, and they too go elsewhere if other
//! machines do better. A machine is benched for the job when a task that failed there succeeds
//! elsewhere. With nowhere else to go, the held failure stands.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_proto::message::trade::Place;
use potluck_proto::{Ending, JobId, Outcome, TaskNumber, Time, limits};

use super::Buyer;
use super::job::{Job, Lane};
use super::results::Finish;
use crate::context::Context;
use crate::timing::PATIENCE;

/// A failure within this time may mean that the task never really began.
const QUICK: Duration = Duration::from_secs(1);
/// This many quick failures, and no success, make a machine suspect.
const SUSPICIOUS_RUN: usize = 3;
/// Host faults, such as a broken transfer, that a task shrugs off before it avoids the machine.
const PASSING_FAULTS: u32 = 2;

/// The missing program's name, or nothing for any other fault.
pub type Cause = Option<String>;

/// A failure that does not count yet.
pub struct Held {
    pub finish: Finish,
    /// Set once the task has been sent elsewhere. Until then it is only doubted.
    pub cause: Option<Cause>,
    /// Every machine that it has failed on.
    places: BTreeSet<Place>,
}

#[derive(Default)]
pub struct Blame {
    /// The machines that failed for each cause.
    suspects: BTreeMap<Cause, BTreeSet<Place>>,
    benched: BTreeSet<Place>,
    /// Machines whose plain failures are the task's own.
    trusted: BTreeSet<Place>,
    trusts_all: bool,
    /// Plain failures that wait for evidence, and when the last came.
    doubts: BTreeMap<Place, (Vec<TaskNumber>, Time)>,
    /// Tasks that are being tried elsewhere, by where they last failed.
    moved: BTreeMap<Place, usize>,
}

impl Blame {
    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    pub fn is_benched(&self, place: Place) -> bool {
        self.benched.contains(&place)
    }

    pub fn bench(&mut self, place: Place) {
        self.benched.insert(place);
    }

    /// The machines that the lane's tasks must not go to.
    pub fn avoided(&self, lane: &Lane) -> BTreeSet<Place> {
        if let Lane::Elsewhere(cause) = lane {
            return self.suspects.get(cause).cloned().unwrap_or_default();
        }
        let doubted = self
            .doubts
            .iter()
            .filter(|(_, (tasks, _))| tasks.len() >= SUSPICIOUS_RUN)
            .map(|(place, _)| place);
        let swallowing =
            self.moved.iter().filter(|(_, moved)| **moved >= limits::HELD_FAILURES).map(|(place, _)| place);
        self.benched.iter().chain(doubted).chain(swallowing).copied().collect()
    }
}

pub fn machine_fault(outcome: &Outcome) -> Option<Cause> {
    // 126 and 127 are also what a program of the wrong architecture, or with a missing library, gives.
    let is_fault = matches!(outcome.ending, Ending::HostFault(_) | Ending::Exited(126 | 127));
    (is_fault || outcome.missing_program.is_some()).then(|| outcome.missing_program.clone())
}

impl Job {
    fn take_held(&mut self, task: TaskNumber) -> Option<Box<Held>> {
        let held = self.progress.get_mut(&task)?.held.take()?;
        let place = held.finish.place;
        if held.cause.is_some() {
            self.blame.moved.entry(place).and_modify(|moved| *moved = moved.saturating_sub(1));
        } else {
            self.blame.doubts.entry(place).and_modify(|(tasks, _)| tasks.retain(|doubted| *doubted != task));
        }
        Some(held)
    }

    fn hold(&mut self, now: Time, task: TaskNumber, finish: Finish, cause: Option<Cause>) {
        let mut places = self.take_held(task).map(|held| held.places).unwrap_or_default();
        let (place, blame) = (finish.place, &mut self.blame);
        places.insert(place);
        let is_tracked =
            |cause: &Cause| blame.suspects.len() < limits::FAULT_CAUSES || blame.suspects.contains_key(cause);
        let cause = cause.map(|cause| if is_tracked(&cause) { cause } else { None });
        if let Some(cause) = &cause {
            blame.suspects.entry(cause.clone()).or_default().insert(place);
            *blame.moved.entry(place).or_default() += 1;
        } else {
            let (tasks, latest) = blame.doubts.entry(place).or_default();
            tasks.push(task);
            *latest = now;
        }
        self.progress.entry(task).or_default().held = Some(Box::new(Held { finish, cause, places }));
    }
}

impl Buyer {
    pub(super) fn judge(&mut self, context: &mut Context, id: JobId, task: TaskNumber, finish: Finish) {
        let has_other_machines = self.borrows(context) || self.has_workers;
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let (place, outcome) = (finish.place, &finish.outcome);
        let may_move = has_other_machines && !job.stays_home(task);
        let Some(progress) = job.progress.get_mut(&task) else { return };
        if matches!(outcome.ending, Ending::HostFault(_) | Ending::Stopped) {
            progress.host_faults += 1;
            if progress.host_faults <= PASSING_FAULTS || outcome.ending == Ending::Stopped {
                return self.try_again(id, task);
            }
        }
        let was_moved = progress.held.is_some();
        // A task with side effects that got by without a program must not run twice.
        let fault = machine_fault(outcome).filter(|_| may_move && (job.terms.copies || !outcome.succeeded()));
        let is_doubtful = may_move
            && !outcome.succeeded()
            && outcome.usage.wall < QUICK
            && job.open.len() + job.done.len() > SUSPICIOUS_RUN as u64
            && !(was_moved || job.blame.trusts_all || job.blame.trusted.contains(&place));
        if fault.is_some() || is_doubtful {
            let is_suspect = job.blame.suspects.get(&None).is_some_and(|suspects| suspects.contains(&place));
            let cause = fault.or((is_suspect || job.blame.is_benched(place)).then_some(None));
            job.hold(context.now, task, finish, cause);
            self.requeue(id, task);
            return self.resolve_doubts(context, id);
        }
        if let Some(held) = job.take_held(task) {
            let elsewhere = held.places.into_iter().filter(|other| *other != place);
            if outcome.succeeded() { &mut job.blame.benched } else { &mut job.blame.trusted }
                .extend(elsewhere);
            self.touched_jobs.insert(id);
        }
        job.blame.trusted.insert(place);
        self.accept(context, id, task, finish);
        self.resolve_doubts(context, id);
    }

    /// Decides on doubted machines, where there is evidence or none is to be expected.
    pub(super) fn resolve_doubts(&mut self, context: &mut Context, id: JobId) {
        let places: Vec<Place> =
            self.jobs.get(&id).iter().flat_map(|job| job.blame.doubts.keys().copied()).collect();
        for place in places {
            let Some((job, (tasks, latest))) =
                self.jobs.get(&id).and_then(|job| Some((job, job.blame.doubts.get(&place)?)))
            else {
                continue;
            };
            let is_unproven = |other: Place| other != place && !job.blame.doubts.contains_key(&other);
            let awaits_others = self
                .attempts_in(id, ..)
                .any(|other| other.is_running() && other.place().is_some_and(is_unproven));
            let (is_suspicious, is_overdue) =
                (tasks.len() >= SUSPICIOUS_RUN, context.now - *latest >= PATIENCE);
            let is_trusted = job.blame.trusts_all || job.blame.trusted.contains(&place);
            let others_succeed = job.mean.get().is_some();
            if !is_trusted && is_suspicious && others_succeed {
                self.release_doubts(context, id, place, true);
            } else if is_trusted || (is_overdue && !(is_suspicious && awaits_others)) {
                self.jobs.entry(id).and_modify(|job| job.blame.trusts_all |= is_suspicious && !is_trusted);
                self.release_doubts(context, id, place, false);
            }
        }
    }

    fn release_doubts(&mut self, context: &mut Context, id: JobId, place: Place, send_elsewhere: bool) {
        let doubts = self.jobs.get_mut(&id).and_then(|job| job.blame.doubts.remove(&place));
        self.touched_jobs.insert(id);
        for task in doubts.map(|(tasks, _)| tasks).unwrap_or_default() {
            let Some((held, job)) = self.jobs.get_mut(&id).and_then(|job| Some((job.take_held(task)?, job)))
            else {
                continue;
            };
            if send_elsewhere {
                job.hold(context.now, task, held.finish, Some(None));
                self.requeue(id, task);
            } else {
                self.accept(context, id, task, held.finish);
            }
        }
    }

    /// No machine but those that the lane avoids could run its tasks.
    pub(super) fn give_up_avoiding(&mut self, context: &mut Context, id: JobId, lane: &Lane) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if *lane == Lane::Main && !job.blame.benched.is_empty() {
            job.blame.benched.clear();
            self.touched_jobs.insert(id);
        }
        while let Lane::Elsewhere(_) = lane
            && let Some(job) = self.jobs.get_mut(&id)
            && let Some(task) = job.lanes.get(lane).and_then(|lane| lane.tasks.first())
        {
            job.dequeue(task);
            self.touched_jobs.insert(id);
            if let Some(held) = job.take_held(task) {
                job.blame.trusted.extend(held.places.iter().filter(|_| held.cause == Some(None)));
                self.accept(context, id, task, held.finish);
            }
        }
    }
}
