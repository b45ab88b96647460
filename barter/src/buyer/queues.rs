//! One job's tasks that wait for a slot, in one queue for each kind of place where they may run.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::message::trade::{OrderId, Place};
use potluck_proto::{TaskNumber, TaskSet};

use super::counted::CountedSet;
use super::finish::Fault;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueKind {
    /// Tasks that failed for a reason that may be their machine's.
    Elsewhere(Fault),
    /// Tasks that have failed on these machines, and have tries left.
    Retry(BTreeSet<Place>),
    /// Tasks that only the submitting machine can run.
    Home,
    Main,
    /// Second attempts at tasks that are suspended, or slow at this place.
    Copy(Option<Place>),
}

#[derive(Default)]
pub struct Queue {
    pub tasks: CountedSet,
    /// The order that buys slots for it.
    pub order: Option<OrderId>,
}

#[derive(Default)]
pub struct Queues {
    queues: BTreeMap<QueueKind, Queue>,
    /// The queues may call for other orders, or for more or fewer slots, than when they were last filed.
    has_changed: bool,
}

impl Queues {
    pub fn get(&self, kind: &QueueKind) -> Option<&Queue> {
        self.queues.get(kind)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&QueueKind, &Queue)> {
        self.queues.iter()
    }

    pub fn first(&self, kind: &QueueKind) -> Option<TaskNumber> {
        self.get(kind)?.tasks.first()
    }

    /// Whether any task waits that has no attempt yet.
    pub fn has_more_than_copies(&self) -> bool {
        self.iter().any(|(kind, queue)| !matches!(kind, QueueKind::Copy(_)) && !queue.tasks.is_empty())
    }

    pub fn insert(&mut self, kind: QueueKind, task: TaskNumber) {
        self.has_changed |= self.queues.entry(kind).or_default().tasks.insert(task);
    }

    pub fn extend(&mut self, kind: QueueKind, tasks: &TaskSet) {
        if !tasks.is_empty() {
            self.queues.entry(kind).or_default().tasks.extend(tasks);
            self.has_changed = true;
        }
    }

    pub fn remove(&mut self, task: TaskNumber) {
        for queue in self.queues.values_mut() {
            self.has_changed |= queue.tasks.remove(task);
        }
    }

    /// Removes a task that has got a slot under `order`. That is no news to the order itself.
    pub fn remove_placed(&mut self, task: TaskNumber, order: OrderId) {
        for queue in self.queues.values_mut() {
            self.has_changed |=
                queue.tasks.remove(task) && (queue.tasks.is_empty() || queue.order != Some(order));
        }
    }

    pub fn clear(&mut self) {
        self.queues.values_mut().for_each(|queue| queue.tasks = CountedSet::default());
        self.has_changed = true;
    }

    /// Something that their orders depend on has changed.
    pub fn reconsider(&mut self) {
        self.has_changed = true;
    }

    /// Something has changed that `order` knows of, and any other does not.
    pub fn reconsider_beside(&mut self, order: OrderId) {
        self.has_changed |= self.queues.values().any(|queue| queue.order != Some(order));
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// Notes each queue's order, in the order of [`Self::iter`], and drops the queues that have none.
    pub fn set_orders(&mut self, orders: impl IntoIterator<Item = Option<OrderId>>) {
        for (queue, order) in self.queues.values_mut().zip(orders) {
            queue.order = order;
        }
        self.queues.retain(|_, queue| queue.order.is_some());
        self.has_changed = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buyer::counted::tasks_between;

    #[test]
    fn placing_a_task_is_a_change_only_when_it_empties_a_queue() {
        let mut queues = Queues::default();
        queues.extend(QueueKind::Main, &tasks_between(1, 2));
        assert!(queues.has_changed());
        queues.set_orders([Some(OrderId(7))]);

        queues.remove_placed(1, OrderId(7));
        assert!(!queues.has_changed());
        queues.remove_placed(2, OrderId(7));
        assert!(queues.has_changed());
    }
}
