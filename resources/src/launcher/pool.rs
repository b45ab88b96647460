//! The node's side of its launchers: starts them as needed, reuses them, and retires idle ones.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use potluck_proto::message::tail::{Offsets, Printed};
use potluck_proto::{Amounts, Ending, Outcome, RunId, limits};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::attendant::Attendant;
use super::orders::{Launch, Order, Role, Space};
use super::policy::{self, Hosting, Policy};
use super::pressure::{Budget, Pressure};
use super::{bytes, cgroup, folder};
use crate::blobs::BlobStore;
use crate::monitor::Monitor;
use crate::sandbox::Isolation;

/// However many tasks grow at once, the machine is measured at most this often.
const SAMPLE_PERIOD: Duration = Duration::from_millis(50);

pub struct PoolSettings {
    /// An absolute path. Task folders go below it, and whatever is there at the start is removed.
    pub work: PathBuf,
    pub blobs: BlobStore,
    /// The binary that calls [`super::serve`]. `/proc/self/exe` still works after an upgrade.
    pub program: PathBuf,
}

/// Reports exactly one outcome for each start. It lives in a tokio runtime, and only
/// [`Pool::probe`] blocks.
pub struct Pool {
    settings: PoolSettings,
    policy: Policy,
    hosting: Hosting,
    cgroup: Option<PathBuf>,
    roster: SharedRoster,
    attendants: JoinSet<()>,
    launched: u64,
}

impl Pool {
    pub fn new(settings: PoolSettings) -> io::Result<(Self, UnboundedReceiver<(RunId, Outcome)>)> {
        folder::prepare_work(&settings.work)?;
        let (outcomes, receiver) = unbounded_channel();
        let roster = Roster {
            busy: HashMap::new(),
            idle: Vec::new(),
            outcomes,
            pressure: Pressure::default(),
            work: settings.work.clone(),
            monitor: None,
            sampled: None,
        };
        let pool = Self {
            settings,
            policy: Policy::default(),
            hosting: Hosting::without_guests(Isolation::Unavailable("this node takes no guests".into())),
            cgroup: cgroup::claim(),
            roster: SharedRoster(Arc::new(Mutex::new(roster))),
            attendants: JoinSet::new(),
            launched: 0,
        };
        Ok((pool, receiver))
    }

    /// Applies to the tasks that start from now on, and its amounts to those that run.
    pub fn configure(&mut self, policy: Policy) {
        let mut roster = self.roster.lock();
        roster.pressure.all = Budget::of(&policy.total);
        roster.pressure.guests = Budget::of(&policy.lendable);
        self.policy = policy;
    }

    /// Runs a guest under the policy, to learn how this machine can isolate them, and takes some
    /// milliseconds. Guests are refused until it has been called.
    pub fn probe(&mut self) {
        self.hosting = self.policy.try_out(&self.settings);
    }

    /// What the last probe found.
    pub fn hosting(&self) -> &Hosting {
        &self.hosting
    }

    /// Whether the kernel enforces limits too, beside the launchers.
    pub fn has_cgroup(&self) -> bool {
        self.cgroup.is_some()
    }

    /// Memory and disk, as last measured.
    pub fn held_by_guests(&self) -> Amounts {
        self.roster.lock().pressure.held_by_guests()
    }

    pub fn start(&mut self, run: RunId, launch: Launch) {
        self.assign(run, launch, None);
    }

    /// The task inherits `channel` from a launcher of its own, which closes it by ending with the task.
    pub fn start_rank(&mut self, run: RunId, launch: Launch, channel: OwnedFd) {
        self.assign(run, launch, Some(channel));
    }

    fn assign(&mut self, run: RunId, launch: Launch, channel: Option<OwnedFd>) {
        let roster = self.roster.clone();
        let mut roster = roster.lock();
        let role = match self.policy.role(&launch, &self.hosting.isolation, &self.settings) {
            Ok(role) => role,
            Err(cause) => return roster.report(run, Outcome::bare(Ending::HostFault(cause))),
        };
        let handle = match roster.idle.iter().rposition(|handle| handle.role == role && channel.is_none()) {
            Some(at) => roster.idle.remove(at),
            None => {
                let surplus = roster.idle.len().saturating_sub(limits::UNSUITED_LAUNCHERS);
                roster.idle.drain(..surplus);
                self.add_launcher(role, channel)
            }
        };
        let ceiling = roster.pressure.admit(run, &launch.needs, launch.guest);
        let reserves = Space::of(&launch.needs) != Space::default();
        // An attendant takes its handle off the roster before it stops listening.
        let _ = handle.orders.send(Order::Start { launch: launch.into(), ceiling });
        roster.busy.insert(run, handle);
        if reserves {
            roster.relieve(Space::UNLIMITED);
        }
    }

    pub fn stop(&mut self, run: RunId) {
        self.roster.lock().order(run, Order::Stop);
    }

    pub fn suspend(&mut self, run: RunId) {
        self.roster.lock().order(run, Order::Suspend);
    }

    pub fn resume(&mut self, run: RunId) {
        self.roster.lock().order(run, Order::Resume);
    }

    /// Asks for what a running task has printed. Nothing if its launcher has too many such questions.
    pub fn peek(&mut self, run: RunId, from: Offsets) -> Option<oneshot::Receiver<Printed>> {
        let mut roster = self.roster.lock();
        let handle = roster.busy.get_mut(&run).filter(|it| it.readers.len() < limits::PEEKS_PER_LAUNCHER)?;
        handle.orders.send(Order::Peek(from)).ok()?;
        let (reader, answer) = oneshot::channel();
        handle.readers.push_back(reader);
        Some(answer)
    }

    /// Stops every task, and waits until their outcomes are sent and their folders are gone.
    pub async fn shutdown(mut self) {
        let mut attendants = std::mem::take(&mut self.attendants);
        drop(self);
        let all_done = async { while attendants.join_next().await.is_some() {} };
        if tokio::time::timeout(limits::LAUNCHER_SHUTDOWN, all_done).await.is_err() {
            tracing::warn!("some launchers are still cleaning up after their tasks");
        }
    }

    fn add_launcher(&mut self, role: Role, channel: Option<OwnedFd>) -> Handle {
        while self.attendants.try_join_next().is_some() {}
        self.launched += 1;
        let number = self.launched;
        let mut setup = policy::setup(&self.settings, role.clone(), number);
        setup.cgroup = self.cgroup.as_ref().map(|own| bytes(own.join(format!("launcher-{number}"))));
        let (orders, inbox) = unbounded_channel();
        let attendant = Attendant { number, roster: self.roster.clone(), inbox, channel };
        self.attendants.spawn(attendant.attend(self.settings.program.clone(), setup));
        Handle { number, role, orders, readers: VecDeque::new() }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut roster = self.roster.lock();
        roster.idle.clear();
        for (run, _) in std::mem::take(&mut roster.busy) {
            roster.report(run, Outcome::bare(Ending::Stopped));
        }
    }
}

/// The only handle on a launcher: dropping it retires the launcher.
struct Handle {
    number: u64,
    role: Role,
    orders: UnboundedSender<Order>,
    /// Those who wait for its task's output, in the order in which they asked.
    readers: VecDeque<oneshot::Sender<Printed>>,
}

#[derive(Clone)]
pub(super) struct SharedRoster(Arc<Mutex<Roster>>);

impl SharedRoster {
    pub fn lock(&self) -> MutexGuard<'_, Roster> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Which launcher does what.
pub(super) struct Roster {
    busy: HashMap<RunId, Handle>,
    /// The most recently used is last and serves next, so that spare ones reach their timeout.
    idle: Vec<Handle>,
    outcomes: UnboundedSender<(RunId, Outcome)>,
    pressure: Pressure,
    work: PathBuf,
    /// Made when a task first holds enough to matter.
    monitor: Option<Monitor>,
    sampled: Option<Instant>,
}

impl Roster {
    pub fn finish(&mut self, launcher: u64, outcome: Outcome, reusable: bool) {
        let Some(run) = self.run_of(launcher) else { return };
        let handle = self.busy.remove(&run).map(|handle| Handle { readers: VecDeque::new(), ..handle });
        self.idle.extend(handle.filter(|_| reusable));
        self.report(run, outcome);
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

    fn relieve(&mut self, free: Space) {
        while let Some((run, store)) = self.pressure.evict(free) {
            self.order(run, Order::Evict(store));
        }
    }

    fn run_of(&self, launcher: u64) -> Option<RunId> {
        self.busy.iter().find(|(_, handle)| handle.number == launcher).map(|(run, _)| *run)
    }

    fn order(&self, run: RunId, order: Order) {
        if let Some(handle) = self.busy.get(&run) {
            let _ = handle.orders.send(order);
        }
    }

    fn report(&mut self, run: RunId, outcome: Outcome) {
        self.pressure.release(run);
        let _ = self.outcomes.send((run, outcome));
    }
}
