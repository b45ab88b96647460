//! The tasks of a running job that gets them one by one, on their way from the disk to the market.
//!
//! A task with no result is in one of four places: unread on disk, being read, waiting for earlier
//! tasks, or ready. Only a ready one is in memory. One that has waited is read again, which gives it
//! the outputs of those that it followed.

use std::ops::Range;
use std::sync::Arc;

use potluck_bag::ExplicitTask;
use potluck_proto::{Bag, Outcome, TaskNumber, TaskSet, limits};

use crate::interface::{FailedTasks, LoadedTask};
use crate::readiness::Readiness;
use crate::ready_tasks::{ReadyTask, ReadyTasks};

pub struct TaskGraph {
    /// Tasks up to this number are known to be on disk.
    known: TaskNumber,
    succeeded: TaskSet,
    unread: TaskSet,
    being_read: TaskSet,
    waiting: Readiness<TaskNumber>,
    /// Those that wait for a task of another job.
    awaiting: TaskSet,
    /// Those being read whose wait may have ended since the read began.
    outdated: TaskSet,
    ready: Arc<ReadyTasks>,
    /// Tasks that the market remembers as failed, and must be told to reopen.
    retried: FailedTasks,
    news: News,
}

/// What has been decided since it was last taken.
#[derive(Default)]
pub struct News {
    pub ready: TaskSet,
    /// Ready too, each with the attempts that it has had.
    pub reopened: Vec<(TaskNumber, u32)>,
    /// Tasks that fail unrun, each with its reason.
    pub blocked: Vec<(TaskNumber, String)>,
    /// Tasks that need not run.
    pub cached: Vec<(TaskNumber, Box<Outcome>)>,
}

impl TaskGraph {
    pub fn new(ready: ReadyTasks, known: TaskNumber, done: &TaskSet, failed: &FailedTasks) -> Self {
        let mut succeeded = done.clone();
        failed.iter().for_each(|(tasks, _)| succeeded.remove(tasks.clone()));
        Self {
            known,
            succeeded,
            unread: done.gaps(&(1..known + 1)).collect(),
            being_read: TaskSet::new(),
            waiting: Readiness::default(),
            awaiting: TaskSet::new(),
            outdated: TaskSet::new(),
            ready: Arc::new(ready),
            retried: FailedTasks::new(),
            news: News::default(),
        }
    }

    pub fn bag(&self) -> Arc<dyn Bag> {
        self.ready.clone()
    }

    pub fn is_full(&self) -> bool {
        self.ready.is_full()
    }

    pub fn has_waiting_tasks(&self) -> bool {
        !self.waiting.is_empty() || !self.awaiting.is_empty()
    }

    /// Takes tasks that have just reached the disk.
    pub fn admit(&mut self, first: TaskNumber, tasks: Vec<Arc<ExplicitTask>>, failed: &mut FailedTasks) {
        let known = self.known;
        for (number, task) in (first..).zip(tasks).filter(|(number, _)| *number > known) {
            self.known = number;
            if task.after.is_empty() {
                self.make_ready(number, ReadyTask::Explicit(task));
            } else {
                self.follow(number, &task.after, failed);
            }
        }
    }

    /// Tasks up to this number have reached the disk.
    pub fn grow(&mut self, total: u64) {
        if total > self.known {
            self.unread.insert(std::mem::replace(&mut self.known, total) + 1..total + 1);
        }
    }

    /// The other job's tasks of these numbers have ended, or never will.
    pub fn stop_awaiting(&mut self, tasks: Range<TaskNumber>) {
        let asked = TaskSet::from_iter([tasks.clone()]);
        self.unread.extend(self.awaiting.intersection(&asked));
        self.outdated.extend(self.being_read.intersection(&asked));
        self.awaiting.remove(tasks);
    }

    /// The tasks to read now, if no read is under way and there is room for them.
    pub fn next_read(&mut self) -> Option<Vec<TaskNumber>> {
        if self.unread.is_empty() || !self.being_read.is_empty() || self.is_full() {
            return None;
        }
        let tasks: Vec<_> = self.unread.iter().cloned().flatten().take(limits::TASKS_PER_BATCH).collect();
        for task in &tasks {
            self.unread.remove(*task..task + 1);
            self.being_read.insert(*task..task + 1);
        }
        Some(tasks)
    }

    /// Ends the read. What it did not bring is unread again.
    pub fn take_read(&mut self, tasks: Vec<(TaskNumber, LoadedTask)>, failed: &mut FailedTasks) {
        self.unread.extend(std::mem::take(&mut self.being_read));
        let outdated = std::mem::take(&mut self.outdated);
        for (number, task) in tasks {
            if !self.unread.contains(&number) {
                continue;
            }
            self.unread.remove(number..number + 1);
            match task {
                LoadedTask::Ready(task) => self.make_ready(number, ReadyTask::Explicit(task)),
                LoadedTask::Cached(bag, outcome) if !self.retried.contains_key(&number) => {
                    self.ready.insert(number, ReadyTask::Drawn(bag));
                    self.news.cached.push((number, outcome));
                }
                LoadedTask::Drawn(bag) | LoadedTask::Cached(bag, _) => {
                    self.make_ready(number, ReadyTask::Drawn(bag))
                }
                LoadedTask::Awaits if outdated.contains(&number) => self.unread.insert(number..number + 1),
                LoadedTask::Awaits => self.awaiting.insert(number..number + 1),
                LoadedTask::Impossible(reason) => self.block(number, reason, failed),
                LoadedTask::Follows(after) => self.follow(number, &after, failed),
            }
        }
    }

    pub fn succeed(&mut self, task: TaskNumber) {
        self.ready.remove(task);
        self.succeeded.insert(task..task + 1);
        self.unread.extend(self.waiting.succeed(task).into_iter().map(|ready| ready..ready + 1));
    }

    pub fn fail(&mut self, task: TaskNumber, failed: &mut FailedTasks) {
        self.ready.remove(task);
        for follower in self.waiting.fail(task) {
            self.block(follower, failed_task(task), failed);
        }
    }

    /// Gives these tasks another chance. Those that were blocked wait for the others again.
    pub fn retry(&mut self, failed: FailedTasks) {
        self.unread.extend(failed.iter().map(|(tasks, _)| tasks.clone()));
        self.retried.extend(failed);
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    fn make_ready(&mut self, number: TaskNumber, task: ReadyTask) {
        self.ready.insert(number, task);
        self.news.ready.insert(number..number + 1);
        if let Some(&attempts) = self.retried.get(&number) {
            self.retried.remove(number..number + 1);
            self.news.reopened.push((number, attempts));
        }
    }

    fn follow(&mut self, task: TaskNumber, after: &[TaskNumber], failed: &mut FailedTasks) {
        if let Some(&cause) = after.iter().find(|earlier| failed.contains_key(earlier)) {
            self.block(task, failed_task(cause), failed);
            return self.fail(task, failed);
        }
        let unfinished = after.iter().copied().filter(|earlier| !self.succeeded.contains(earlier));
        if !self.waiting.wait(task, unfinished) {
            self.unread.insert(task..task + 1);
        }
    }

    fn block(&mut self, task: TaskNumber, reason: String, failed: &mut FailedTasks) {
        failed.insert(task..task + 1, 0);
        self.news.blocked.push((task, reason));
    }
}

fn failed_task(task: TaskNumber) -> String {
    format!("it was to follow task {task}, which failed")
}
