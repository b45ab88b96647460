//! Runs the engine against the real world, on one thread: events in, then outputs out.

mod activity;
mod drain;
mod effects;
mod finds;
mod idleness;
mod machine;
mod ranks;
mod reload;
mod report;
mod room;
mod tails;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use activity::Activity;
pub use activity::{LoadView, Totals, WorkView};
use anyhow::{Context, Result};
pub use finds::Feed;
use finds::Finds;
pub use machine::Machine;
use potluck_config::Config;
use potluck_engine::discovery::ServiceEvent;
use potluck_engine::{Engine, Input, barter};
use potluck_proto::{Card, JobId, NodeId, Outcome, RunId};
use potluck_resources::launcher::Pool;
use room::Room;
use tails::Tails;
use tokio::sync::mpsc::{self, Receiver, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use crate::ranks::Hub;
use potluck_network::transfer::Transfers;
use potluck_network::{Event, Network};
use potluck_store::Clock;
use potluck_store::Journal;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// Events from one source in one batch, so that a busy source cannot hold up the others.
const BATCH: usize = 256;

type Call = Box<dyn FnOnce(&mut Driver) + Send>;

/// Lets other threads and tasks work with the driver.
#[derive(Clone)]
pub struct Remote(UnboundedSender<Call>);

pub struct Inboxes {
    pub calls: UnboundedReceiver<Call>,
    pub exits: UnboundedReceiver<(RunId, Outcome)>,
    pub events: Option<Receiver<Event>>,
}

/// A node with no grid secret has none of this.
pub struct Grid {
    pub network: Network,
    pub transfers: Transfers,
}

pub struct Parts {
    pub home: PathBuf,
    pub config: Config,
    pub card: Card,
    /// The address of a worker's peer.
    pub site: Option<String>,
    pub clock: Clock,
    pub engine: Engine,
    pub machine: Machine,
    pub pool: Pool,
    pub journal: Journal,
    pub grid: Option<Grid>,
    pub remote: Remote,
    /// The URL, with its token.
    pub dashboard: Option<String>,
}

pub struct Driver {
    parts: Parts,
    activity: Activity,
    finds: Finds,
    tails: Tails,
    /// By job and run.
    hubs: BTreeMap<(JobId, u64), Arc<Hub>>,
    connected: BTreeMap<NodeId, Card>,
    /// How the last dial of each contact went.
    contacts: BTreeMap<String, Result<NodeId, String>>,
    stopping: bool,
    draining: bool,
    room: Room,
}

impl Remote {
    pub fn new() -> (Self, UnboundedReceiver<Call>) {
        let (calls, inbox) = mpsc::unbounded_channel();
        (Self(calls), inbox)
    }

    /// Does nothing once the node has stopped.
    pub fn tell(&self, call: impl FnOnce(&mut Driver) + Send + 'static) {
        let _ = self.0.send(Box::new(call));
    }

    /// The answer comes after the engine has acted on whatever the question gave it.
    pub fn pose<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (answer, receiver) = oneshot::channel();
        self.tell(move |driver| {
            let value = question(driver);
            driver.carry_out();
            let _ = answer.send(value);
        });
        receiver
    }

    /// Blocks, so it is for threads other than the driver's.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T> {
        self.pose(question).blocking_recv().context("the node is stopping")
    }

    pub fn is_stopped(&self) -> bool {
        self.0.is_closed()
    }
}

impl Driver {
    pub fn new(parts: Parts) -> Self {
        let (finds, hubs, connected, contacts) = Default::default();
        let mut driver = Self {
            parts,
            activity: Activity::default(),
            tails: Tails::default(),
            finds,
            hubs,
            connected,
            contacts,
            stopping: false,
            draining: false,
            room: Room::default(),
        };
        driver.prepare_machine();
        driver.note_address();
        if driver.parts.grid.is_some() {
            driver.handle(Input::Service(ServiceEvent::Started));
        }
        driver
    }

    pub fn engine(&self) -> &Engine {
        &self.parts.engine
    }

    pub fn handle(&mut self, input: impl Into<Input>) {
        self.parts.engine.handle(self.parts.clock.now(), input);
    }

    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// Returns after [`Self::stop`], once the tasks are ended and all that was promised has been sent.
    pub async fn run(mut self, mut inboxes: Inboxes) {
        let mut samples =
            tokio::time::interval_at(tokio::time::Instant::now() + SAMPLE_INTERVAL, SAMPLE_INTERVAL);
        samples.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut alarm = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        while !self.stopping {
            self.carry_out();
            let deadline =
                self.parts.engine.next_deadline().map(|deadline| self.parts.clock.instant(deadline).into());
            if let Some(deadline) = deadline.filter(|deadline| *deadline != alarm.deadline()) {
                alarm.as_mut().reset(deadline);
            }
            let Inboxes { calls, exits, events } = &mut inboxes;
            tokio::select! {
                Some(call) = calls.recv() => call(&mut self),
                Some((run, outcome)) = exits.recv() => self.take_exit(run, outcome),
                Some(event) = async { events.as_mut()?.recv().await } => self.take_event(event),
                _ = samples.tick() => {
                    self.describe_machine();
                    self.close_idle_hubs();
                }
                () = &mut alarm, if deadline.is_some() => self.handle(Input::Tick),
            }
            self.take_waiting(&mut inboxes);
        }
        self.finish(inboxes).await;
    }

    fn take_waiting(&mut self, Inboxes { calls, exits, events }: &mut Inboxes) {
        for (run, outcome) in std::iter::from_fn(|| exits.try_recv().ok()).take(BATCH) {
            self.take_exit(run, outcome);
        }
        for event in std::iter::from_fn(|| events.as_mut()?.try_recv().ok()).take(BATCH) {
            self.take_event(event);
        }
        for call in std::iter::from_fn(|| calls.try_recv().ok()).take(BATCH) {
            call(self);
        }
    }

    fn take_exit(&mut self, run: RunId, mut outcome: Outcome) {
        if !outcome.succeeded() {
            self.blame_a_full_disk(&mut outcome);
        }
        self.parts.machine.count_run(&outcome);
        self.activity.count_run(&outcome);
        self.handle(barter::Input::Exited { run, outcome: Box::new(outcome) });
    }

    fn prepare_machine(&mut self) {
        let Parts { machine, pool, config, home, .. } = &mut self.parts;
        machine.prepare(pool, config, home);
        self.describe_machine();
    }

    fn describe_machine(&mut self) {
        self.parts.clock.follow_wall_clock();
        self.check_room();
        let Parts { machine, config, card, pool, .. } = &mut self.parts;
        let listing = machine.describe(config, &card.name, pool);
        self.sample_activity(listing.load);
        self.handle(barter::Input::Machine(Box::new(self.unless_closed(listing))));
    }

    async fn finish(mut self, mut inboxes: Inboxes) {
        self.handle(barter::Input::Drain { at_once: true });
        self.carry_out();
        let journal = self.parts.journal.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || journal.flush()).await {
            tracing::error!("{error:#}; the tasks concerned will run again at the next start");
        }
        inboxes.calls.close();
        while let Ok(call) = inboxes.calls.try_recv() {
            call(&mut self);
        }
        self.carry_out();
        drop(inboxes);
        let Parts { pool, grid, .. } = self.parts;
        let last_words = async {
            if let Some(grid) = grid {
                grid.network.flush().await;
            }
        };
        tokio::join!(pool.shutdown(), last_words);
    }
}
