//! Stops a task while it is suspended or owes CPU time, and keeps its wall time, which a suspension does not count in.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::enforce::Enforcer;
use super::tree;

/// A task can set a timer that wakes it, so a stopped one is stopped again this often.
pub const STOP_AGAIN: Duration = Duration::from_secs(1);

pub struct Pace {
    before: Duration,
    running_since: Option<Instant>,
    /// Until when the task is stopped for having taken CPU time that others wanted.
    throttled: Option<Instant>,
}

impl Pace {
    pub fn start() -> Self {
        Self { before: Duration::ZERO, running_since: Some(Instant::now()), throttled: None }
    }

    pub fn elapsed(&self) -> Duration {
        self.before + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn is_suspended(&self) -> bool {
        self.running_since.is_none()
    }

    pub fn is_throttled(&self) -> bool {
        self.throttled.is_some()
    }

    /// How long the launcher may sleep, if the task has `time_left`.
    pub fn next_check(&self, enforcer: &Enforcer, time_left: Duration) -> Duration {
        if self.is_suspended() {
            return STOP_AGAIN;
        }
        let due = self.throttled.unwrap_or(enforcer.due()).min(enforcer.due());
        time_left.min(due.saturating_duration_since(Instant::now()))
    }

    /// Call it after each of the enforcer's checks.
    pub fn keep(&mut self, enforcer: &mut Enforcer) {
        let owed = enforcer.take_cpu_owed();
        if self.is_suspended() {
            tree::signal_all(Signal::STOP);
        } else if !owed.is_zero() {
            tree::signal_all(Signal::STOP);
            self.throttled = Some(Instant::now() + owed);
        } else if self.throttled.take_if(|until| *until <= Instant::now()).is_some() {
            enforcer.restart_cpu_count();
            tree::resume_all();
        }
    }

    pub fn suspend(&mut self) {
        *self = Self { before: self.elapsed(), running_since: None, throttled: None };
    }

    pub fn resume(&mut self) {
        if self.is_suspended() {
            self.running_since = Some(Instant::now());
            tree::resume_all();
        }
    }
}
