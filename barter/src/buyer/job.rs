//! One job in the local queue. Its tasks are ranges until they are sent somewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use potluck_proto::message::trade::{OrderId, Place, User};
use potluck_proto::{Bag, Favours, Hash, JobTerms, NodeId, RelativePath, TaskNumber, TaskSet, Time};

use super::blame::{Blame, Cause, Held};
use super::gang::{Gang, LEADER};
use super::queue::Queue;
use super::replicas::Replicas;
use crate::policy::accountant::Tally;
use crate::{NewJob, Tries};

/// Queued tasks of one job that may run in the same places.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Tasks that failed for a reason that may be their machine's.
    Elsewhere(Cause),
    Home,
    Main,
    /// Second attempts at tasks that are suspended, or slow at this place.
    Copy(Option<Place>),
}

#[derive(Default)]
pub struct LaneQueue {
    pub tasks: Queue,
    pub order: Option<OrderId>,
}

/// An unfinished task that has had an attempt.
#[derive(Default)]
pub struct Progress {
    pub tries: Tries,
    /// The highest attempt whose report has been dealt with. Reports up to it are stale.
    pub settled: u32,
    /// Attempts in flight that may yet count.
    pub live: u32,
    /// Its `{%}`, while it has live attempts.
    pub slot: u32,
    pub host_faults: u32,
    pub copied: bool,
    pub held: Option<Box<Held>>,
    pub replicas: Replicas,
}

#[derive(Clone, Copy, Default)]
pub struct Mean {
    total: Duration,
    count: u32,
}

impl Mean {
    pub fn add(&mut self, time: Duration) {
        self.total = self.total.saturating_add(time);
        self.count = self.count.saturating_add(1);
    }

    pub fn get(self) -> Option<Duration> {
        self.total.checked_div(self.count)
    }
}

pub struct Job {
    pub user: User,
    pub terms: JobTerms,
    pub bag: Arc<dyn Bag>,
    pub round: u32,
    pub has_ended: bool,
    pub grows: bool,
    /// Tasks that have a result.
    pub done: Queue,
    /// Its first task's, in which a probe runs at home.
    pub home_env: Vec<(BString, BString)>,
    has_had_tasks: bool,
    /// Tasks that have no result.
    pub open: Queue,
    pub failed: u64,
    pub lanes: BTreeMap<Lane, LaneQueue>,
    pub progress: BTreeMap<TaskNumber, Progress>,
    home_only: TaskSet,
    /// The `{%}` of each task in flight.
    slots: Queue,
    pub claimed: BTreeSet<RelativePath>,
    pub blame: Blame,
    /// Until a job with ranks ends.
    pub gang: Option<Gang>,
    /// How long its successful tasks ran: anywhere, and in this site.
    pub mean: Mean,
    pub mean_at_home: Mean,
    pub tallies: BTreeMap<NodeId, Tally>,
    pub cost: Favours,
    pub due: Option<Time>,
    /// The highest price that its deadline has called for so far.
    pub ceiling: Favours,
    pub will_be_late: bool,
    pub out_of_budget: bool,
    /// Its first task's largest input, which stands for what sellers would have to fetch.
    pub large_input: Option<Hash>,
}

/// Smaller inputs are not worth choosing a seller for.
const LARGE_INPUT_BYTES: u64 = 1 << 20;

impl Job {
    pub fn new(now: Time, NewJob { user, mut terms, bag, past, .. }: NewJob, grows: bool) -> Self {
        let all = 1..bag.task_count() + 1;
        let tries = past.tries.get(&LEADER).copied().unwrap_or_default();
        let gang = terms.ranks.map(|ranks| Gang::new(ranks, &terms, tries));
        terms.copies &= gang.is_none() && terms.replicas <= 1;
        terms.local |= gang.is_some() && !bag.home_only().is_empty();
        let progress = |tries: Tries| Progress { tries, settled: tries.attempts, ..Progress::default() };
        let mut job = Self {
            user,
            round: past.round,
            has_ended: false,
            grows,
            done: Queue::of(past.done),
            home_env: Vec::new(),
            has_had_tasks: false,
            open: Queue::default(),
            failed: past.failed,
            lanes: BTreeMap::new(),
            progress: past.tries.into_iter().map(|(task, tries)| (task, progress(tries))).collect(),
            home_only: TaskSet::new(),
            slots: Queue::default(),
            claimed: past.claimed.into_iter().collect(),
            blame: Blame::default(),
            gang,
            mean: Mean::default(),
            mean_at_home: Mean::default(),
            tallies: BTreeMap::new(),
            cost: past.cost,
            due: terms.deadline.map(|deadline| now + deadline.saturating_sub(past.age)),
            ceiling: Favours::ZERO,
            will_be_late: false,
            out_of_budget: false,
            large_input: None,
            terms,
            bag,
        };
        if !grows && !all.is_empty() {
            job.add(std::iter::once(all).collect());
        }
        job
    }

    pub fn add(&mut self, tasks: TaskSet) {
        let mut tasks = self.open.lacking(&self.done.lacking(&tasks));
        let Some(first) = tasks.first().map(|range| range.start) else { return };
        if !std::mem::replace(&mut self.has_had_tasks, true) {
            let task = self.bag.task(first, 1);
            let largest = task.blobs().max_by_key(|blob| blob.size);
            self.large_input = largest.filter(|blob| blob.size >= LARGE_INPUT_BYTES).map(|blob| blob.hash);
            self.home_env = task.home.env;
        }
        let home = match self.gang {
            Some(_) => tasks.intersection(&std::iter::once(LEADER..LEADER + 1).collect()).collect(),
            None => self.bag.home_only_among(&tasks),
        };
        self.open.extend(&tasks);
        home.iter().for_each(|range| tasks.remove(range.clone()));
        self.lanes.entry(Lane::Home).or_default().tasks.extend(&home);
        self.lanes.entry(Lane::Main).or_default().tasks.extend(&tasks);
        self.home_only.extend(home);
    }

    pub fn end(&mut self) {
        self.has_ended = true;
        self.open = Queue::default();
        self.lanes.values_mut().for_each(|lane| lane.tasks = Queue::default());
        self.progress.clear();
        self.claimed.clear();
        self.blame = Blame::default();
        self.gang = None;
    }

    pub fn stays_home(&self, task: TaskNumber) -> bool {
        self.terms.local || self.home_only.contains(&task)
    }

    /// Whether `--halt` forbids starting any more tasks. A retry runs to its end.
    fn is_halting(&self) -> bool {
        let succeeded = || self.done.len().saturating_sub(self.failed);
        self.round == 0 && self.terms.halt.is_some_and(|halt| halt.is_due(succeeded(), self.failed))
    }

    pub fn has_halted(&self) -> bool {
        self.is_halting() && (self.slots.is_empty() || self.terms.halt.is_some_and(|halt| halt.now))
    }

    /// How many of the lane's tasks could start now.
    pub fn ready(&self, lane: &Lane) -> u64 {
        let queued = self.lanes.get(lane).map_or(0, |lane| lane.tasks.len());
        match (&self.gang, lane) {
            (Some(gang), _) => u64::from(if queued > 0 { gang.wants(lane) } else { 0 }),
            _ if self.is_halting() => 0,
            _ if self.replicates(lane) => self.replicas_wanted(lane),
            (_, Lane::Copy(_)) => queued,
            _ => queued.min(self.room_to_start()),
        }
    }

    /// How many more tasks `-j` lets be in flight.
    pub fn room_to_start(&self) -> u64 {
        self.terms.at_once.map_or(u64::MAX, |most| u64::from(most).saturating_sub(self.slots.len()))
    }

    /// The lane's next task for this seller.
    pub fn next_task(&self, lane: &Lane, seller: NodeId) -> Option<TaskNumber> {
        match self.ready(lane) {
            0 => None,
            _ if self.replicates(lane) => self.replicas_for(lane, seller).next(),
            _ => self.lanes.get(lane)?.tasks.first(),
        }
    }

    pub fn has_queued_tasks(&self) -> bool {
        self.lanes.iter().any(|(lane, queue)| !matches!(lane, Lane::Copy(_)) && !queue.tasks.is_empty())
    }

    pub fn enqueue(&mut self, task: TaskNumber, lane: Lane) {
        self.lanes.entry(lane).or_default().tasks.insert(task);
    }

    pub fn dequeue(&mut self, task: TaskNumber) {
        self.lanes.values_mut().for_each(|lane| lane.tasks.remove(task));
    }

    /// Queues the task again, unless it is finished or another attempt may yet finish it.
    pub fn requeue(&mut self, task: TaskNumber) {
        let is_idle = self.gang.is_none() && self.progress.get(&task).is_some_and(|task| task.live == 0);
        if let Some(lane) = self.lane_for(task).filter(|_| is_idle) {
            self.dequeue(task);
            self.enqueue(task, lane);
        }
    }

    /// Where a task that has had an attempt waits for another. A doubted one waits in no lane.
    pub fn lane_for(&self, task: TaskNumber) -> Option<Lane> {
        match self.progress.get(&task)?.held.as_deref() {
            Some(Held { cause, .. }) => cause.clone().map(Lane::Elsewhere),
            None if self.home_only.contains(&task) => Some(Lane::Home),
            None => Some(Lane::Main),
        }
    }

    /// Queues a failed task with its retries renewed. Returns false if it is open already.
    pub fn reopen(&mut self, task: TaskNumber, attempts: u32) -> bool {
        if self.open.contains(task) {
            return false;
        }
        self.open.insert(task);
        self.done.remove(task);
        if self.gang.is_none() {
            let tasks = std::iter::once(task..task + 1).collect();
            self.home_only.extend(self.bag.home_only_among(&tasks));
        }
        self.failed = self.failed.saturating_sub(1);
        let tries = Tries { attempts, failures: 0 };
        self.progress.insert(task, Progress { tries, settled: attempts, ..Progress::default() });
        self.requeue(task);
        true
    }

    /// Counts an attempt as in flight, and returns its task's progress.
    pub fn take_off(&mut self, task: TaskNumber) -> &mut Progress {
        self.dequeue(task);
        let progress = self.progress.entry(task).or_default();
        progress.live += 1;
        if progress.live == 1 {
            progress.slot = self.slots.lowest_absent() as u32;
            self.slots.insert(progress.slot.into());
        }
        progress
    }

    /// The reverse of [`Self::take_off`].
    pub fn land(&mut self, task: TaskNumber) {
        let Some(progress) = self.progress.get_mut(&task) else { return };
        progress.live = progress.live.saturating_sub(1);
        if progress.live == 0 {
            self.slots.remove(progress.slot.into());
        }
    }

    pub fn max_price(&self, default: Favours) -> Favours {
        self.terms.max_price.unwrap_or(default)
    }
}
