//! The node's side of its launchers: starts them as needed, reuses them, and retires idle ones.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use potluck_proto::message::tail::{Offsets, Printed};
use potluck_proto::{Amounts, Ending, Hash, Outcome, RunId, limits};
use potluck_view::View;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::calls::ObjectFolders;
use super::connection::{Connection, Purpose};
use super::orders::{Eviction, Launch, Order, Role, Space, Store, TurnParts};
use super::paths::bytes;
use super::policy::{self, Hosting, Policy, PoolSettings};
use super::pressure::Budget;
use super::roster::{Handle, LinedUp, Roster, SavedCopy, SharedRoster};
use super::{cgroup, folder};
use crate::gpus::Grant;
use crate::sandbox::Isolation;

/// An interpreter that has been idle for longer is not merely between two turns.
const BETWEEN_TURNS: Duration = Duration::from_secs(2);

/// Reports exactly one outcome for each start. It lives in a tokio runtime, and only its trials block.
pub struct Pool {
    settings: PoolSettings,
    policy: Policy,
    hosting: Hosting,
    /// Whether it can mount a view, once that has been tried.
    views: Option<Result<(), String>>,
    takes_guests: bool,
    cgroup: Option<PathBuf>,
    roster: SharedRoster,
    connections: JoinSet<()>,
    launched: u64,
    objects: ObjectFolders,
}

/// Which turns belong together.
pub struct TurnKeys {
    /// Those with the same key may follow each other in one process.
    pub interpreter: Hash,
    /// Those with the same key share their objects.
    pub job: Hash,
    /// This machine's name, for the caller.
    pub host: String,
}

impl Pool {
    pub fn new(settings: PoolSettings) -> io::Result<(Self, UnboundedReceiver<(RunId, Outcome)>)> {
        folder::prepare_work(&settings.work)?;
        let (outcomes, receiver) = unbounded_channel();
        let roster = Roster::new(settings.work.clone(), outcomes);
        let pool = Self {
            settings,
            policy: Policy::default(),
            hosting: Hosting::without_guests(Isolation::Unavailable("this node takes no guests".into())),
            views: None,
            takes_guests: false,
            cgroup: cgroup::claim(),
            roster: SharedRoster::new(roster.into()),
            connections: JoinSet::new(),
            launched: 0,
            objects: ObjectFolders::default(),
        };
        Ok((pool, receiver))
    }

    /// The copies of running tasks' checkpoints, from now on.
    pub fn copies(&mut self) -> UnboundedReceiver<SavedCopy> {
        let (sender, copies) = unbounded_channel();
        self.roster.lock().copies = Some(sender);
        copies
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
        (self.hosting, self.takes_guests, self.views) = (self.policy.try_out(&self.settings), true, None);
    }

    /// Why tasks in shared projects can have no view here, if so. The first call after a probe tries it, and blocks.
    pub fn try_views(&mut self) -> Result<(), String> {
        let guest = self.takes_guests && !matches!(self.hosting.isolation, Isolation::Unavailable(_));
        self.views
            .get_or_insert_with(|| self.policy.try_view(guest, &self.hosting.isolation, &self.settings))
            .clone()
    }

    /// Has a guest with this grant use CUDA, and returns its GPU's model. It blocks.
    pub fn try_cuda(&self, grant: Grant) -> io::Result<String> {
        self.policy.try_cuda(grant, &self.hosting.isolation, &self.settings)
    }

    /// False until it has been tried.
    pub fn has_views(&self) -> bool {
        self.views == Some(Ok(()))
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
        self.assign(run, launch, None, None);
    }

    /// Lets the launcher of `after` start a plain task the moment that its own ends. Returns false if it cannot. If
    /// it does, [`Self::was_followed`] says so and the run has an outcome like any other.
    pub fn line_up(&mut self, after: RunId, run: RunId, launch: Launch) -> bool {
        let role = self.policy.role(&launch, None, &self.hosting.isolation, &self.settings);
        let mut roster = self.roster.lock();
        let ceiling = roster.pressure.ceiling(launch.guest);
        let suits = |handle: &&mut Handle| handle.next.is_none() && role.as_ref() == Ok(&handle.role);
        let Some(handle) = roster.busy.get_mut(&after).filter(suits) else { return false };
        handle.next = Some(LinedUp { run, needs: launch.needs.clone(), guest: launch.guest });
        handle.orders.send(Order::LineUp { launch: launch.into(), ceiling }).is_ok()
    }

    /// From now on, the runs that take too long for what was lined up behind them to start.
    pub fn refusals(&mut self) -> UnboundedReceiver<RunId> {
        let (sender, refusals) = unbounded_channel();
        self.roster.lock().refusals = Some(sender);
        refusals
    }

    /// For a run whose outcome has come: whether the one that was lined up behind it has started. Ask once.
    pub fn was_followed(&mut self, run: RunId) -> bool {
        self.roster.lock().followed.remove(&run)
    }

    /// The task inherits `channel` from a launcher of its own, which closes it by ending with the task.
    pub fn start_rank(&mut self, run: RunId, launch: Launch, channel: OwnedFd) {
        self.assign(run, launch, None, Some(channel));
    }

    /// Either of those, for a task in a shared project. No other view has the same `number`.
    pub fn start_in_view(
        &mut self,
        run: RunId,
        launch: Launch,
        (number, view): (u64, Arc<View>),
        channel: Option<OwnedFd>,
    ) {
        self.assign(run, launch, Some((number, view)), channel);
    }

    /// For a launch that `is_attached` to these as its stdin, stdout and stderr.
    pub fn start_attached(
        &mut self,
        run: RunId,
        launch: Launch,
        view: Option<Arc<View>>,
        stdio: [OwnedFd; 3],
    ) -> io::Result<()> {
        let (ours, channel) = std::os::unix::net::UnixStream::pair()?;
        stdio.iter().try_for_each(|end| super::descriptors::send(&ours, &[0], Some(end.as_fd())))?;
        self.assign(run, launch, view.map(|view| (0, view)), Some(channel.into()));
        Ok(())
    }

    /// Runs a turn, in the interpreter of an earlier one if that is idle. `channel` leads to the caller.
    pub fn start_turn(
        &mut self,
        run: RunId,
        launch: Launch,
        keys: TurnKeys,
        view: Option<Arc<View>>,
        channel: OwnedFd,
    ) {
        let Some(role) = self.role(run, &launch, view.as_ref().map(|_| 0)) else { return };
        let role = Role { interpreter: Some(keys.interpreter), ..role };
        let mut handle = match self.take_idle(&role) {
            Some(handle) => handle,
            None => match self.objects.of(keys.job, &self.settings.work) {
                Ok(objects) => {
                    self.add_launcher(role, view.clone(), Purpose::Turns { host: keys.host, objects })
                }
                Err(error) => return self.refuse(run, error.to_string()),
            },
        };
        // A GPU's memory must be free for the next task that is handed it.
        let holds_units = !launch.needs.counted.is_empty();
        handle.grace = holds_units.then_some(Duration::ZERO).or(launch.guest.then_some(BETWEEN_TURNS));
        self.begin(run, launch, handle, Some(TurnParts { channel, view }));
    }

    fn assign(
        &mut self,
        run: RunId,
        launch: Launch,
        view: Option<(u64, Arc<View>)>,
        channel: Option<OwnedFd>,
    ) {
        let (number, view) = view.unzip();
        let Some(role) = self.role(run, &launch, number) else { return };
        let idle = channel.is_none().then(|| self.take_idle(&role)).flatten();
        let handle = idle
            .unwrap_or_else(|| self.add_launcher(role, view, channel.map_or(Purpose::Tasks, Purpose::Rank)));
        self.begin(run, launch, handle, None);
    }

    /// With none, the run has been reported as a fault.
    fn role(&mut self, run: RunId, launch: &Launch, view: Option<u64>) -> Option<Role> {
        if launch.guest && launch.task.resumes_from_foreign() && !self.takes_guests {
            // A node that lends nothing has not tried its sandbox.
            self.hosting = self.policy.try_out(&self.settings);
        }
        let role = self.policy.role(launch, view, &self.hosting.isolation, &self.settings);
        role.map_err(|cause| self.refuse(run, cause)).ok()
    }

    fn refuse(&self, run: RunId, cause: String) {
        self.roster.lock().report(run, Outcome::bare(Ending::HostFault(cause)));
    }

    /// The launcher is on no list until its task begins. Its connection runs on this thread, and so cannot miss it.
    fn take_idle(&self, role: &Role) -> Option<Handle> {
        let idle = &mut self.roster.lock().idle;
        idle.iter().rposition(|handle| handle.role == *role).map(|at| idle.remove(at))
    }

    fn begin(&self, run: RunId, launch: Launch, handle: Handle, turn: Option<TurnParts>) {
        let mut roster = self.roster.lock();
        roster.retire_interpreters_other_than(&handle.role);
        let ceiling = roster.pressure.admit(run, &launch.needs, launch.guest);
        let reserves = Space::of(&launch.needs) != Space::default();
        // A connection takes its handle off the roster before it stops listening.
        let _ = handle.orders.send(Order::Start { launch: launch.into(), ceiling, turn });
        roster.busy.insert(run, handle);
        if reserves {
            roster.relieve(Space::UNLIMITED);
        }
    }

    /// The files of a run's outcome are pinned until this call. Make it once something else keeps them.
    pub fn unpin_outputs(&mut self, run: RunId) {
        self.roster.lock().outputs.remove(&run);
    }

    pub fn stop(&mut self, run: RunId) {
        self.roster.lock().order(run, Order::Stop);
    }

    /// As `stop`, with no time to save a checkpoint.
    pub fn kill(&mut self, run: RunId) {
        self.roster.lock().order(run, Order::Evict(Eviction { store: Store::Memory, is_for_owner: true }));
    }

    /// The CPU time of a running guest, as last measured.
    pub fn cpu_of(&self, run: RunId) -> Duration {
        self.roster.lock().busy.get(&run).map_or(Duration::ZERO, |handle| handle.cpu)
    }

    /// An idle launcher keeps its last guest's large inputs.
    pub fn retire_idle_guests_launchers(&mut self) {
        self.roster.lock().idle.retain(|handle| !handle.role.yields);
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
        let mut connections = std::mem::take(&mut self.connections);
        drop(self);
        let all_done = async { while connections.join_next().await.is_some() {} };
        if tokio::time::timeout(limits::LAUNCHER_SHUTDOWN, all_done).await.is_err() {
            tracing::warn!("some launchers are still cleaning up after their tasks");
        }
    }

    fn add_launcher(&mut self, role: Role, view: Option<Arc<View>>, purpose: Purpose) -> Handle {
        let mut roster = self.roster.lock();
        let surplus = roster.idle.len().saturating_sub(limits::UNSUITED_LAUNCHERS);
        roster.idle.drain(..surplus);
        drop(roster);
        while self.connections.try_join_next().is_some() {}
        self.launched += 1;
        let number = self.launched;
        let mut setup = policy::setup(&self.settings, role.clone(), number);
        setup.cgroup = self.cgroup.as_ref().map(|own| bytes(own.join(format!("launcher-{number}"))));
        let (orders, inbox) = unbounded_channel();
        let blobs = self.settings.blobs.setting_aside(&setup.name);
        let connection = Connection { number, roster: self.roster.clone(), blobs, inbox, view };
        self.connections.spawn(connection.run(self.settings.program.clone(), setup, purpose));
        Handle {
            number,
            role,
            orders,
            readers: VecDeque::new(),
            cpu: Duration::ZERO,
            last_used: Instant::now(),
            grace: None,
            next: None,
        }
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
