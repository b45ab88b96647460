//! Numbers the attempts at one job's open tasks, and gives each task in flight its `{%}`.

use std::collections::BTreeMap;
use std::ops::Range;

use potluck_proto::{AttemptId, TaskNumber};

use crate::JobPast;
use crate::buyer::counted::CountedSet;

pub struct Numbering {
    /// The open tasks that have had an attempt.
    tasks: BTreeMap<TaskNumber, Numbers>,
    /// The `{%}` of each task in flight.
    slots: CountedSet,
}

#[derive(Default)]
struct Numbers {
    latest: u32,
    /// The highest attempt whose report has been dealt with. Reports up to it are stale.
    settled: u32,
    /// Attempts in flight that may yet count.
    live: u32,
    slot: u32,
}

impl Numbering {
    pub fn new(past: &JobPast) -> Self {
        let mut numbering = Self { tasks: BTreeMap::new(), slots: CountedSet::default() };
        for (&task, tries) in &past.tries {
            numbering.resume(task, tries.attempts);
        }
        numbering
    }

    /// Takes up a task that has had this many attempts, none of which counts any more.
    pub fn resume(&mut self, task: TaskNumber, attempts: u32) {
        self.tasks.insert(task, Numbers { latest: attempts, settled: attempts, ..Numbers::default() });
    }

    pub fn forget(&mut self, task: TaskNumber) {
        self.tasks.remove(&task);
    }

    pub fn tasks_in_flight(&self) -> u64 {
        self.slots.len()
    }

    pub fn live(&self, task: TaskNumber) -> u32 {
        self.tasks.get(&task).map_or(0, |numbers| numbers.live)
    }

    pub fn latest(&self, task: TaskNumber) -> u32 {
        self.tasks.get(&task).map_or(0, |numbers| numbers.latest)
    }

    /// Each task that has had an attempt, and the number of its latest.
    pub fn tried(&self, tasks: Range<TaskNumber>) -> impl Iterator<Item = (TaskNumber, u32)> {
        self.tasks.range(tasks).map(|(&task, numbers)| (task, numbers.latest))
    }

    /// Counts a new attempt as live, under the given number or else the next. Returns that, and its `{%}`.
    pub fn begin(&mut self, task: TaskNumber, number: Option<u32>) -> (u32, u32) {
        let numbers = self.add_live(task);
        numbers.latest = number.unwrap_or(numbers.latest + 1);
        (numbers.latest, numbers.slot)
    }

    /// Counts an earlier attempt as live again, unless it is stale.
    pub fn adopt(&mut self, id: AttemptId) -> bool {
        if self.tasks.get(&id.task).is_some_and(|numbers| id.number <= numbers.settled) {
            return false;
        }
        let numbers = self.add_live(id.task);
        numbers.latest = numbers.latest.max(id.number);
        true
    }

    fn add_live(&mut self, task: TaskNumber) -> &mut Numbers {
        let numbers = self.tasks.entry(task).or_default();
        numbers.live += 1;
        if numbers.live == 1 {
            numbers.slot = self.slots.lowest_absent() as u32;
            self.slots.insert(numbers.slot.into());
        }
        numbers
    }

    /// The attempt is live no more. If it gave a report, earlier ones are stale. If it never started, its
    /// number is free again.
    pub fn end(&mut self, id: AttemptId, how: End) {
        let Some(numbers) = self.tasks.get_mut(&id.task) else { return };
        numbers.live = numbers.live.saturating_sub(1);
        if numbers.live == 0 {
            self.slots.remove(numbers.slot.into());
        }
        match how {
            End::Reported => {
                numbers.settled = numbers.settled.max(id.number);
                numbers.latest = numbers.latest.max(id.number);
            }
            End::Unstarted if numbers.latest == id.number => numbers.latest -= 1,
            End::Unstarted | End::Abandoned => {}
        }
    }
}

pub enum End {
    Reported,
    Unstarted,
    Abandoned,
}
