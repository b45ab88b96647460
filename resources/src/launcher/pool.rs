//! The node's side of its launchers: starts them as needed, reuses them, and retires idle ones.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use potluck_proto::message::tail::{Offsets, Printed};
use potluck_proto::{Amounts, Ending, Outcome, RunId, limits};
use potluck_view::View;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::connection::Connection;
use super::orders::{Launch, Order, Role, Space};
use super::paths::bytes;
use super::policy::{self, Hosting, Policy, PoolSettings};
use super::pressure::Budget;
use super::roster::{Handle, Roster, SharedRoster};
use super::{cgroup, folder};
use crate::sandbox::Isolation;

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
        (self.hosting, self.takes_guests, self.views) = (self.policy.try_out(&self.settings), true, None);
    }

    /// Why tasks in shared projects can have no view here, if so. The first call after a probe tries it, and blocks.
    pub fn try_views(&mut self) -> Result<(), String> {
        let guest = self.takes_guests && !matches!(self.hosting.isolation, Isolation::Unavailable(_));
        self.views
            .get_or_insert_with(|| self.policy.try_view(guest, &self.hosting.isolation, &self.settings))
            .clone()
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

    fn assign(
        &mut self,
        run: RunId,
        launch: Launch,
        view: Option<(u64, Arc<View>)>,
        channel: Option<OwnedFd>,
    ) {
        let (number, view) = view.unzip();
        let roster = self.roster.clone();
        let mut roster = roster.lock();
        let role = match self.policy.role(&launch, number, &self.hosting.isolation, &self.settings) {
            Ok(role) => role,
            Err(cause) => return roster.report(run, Outcome::bare(Ending::HostFault(cause))),
        };
        let handle = match roster.idle.iter().rposition(|handle| handle.role == role && channel.is_none()) {
            Some(at) => roster.idle.remove(at),
            None => {
                let surplus = roster.idle.len().saturating_sub(limits::UNSUITED_LAUNCHERS);
                roster.idle.drain(..surplus);
                self.add_launcher(role, view, channel)
            }
        };
        let ceiling = roster.pressure.admit(run, &launch.needs, launch.guest);
        let reserves = Space::of(&launch.needs) != Space::default();
        // A connection takes its handle off the roster before it stops listening.
        let _ = handle.orders.send(Order::Start { launch: launch.into(), ceiling });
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

    fn add_launcher(&mut self, role: Role, view: Option<Arc<View>>, channel: Option<OwnedFd>) -> Handle {
        while self.connections.try_join_next().is_some() {}
        self.launched += 1;
        let number = self.launched;
        let mut setup = policy::setup(&self.settings, role.clone(), number);
        setup.cgroup = self.cgroup.as_ref().map(|own| bytes(own.join(format!("launcher-{number}"))));
        let (orders, inbox) = unbounded_channel();
        let blobs = self.settings.blobs.setting_aside(&setup.name);
        let connection = Connection { number, roster: self.roster.clone(), blobs, inbox, channel, view };
        self.connections.spawn(connection.run(self.settings.program.clone(), setup));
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
