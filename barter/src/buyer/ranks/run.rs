//! One try at a whole job with ranks. It succeeds when a copy of every rank has, and is called off when a
//! rank has no copy left. It holds the results until then, so that they are all from one run.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::{Ending, JobId, Seat, TaskNumber, Time};

use crate::Record;
use crate::buyer::attempts::Loss;
use crate::buyer::finish::Finish;
use crate::outbox::Outbox;
use crate::timing::HEARTBEAT;

/// The task that is rank 0.
pub const LEADER: TaskNumber = 1;

pub struct Run {
    /// What all its seats share.
    seat: Seat,
    /// How many copies of each task have been sent.
    seated: BTreeMap<TaskNumber, u32>,
    /// For each rank, the first copy to succeed, or else the first to end.
    finishes: BTreeMap<TaskNumber, Finish>,
    succeeded: u32,
    /// The first word on a rank counts, since a general cause follows a particular one.
    losses: BTreeMap<TaskNumber, Loss>,
    /// The ranks that have lost a copy, and may have none left.
    weakened: BTreeSet<TaskNumber>,
    stop: Option<Stop>,
}

/// The run is being called off. What that costs is decided when every rank is accounted for, since a
/// rank may crash from another's loss before the loss itself is known.
struct Stop {
    cause: Cause,
    next_reminder: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// This task has no copy left.
    Rank(TaskNumber),
    Abort(TaskNumber, i32),
    /// The program turned out to use MPI, which this run's slots do not suit.
    Refit,
}

impl Run {
    pub fn new(seat: Seat) -> Self {
        let (seated, finishes, losses, weakened) = Default::default();
        Self { seat, seated, finishes, succeeded: 0, losses, weakened, stop: None }
    }

    pub fn id(&self) -> u64 {
        self.seat.run
    }

    /// Gives the next copy of a task its place.
    pub fn take_seat(&mut self, task: TaskNumber) -> Seat {
        let copy = *self.seated.entry(task).and_modify(|seated| *seated += 1).or_default();
        Seat { rank: (task - LEADER) as u32, copy, ..self.seat.clone() }
    }

    pub fn take_loss(&mut self, task: TaskNumber, loss: Loss) {
        self.losses.entry(task).or_insert(loss);
        self.weakened.insert(task);
    }

    pub fn take_finish(&mut self, task: TaskNumber, finish: Finish) {
        if finish.outcome.ending == Ending::Stopped && self.stop.is_none() {
            return self.take_loss(task, Loss::Vanished);
        }
        self.weakened.insert(task);
        if !self.finishes.contains_key(&task) || (finish.outcome.succeeded() && !self.is_done(task)) {
            self.succeeded += u32::from(finish.outcome.succeeded());
            self.finishes.insert(task, finish);
        }
    }

    fn is_done(&self, task: TaskNumber) -> bool {
        self.finishes.get(&task).is_some_and(|finish| finish.outcome.succeeded())
    }

    pub fn has_succeeded(&self) -> bool {
        self.succeeded == self.seat.ranks
    }

    /// The lowest rank that has lost its last copy since the last call, without succeeding.
    pub fn take_failed_rank(&mut self, has_copy: impl Fn(TaskNumber) -> bool) -> Option<TaskNumber> {
        std::mem::take(&mut self.weakened).into_iter().find(|&task| !self.is_done(task) && !has_copy(task))
    }

    /// The first cause stands. Returns whether it is time to tell the ranks, or to tell them again.
    pub fn call_off(&mut self, now: Time, cause: Cause) -> bool {
        let stop = self.stop.get_or_insert(Stop { cause, next_reminder: now });
        let is_due = stop.next_reminder <= now;
        if is_due {
            stop.next_reminder = now + HEARTBEAT;
        }
        is_due
    }

    /// Why it is being called off, if it is.
    pub fn cause(&self) -> Option<Cause> {
        self.stop.as_ref().map(|stop| stop.cause)
    }

    pub fn finishes(&self) -> &BTreeMap<TaskNumber, Finish> {
        &self.finishes
    }

    pub fn into_finishes(self) -> BTreeMap<TaskNumber, Finish> {
        self.finishes
    }

    /// The run will not count. The ranks that failed in it are in their histories already.
    pub fn record_unused_successes(&self, out: &mut Outbox, job: JobId) {
        for (&task, finish) in self.finishes.iter().filter(|(_, finish)| finish.outcome.succeeded()) {
            let reason = "it succeeded, but not all the ranks did".into();
            out.record(Record::Setback { job, task, node: finish.node.clone(), reason });
        }
    }

    /// A rank that has no result, for this reason.
    pub fn missing(&self, why: Loss) -> Option<TaskNumber> {
        let mut losses = self.losses.iter();
        losses.find(|(task, loss)| **loss == why && !self.finishes.contains_key(task)).map(|(&task, _)| task)
    }

    pub fn explain_failure(&self) -> String {
        if let Some(task) = self.missing(Loss::Vanished) {
            return format!("rank {} was lost with its node; --retries starts the job again", task - LEADER);
        }
        let culprit = match self.cause() {
            Some(Cause::Abort(task, code)) => {
                return format!("rank {} called MPI_Abort with code {code}", task - LEADER);
            }
            Some(Cause::Rank(task)) => self.finishes.get_key_value(&task),
            Some(Cause::Refit) | None => None,
        };
        let Some((task, finish)) = culprit else { return "a rank failed".into() };
        let how = match (finish.failure_reason(), &finish.outcome.ending) {
            (Some(reason), _) => format!(": {reason}"),
            (_, Ending::Exited(status)) => format!(" with exit status {status}"),
            (_, Ending::Signalled(signal)) => format!(" by signal {signal}"),
            _ => String::new(),
        };
        format!("rank {} failed on {}{how}", task - LEADER, finish.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buyer::samples::finish;

    fn run_of_two() -> Run {
        let master_address = String::new();
        Run::new(Seat { run: 1, rank: 0, ranks: 2, copy: 0, copies: 2, master_address, master_port: 0 })
    }

    #[test]
    fn one_good_copy_of_each_rank_is_enough() {
        let mut run = run_of_two();
        run.take_finish(2, finish(1, 3));
        assert_eq!(run.take_failed_rank(|_| true), None);
        run.take_finish(2, finish(2, 0));
        assert!(!run.has_succeeded());
        run.take_finish(LEADER, finish(0, 0));
        assert_eq!(run.take_failed_rank(|_| false), None);
        assert!(run.has_succeeded());
    }

    #[test]
    fn a_loss_explains_a_crash_that_was_known_first() {
        let mut run = run_of_two();
        run.take_finish(LEADER, finish(0, 3));
        assert_eq!(run.take_failed_rank(|_| false), Some(LEADER));
        run.call_off(Time::ZERO, Cause::Rank(LEADER));
        assert_eq!(run.explain_failure(), "rank 0 failed on node0 with exit status 3");
        run.take_loss(2, Loss::Vanished);
        assert!(run.explain_failure().starts_with("rank 1 was lost with its node"));
    }
}
