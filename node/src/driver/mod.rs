//! Runs the engine against the real world, on one thread. Each part owns its state; [`Driver`] only routes
//! events to the parts and the engine, and the engine's outputs back.

mod acquaintances;
mod activity;
mod connections;
mod drain;
mod engine;
mod files;
mod grid;
mod handle;
mod host;
mod idleness;
mod jobs;
mod lender;
mod machine;
mod members;
mod profile;
mod project_views;
mod ranks;
mod reload;
mod requester;
mod room;
mod searches;
mod spent_blocks;
mod tails;
mod tunnels;
mod turns;
mod views;

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use anyhow::{Result, anyhow};
use potluck_config::Config;
use potluck_control::views::StatusView;
use potluck_engine::discovery::ServiceEvent;
use potluck_engine::jobs::{Change, ForDriver, Load, StoredJob, Work};
use potluck_engine::{FindId, Input, Output, barter};
use potluck_network::transfer::Transfers;
use potluck_network::{Event, Network};
use potluck_proto::members::MembersMessage;
use potluck_proto::message::site::{Launch, SiteMessage};
use potluck_proto::message::trade::User;
use potluck_proto::{Card, Ending, Message, NodeId, Outcome, RunId};
use potluck_resources::launcher::SavedCopy;
use potluck_store::Journal;
use potluck_view::ChunkCache;
use tokio::sync::mpsc::{Receiver, UnboundedReceiver};
use tokio::time::Instant;

use crate::calls::CallJobs;
use crate::projects::Projects;
use crate::settings;
use acquaintances::{Acquaintances, Clients};
use activity::Activity;
use connections::Connections;
use drain::Drain;
pub use engine::ClockedEngine;
use files::{FileRequest, Files};
use grid::Grid;
pub use handle::DriverHandle;
use handle::{Request, Requests};
pub use host::Host;
pub use jobs::{Assessment, JobState, JobsHandle};
pub use lender::Lender;
pub use machine::{Machine, private_paths};
pub use members::{Members, OwnList};
pub use profile::Profile;
pub use project_views::host_settings;
use project_views::{ProjectRequest, ProjectViews};
use ranks::Ranks;
use requester::Envelope;
use room::DiskRoom;
pub use searches::Feed;
use searches::Searches;
use spent_blocks::SpentBlocks;
use tails::Tails;
use tunnels::ClientSockets;
use turns::Turns;
use views::Views;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// Events from one source in one batch, so that a busy source cannot hold up the others.
const BATCH: usize = 256;

pub struct Inboxes {
    pub requests: Requests,
    pub exits: UnboundedReceiver<(RunId, Outcome)>,
    pub copies: UnboundedReceiver<SavedCopy>,
    /// The runs whose launchers will not start what was lined up behind them.
    pub refusals: UnboundedReceiver<RunId>,
    pub events: Option<Receiver<Event>>,
}

/// What the driver shares with the rest of the node.
pub struct Storage {
    pub journal: Journal,
    pub loads: Sender<Load>,
    pub projects: Arc<Projects>,
    pub chunks: Arc<ChunkCache>,
    pub calls: Arc<CallJobs>,
    pub clients: ClientSockets,
    pub lender: Lender,
}

pub struct Driver {
    profile: Profile,
    engine: ClockedEngine,
    host: Host,
    journal: Journal,
    loads: Sender<Load>,
    grid: Option<Grid>,
    connections: Connections,
    searches: Searches,
    tails: Tails,
    ranks: Ranks,
    turns: Turns,
    client_sockets: ClientSockets,
    clients: Clients,
    lender: Lender,
    project_views: ProjectViews,
    room: DiskRoom,
    spent_blocks: SpentBlocks,
    activity: Activity,
    drain: Drain,
    is_stopping: bool,
}

impl Driver {
    pub fn new(
        profile: Profile,
        engine: ClockedEngine,
        host: Host,
        Storage { journal, loads, projects, chunks, calls, clients, lender }: Storage,
        grid: Option<(Network, Transfers, Members)>,
        handle: &DriverHandle,
    ) -> Self {
        let transfers = grid.as_ref().map(|(_, transfers, _)| transfers.clone());
        let grid = grid.map(|(network, transfers, members)| Grid {
            network,
            members,
            files: Files::new(transfers, handle.requester(Request::Files)),
        });
        let (me, network) = (profile.card.id, grid.as_ref().map(|grid| grid.network.clone()));
        let mut driver = Self {
            connections: Connections::default(),
            searches: Searches::default(),
            tails: Tails::new(me, network.clone()),
            turns: Turns {
                me,
                network: network.clone(),
                jobs: calls,
                driver: handle.requester(Request::Turn),
            },
            ranks: Ranks::new(me, network, handle.requester(Request::Rank)),
            project_views: ProjectViews::new(
                me,
                projects,
                chunks,
                transfers,
                handle.requester(Request::Project),
            ),
            room: DiskRoom::new(profile.home.clone()),
            spent_blocks: SpentBlocks::default(),
            activity: Activity::start(),
            drain: Drain::default(),
            is_stopping: false,
            client_sockets: clients,
            clients: Clients::new(),
            lender,
            profile,
            engine,
            host,
            journal,
            loads,
            grid,
        };
        driver.host.prepare(&driver.profile);
        driver.describe_machine();
        driver.note_address();
        if driver.grid.is_some() {
            driver.engine.handle(Input::Service(ServiceEvent::Started));
        }
        driver
    }

    /// Gives the engine a job from the store, before it has heard from any peer.
    pub fn restore(&mut self, job: StoredJob, work: Option<Work>) {
        self.engine.jobs_mut().take_up(job, work);
    }

    /// A client must be known before its jobs ask for slots.
    pub fn note_client(&mut self, member: NodeId, name: String, user: User) {
        self.clients.insert(member, (name, user));
        self.engine.handle(barter::Input::Client { user, member });
        self.hold_new_names();
    }

    pub fn status(&self) -> StatusView {
        self.views().status()
    }

    /// Returns after a request to stop, once the tasks are ended and all that was promised has been sent.
    pub async fn run(mut self, mut inboxes: Inboxes) {
        let mut samples = tokio::time::interval_at(Instant::now() + SAMPLE_INTERVAL, SAMPLE_INTERVAL);
        samples.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut alarm = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        while !self.is_stopping {
            self.follow_members();
            self.carry_out();
            let deadline =
                self.engine.next_deadline(self.grid.as_ref().and_then(|grid| grid.members.next_deadline()));
            if let Some(deadline) = deadline.filter(|deadline| *deadline != alarm.deadline()) {
                alarm.as_mut().reset(deadline);
            }
            let Inboxes { requests, exits, copies, refusals, events } = &mut inboxes;
            tokio::select! {
                Some(envelope) = requests.recv() => self.take_envelope(envelope),
                Some((run, outcome)) = exits.recv() => self.take_exit(run, outcome),
                Some(copy) = copies.recv() => self.engine.handle(barter::Input::Saved { run: copy.run, blob: copy.blob }),
                Some(after) = refusals.recv() => self.engine.handle(barter::Input::NextDeclined { after }),
                Some(event) = async { events.as_mut()?.recv().await } => self.take_event(event),
                _ = samples.tick() => {
                    self.describe_machine();
                    self.lender.guests.record_lasting_ones();
                    self.project_views.free_unused();
                    self.spent_blocks.hand_over(|| self.engine.inner.blobs_in_use());
                    let barter = self.engine.barter();
                    self.ranks.close_idle_hubs(|job, run| barter.is_some_and(|it| it.is_under_way(job, run)));
                }
                () = self.drain.until_next_check() => {
                    let (now, engine) = (Instant::now(), &self.engine.inner);
                    self.is_stopping = self.drain.check(now, engine.is_drained(), engine.has_checkpoints_to_save());
                }
                () = &mut alarm, if deadline.is_some() => {
                    self.grid.iter_mut().for_each(|grid| grid.members.tick(self.engine.clock.now()));
                    self.engine.handle(Input::Tick);
                }
            }
            self.take_waiting(&mut inboxes);
        }
        self.finish(inboxes).await;
    }

    fn take_waiting(&mut self, Inboxes { requests, exits, events, .. }: &mut Inboxes) {
        for (run, outcome) in std::iter::from_fn(|| exits.try_recv().ok()).take(BATCH) {
            self.take_exit(run, outcome);
        }
        for event in std::iter::from_fn(|| events.as_mut()?.try_recv().ok()).take(BATCH) {
            self.take_event(event);
        }
        for envelope in std::iter::from_fn(|| requests.try_recv().ok()).take(BATCH) {
            self.take_envelope(envelope);
        }
    }

    fn take_envelope(&mut self, Envelope { request, carried_out }: Envelope<Request>) {
        self.take_request(request);
        if let Some(carried_out) = carried_out {
            self.carry_out();
            carried_out.send(());
        }
    }

    fn take_request(&mut self, request: Request) {
        match request {
            Request::Question(question) => self.views().answer(question),
            Request::Jobs(request) => {
                // The jobs layer must first hear of all that the market has been told.
                self.carry_out();
                let troubles = self.views().troubles_of_every_job();
                jobs::take_request(&mut self.engine, &troubles, request);
            }
            Request::Search(request) => self.searches.take_request(&mut self.engine, request),
            Request::Tail(request) => self.tails.take_request(&self.engine, &mut self.host, request),
            Request::Files(request) => self.take_file_request(request),
            Request::Project(request) => self.take_project_request(request),
            Request::Rank(request) => self.ranks.take_request(&mut self.engine, &mut self.host, request),
            Request::Turn(admission) => self.turns.admit(self.engine.barter(), admission),
            Request::Members(request) => {
                let known = self.acquaintances().all();
                match &mut self.grid {
                    Some(grid) => {
                        grid.members.take_request(self.engine.clock.now(), request, known, &self.connections)
                    }
                    None => {
                        request.refuse(anyhow!("this node is in no grid; `potluck init --closed` starts one"))
                    }
                }
                self.follow_members();
            }
            Request::Lender(request) => {
                let (lender, host, known) = self.lending();
                lender
                    .take_request(request, host, &known)
                    .into_iter()
                    .for_each(|input| self.engine.handle(input));
            }
            Request::Client(id, name, user) => self.note_client(id, name, user),
            Request::Tunnel(to, reply) => {
                tunnels::open(self.grid.as_ref().map(|grid| grid.network.clone()), to, reply)
            }
            Request::Supplied(job) => self.engine.handle(barter::Input::Supplied(job)),
            Request::SpentBlocks(reply) => self.spent_blocks.await_some(reply),
            Request::Durable(sequence) => self.engine.handle(barter::Input::Durable(sequence)),
            Request::Pause(paused, reply) => {
                self.engine.handle(barter::Input::Pause(paused));
                reply.send(());
            }
            Request::Reload(reply) => reply.send(self.reload()),
            Request::Drain(patience, reply) => {
                self.begin_drain(patience);
                reply.send(());
            }
            Request::DrainOrStop(patience)
                if !self.drain.has_begun()
                    && (patience.is_some() || self.engine.inner.has_checkpoints_to_save()) =>
            {
                self.begin_drain(Some(patience.unwrap_or_default()))
            }
            Request::DrainOrStop(_) | Request::Stop => self.is_stopping = true,
        }
    }

    fn take_file_request(&mut self, request: FileRequest) {
        match request {
            FileRequest::Fetched { errand, result } => {
                self.engine.handle(barter::Input::Fetched { errand, result })
            }
            FileRequest::IsWanted(errand, reply) => {
                reply.send(files::is_wanted(self.engine.barter(), errand))
            }
            FileRequest::AwaitRoom { attempt, bytes } => {
                self.room.await_result(attempt, bytes);
                self.check_room();
            }
            FileRequest::StopAwaitingRoom(attempt) => self.room.stop_awaiting(attempt),
            FileRequest::Readable { reader, attempt, reply } => {
                reply.send(self.engine.inner.blobs_for(reader, attempt));
            }
        }
    }

    fn take_project_request(&mut self, request: ProjectRequest) {
        match request {
            ProjectRequest::Try(reply) => reply.send(self.host.try_views()),
            ProjectRequest::MayRead { reader, buyer, attempt, reply } => {
                let may_read =
                    self.engine.barter().is_some_and(|barter| barter.may_read_view(reader, buyer, attempt));
                reply.send(may_read.then(|| self.connections.name_of(reader)));
            }
            ProjectRequest::Lender { buyer, job, reply } => reply.send(self.project_views.lender(buyer, job)),
        }
    }

    /// Acts on what the list of members has come to need.
    fn follow_members(&mut self) {
        let others = self
            .grid
            .as_ref()
            .filter(|grid| grid.members.wants_others())
            .map(|_| self.acquaintances().cards());
        let Some(Grid { members, .. }) = &mut self.grid else { return };
        if let Some(others) = others {
            members.name_others(self.engine.clock.now(), others, self.profile.contacts().into());
        }
        let (has_changed, released) = (members.take_change(), members.release());
        if has_changed {
            self.cut_off_barred();
        }
        released.into_iter().for_each(|event| self.take_event(event));
    }

    /// Ends what this node has begun with those that it no longer admits.
    fn cut_off_barred(&mut self) {
        let Some(Grid { members, .. }) = &self.grid else { return };
        for node in self.engine.inner.partners().into_iter().filter(|node| !members.may_deal_with(*node)) {
            self.engine.handle(barter::Input::CutOff(node));
        }
        for (_, (_, user)) in self.clients.iter().filter(|(id, _)| !members.list().admits(**id)) {
            jobs::cancel_all_of(&mut self.engine, *user);
        }
        self.lender.kill_unlisted(&mut self.host, members);
    }

    fn take_connection(&mut self, member: NodeId, card: Card) {
        if member != card.id {
            self.engine.handle(barter::Input::Passing { key: card.id, member });
        }
        self.connections.add(member, card.clone());
        self.note_address();
        self.hold_new_names();
        self.engine.handle(Input::Connected(card));
    }

    fn take_event(&mut self, event: Event) {
        let Some(grid) = &mut self.grid else { return };
        let Some(event) = grid.members.screen(self.engine.clock.now(), event) else { return };
        match event {
            Event::Members | Event::Newcomer { .. } => {}
            Event::Message { from, message: Message::Members(message) } => match *message {
                MembersMessage::AskCompanions => {
                    let answer = MembersMessage::Companions(self.acquaintances().companions());
                    self.on_grid(|grid| grid.send(from, answer.into()));
                }
                MembersMessage::Guest { run, member, name } if Some(from) == self.engine.site_peer() => {
                    self.lender.guests.announce(run, member, &name)
                }
                _ => {}
            },
            Event::Message { from, message: Message::Tail(message) } => {
                self.tails.take_message(&self.engine, &mut self.host, from, message);
            }
            Event::Message { from, message } => {
                let before = self.engine.worker_standing();
                self.engine.handle(Input::Message { from, message });
                connections::log_standing(self.profile.card.id, before, self.engine.worker_standing());
            }
            Event::Reached { address, peer } => {
                self.connections.note_dial(&address, Ok(peer));
                self.engine.handle(Input::Reached { address, peer });
            }
            Event::Unreached { address, cause } => {
                self.connections.note_dial(&address, Err(cause));
                self.engine.handle(Input::Unreached { address });
            }
            Event::Connected(card) => {
                let member = grid.network.member_behind(card.id);
                self.take_connection(member, card);
            }
            Event::Lost(peer) => {
                self.connections.remove(peer);
                self.engine.handle(Input::Lost(peer));
            }
            Event::Addresses(addresses) => {
                self.profile.card.addresses = addresses;
                self.note_address();
                self.engine.handle(Input::Introduce(self.profile.card.clone()));
            }
            Event::Service(event) => self.engine.handle(Input::Service(event)),
            Event::Parcel(files) => grid.files.take_parcel(files),
            Event::Files { from, stream } => grid.files.serve(from, stream),
            Event::View { from, stream } => self.project_views.serve(from, stream),
            Event::Client { from, stream } => tunnels::accept(&self.client_sockets, from, stream),
            Event::Rank { from, stream } => self.ranks.take_stream(from, stream, self.turns.driver.clone()),
        }
    }

    fn take_exit(&mut self, run: RunId, mut outcome: Outcome) {
        // The task's own files are gone by now, so a disk that is still full is not its doing.
        if !outcome.succeeded() && self.room.is_exhausted() {
            if !self.room.is_full() {
                self.describe_machine();
            }
            let fault = Ending::HostFault(self.room.lack().unwrap_or_default());
            outcome = Outcome { usage: outcome.usage, ..Outcome::bare(fault) };
        }
        if let Some((follower, launch)) = self.host.take_follower(run) {
            self.engine.handle(barter::Input::NextStarted { after: run });
            self.note_start(follower, &launch);
        }
        self.project_views.leave(run);
        self.lender.guests.note_end(run, &outcome);
        self.host.count_run(&outcome);
        self.activity.count_run(&outcome.ending);
        let has_many_blocks = self.spent_blocks.note_end(run, &outcome);
        self.engine.handle(barter::Input::Exited { run, outcome: Box::new(outcome) });
        self.host.unpin_outputs(run);
        if has_many_blocks {
            self.spent_blocks.hand_over(|| self.engine.inner.blobs_in_use());
        }
    }

    fn carry_out(&mut self) {
        while let Some(output) = self.engine.inner.poll_output() {
            match output {
                Output::Send { to, message } => self.send(to, message),
                Output::Reach(address) => self.on_grid(|grid| grid.network.reach(address)),
                Output::Learn(card) => self.on_grid(|grid| grid.network.learn(card)),
                Output::Service(request) => self.on_grid(|grid| grid.network.serve(request)),
                Output::Fetch { errand, from, attempt, blobs } => {
                    self.on_grid(|grid| grid.files.fetch(errand, from, attempt, blobs));
                }
                Output::Found { offer, .. } if !self.may_list(offer.seller.id) => {}
                Output::Found { id, offer } => self.searches.add_offer(id, offer),
                Output::FindEnded { id, report } => self.searches.end(id, report),
                Output::Probed { seller, answer } => {
                    self.searches.add_verdicts(FindId(answer.id), (seller, answer.verdicts));
                }
                Output::Start { run, launch } => self.start(run, *launch),
                Output::LineUp { after, run, launch } => {
                    if !self.host.line_up(&self.profile, after, run, *launch) {
                        self.engine.handle(barter::Input::NextDeclined { after });
                    }
                }
                Output::Steer { run, wish } => {
                    self.lender.guests.note_wish(run, wish);
                    self.host.steer(run, wish);
                }
                Output::Remember(peers) => self.journal.remember(peers),
                Output::Append { sequence, records } => {
                    self.append(sequence, records.into_iter().map(Change::Record).collect())
                }
                Output::Jobs(ForDriver::Write { sequence, changes }) => self.append(sequence, changes),
                Output::Jobs(ForDriver::Hurry) => self.journal.hurry(),
                // The loader's thread outlasts the driver.
                Output::Jobs(ForDriver::Load(load)) => _ = self.loads.send(load),
            }
        }
    }

    /// An expelled node's listing lingers, and older nodes go on passing it.
    fn may_list(&self, seller: NodeId) -> bool {
        seller == self.profile.card.id
            || self.grid.as_ref().is_none_or(|grid| grid.members.list().admits(seller))
    }

    fn append(&self, sequence: u64, changes: Vec<Change>) {
        self.journal.append(sequence, changes, self.engine.clock, self.engine.inner.jobs().date());
    }

    fn on_grid(&self, act: impl FnOnce(&Grid)) {
        if let Some(grid) = &self.grid {
            act(grid);
        }
    }

    fn send(&self, to: NodeId, message: Message) {
        let Some(grid) = &self.grid else { return };
        if let Message::Site(SiteMessage::Start { run, launch }) = &message
            && let Some((member, name)) = self.acquaintances().guest_of(*run, launch)
            && member != launch.buyer
            && grid.network.knows_lists(to)
        {
            grid.send(to, MembersMessage::Guest { run: *run, member, name }.into());
        }
        grid.send(to, message);
    }

    fn note_start(&mut self, run: RunId, launch: &Launch) {
        self.spent_blocks.note_start(run, launch);
        if let Some(member) = self.acquaintances().guest_of(run, launch) {
            self.lender.guests.note_start(run, launch, member);
        }
    }

    fn start(&mut self, run: RunId, launch: Launch) {
        self.note_start(run, &launch);
        let channel = match launch.task.turn() {
            Some(turn) => self.turns.connect(&self.engine.inner, &launch, turn).map(Some),
            None => self.ranks.connect(&self.engine.inner, run, &launch),
        };
        match channel {
            Ok(channel) => {
                let site_peer = self.engine.site_peer();
                let has_view = launch.task.view().is_some() && self.host.try_views().is_ok();
                let view = has_view
                    .then(|| self.project_views.enter(run, &launch, &self.profile.card.name, site_peer));
                self.host.start(&self.profile, run, launch, view.flatten(), channel);
            }
            Err(error) => {
                let fault = Ending::HostFault(format!("cannot make a socket: {error}"));
                self.take_exit(run, Outcome::bare(fault));
            }
        }
    }

    fn note_address(&mut self) {
        if let Some(address) =
            crate::ranks::master_address(&self.profile.card, self.connections.cards().next())
        {
            self.engine.handle(barter::Input::Address(address));
        }
    }

    fn describe_machine(&mut self) {
        self.engine.follow_wall_clock();
        self.check_room();
        let listing = self.host.describe(&self.profile, self.drain.has_begun() || self.room.is_full());
        let (lender, _, known) = self.lending();
        if let Some(terms) = lender.take_new_terms(&known, listing.total.cpus) {
            self.engine.handle(barter::Input::Lend(terms));
        }
        let borrowed = self.views().borrowed_cpus();
        self.activity.sample(listing.load, self.engine.inner.cpus(), borrowed);
        self.engine.handle(barter::Input::Machine(Box::new(listing)));
    }

    /// A member's terms must hold from its first request.
    fn hold_new_names(&mut self) {
        if self.lender.has_names_to_hold(&self.profile) {
            self.describe_machine();
        }
    }

    fn check_room(&mut self) {
        if self.room.check() {
            self.engine.handle(barter::Input::DiskFull(self.room.is_full()));
            if !self.room.is_full() {
                // The sandbox's trial fails on a full disk.
                self.host.prepare(&self.profile);
            }
        }
    }

    fn begin_drain(&mut self, patience: Option<Duration>) {
        self.drain.begin(Instant::now(), patience);
        self.engine.handle(barter::Input::Drain { at_once: false });
        self.describe_machine();
    }

    fn reload(&mut self) -> Result<Vec<String>> {
        let mut notices = reload::replace(&mut self.profile.config, Config::load(&self.profile.home)?);
        self.on_grid(|grid| grid.network.admit(settings::admission(&self.profile.config)));
        self.grid
            .iter_mut()
            .for_each(|grid| grid.members.configure(self.engine.clock.now(), self.profile.config.grid.admin));
        self.cut_off_barred();
        self.connections.keep_contacts(self.profile.contacts());
        self.engine.handle(Input::Reconfigure(Box::new(settings::for_engine(&self.profile.config))));
        self.host.prepare(&self.profile);
        self.describe_machine();
        notices.extend(self.views().warnings_of_terms());
        Ok(notices)
    }

    fn views(&self) -> Views<'_> {
        let Self { profile, engine, host, journal, grid, connections, room, activity, drain, lender, .. } =
            self;
        Views {
            profile,
            engine,
            host,
            journal,
            grid: grid.as_ref(),
            connections,
            room,
            activity,
            drain,
            lender,
        }
    }

    fn acquaintances(&self) -> Acquaintances<'_> {
        let Self { profile, engine, grid, connections, clients, .. } = self;
        Acquaintances { profile, engine, grid: grid.as_ref(), connections, clients }
    }

    fn lending(&mut self) -> (&mut Lender, &mut Host, Acquaintances<'_>) {
        let Self { lender, host, profile, engine, grid, connections, clients, .. } = self;
        (lender, host, Acquaintances { profile, engine, grid: grid.as_ref(), connections, clients })
    }

    async fn finish(mut self, mut inboxes: Inboxes) {
        self.engine.handle(barter::Input::Drain { at_once: true });
        self.carry_out();
        self.lender.guests.record_all_as_stopped(&self.host);
        let journal = self.journal.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || journal.flush()).await {
            tracing::error!("{error:#}; the tasks concerned will run again at the next start");
        }
        inboxes.requests.close();
        while let Ok(envelope) = inboxes.requests.try_recv() {
            self.take_envelope(envelope);
        }
        self.carry_out();
        drop(inboxes);
        let Self { host, grid, .. } = self;
        let last_words = async {
            if let Some(grid) = grid {
                grid.network.flush().await;
            }
        };
        tokio::join!(host.shutdown(), last_words);
    }
}
