//! A set of task numbers that knows its size.

use potluck_proto::{TaskNumber, TaskSet};

#[derive(Clone, Debug, Default)]
pub struct Queue {
    tasks: TaskSet,
    len: u64,
}

impl Queue {
    pub fn of(tasks: TaskSet) -> Self {
        Self { len: tasks.iter().map(|range| range.end - range.start).sum(), tasks }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<TaskNumber> {
        self.tasks.first().map(|range| range.start)
    }

    pub fn iter(&self) -> impl Iterator<Item = TaskNumber> {
        self.tasks.iter().cloned().flatten()
    }

    /// The lowest number from 1 on that is not in the set.
    pub fn lowest_absent(&self) -> u64 {
        self.tasks.get(&1).map_or(1, |range| range.end)
    }

    pub fn contains(&self, task: TaskNumber) -> bool {
        self.tasks.contains(&task)
    }

    /// Those of `tasks` that are not in the set.
    pub fn lacking(&self, tasks: &TaskSet) -> TaskSet {
        tasks.iter().flat_map(|range| self.tasks.gaps(range)).collect()
    }

    pub fn extend(&mut self, tasks: &TaskSet) {
        for range in self.lacking(tasks) {
            self.len += range.end - range.start;
            self.tasks.insert(range);
        }
    }

    pub fn insert(&mut self, task: TaskNumber) {
        if !self.contains(task) {
            self.tasks.insert(task..task + 1);
            self.len += 1;
        }
    }

    pub fn remove(&mut self, task: TaskNumber) {
        if self.contains(task) {
            self.tasks.remove(task..task + 1);
            self.len -= 1;
        }
    }
}
