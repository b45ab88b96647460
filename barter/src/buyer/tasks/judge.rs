//! Tells a task's own failure from its machine's, so that one broken node cannot swallow a bag.
//!
//! A missing program or a host fault sends the task elsewhere at once. A machine whose first few
//! tasks all fail quickly is doubted: its failures are held, and they too go elsewhere if other
//! machines do better. A machine is benched for the job when a task that failed there succeeds
//! elsewhere. With nowhere else to go, the held failure stands.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use potluck_proto::message::trade::Place;
use potluck_proto::{Blob, Ending, TaskNumber, Time, limits};

use crate::buyer::finish::{Fault, Finish};
use crate::buyer::queues::QueueKind;
use crate::timing::PATIENCE;

/// A failure within this time may mean that the task never really began.
const QUICK: Duration = Duration::from_secs(1);
/// This many quick failures, and no success, make a machine suspect.
const SUSPICIOUS_RUN: usize = 3;
/// Host faults, such as a broken transfer, that a task shrugs off before it avoids the machine.
const PASSING_FAULTS: u32 = 2;

#[derive(Default)]
pub struct Judge {
    held: BTreeMap<TaskNumber, Held>,
    host_faults: BTreeMap<TaskNumber, u32>,
    /// The machines that failed with each fault.
    suspects: BTreeMap<Fault, BTreeSet<Place>>,
    benched: BTreeSet<Place>,
    /// Machines that have been benched, once each, for a success that lacked a program.
    lacking: BTreeSet<Place>,
    /// Machines whose plain failures are the task's own.
    trusted: BTreeSet<Place>,
    trusts_all: bool,
    /// Plain failures that wait for evidence, and when the last came.
    doubts: BTreeMap<Place, (Vec<TaskNumber>, Time)>,
    /// How many tasks are being tried elsewhere, by where they last failed.
    moved: BTreeMap<Place, usize>,
    rulings: VecDeque<Ruling>,
}

/// A failure that does not count yet.
struct Held {
    finish: Box<Finish>,
    /// Set once the task has been sent elsewhere. Until then it is only doubted.
    fault: Option<Fault>,
    /// Every machine that it has failed on, with its name and how it failed.
    places: BTreeMap<Place, (String, String)>,
}

pub enum Ruling {
    /// The outcome is the task's own doing.
    Stands(TaskNumber, Box<Finish>),
    /// The attempt came to nothing, and another may go anywhere.
    Again(TaskNumber),
    /// The failure is held, and [`Judge::queue_for`] says where the task waits.
    Held(TaskNumber),
    /// A task that failed on this machine, in this way, has succeeded on another.
    Moved { host: String, cause: String },
    /// [`Judge::avoided`] may give other machines than before.
    Avoidance,
}

/// What is known of a task and its job, apart from how an attempt ended.
pub struct Circumstances {
    /// There is another machine, and the task may go there.
    pub may_move: bool,
    /// A task with side effects that got by without a program must not run twice.
    pub may_repeat_success: bool,
    pub tasks_in_job: u64,
    /// A turn that ends at a limit or with a bad output was ended by one of its calls, whose caller waits for that.
    pub is_turn: bool,
}

impl Judge {
    pub fn poll_ruling(&mut self) -> Option<Ruling> {
        self.rulings.pop_front()
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    pub fn doubted_places(&self) -> Vec<Place> {
        self.doubts.keys().copied().collect()
    }

    pub fn is_benched(&self, place: Place) -> bool {
        self.benched.contains(&place)
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.held.values().flat_map(|held| held.finish.outcome.blobs())
    }

    /// Where a task waits for another attempt, if not in its `usual` queue. A doubted one waits in none.
    pub fn queue_for(&self, task: TaskNumber, usual: QueueKind) -> Option<QueueKind> {
        self.held.get(&task).map_or(Some(usual), |held| held.fault.clone().map(QueueKind::Elsewhere))
    }

    /// The machines that the queue's tasks must not go to.
    pub fn avoided(&self, queue: &QueueKind) -> BTreeSet<Place> {
        if let QueueKind::Elsewhere(fault) = queue {
            return self.suspects.get(fault).cloned().unwrap_or_default();
        }
        let doubted = self.doubts.iter().filter(|(_, (tasks, _))| tasks.len() >= SUSPICIOUS_RUN);
        let swallowing = self.moved.iter().filter(|(_, moved)| **moved >= limits::HELD_FAILURES);
        let places = doubted.map(|(place, _)| place).chain(swallowing.map(|(place, _)| place));
        self.benched.iter().chain(places).copied().collect()
    }

    pub fn take_finish(&mut self, now: Time, task: TaskNumber, finish: Box<Finish>, known: Circumstances) {
        let (place, outcome) = (finish.place, &finish.outcome);
        if matches!(outcome.ending, Ending::HostFault(_) | Ending::Stopped) {
            let faults = self.host_faults.entry(task).or_default();
            *faults += 1;
            if *faults <= PASSING_FAULTS || outcome.ending == Ending::Stopped {
                return self.rulings.push_back(Ruling::Again(task));
            }
        }
        let may_repeat = known.may_move && (known.may_repeat_success || !outcome.succeeded());
        let fault = finish.machine_fault().filter(|_| may_repeat);
        let is_doubtful = known.may_move
            && !outcome.succeeded()
            && !(known.is_turn && matches!(outcome.ending, Ending::OverLimit(_) | Ending::BadOutput(_)))
            && outcome.usage.wall < QUICK
            && known.tasks_in_job > SUSPICIOUS_RUN as u64
            && !(self.held.contains_key(&task) || self.trusts(place));
        if fault.is_some() || is_doubtful {
            let is_suspect = self.suspects.get(&None).is_some_and(|suspects| suspects.contains(&place));
            let fault = fault.or((is_suspect || self.is_benched(place)).then_some(None));
            return self.hold(now, task, finish, fault);
        }
        if let Some(held) = self.release(task) {
            for (other, (host, cause)) in held.places.into_iter().filter(|(other, _)| *other != place) {
                if outcome.succeeded() {
                    self.benched.insert(other);
                    self.rulings.push_back(Ruling::Moved { host, cause });
                } else {
                    self.trusted.insert(other);
                }
            }
        }
        // This task cannot run again, but the next ones can go to a machine that has the program.
        if known.may_move && outcome.missing_program.is_some() && self.lacking.insert(place) {
            self.benched.insert(place);
            self.rulings.push_back(Ruling::Avoidance);
        }
        self.trusted.insert(place);
        // The failures that were doubted there came first, and so stand first.
        self.resolve_doubt(now, place, false, std::iter::empty());
        self.rulings.push_back(Ruling::Stands(task, finish));
    }

    /// Decides on a doubted machine, if there is evidence or none is to be expected. `running` has the places
    /// of the job's running attempts.
    pub fn resolve_doubt(
        &mut self,
        now: Time,
        place: Place,
        others_succeed: bool,
        mut running: impl Iterator<Item = Place>,
    ) {
        let Some((tasks, latest)) = self.doubts.get(&place) else { return };
        let (is_trusted, is_suspicious) = (self.trusts(place), tasks.len() >= SUSPICIOUS_RUN);
        let mut awaits_others = || running.any(|other| !self.doubts.contains_key(&other));
        let goes_elsewhere = !is_trusted && is_suspicious && others_succeed;
        if !(goes_elsewhere
            || is_trusted
            || (now - *latest >= PATIENCE && !(is_suspicious && awaits_others())))
        {
            return;
        }
        self.trusts_all |= !goes_elsewhere && is_suspicious && !is_trusted;
        self.rulings.push_back(Ruling::Avoidance);
        for task in self.doubts.remove(&place).map(|(tasks, _)| tasks).unwrap_or_default() {
            match self.release(task) {
                Some(held) if goes_elsewhere => self.hold(now, task, held.finish, Some(None)),
                Some(held) => self.rulings.push_back(Ruling::Stands(task, held.finish)),
                None => {}
            }
        }
    }

    /// The task has no other machine to go to, so its held failure stands.
    pub fn let_stand(&mut self, task: TaskNumber) {
        if let Some(held) = self.release(task) {
            self.trusted.extend(held.places.keys().filter(|_| held.fault == Some(None)));
            self.rulings.push_back(Ruling::Stands(task, held.finish));
        }
    }

    /// The job is over, so no held failure will get a second opinion.
    pub fn let_failures_stand(&mut self) {
        let failed = self.held.iter().filter(|(_, held)| !held.finish.outcome.succeeded());
        for task in failed.map(|(task, _)| *task).collect::<Vec<_>>() {
            self.let_stand(task);
        }
    }

    /// Only benched machines are left, so they get another chance.
    pub fn clear_bench(&mut self) {
        if !std::mem::take(&mut self.benched).is_empty() {
            self.rulings.push_back(Ruling::Avoidance);
        }
    }

    /// The task has its result.
    pub fn forget(&mut self, task: TaskNumber) {
        self.host_faults.remove(&task);
    }

    fn trusts(&self, place: Place) -> bool {
        self.trusts_all || self.trusted.contains(&place)
    }

    fn hold(&mut self, now: Time, task: TaskNumber, finish: Box<Finish>, fault: Option<Fault>) {
        let mut places = self.release(task).map(|held| held.places).unwrap_or_default();
        let place = finish.place;
        places.insert(place, (finish.node.clone(), finish.complaint()));
        let has_room =
            |fault: &Fault| self.suspects.len() < limits::FAULT_CAUSES || self.suspects.contains_key(fault);
        let fault = fault.map(|fault| if has_room(&fault) { fault } else { None });
        if let Some(fault) = &fault {
            self.suspects.entry(fault.clone()).or_default().insert(place);
            *self.moved.entry(place).or_default() += 1;
        } else {
            let (tasks, latest) = self.doubts.entry(place).or_default();
            tasks.push(task);
            *latest = now;
        }
        self.held.insert(task, Held { finish, fault, places });
        self.rulings.extend([Ruling::Held(task), Ruling::Avoidance]);
    }

    fn release(&mut self, task: TaskNumber) -> Option<Held> {
        let held = self.held.remove(&task)?;
        let place = held.finish.place;
        if held.fault.is_some() {
            self.moved.entry(place).and_modify(|moved| *moved = moved.saturating_sub(1));
        } else {
            self.doubts.entry(place).and_modify(|(tasks, _)| tasks.retain(|doubted| *doubted != task));
        }
        self.rulings.push_back(Ruling::Avoidance);
        Some(held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buyer::samples::{finish, place};

    fn take(judge: &mut Judge, task: TaskNumber, seller: u8, status: i32) {
        let known =
            Circumstances { may_move: true, may_repeat_success: true, tasks_in_job: 10, is_turn: false };
        judge.take_finish(Time::ZERO, task, Box::new(finish(seller, status)), known);
    }

    /// The tasks whose outcomes have come to stand.
    fn standing(judge: &mut Judge) -> Vec<TaskNumber> {
        let rulings = std::iter::from_fn(|| judge.poll_ruling());
        rulings
            .filter_map(|ruling| if let Ruling::Stands(task, _) = ruling { Some(task) } else { None })
            .collect()
    }

    #[test]
    fn a_machine_is_benched_when_a_task_that_it_could_not_start_succeeds_elsewhere() {
        let judge = &mut Judge::default();
        take(judge, 1, 1, 127);
        let queue = judge.queue_for(1, QueueKind::Main).unwrap();
        assert_eq!((standing(judge), judge.avoided(&queue)), (vec![], [place(1)].into()));
        assert!(!judge.is_benched(place(1)));

        take(judge, 1, 2, 0);
        assert_eq!((standing(judge), judge.avoided(&QueueKind::Main)), (vec![1], [place(1)].into()));
    }

    #[test]
    fn a_run_of_quick_failures_goes_elsewhere_if_other_machines_do_better() {
        let judge = &mut Judge::default();
        (1..=3).for_each(|task| take(judge, task, 1, 1));
        assert_eq!(judge.queue_for(1, QueueKind::Main), None);
        judge.resolve_doubt(Time::ZERO, place(1), true, std::iter::empty());
        assert_eq!(judge.queue_for(1, QueueKind::Main), Some(QueueKind::Elsewhere(None)));
        assert_eq!(standing(judge), []);
    }

    #[test]
    fn a_turn_that_a_call_ended_is_not_doubted() {
        let judge = &mut Judge::default();
        for (task, ending) in [(1, Ending::Exited(1)), (2, Ending::BadOutput("a call crashed".into()))] {
            let known =
                Circumstances { may_move: true, may_repeat_success: false, tasks_in_job: 10, is_turn: true };
            let mut finish = Box::new(finish(task as u8, 0));
            finish.outcome.ending = ending;
            judge.take_finish(Time::ZERO, task, finish, known);
        }
        assert_eq!(standing(judge), [2]);
    }

    #[test]
    fn it_stands_once_no_other_machine_is_left_to_tell() {
        let (judge, later) = (&mut Judge::default(), Time::ZERO + PATIENCE);
        (1..=3).for_each(|task| take(judge, task, 1, 1));
        judge.resolve_doubt(later, place(1), false, [place(2)].into_iter());
        assert_eq!(standing(judge), []);
        judge.resolve_doubt(later, place(1), false, [place(1)].into_iter());
        assert_eq!(standing(judge), [1, 2, 3]);
    }
}
