//! How many attempts a task has at once, and how their outcomes become one.

use potluck_proto::{Blob, TaskNumber};

use crate::buyer::attempts::Attempts;
use crate::buyer::finish::Finish;
use crate::buyer::job::Job;
use crate::buyer::queues::QueueKind;
use crate::buyer::runner::{Demand, JobView, Queued};

/// An open task that has had an attempt.
pub struct TriedTask<'a> {
    pub job: &'a mut Job,
    pub attempts: &'a Attempts,
    pub number: TaskNumber,
    /// Where it would wait for another, unless it must wait for a ruling.
    pub queue: Option<QueueKind>,
    pub stays_home: bool,
}

impl TriedTask<'_> {
    /// Queues it, unless an attempt may yet finish it.
    pub fn requeue_if_idle(self) {
        if let Some(queue) =
            self.queue.filter(|_| self.attempts.live(self.job.id, self.number).next().is_none())
        {
            self.job.queues.remove(self.number);
            self.job.queues.insert(queue, self.number);
        }
    }
}

/// The defaults are those of a task whose first outcome counts.
pub trait Redundancy: Demand {
    /// Whether each seller may take only some of the queue's tasks.
    fn spreads(&self, _job: &Job, _queue: &QueueKind) -> bool {
        false
    }

    /// The task has fewer attempts that could finish it. It is queued if it needs another.
    fn requeue(&mut self, task: TriedTask);

    /// The task has one more attempt, and has been taken from its queue.
    fn note_attempt(&mut self, _task: TriedTask) {}

    /// The task's attempts may all be suspended.
    fn note_suspension(&mut self, _task: TriedTask) {}

    /// The task's attempt is much slower than its siblings were.
    fn note_straggler(&mut self, _task: TriedTask) {}

    /// Returns the outcome that counts, unless it takes more attempts to know.
    fn combine(&mut self, _task: TaskNumber, finish: Finish) -> Option<Finish> {
        Some(finish)
    }

    /// The task has its result.
    fn forget(&mut self, task: TaskNumber);

    /// If too few nodes could run the job: a notice that says so, and why this node is not enough.
    fn too_few_nodes(&self, _view: &JobView) -> Option<(String, &'static str)> {
        None
    }

    fn blobs(&self) -> Vec<Blob> {
        Vec::new()
    }
}

/// How many of the queue's tasks could start now, with one attempt each.
pub fn wanted_once(queued: &Queued) -> u64 {
    queued.tasks.len().min(queued.job.room_to_start(queued.attempts))
}
