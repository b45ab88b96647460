//! The last good checkpoint of each of one job's tasks.

use std::collections::BTreeMap;

use potluck_proto::checkpoint::Checkpoint;
use potluck_proto::message::trade::Place;
use potluck_proto::{Blob, JobId, Task, TaskNumber};

use crate::context::Context;
use crate::{JobPast, Record};

pub struct Checkpoints {
    job: JobId,
    latest: BTreeMap<TaskNumber, Checkpoint>,
}

impl Checkpoints {
    pub fn new(job: JobId, past: &JobPast) -> Self {
        Self { job, latest: past.checkpoints.clone() }
    }

    pub fn has(&self, task: TaskNumber) -> bool {
        self.latest.contains_key(&task)
    }

    /// With no `place`, it is taken for another machine's.
    pub fn note(&mut self, context: &mut Context, task: TaskNumber, place: Option<Place>, blob: Blob) {
        let is_foreign = place != Some(Place { seller: context.me, machine: context.me })
            || self.latest.get(&task).is_some_and(|earlier| earlier.is_foreign);
        let checkpoint = Checkpoint { blob, is_foreign };
        if self.latest.insert(task, checkpoint) != Some(checkpoint) {
            context.out.record(Record::Checkpoint { job: self.job, task, checkpoint });
        }
    }

    pub fn resumed(&self, number: TaskNumber, mut task: Task) -> Task {
        task.checkpointing_mut()
            .into_iter()
            .for_each(|terms| terms.resume = self.latest.get(&number).copied());
        task
    }

    /// The task has succeeded.
    pub fn forget(&mut self, task: TaskNumber) {
        self.latest.remove(&task);
    }
}
