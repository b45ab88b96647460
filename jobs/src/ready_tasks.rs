//! Those of one job's tasks that the market may place, where they come one by one. It sees them as the job's bag.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use potluck_bag::{ExplicitSetup, ExplicitTask};
use potluck_proto::{
    Bag, Blob, Command, Fate, JobFeatures, NodeId, RelativePath, Task, TaskNumber, TaskSet, codec, limits,
};

#[derive(Default)]
pub struct ReadyTasks {
    setup: ExplicitSetup,
    /// Of a template's job.
    model: Option<Arc<dyn Bag>>,
    /// One thread uses it. The lock only lets the market hold the bag while tasks come and go.
    held: Mutex<Held>,
}

#[derive(Clone)]
pub enum ReadyTask {
    Explicit(Arc<ExplicitTask>),
    Drawn(Arc<dyn Bag>),
}

#[derive(Default)]
struct Held {
    /// Each with its size.
    tasks: BTreeMap<TaskNumber, (ReadyTask, usize)>,
    bytes: usize,
    highest: TaskNumber,
}

impl ReadyTasks {
    pub fn explicit(setup: ExplicitSetup) -> Self {
        Self { setup, ..Self::default() }
    }

    pub fn like(model: Arc<dyn Bag>) -> Self {
        let setup = ExplicitSetup { features: model.features(), ..ExplicitSetup::default() };
        Self { setup, model: Some(model), ..Self::default() }
    }

    pub fn insert(&self, number: TaskNumber, task: ReadyTask) {
        self.remove(number);
        let size = if let ReadyTask::Explicit(task) = &task { codec::widest_size(task) } else { 0 };
        let mut held = self.held.lock();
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

    fn get(&self, number: TaskNumber) -> Option<ReadyTask> {
        self.held.lock().tasks.get(&number).map(|(task, _)| task.clone())
    }

    fn bag_of(&self, number: TaskNumber) -> Option<Arc<dyn Bag>> {
        self.model.as_ref()?;
        if let ReadyTask::Drawn(bag) = self.get(number)? { Some(bag) } else { None }
    }
}

impl Bag for ReadyTasks {
    fn task_count(&self) -> u64 {
        self.held.lock().highest
    }

    fn task(&self, number: TaskNumber, slot: u32) -> Task {
        match self.get(number) {
            Some(ReadyTask::Explicit(task)) => task.task(&self.setup),
            Some(ReadyTask::Drawn(bag)) => bag.task(number, slot),
            None => Task::new(Command::Refused(format!("task {number} was sent out before it was ready"))),
        }
    }

    fn features(&self) -> JobFeatures {
        self.setup.features.clone()
    }

    fn hosts(&self) -> Option<&[NodeId]> {
        self.model.as_ref()?.hosts()
    }

    fn spacing(&self) -> Option<Duration> {
        self.model.as_ref()?.spacing()
    }

    fn uses_slot(&self) -> bool {
        self.model.as_ref().is_some_and(|model| model.uses_slot())
    }

    fn handed_on(&self, number: TaskNumber) -> Option<Blob> {
        self.bag_of(number)?.handed_on(number)
    }

    fn home_only(&self) -> TaskSet {
        let ready = self.held.lock().tasks.keys().map(|task| *task..task + 1).collect();
        self.home_only_among(&ready)
    }

    fn home_only_among(&self, tasks: &TaskSet) -> TaskSet {
        let of = |task| {
            Some(self.bag_of(task)?.home_only_among(&TaskSet::from_iter(std::iter::once(task..task + 1))))
        };
        tasks.iter().cloned().flatten().filter_map(of).flatten().collect()
    }

    fn fates(&self, number: TaskNumber, slot: u32, paths: &[&RelativePath]) -> Vec<Fate> {
        match self.get(number) {
            Some(ReadyTask::Explicit(task)) => task.fates(paths),
            Some(ReadyTask::Drawn(bag)) => bag.fates(number, slot, paths),
            None => vec![Fate::Keep; paths.len()],
        }
    }
}
