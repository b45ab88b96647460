//! A buyer's gangs take turns at reserving, so that they never split its slots among them. Against other
//! buyers' gangs, a turn runs out: its slots go back, and the buyer waits for a random time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::{JobId, Time};
use rand::RngExt;

use crate::context::{Context, is_due};
use crate::timing::{BACK_OFF, FIRST_RESERVING, GATHERING, LONGEST_BACK_OFF, LONGEST_RESERVING, RESERVING};

/// By priority, and then by when they joined.
type Position = (Reverse<i32>, u64);

#[derive(Default)]
pub struct Turns {
    waiting: BTreeMap<JobId, Position>,
    /// The waiting gangs that have not been found too large since their sellers last changed.
    candidates: BTreeMap<Position, JobId>,
    joined: u64,
    current: Option<JobId>,
    /// The end of the turn, or of the back-off.
    deadline: Option<Time>,
    /// Until when the current gang, which has enough slots, waits for faster ones.
    lingers_until: Option<Time>,
    wakes_at: Option<Time>,
    /// Back-offs since a turn last succeeded.
    setbacks: u32,
}

impl Turns {
    pub fn current(&self) -> Option<JobId> {
        self.current
    }

    pub fn waiting(&self) -> Vec<JobId> {
        self.waiting.keys().copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Goes behind the others of its priority.
    pub fn join(&mut self, job: JobId, priority: i32) {
        self.leave(job);
        self.joined += 1;
        self.waiting.insert(job, (Reverse(priority), self.joined));
        self.reconsider(job);
    }

    pub fn leave(&mut self, job: JobId) {
        if let Some(position) = self.waiting.remove(&job) {
            self.candidates.remove(&position);
        }
        if self.current == Some(job) {
            self.end_turn();
        }
    }

    /// The gang may have come to fit.
    pub fn reconsider(&mut self, job: JobId) {
        if let Some(&position) = self.waiting.get(&job) {
            self.candidates.insert(position, job);
        }
    }

    /// The first gang that could fit, unless it is another's turn or the buyer is backing off.
    pub fn next(&mut self, could_fit: impl Fn(JobId) -> bool) -> Option<JobId> {
        while self.deadline.is_none()
            && let Some(first) = self.candidates.first_entry()
        {
            if could_fit(*first.get()) {
                return Some(*first.get());
            }
            first.remove();
        }
        None
    }

    /// `expiries` are the gang's earlier turns that ran out.
    pub fn begin_turn(&mut self, context: &mut Context, job: JobId, expiries: u32) {
        // Later turns last 1, 2, 1, 4, 1, 2, 1, 8... times the shortest. The short ones break deadlocks
        // soon, and the long ones outlast other buyers' long tasks.
        let length = match expiries {
            0 => FIRST_RESERVING,
            _ => RESERVING.saturating_mul(1 << expiries.trailing_zeros()).min(LONGEST_RESERVING),
        };
        self.current = Some(job);
        self.deadline = Some(context.now + length.mul_f64(context.rng.random_range(1.0..1.5)));
    }

    /// The gang keeps its position.
    pub fn end_turn(&mut self) {
        (self.current, self.deadline, self.lingers_until) = (None, None, None);
    }

    /// Whether the gang may still wait. It does so once in a turn.
    pub fn linger(&mut self, now: Time, wait: Duration) -> bool {
        let is_waiting = now < *self.lingers_until.get_or_insert(now + wait.min(GATHERING));
        self.wakes_at = self.lingers_until.filter(|_| is_waiting);
        is_waiting
    }

    pub fn succeed(&mut self, job: JobId) {
        self.leave(job);
        self.setbacks = 0;
    }

    pub fn back_off(&mut self, context: &mut Context) {
        if self.current.is_none() {
            let window = BACK_OFF.saturating_mul(2u32.saturating_pow(self.setbacks)).min(LONGEST_BACK_OFF);
            self.deadline = Some(context.now + window.mul_f64(context.rng.random()));
            self.setbacks = self.setbacks.saturating_add(1);
        }
    }

    /// Whether the turn, or the back-off, has just run out.
    pub fn has_run_out(&mut self, now: Time) -> bool {
        is_due(&mut self.wakes_at, now);
        is_due(&mut self.deadline, now)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.deadline, self.wakes_at])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buyer::samples::context;

    #[test]
    fn one_gang_reserves_at_a_time_by_priority_and_then_by_age() {
        let mut turns = Turns::default();
        [(1, 0), (2, 5), (3, 0)].into_iter().for_each(|(job, priority)| turns.join(JobId(job), priority));
        for job in [2, 1, 3].map(JobId) {
            assert_eq!(turns.next(|_| true), Some(job));
            turns.begin_turn(&mut context(), job, 0);
            assert_eq!(turns.next(|_| true), None);
            turns.succeed(job);
        }
    }

    #[test]
    fn a_gang_that_is_too_large_is_passed_over_until_its_sellers_change() {
        let mut turns = Turns::default();
        turns.join(JobId(1), 0);
        turns.join(JobId(2), 0);
        assert_eq!(turns.next(|job| job == JobId(2)), Some(JobId(2)));
        assert_eq!(turns.next(|_| true), Some(JobId(2)));
        turns.reconsider(JobId(1));
        assert_eq!(turns.next(|_| true), Some(JobId(1)));
    }
}
