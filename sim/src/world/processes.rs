//! The launcher's stand-in: a process is an amount of work that is done at some pace.

use std::time::Duration;

use potluck_proto::message::site::Launch;
use potluck_proto::{Blob, Ending, Hash, Outcome, RunId, Time};

/// What a task with checkpoints takes to save one when it is stopped, and again to load it.
const SAVING: Duration = Duration::from_secs(10);

/// What a process will do if it is left to run.
pub(super) struct Course {
    /// The time that it takes at a pace of 1.
    pub work: Duration,
    /// The share of that time in which it uses its CPUs.
    pub busy: f64,
    pub ending: Ending,
    /// What it prints and claims to have used, if a script says.
    pub outcome: Option<Box<Outcome>>,
}

pub struct Process {
    pub launch: Box<Launch>,
    pub is_suspended: bool,
    /// Time spent suspended is left out.
    pub ran: Duration,
    pub ending: Ending,
    /// The seconds of work that it does in a second.
    pub(super) pace: f64,
    /// The run that starts when it ends.
    pub(super) next: Option<(RunId, Box<Launch>)>,
    busy: f64,
    scripted: Option<Box<Outcome>>,
    work_left: Duration,
    /// All that its task takes, with what earlier attempts did.
    whole: Duration,
    /// What its checkpoint had done, so that one which is saved while it still loads loses nothing.
    resumed_at: Duration,
    /// Once it has been told to stop.
    last_checkpoint: Option<Blob>,
    since: Time,
    due: Option<Time>,
}

impl Process {
    /// It stands still until it is given a pace.
    pub(super) fn new(now: Time, launch: Box<Launch>, course: Course) -> Self {
        let resume = launch.task.checkpointing().and_then(|terms| terms.resume);
        let done = resume.map(|resume| work_in(resume.blob));
        Self {
            whole: course.work,
            resumed_at: done.unwrap_or_default(),
            last_checkpoint: None,
            launch,
            is_suspended: false,
            ran: Duration::ZERO,
            ending: course.ending,
            pace: 0.0,
            next: None,
            busy: course.busy,
            scripted: course.outcome,
            work_left: done.map_or(course.work, |done| course.work.saturating_sub(done) + SAVING),
            since: now,
            due: None,
        }
    }

    /// Returns when it will finish after the change, if it moves at all.
    pub(super) fn alter(&mut self, now: Time, change: impl FnOnce(&mut Self)) -> Option<Time> {
        self.catch_up(now);
        change(self);
        let is_moving = !self.is_suspended && self.pace > 0.0;
        self.due = is_moving.then(|| now + self.work_left.div_f64(self.pace));
        self.due
    }

    /// Nothing unless it saves checkpoints, and is at work.
    pub(super) fn checkpoint(&self) -> Option<Blob> {
        self.launch.task.checkpointing().filter(|_| self.last_checkpoint.is_none())?;
        let (done, mut hash) = (self.whole.saturating_sub(self.work_left).max(self.resumed_at), [0; 32]);
        hash[..16].copy_from_slice(&done.as_nanos().to_le_bytes());
        Some(Blob { hash: Hash(hash), size: 1 })
    }

    pub(super) fn stop(&mut self) {
        self.ending = Ending::Stopped;
        if let Some(blob) = self.checkpoint() {
            (self.last_checkpoint, self.work_left, self.is_suspended) = (Some(blob), SAVING, false);
        }
    }

    pub(super) fn is_saving(&self) -> bool {
        self.last_checkpoint.is_some()
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// How long it has waited since its work was done.
    pub(super) fn overdue(&self, now: Time) -> Duration {
        self.due.map_or(Duration::ZERO, |due| now - due)
    }

    pub(super) fn exit(&mut self, now: Time) -> Box<Outcome> {
        self.catch_up(now);
        let scripted = self.scripted.take().filter(|outcome| outcome.ending == self.ending);
        let mut outcome = scripted.unwrap_or_else(|| Outcome::bare(self.ending.clone()).into());
        outcome.checkpoint = self.last_checkpoint;
        let usage = &mut outcome.usage;
        usage.wall = usage.wall.max(self.ran);
        usage.cpu = usage.cpu.max(self.ran.mul_f64(self.busy) * self.launch.needs.cpus);
        outcome
    }

    pub(super) fn catch_up(&mut self, now: Time) {
        let passed = self.due.map_or(now, |due| due.min(now)) - self.since;
        if !self.is_suspended {
            self.ran += passed;
            self.work_left = self.work_left.saturating_sub(passed.mul_f64(self.pace));
        }
        self.since = now;
    }
}

/// A simulated checkpoint's hash is the work that has been done.
fn work_in(checkpoint: Blob) -> Duration {
    Duration::from_nanos_u128(checkpoint.hash.0.first_chunk().copied().map_or(0, u128::from_le_bytes))
}
