//! Which launcher does what: the state that the pool shares with its launchers' connections.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use potluck_proto::message::tail::Printed;
use potluck_proto::{Amounts, Blob, Outcome, RunId, limits};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::orders::{Order, Role, Space};
use super::pressure::Pressure;
use crate::blobs::Pins;
use crate::monitor::Monitor;

/// However many tasks grow at once, the machine is measured at most this often.
const SAMPLE_PERIOD: Duration = Duration::from_millis(50);

/// The only handle on a launcher: dropping it retires the launcher.
pub struct Handle {
    pub number: u64,
    pub role: Role,
    pub orders: UnboundedSender<Order>,
    /// Those who wait for its task's output, in the order in which they asked.
    pub readers: VecDeque<oneshot::Sender<Printed>>,
    /// What its task has used so far.
    pub cpu: Duration,
    /// When its last task ended.
    pub last_used: Instant,
    /// How long its idle interpreter may keep its memory from other tasks. With nothing, there is no limit.
    pub grace: Option<Duration>,
    pub next: Option<LinedUp>,
}

impl Handle {
    /// With nothing left of its last task.
    fn cleared(self) -> Self {
        Self { readers: VecDeque::new(), cpu: Duration::ZERO, last_used: Instant::now(), next: None, ..self }
    }
}

/// The run that a launcher may start when its task ends.
pub struct LinedUp {
    pub run: RunId,
    pub needs: Amounts,
    pub guest: bool,
}

/// A copy of the checkpoint of a run that goes on. It stays in the store for as long as this does.
pub struct SavedCopy {
    pub run: RunId,
    pub blob: Blob,
    _pins: Pins,
}

pub type SharedRoster = Arc<Mutex<Roster>>;

pub struct Roster {
    pub busy: HashMap<RunId, Handle>,
    /// The most recently used is last and serves next, so that spare ones reach their timeout.
    pub idle: Vec<Handle>,
    outcomes: UnboundedSender<(RunId, Outcome)>,
    /// The files of outcomes that have been reported, and that the node has yet to take up.
    pub outputs: HashMap<RunId, Pins>,
    pub copies: Option<UnboundedSender<SavedCopy>>,
    /// Gets the runs whose launchers will not start what was lined up behind them.
    pub refusals: Option<UnboundedSender<RunId>>,
    /// The reported runs whose launchers did, until the node has asked.
    pub followed: HashSet<RunId>,
    pub pressure: Pressure,
    work: PathBuf,
    /// Made when a task first holds enough to matter.
    monitor: Option<Monitor>,
    sampled: Option<Instant>,
}

impl Roster {
    pub fn new(work: PathBuf, outcomes: UnboundedSender<(RunId, Outcome)>) -> Self {
        let (busy, idle, outputs, followed, pressure, monitor, sampled) = Default::default();
        Self {
            busy,
            idle,
            outcomes,
            outputs,
            copies: None,
            refusals: None,
            followed,
            pressure,
            work,
            monitor,
            sampled,
        }
    }

    pub fn pin_outputs(&mut self, launcher: u64, pins: Pins) {
        self.outputs.extend(self.run_of(launcher).map(|run| (run, pins)));
    }

    pub fn finish(&mut self, launcher: u64, outcome: Outcome, reusable: bool) {
        let Some(run) = self.run_of(launcher) else { return };
        self.idle.extend(self.busy.remove(&run).filter(|_| reusable).map(Handle::cleared));
        self.report(run, outcome);
    }

    /// The launcher's task has ended, and the one that was lined up has started.
    pub fn go_on(&mut self, launcher: u64, outcome: Outcome) {
        let Some((ended, mut handle)) = self.run_of(launcher).and_then(|run| self.busy.remove_entry(&run))
        else {
            return;
        };
        self.report(ended, outcome);
        if let Some(LinedUp { run, needs, guest }) = handle.next.take() {
            self.followed.insert(ended);
            self.pressure.admit(run, &needs, guest);
            let _ = handle.orders.send(Order::Acknowledge);
            self.busy.insert(run, handle.cleared());
        }
    }

    pub fn note_declined(&self, launcher: u64) {
        if let Some((refusals, run)) = self.refusals.as_ref().zip(self.run_of(launcher)) {
            let _ = refusals.send(run);
        }
    }

    pub fn report_copy(&self, launcher: u64, blob: Blob, pins: Pins) {
        if let Some((copies, run)) = self.copies.as_ref().zip(self.run_of(launcher)) {
            let _ = copies.send(SavedCopy { run, blob, _pins: pins });
        }
    }

    pub fn pass_on(&mut self, launcher: u64, printed: Printed) {
        if let Some(reader) =
            self.run_of(launcher).and_then(|run| self.busy.get_mut(&run)?.readers.pop_front())
        {
            let _ = reader.send(printed);
        }
    }

    pub fn retire_if_idle(&mut self, launcher: u64) {
        self.idle.retain(|handle| handle.number != launcher);
    }

    /// A task of this role is about to start, and needs the room that others' idle interpreters take.
    pub fn retire_interpreters_other_than(&mut self, role: &Role) {
        self.idle
            .retain(|it| it.role == *role || it.grace.is_none_or(|grace| it.last_used.elapsed() < grace));
    }

    pub fn note_computed(&mut self, launcher: u64, cpu: Duration) {
        self.busy.values_mut().filter(|handle| handle.number == launcher).for_each(|handle| handle.cpu = cpu);
    }

    pub fn note_holding(&mut self, launcher: u64, held: Space) {
        let Some(run) = self.run_of(launcher) else { return };
        self.pressure.update(run, held);
        let mut free = Space::UNLIMITED;
        if held.memory.max(held.disk) >= limits::RELIEF_BYTES
            && self.sampled.is_none_or(|at| at.elapsed() >= SAMPLE_PERIOD)
        {
            let sample = self.monitor.get_or_insert_with(|| Monitor::new(&self.work)).sample();
            free =
                Space { memory: sample.free_memory.saturating_add(sample.free_swap), disk: sample.free_disk };
            self.sampled = Some(Instant::now());
        }
        self.relieve(free);
    }

    pub fn relieve(&mut self, free: Space) {
        while let Some((run, eviction)) = self.pressure.evict(free) {
            self.order(run, Order::Evict(eviction));
        }
    }

    fn run_of(&self, launcher: u64) -> Option<RunId> {
        self.busy.iter().find(|(_, handle)| handle.number == launcher).map(|(run, _)| *run)
    }

    pub fn order(&self, run: RunId, order: Order) {
        if let Some(handle) = self.busy.get(&run) {
            let _ = handle.orders.send(order);
        }
    }

    pub fn report(&mut self, run: RunId, outcome: Outcome) {
        self.pressure.release(run);
        let _ = self.outcomes.send((run, outcome));
    }
}
