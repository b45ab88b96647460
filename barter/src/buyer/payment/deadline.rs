//! A job with a deadline starts with the cheapest slots on offer, and pays more only when those will not make it.

use std::time::Duration;

use potluck_proto::{Favours, Time};

/// The share of the time left within which a job must look like finishing.
const MARGIN: f64 = 0.85;

pub struct Deadline {
    whole: Duration,
    due: Time,
    /// The highest price that it has called for so far.
    ceiling: Favours,
    will_be_missed: bool,
}

pub struct Progress {
    pub open_tasks: u64,
    pub running: u64,
    pub task_time: Duration,
}

impl Deadline {
    /// `age` is the time since the submission.
    pub fn new(now: Time, whole: Duration, age: Duration) -> Self {
        Self { whole, due: now + whole.saturating_sub(age), ceiling: Favours::ZERO, will_be_missed: false }
    }

    pub fn whole(&self) -> Duration {
        self.whole
    }

    pub fn ceiling(&self) -> Favours {
        self.ceiling
    }

    pub fn will_be_missed(&self) -> bool {
        self.will_be_missed
    }

    /// `dearer` is the next price up that would bring more slots.
    pub fn review(&mut self, now: Time, progress: Progress, dearer: Option<Favours>) {
        let Progress { open_tasks, running, task_time } = progress;
        let waves = open_tasks.saturating_sub(running).div_ceil(running.max(1));
        // Those that run now are on average half done.
        let needed = task_time.as_secs_f64() * (waves as f64 + 0.5);
        let left = (self.due - now).as_secs_f64();
        // Busy cheap sellers are worth waiting for, but not for long.
        let has_waited = left < self.whole.as_secs_f64() * MARGIN;
        let is_behind = needed > left * MARGIN || (running == 0 && has_waited);
        self.ceiling = dearer.filter(|_| is_behind).unwrap_or(self.ceiling);
        self.will_be_missed = left == 0.0 || (needed > left && dearer.is_none());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_pays_more_only_when_it_is_behind_and_is_late_when_it_cannot() {
        let mut deadline = Deadline::new(Time::ZERO, Duration::from_secs(100), Duration::ZERO);
        let mut review = |open_tasks, dearer| {
            let progress = Progress { open_tasks, running: 2, task_time: Duration::from_secs(10) };
            deadline.review(Time::ZERO, progress, dearer);
            (deadline.ceiling(), deadline.will_be_missed())
        };
        assert_eq!(review(10, Some(Favours::ONE)), (Favours::ZERO, false));
        assert_eq!(review(40, Some(Favours::ONE)), (Favours::ONE, false));
        assert_eq!(review(40, None), (Favours::ONE, true));
    }
}
