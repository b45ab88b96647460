//! One attempt for each task, and a copy in a spare slot for one that is suspended or slow.

use std::collections::BTreeSet;

use potluck_proto::TaskNumber;

use super::redundancy::{Redundancy, TriedTask, wanted_once};
use crate::buyer::attempts::Stage;
use crate::buyer::job::Job;
use crate::buyer::queues::QueueKind;
use crate::buyer::runner::{Demand, Queued};

#[derive(Default)]
pub struct Copies {
    /// The open tasks that have been copied for being slow, which happens once.
    stragglers: BTreeSet<TaskNumber>,
}

impl Demand for Copies {
    fn wanted(&self, queued: &Queued) -> u64 {
        match queued.kind {
            // A copy's task is in flight already, so `-j` does not hold it back.
            QueueKind::Copy(_) if !queued.job.results.is_halting() => queued.tasks.len(),
            _ => wanted_once(queued),
        }
    }

    fn may_send_ahead(&self, _: &Job, queue: &QueueKind) -> bool {
        matches!(queue, QueueKind::Main | QueueKind::Home)
    }
}

impl Redundancy for Copies {
    fn requeue(&mut self, task: TriedTask) {
        task.requeue_if_idle();
    }

    fn note_suspension(&mut self, TriedTask { job, attempts, number, .. }: TriedTask) {
        let mut live = attempts.live(job.id, number).peekable();
        if job.terms.copies && live.peek().is_some() && live.all(|attempt| attempt.stage == Stage::Suspended)
        {
            job.queues.insert(QueueKind::Copy(None), number);
        }
    }

    fn note_straggler(&mut self, TriedTask { job, attempts, number, stays_home, .. }: TriedTask) {
        let mut live = attempts.live(job.id, number);
        if let (Some(only), None) = (live.next(), live.next())
            && !stays_home
            && self.stragglers.insert(number)
        {
            job.queues.insert(QueueKind::Copy(only.place()), number);
        }
    }

    fn forget(&mut self, task: TaskNumber) {
        self.stragglers.remove(&task);
    }
}
