//! The tasks that a resumed job still has to run. A node numbers a job's tasks from 1 without gaps,
//! while `{#}` stays what it was the first time.

use potluck_proto::{TaskNumber, TaskSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remaining(pub(crate) Vec<Stretch>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stretch {
    /// It begins after the stretch before it.
    pub(crate) last_task: TaskNumber,
    pub(crate) skipped_before: u64,
}

impl Remaining {
    pub fn without(done: &TaskSet, total: u64) -> Self {
        let mut last_task = 0;
        let all = 1..total.saturating_add(1);
        let stretches = done.gaps(&all).map(|gap| {
            last_task += gap.end - gap.start;
            Stretch { last_task, skipped_before: gap.end - 1 - last_task }
        });
        Self(stretches.collect())
    }

    pub fn count(&self) -> u64 {
        self.0.last().map_or(0, |stretch| stretch.last_task)
    }

    pub fn sequence(&self, task: TaskNumber) -> u64 {
        let stretch = self.0.get(self.0.partition_point(|stretch| stretch.last_task < task));
        task.saturating_add(stretch.map_or(0, |stretch| stretch.skipped_before))
    }

    /// The first and last task of each run among `sequences`.
    pub fn renumber(&self, sequences: &TaskSet) -> Vec<(TaskNumber, TaskNumber)> {
        let (mut tasks, mut first_task) = (Vec::new(), 1);
        for &Stretch { last_task, skipped_before } in &self.0 {
            let span = first_task + skipped_before..last_task + skipped_before + 1;
            tasks.extend(sequences.overlapping(&span).map(|run| {
                (run.start.max(span.start) - skipped_before, run.end.min(span.end) - 1 - skipped_before)
            }));
            first_task = last_task + 1;
        }
        tasks
    }

    pub fn is_sound(&self, total: u64) -> bool {
        self.0.is_sorted_by_key(|stretch| stretch.last_task)
            && self.0.iter().all(|stretch| stretch.last_task.saturating_add(stretch.skipped_before) <= total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_are_numbered_from_one_and_keep_their_sequence() {
        let remaining = Remaining::without(&[1..3, 5..7].into_iter().collect(), 8);
        let sequences: Vec<_> = (1..=remaining.count()).map(|task| remaining.sequence(task)).collect();
        assert_eq!(sequences, [3, 4, 7, 8]);
        assert_eq!(remaining.renumber(&[1..2, 4..8].into_iter().collect()), [(2, 2), (3, 3)]);
    }
}
