//! The explicit tasks of one job that the market may place. It sees them as the job's bag.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use potluck_bag::{ExplicitSetup, ExplicitTask};
use potluck_proto::{
    Bag, Command, Fate, JobFeatures, RelativePath, Task, TaskNumber, TaskSet, codec, limits,
};

pub struct ReadyTasks {
    setup: ExplicitSetup,
    /// One thread uses it. The lock only lets the market hold the bag while tasks come and go.
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Each with its size.
    tasks: BTreeMap<TaskNumber, (Arc<ExplicitTask>, usize)>,
    bytes: usize,
    highest: TaskNumber,
}

impl ReadyTasks {
    pub fn new(setup: ExplicitSetup) -> Self {
        Self { setup, held: Mutex::default() }
    }

    pub fn insert(&self, number: TaskNumber, task: Arc<ExplicitTask>) {
        self.remove(number);
        let (mut held, size) = (self.held.lock(), codec::widest_size(&task));
        held.tasks.insert(number, (task, size));
        held.bytes += size;
        held.highest = held.highest.max(number);
    }

    pub fn remove(&self, number: TaskNumber) {
        let mut held = self.held.lock();
        held.bytes -= held.tasks.remove(&number).map_or(0, |(_, size)| size);
    }

    pub fn is_full(&self) -> bool {
        let held = self.held.lock();
        held.tasks.len() as u64 >= limits::UNFINISHED_TASKS || held.bytes >= limits::READY_TASK_BYTES
    }

    fn get(&self, number: TaskNumber) -> Option<Arc<ExplicitTask>> {
        self.held.lock().tasks.get(&number).map(|(task, _)| task.clone())
    }
}

impl Bag for ReadyTasks {
    fn task_count(&self) -> u64 {
        self.held.lock().highest
    }

    fn task(&self, number: TaskNumber, _: u32) -> Task {
        match self.get(number) {
            Some(task) => task.task(&self.setup),
            None => Task::new(Command::Refused(format!("task {number} was sent out before it was ready"))),
        }
    }

    fn features(&self) -> JobFeatures {
        self.setup.features.clone()
    }

    fn uses_slot(&self) -> bool {
        false
    }

    fn home_only(&self) -> TaskSet {
        TaskSet::new()
    }

    fn fates(&self, number: TaskNumber, _: u32, paths: &[&RelativePath]) -> Vec<Fate> {
        self.get(number).map_or_else(|| vec![Fate::Keep; paths.len()], |task| task.fates(paths))
    }
}
