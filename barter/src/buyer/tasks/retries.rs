//! Steers a task's next try away from the machines that it has failed on, as long as another will take it.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::message::trade::Place;
use potluck_proto::{TaskNumber, Time, limits};

use crate::buyer::queues::{QueueKind, Queues};
use crate::timing::RETRY_PATIENCE;

#[derive(Default)]
pub struct Retries {
    tasks: BTreeMap<TaskNumber, Failures>,
    /// Since when retries have waited with nothing of the job running on a machine that they could go to.
    stalled: BTreeMap<QueueKind, Time>,
}

struct Failures {
    places: BTreeSet<Place>,
    latest: Place,
}

impl Retries {
    pub fn note_failure(&mut self, task: TaskNumber, place: Place, queues: &Queues) {
        let mut places = self.tasks.remove(&task).map(|failures| failures.places).unwrap_or_default();
        places.insert(place);
        let in_use = queues.iter().filter(|(kind, _)| matches!(kind, QueueKind::Retry(_))).count();
        if in_use >= limits::RETRY_QUEUES {
            places = [place].into();
        }
        self.tasks.insert(task, Failures { places, latest: place });
    }

    /// Where the task waits, if it would rather avoid some machines.
    pub fn queue_for(&self, task: TaskNumber) -> Option<QueueKind> {
        self.tasks.get(&task).map(|failures| QueueKind::Retry(failures.places.clone()))
    }

    /// No other machine takes the task. It then avoids only that of its latest failure, and after that none.
    pub fn give_way(&mut self, task: TaskNumber) {
        match self.tasks.get_mut(&task) {
            Some(Failures { places, latest }) if places.len() > 1 => *places = [*latest].into(),
            _ => self.forget(task),
        }
    }

    pub fn forget(&mut self, task: TaskNumber) {
        self.tasks.remove(&task);
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// The queues that have waited too long for machines that are busy with other work. `running` has the
    /// places of the job's running attempts, each of which will free a slot for a retry.
    pub fn take_overdue(
        &mut self,
        now: Time,
        queues: &Queues,
        running: impl Iterator<Item = Place> + Clone,
    ) -> Vec<QueueKind> {
        let is_stalled = |kind: &QueueKind| matches!(kind, QueueKind::Retry(avoided) if running.clone().all(|place| avoided.contains(&place)));
        let stalled = queues.iter().map(|(kind, _)| kind).filter(|kind| is_stalled(kind));
        self.stalled =
            stalled.map(|kind| (kind.clone(), self.stalled.get(kind).copied().unwrap_or(now))).collect();
        self.stalled.extract_if(.., |_, since| now - *since >= RETRY_PATIENCE).map(|(kind, _)| kind).collect()
    }
}
