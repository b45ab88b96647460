//! A set of numbers, kept as ranges, that knows its size.

use potluck_proto::TaskSet;

#[derive(Clone, Debug, Default)]
pub struct CountedSet {
    ranges: TaskSet,
    len: u64,
}

impl CountedSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<u64> {
        self.ranges.first().map(|range| range.start)
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.ranges.iter().cloned().flatten()
    }

    /// The lowest number from 1 on that is not in the set.
    pub fn lowest_absent(&self) -> u64 {
        self.ranges.get(&1).map_or(1, |range| range.end)
    }

    pub fn contains(&self, number: u64) -> bool {
        self.ranges.contains(&number)
    }

    /// Returns whether the number is new to the set.
    pub fn insert(&mut self, number: u64) -> bool {
        let is_new = !self.contains(number);
        if is_new {
            self.ranges.insert(number..number + 1);
            self.len += 1;
        }
        is_new
    }

    /// Returns those of the numbers that are new to the set.
    pub fn extend(&mut self, numbers: &TaskSet) -> TaskSet {
        let new: TaskSet = numbers.iter().flat_map(|range| self.ranges.gaps(range)).collect();
        for range in new.iter() {
            self.len += range.end - range.start;
            self.ranges.insert(range.clone());
        }
        new
    }

    /// Returns whether the number was in the set.
    pub fn remove(&mut self, number: u64) -> bool {
        let was_there = self.contains(number);
        if was_there {
            self.ranges.remove(number..number + 1);
            self.len -= 1;
        }
        was_there
    }
}

/// The tasks from `first` to `last`, which may be none.
pub fn tasks_between(first: u64, last: u64) -> TaskSet {
    (first <= last).then(|| first..last + 1).into_iter().collect()
}
