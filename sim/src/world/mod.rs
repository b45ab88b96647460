//! Drives engines as the daemon does, on a virtual clock.
//!
//! An experiment acts on the world, and then calls [`World::advance`] to hear what follows. Events of one
//! instant reach a node together, as what has arrived during one turn of the daemon's loop does.
//!
//! The agenda, the network, the services and each machine own their state. This file passes events among them.

mod agenda;
mod buckets;
mod disk;
mod files;
mod host;
mod jobs;
mod kademlia;
mod lists;
mod loader;
mod machine;
mod network;
mod node;
mod notice;
mod processes;
mod program;
mod services;
mod spec;
mod traffic;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use agenda::{Agenda, Entry, Event};
pub use disk::{Disk, JobDetails, StoredJob, Write};
pub use files::FileUse;
use files::{Fetch, Stores};
use host::Host;
use jobs::Submissions;
pub use jobs::{Job, JobOptions, Script};
use lists::Screens;
use loader::{ForJobs, Loader};
use machine::Machine;
use network::{Endpoints, Network};
pub use network::{Links, SendQueue, Tap};
pub use node::Node;
pub use notice::Notice;
use potluck_bag::ExplicitTask;
use potluck_engine::discovery::{Discovery, ServiceEvent, ServiceRequest};
use potluck_engine::jobs::{Added, ForDriver, Jobs, Load, Refusal};
use potluck_engine::{Engine, Input, Output, Settings, barter};
use potluck_members::{self as members, Membership};
use potluck_proto::settings::Role;
use potluck_proto::{
    Blob, Card, Command, Hash, JobId, Key, Listing, Message, NodeId, RunId, TaskNumber, Time,
};
pub use processes::Process;
use program::Program;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
pub use services::KademliaFault;
use services::Services;
pub use spec::{Spec, stretch};
pub use traffic::{Kind, Traffic};

use crate::chance::{happens, up_to};

/// The most committed writes that a lying disk loses in a crash.
const LIES: usize = 30;
/// The time between two nodes' starts.
const STAGGER: Duration = Duration::from_millis(1);
/// From a commit until the engine hears of it. A crash can fall in between.
const CONFIRMATION: Duration = Duration::from_micros(50);

/// Turns one of an engine's outputs into what a faulty engine would have given.
pub type Bug = Box<dyn FnMut(Output) -> Vec<Output>>;

/// Sees all that goes into each node and comes out of it.
pub type Observer = Box<dyn FnMut(Node, Observed<'_>)>;

pub enum Observed<'a> {
    Input(&'a Input),
    Output(&'a Output),
}

pub struct World {
    pub rng: ChaCha8Rng,
    pub links: Links,
    /// A commit takes up to this long, and so does a read.
    pub commit_time: Duration,
    /// The chance that the disk fails to give a job or its tasks.
    pub read_failures: f64,
    /// Whether every commit takes just that long.
    pub commits_are_steady: bool,
    /// Whether a crash also loses the last writes that were committed.
    pub disks_lie: bool,
    /// Whether nodes have Kademlia and gossipsub from their start.
    pub has_services: bool,
    /// Whether Kademlia walks the grid. If not, it knows every answer at once and for nothing.
    pub walks: bool,
    pub kademlia_fault: Option<KademliaFault>,
    /// Whether nodes that start from now on run discovery alone, in place of a whole engine.
    pub discovery_alone: bool,
    /// Picks the messages that the experiment is told of.
    pub watch: fn(&Message) -> bool,
    pub make_key: fn([u8; 32]) -> Key,
    pub bug: Option<Bug>,
    pub tap: Option<Tap>,
    pub observer: Option<Observer>,
    /// A node, and the real time that its engine has taken.
    pub stopwatch: Option<(Node, Duration)>,
    pub traffic: Traffic,
    agenda: Agenda,
    machines: Vec<Machine>,
    endpoints: Endpoints,
    screens: Screens,
    services: Services,
    submissions: Submissions,
    stores: Stores,
}

/// Making a world, and looking at it.
impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: ChaCha8Rng::seed_from_u64(seed),
            links: Links::default(),
            commit_time: Duration::ZERO,
            commits_are_steady: false,
            read_failures: 0.0,
            disks_lie: false,
            has_services: false,
            walks: true,
            kademlia_fault: None,
            discovery_alone: false,
            watch: |_| false,
            make_key: Key::stand_in,
            bug: None,
            tap: None,
            observer: None,
            stopwatch: None,
            traffic: Traffic::default(),
            agenda: Agenda::default(),
            machines: Vec::new(),
            endpoints: Endpoints::default(),
            screens: Screens::default(),
            services: Services::default(),
            submissions: Submissions::default(),
            stores: Stores::default(),
        }
    }

    pub fn now(&self) -> Time {
        self.agenda.now()
    }

    /// A digest of when each event so far took place, and where.
    pub fn trace_hash(&self) -> u64 {
        self.agenda.trace_hash()
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> + Clone + use<> {
        (0..self.machines.len()).map(Node)
    }

    pub fn node(&self, id: NodeId) -> Node {
        self.endpoints.find(id).expect("the id is that of a simulated node")
    }

    pub fn id(&self, node: Node) -> NodeId {
        self.card(node).id
    }

    pub fn card(&self, node: Node) -> &Card {
        &self.endpoints[node].card
    }

    pub fn key(&self, node: Node) -> &Key {
        &self.machines[node.0].key
    }

    pub fn spec(&self, node: Node) -> &Spec {
        &self.machines[node.0].spec
    }

    /// Nothing while the node is down.
    pub fn engine(&self, node: Node) -> Option<&Engine> {
        match self.machines[node.0].program.as_ref()? {
            Program::Engine(engine) => Some(engine),
            Program::Discovery(_) => None,
        }
    }

    /// Nothing for a worker, or while the node is down.
    pub fn discovery(&self, node: Node) -> Option<&Discovery> {
        match self.machines[node.0].program.as_ref()? {
            Program::Engine(engine) => Some(engine.as_peer()?.discovery()),
            Program::Discovery(discovery) => Some(discovery),
        }
    }

    pub fn is_frozen(&self, node: Node) -> bool {
        self.machines[node.0].frozen.is_some()
    }

    pub fn disk(&self, node: Node) -> &Disk {
        &self.machines[node.0].disk
    }

    pub fn processes(&self, node: Node) -> impl Iterator<Item = (RunId, &Process)> {
        self.machines[node.0].processes.iter().map(|(run, process)| (*run, process))
    }

    pub fn has_file(&self, node: Node, blob: Blob) -> bool {
        self.stores.has(node, blob)
    }

    /// How many messages have come to it.
    pub fn received(&self, node: Node) -> u64 {
        self.endpoints[node].received
    }

    pub fn membership(&self, node: Node) -> Option<&Membership> {
        self.endpoints[node].membership.as_deref()
    }

    /// Whether the node has acted on a list that keeps `other` out.
    pub fn has_cut_off(&self, node: Node, other: Node) -> bool {
        self.screens.has_cut_off(node, other)
    }

    pub fn job(&self, id: JobId) -> &Job {
        self.submissions.job(id)
    }
}

/// What an experiment can do to machines.
impl World {
    /// The node is not running yet.
    pub fn add(&mut self, spec: Spec) -> Node {
        self.add_named(&format!("n{}", self.machines.len()), spec)
    }

    pub fn add_named(&mut self, name: &str, mut spec: Spec) -> Node {
        let (node, key) = (Node(self.machines.len()), (self.make_key)(self.rng.random()));
        spec.listing.name = name.into();
        self.agenda.add_node();
        self.endpoints.add(Card { id: key.id(), name: name.into(), addresses: vec![node.address()] });
        self.machines.push(Machine::new(spec, key, Disk::new(self.disks_lie)));
        node
    }

    /// Starts these peers one after another, through two contact nodes, and lets them link up.
    pub fn join(&mut self, specs: impl IntoIterator<Item = Spec>) -> Vec<Node> {
        let peers: Vec<Node> = specs.into_iter().map(|spec| self.add(spec)).collect();
        let mut contact = Spec::new(&self.spec(peers[0]).settings, 0);
        (contact.settings.discovery.role, contact.settings.discovery.contacts) = (Role::Contact, Vec::new());
        let contacts = [self.add(contact.clone()), self.add(contact)];
        contacts.into_iter().for_each(|contact| self.start(contact));
        // Of links that are made at the same instant, a node would keep those to the highest ids.
        let jitter = std::mem::replace(&mut self.links.jitter, self.links.latency);
        for &peer in &peers {
            self.machines[peer.0].spec.settings.discovery.contacts = contacts.map(Node::address).into();
            self.start(peer);
            self.run_for(STAGGER);
        }
        self.run_for(Duration::from_secs(1));
        // The first to come were given few neighbours or none. Any change of settings makes a node ask again.
        for &peer in &peers {
            self.reconfigure(peer, |settings| settings.discovery.contacts.reverse());
            self.run_for(STAGGER);
        }
        self.run_for(Duration::from_secs(3));
        self.links.jitter = jitter;
        peers
    }

    pub fn start(&mut self, node: Node) {
        let (now, card, seed) = (self.now(), self.card(node).clone(), self.rng.random());
        if self.discovery_alone {
            self.machines[node.0].start_discovery(now, card, seed);
        } else {
            self.machines[node.0].start_engine(now, card, seed);
        }
        self.endpoints[node].is_up = true;
        self.describe(node, |_| ());
        if self.has_services && self.spec(node).site.is_none() {
            self.start_services(node);
        }
        for id in self.disk(node).jobs.keys().copied().collect::<Vec<_>>() {
            self.take_up(node, id);
        }
        self.drain(node);
    }

    fn start_services(&mut self, node: Node) {
        let serves = self.spec(node).settings.discovery.role == Role::Peer;
        if serves {
            self.services.admit(&self.endpoints, node);
        }
        self.input(node, Input::Service(ServiceEvent::Started));
        if serves {
            let (mut network, services) = self.network();
            services.introduce(&mut network, node);
        }
    }

    /// Gives running peers Kademlia and gossipsub, with routing tables that have them all.
    pub fn start_all_services(&mut self, peers: &[Node], stagger: Duration) {
        self.services.set_members(&self.endpoints, peers);
        for peer in peers {
            self.input(*peer, Input::Service(ServiceEvent::Started));
            if !stagger.is_zero() {
                self.run_for(stagger);
            }
        }
    }

    /// From now on these peers, and any that start, know only the peers that their own walks have met.
    pub fn keep_routing_tables(&mut self, peers: &[Node]) {
        self.services.keep_tables(&self.endpoints, peers, &mut self.rng);
    }

    /// Its tasks die with it, its uncommitted records are lost, and its connections close.
    pub fn kill(&mut self, node: Node) {
        let machine = &mut self.machines[node.0];
        machine.crash();
        if self.disks_lie {
            machine.disk.lose_last(self.rng.random_range(1..=LIES));
        }
        self.agenda.drop_events_of(node);
        self.screens.crash(node);
        self.network().0.go_down(node);
    }

    /// Restarts the node with the accounts of an earlier time, and has every other node connect to it.
    pub fn restore_ledger(&mut self, node: Node, accounts: BTreeMap<NodeId, barter::Account>) {
        self.kill(node);
        self.machines[node.0].disk.accounts = accounts;
        self.start(node);
        for other in self.nodes().filter(|other| *other != node) {
            self.network().0.connect(other, node);
        }
    }

    /// Its tasks run on, and nobody is told.
    pub fn freeze(&mut self, node: Node) {
        self.machines[node.0].frozen.get_or_insert_default();
    }

    pub fn thaw(&mut self, node: Node) {
        for event in self.machines[node.0].frozen.take().unwrap_or_default() {
            self.happen(node, event);
        }
        self.drain(node);
    }

    /// Nobody is told. A node finds out when what it sends goes unanswered.
    pub fn set_side(&mut self, node: Node, side: u8) {
        self.endpoints[node].side = side;
    }

    /// Sets what the card of a node that has yet to start says. Contacts still name it by [`Node::address`].
    pub fn set_addresses(&mut self, node: Node, addresses: Vec<String>) {
        self.endpoints[node].card.addresses = addresses;
    }

    /// The only way to the node becomes a new address on its card, which it does not know yet itself.
    pub fn put_behind_nat(&mut self, node: Node, relay_address: String) {
        self.endpoints.put_behind_nat(node, relay_address);
    }

    pub fn describe(&mut self, node: Node, change: impl FnOnce(&mut Listing)) {
        let listing = &mut self.machines[node.0].spec.listing;
        change(listing);
        let listing = Box::new(listing.clone());
        self.input(node, barter::Input::Machine(listing));
    }

    pub fn reconfigure(&mut self, node: Node, change: impl FnOnce(&mut Settings)) {
        let settings = &mut self.machines[node.0].spec.settings;
        change(settings);
        let settings = Box::new(settings.clone());
        self.input(node, Input::Reconfigure(settings));
    }

    pub fn input(&mut self, node: Node, input: impl Into<Input>) {
        self.happen(node, Event::Input(input.into()));
        self.drain(node);
    }

    /// Changes the node's list as its owner would. Every node must have had one call before any has a list.
    pub fn edit_membership<T>(&mut self, node: Node, edit: impl FnOnce(&mut Membership, &Key) -> T) -> T {
        let (me, is_running) = (self.id(node), self.engine(node).is_some() && !self.is_frozen(node));
        let membership = self.endpoints[node].membership.get_or_insert_default();
        let outcome = edit(membership, &self.machines[node.0].key);
        if is_running {
            self.screen(node, |screens, network| {
                screens.tell(network, node, members::Input::Authored { me })
            });
            self.drain(node);
        }
        outcome
    }

    /// Acts on a node that runs discovery alone, at its own time, and carries out the outputs left unread.
    pub fn with_discovery<T>(
        &mut self,
        node: Node,
        act: impl FnOnce(&mut Discovery, Time) -> T,
    ) -> Option<T> {
        let machine = &mut self.machines[node.0];
        let now = machine.clock(self.agenda.now());
        let Some(Program::Discovery(discovery)) = &mut machine.program else { return None };
        let result = act(discovery, now);
        machine.has_news = true;
        self.drain(node);
        Some(result)
    }

    /// Sets the seconds of work that a process does in a second.
    pub fn set_pace(&mut self, node: Node, run: RunId, pace: f64) {
        self.host(node).set_pace(run, pace);
    }
}

/// What users can ask of a node.
impl World {
    /// The node takes the job up, and acknowledges it, once it is on disk. Ids count from zero.
    pub fn submit(&mut self, node: Node, job: Job) -> JobId {
        self.submit_with(node, job, JobOptions::default())
    }

    pub fn submit_with(&mut self, node: Node, job: Job, options: JobOptions) -> JobId {
        let id = self.submissions.add(job, options);
        self.write(node, None, vec![Write::Job(id)]);
        self.drain(node);
        id
    }

    /// Submits a job that is on disk without any time passing.
    pub fn submit_at_once(&mut self, node: Node, job: Job, options: JobOptions) -> JobId {
        let id = self.submissions.add(job, options);
        self.machines[node.0].disk.apply(&Write::Job(id));
        let job = self.loader(node).take_up(id);
        self.happen(node, Event::Jobs(job.into()));
        self.drain(node);
        id
    }

    pub fn cancel(&mut self, node: Node, job: JobId) {
        self.happen(node, Event::Jobs(ForJobs::Cancel(job).into()));
        self.drain(node);
    }

    /// Adds one task for each list of tasks to follow, numbered from `first`. Once they are on disk there
    /// is a notice. Nothing comes of it while the node is down or frozen.
    pub fn add_tasks(
        &mut self,
        node: Node,
        job: JobId,
        first: TaskNumber,
        follows: &[Vec<TaskNumber>],
    ) -> Option<Result<Added, Refusal>> {
        let task = ExplicitTask::new(Command::Shell("true".into()));
        let tasks = follows.iter().map(|after| ExplicitTask { after: after.clone(), ..task.clone() });
        let answer = self.with_jobs(node, |jobs| jobs.add(job, first, tasks.collect()))?;
        if matches!(answer, Ok(Added::Taken | Added::Before)) {
            let last = first + follows.len() as u64 - 1;
            self.answer_once_committed(node, Notice::TasksAcknowledged { job, last });
        }
        Some(answer)
    }

    pub fn close(&mut self, node: Node, job: JobId) -> Option<Result<(), Refusal>> {
        let answer = self.with_jobs(node, |jobs| jobs.close(job))?;
        if answer.is_ok() {
            self.answer_once_committed(node, Notice::CloseAcknowledged(job));
        }
        Some(answer)
    }

    /// Makes any other request of the jobs layer, unless the node is down or frozen.
    pub fn with_jobs<T>(&mut self, node: Node, request: impl FnOnce(&mut Jobs) -> T) -> Option<T> {
        if self.is_frozen(node) {
            return None;
        }
        let answer = self.give_jobs(node, request);
        self.drain(node);
        answer
    }

    fn answer_once_committed(&mut self, node: Node, notice: Notice) {
        let at = self.machines[node.0].committed_at.max(self.now()) + CONFIRMATION;
        self.agenda.schedule(at, node, Event::Answer(notice.into()));
    }
}

/// The passing of time.
impl World {
    /// Runs until some node does something notable. With nothing before `until`, it stops there.
    pub fn advance(&mut self, until: Time) -> Option<(Node, Notice)> {
        while self.agenda.notices.is_empty() && self.step(until) {}
        self.agenda.notices.pop_front()
    }

    /// Runs the events of one instant. With none before `until`, it stops there and returns false.
    pub fn step(&mut self, until: Time) -> bool {
        let Some(entries) = self.agenda.next_instant(until) else { return false };
        let mut entries = entries.into_iter().peekable();
        while let Some(Entry { node, event, .. }) = entries.next() {
            self.happen(node, event);
            if entries.peek().is_none_or(|next| next.node != node) {
                self.drain(node);
            }
        }
        true
    }

    /// The notices so far. No time passes.
    pub fn take_notices(&mut self) -> VecDeque<(Node, Notice)> {
        std::mem::take(&mut self.agenda.notices)
    }

    pub fn run_for(&mut self, duration: Duration) {
        let until = self.now() + duration;
        while self.advance(until).is_some() {}
    }

    fn happen(&mut self, node: Node, event: Event) {
        let (now, machine) = (self.agenda.now(), &mut self.machines[node.0]);
        if let Some(waiting) = &mut machine.frozen {
            return waiting.push(event);
        }
        self.agenda.trace(node);
        match event {
            _ if machine.program.is_none() => {}
            Event::Tick if !machine.take_alarm(now) => {}
            Event::Tick => self.give(node, Input::Tick),
            Event::Input(input) if self.endpoints[node].membership.is_none() => self.give(node, input),
            Event::Input(input) => self.screen(node, |screens, network| screens.take(network, node, input)),
            Event::List => {
                self.screen(node, |screens, network| screens.tell(network, node, members::Input::Tick))
            }
            Event::Commit { sequence, writes } => self.commit(node, sequence, writes),
            Event::Finish(run) => self.on_host(node, |host| host.finish(run)),
            Event::Copy(run) => self.on_host(node, |host| host.copy_checkpoint(run)),
            Event::Fetch(fetch) => self.on_host(node, |host| host.fetch(fetch)),
            Event::Routing(routing) => {
                let (mut network, services) = self.network();
                services.route(&mut network, node, routing);
            }
            Event::Load(load) => self.load(node, load),
            Event::Jobs(news) => _ = self.give_jobs(node, |jobs| news.tell(jobs)),
            Event::Answer(notice) => self.agenda.notify(node, *notice),
        }
    }

    fn screen(&mut self, node: Node, pass: impl FnOnce(&mut Screens, &mut Network) -> Vec<Input>) {
        let mut screens = std::mem::take(&mut self.screens);
        let inputs = pass(&mut screens, &mut self.network().0);
        self.screens = screens;
        inputs.into_iter().for_each(|input| self.give(node, input));
    }

    fn give(&mut self, node: Node, input: impl Into<Input>) {
        let (input, machine) = (input.into(), &mut self.machines[node.0]);
        let now = machine.clock(self.agenda.now());
        machine.has_news = true;
        if let Some(observer) = &mut self.observer {
            observer(node, Observed::Input(&input));
        }
        self.with_program(node, |program| program.handle(now, input));
    }

    fn give_jobs<T>(&mut self, node: Node, request: impl FnOnce(&mut Jobs) -> T) -> Option<T> {
        let machine = &mut self.machines[node.0];
        let now = machine.clock(self.agenda.now());
        machine.has_news = true;
        self.with_program(node, |program| program.jobs_mut(now).map(request)).flatten()
    }

    fn with_program<T>(&mut self, node: Node, work: impl FnOnce(&mut Program) -> T) -> Option<T> {
        let program = self.machines[node.0].program.as_mut()?;
        let Some((_, spent)) = self.stopwatch.as_mut().filter(|(timed, _)| *timed == node) else {
            return Some(work(program));
        };
        let start = Instant::now();
        let result = work(program);
        *spent += start.elapsed();
        Some(result)
    }

    /// Carries out what the node has decided, and sets its alarm.
    fn drain(&mut self, node: Node) {
        if !self.machines[node.0].has_news {
            return;
        }
        while let Some(output) = self.with_program(node, Program::poll_output).flatten() {
            if let Some(observer) = &mut self.observer {
                observer(node, Observed::Output(&output));
            }
            match &mut self.bug {
                Some(bug) => bug(output).into_iter().for_each(|output| self.carry_out(node, output)),
                None => self.carry_out(node, output),
            }
        }
        let machine = &mut self.machines[node.0];
        machine.has_news = false;
        if let Some(due) = machine.bring_alarm_forward(self.agenda.now()) {
            self.agenda.schedule(due, node, Event::Tick);
        }
    }
}

/// Carrying out what nodes decide.
impl World {
    fn carry_out(&mut self, node: Node, output: Output) {
        match output {
            Output::Send { to, message } => self.network().0.send(node, to, message),
            Output::Reach(address) => self.network().0.reach(node, address),
            Output::Learn(card) => self.endpoints.learn(node, &card),
            Output::Found { id, offer } => {
                self.agenda.notify(node, Notice::Found { id, offer: offer.into() })
            }
            Output::FindEnded { id, report } => self.agenda.notify(node, Notice::FindEnded { id, report }),
            // Only a node that crashes needs its peer list, and only one whose commits take time ever does.
            Output::Remember(peers) if !self.commit_time.is_zero() => {
                self.machines[node.0].disk.peers = peers
            }
            Output::Service(ServiceRequest::Locate(key)) => self.locate(node, key),
            Output::Service(ServiceRequest::Publish(listing)) => {
                let (mut network, services) = self.network();
                services.publish(&mut network, node, listing);
            }
            Output::Start { run, launch } => self.host(node).launch(run, launch),
            Output::LineUp { after, run, launch } => self.host(node).line_up(after, run, launch),
            Output::Steer { run, wish } => self.host(node).steer(run, wish),
            Output::Fetch { errand, from, attempt, blobs } => {
                let fetch = Fetch { purpose: errand, from, attempt, blobs, began: self.now() };
                let at = self.now() + self.links.latency * 2 + up_to(&mut self.rng, self.links.jitter * 10);
                self.agenda.schedule(at, node, Event::Fetch(fetch.into()));
            }
            Output::Append { sequence, records } => {
                self.write(node, Some(sequence), records.into_iter().map(Write::Record).collect());
            }
            Output::Jobs(ForDriver::Write { sequence, changes }) => {
                self.write(node, Some(sequence), changes.into_iter().map(Write::from).collect());
            }
            Output::Jobs(ForDriver::Load(load)) => self.after_disk_delay(node, Event::Load(load)),
            // Gossip needs no leave to spread, no commit is put off, and no simulated user waits for a probe.
            _ => {}
        }
    }

    fn network(&mut self) -> (Network<'_>, &mut Services) {
        let Self { endpoints, links, traffic, rng, agenda, tap, watch, services, .. } = self;
        (Network { endpoints, links, traffic, rng, agenda, tap, watch: *watch }, services)
    }

    fn locate(&mut self, node: Node, key: Hash) {
        let (fault, walks) = (self.kademlia_fault, self.walks);
        let (mut network, services) = self.network();
        match fault {
            Some(fault) => services.fail_to_locate(&mut network, node, key, fault),
            None if walks => services.start_walk(&mut network, node, key),
            None => services.locate_at_once(&mut network, node, key),
        }
    }

    /// Commits the writes after all earlier ones. `sequence` is the engine's, if they are.
    fn write(&mut self, node: Node, sequence: Option<u64>, writes: Vec<Write>) {
        if self.commit_time.is_zero() {
            return self.commit(node, sequence, writes);
        }
        let delay =
            if self.commits_are_steady { self.commit_time } else { up_to(&mut self.rng, self.commit_time) };
        let committed_at = &mut self.machines[node.0].committed_at;
        *committed_at = (self.agenda.now() + delay).max(*committed_at);
        self.agenda.schedule(*committed_at, node, Event::Commit { sequence, writes });
        self.agenda.notify(node, Notice::Writing);
    }

    fn commit(&mut self, node: Node, sequence: Option<u64>, writes: Vec<Write>) {
        for write in writes {
            self.machines[node.0].disk.apply(&write);
            match write {
                Write::Record(record) => self.agenda.notify(node, Notice::Committed(record)),
                Write::Job(id) => {
                    self.agenda.notify(node, Notice::Acknowledged(id));
                    self.take_up(node, id);
                }
                _ => {}
            }
        }
        match sequence.map(barter::Input::Durable) {
            Some(durable) if self.commit_time.is_zero() => self.give(node, durable),
            Some(durable) => self.agenda.post(CONFIRMATION, node, durable),
            None => {}
        }
    }

    fn take_up(&mut self, node: Node, id: JobId) {
        self.stores.add(node, self.submissions.options(id).files.input(id));
        let job = self.loader(node).take_up(id);
        self.give_jobs(node, |jobs| job.tell(jobs));
    }

    /// The answer takes a while to arrive, so it may be out of date by then.
    fn load(&mut self, node: Node, load: Load) {
        let fails = happens(&mut self.rng, self.read_failures);
        let answer = self.loader(node).answer(load, fails);
        self.after_disk_delay(node, Event::Jobs(answer.into()));
    }

    fn after_disk_delay(&mut self, node: Node, event: Event) {
        let at = self.now() + up_to(&mut self.rng, self.commit_time);
        self.agenda.schedule(at, node, event);
    }

    fn loader(&mut self, node: Node) -> Loader<'_> {
        Loader { disk: &mut self.machines[node.0].disk, submissions: &self.submissions }
    }

    fn host(&mut self, node: Node) -> Host<'_> {
        let Self { machines, endpoints, agenda, stores, submissions, rng, .. } = self;
        Host { node, machines, endpoints, agenda, stores, submissions, rng }
    }

    fn on_host<I: IntoIterator<Item = barter::Input>>(
        &mut self,
        node: Node,
        work: impl FnOnce(&mut Host) -> I,
    ) {
        for input in work(&mut self.host(node)) {
            self.give(node, input);
        }
    }
}
