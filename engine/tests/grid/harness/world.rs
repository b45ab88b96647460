//! The event loop, and the ways to disturb a node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use potluck_engine::barter::{self, NewJob, Origin, Record};
use potluck_engine::{Engine, Input, Output, Peer, Worker};
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::*;
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Disk, Job, Node, Spec, Submitted, Tasks, exit, seconds};

const COMMIT: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(3600);

/// The chances that a message is lost, repeated or held up.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    pub repeat: f64,
    pub delay: f64,
}

/// Sees each message on its way, and may change it or, by returning false, drop it.
type Tap = Box<dyn FnMut(Node, Node, &mut Message) -> bool>;

pub struct Grid {
    pub now: Time,
    pub latency: Duration,
    pub faults: Faults,
    pub rng: ChaCha8Rng,
    /// Every start of a task: its job, its number and the machine.
    pub starts: Vec<(JobId, TaskNumber, Node)>,
    pub tap: Option<Tap>,
    machines: Vec<Machine>,
    jobs: Vec<Job>,
    events: BTreeMap<(Time, u64), (Node, Event)>,
    issued: u64,
}

struct Machine {
    spec: Spec,
    key: Key,
    engine: Option<Engine>,
    life: u64,
    frozen: Option<Vec<Event>>,
    disk: Disk,
    links: BTreeSet<Node>,
    processes: BTreeMap<RunId, Process>,
    tick: Option<Time>,
}

pub struct Process {
    pub launch: Box<Launch>,
    pub suspended: bool,
    outcome: Outcome,
    length: Duration,
    ran: Duration,
    since: Time,
}

enum Event {
    Input(Input),
    Message(Node, Message),
    Commit { life: u64, sequence: u64, records: Vec<Record> },
    Check(RunId),
}

impl Grid {
    pub fn new(seed: u64) -> Self {
        let (faults, starts, tap, machines, jobs, events) = Default::default();
        let (now, rng) = (Time::ZERO + PATIENCE, ChaCha8Rng::seed_from_u64(seed));
        Self {
            now,
            latency: Duration::from_millis(1),
            faults,
            rng,
            starts,
            tap,
            machines,
            jobs,
            events,
            issued: 0,
        }
    }

    pub(super) fn add(&mut self, spec: Spec) -> Node {
        let (key, (frozen, disk, links, processes)) = (Key::from_seed(self.rng.random()), Default::default());
        self.machines.push(Machine {
            spec,
            key,
            engine: None,
            life: 0,
            frozen,
            disk,
            links,
            processes,
            tick: None,
        });
        let node = Node(self.machines.len() - 1);
        self.start(node);
        node
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> + use<> {
        (0..self.machines.len()).map(Node)
    }

    pub fn key(&self, node: Node) -> &Key {
        &self.machines[node.0].key
    }

    pub fn id(&self, node: Node) -> NodeId {
        self.key(node).id()
    }

    pub fn engine(&self, node: Node) -> Option<&Engine> {
        self.machines[node.0].engine.as_ref()
    }

    pub fn disk(&self, node: Node) -> &Disk {
        &self.machines[node.0].disk
    }

    pub(super) fn job(&self, id: JobId) -> &Job {
        &self.jobs[id.0 as usize]
    }

    pub(super) fn spec_mut(&mut self, node: Node) -> &mut Spec {
        &mut self.machines[node.0].spec
    }

    pub fn processes(&self, node: Node) -> Vec<&Process> {
        self.machines[node.0].processes.values().collect()
    }

    /// How many of the job's tasks are using the node's processors.
    pub fn running(&self, node: Node, job: Submitted) -> usize {
        self.processes(node)
            .iter()
            .filter(|process| process.launch.attempt.job == job.id && !process.suspended)
            .count()
    }

    fn card(&self, node: Node) -> Card {
        Card {
            id: self.id(node),
            name: self.machines[node.0].spec.listing.name.clone(),
            addresses: vec![node.0.to_string()],
        }
    }

    pub fn start(&mut self, node: Node) {
        let (card, seed, now) = (self.card(node), self.rng.next_u64(), self.now);
        let Machine { spec, key, disk, engine, .. } = &mut self.machines[node.0];
        let accounts = disk.accounts.values().cloned().collect();
        let origin = Origin { book: 1, accounts, paused: disk.paused, networked: true, transient: false };
        let peer =
            || Peer::new(now, key.clone(), card, spec.settings.clone(), origin, disk.peers.clone(), seed);
        *engine = Some(match spec.site {
            Some(site) => Engine::Worker(Box::new(Worker::new(now, site.0.to_string(), disk.paused))),
            None => Engine::Peer(Box::new(peer())),
        });
        let open: Vec<JobId> =
            disk.jobs.iter().filter(|(_, job)| job.end.is_none()).map(|(&id, _)| id).collect();
        let listing = Box::new(spec.listing.clone());
        self.input(node, barter::Input::Machine(listing));
        open.into_iter().for_each(|id| self.take_up(node, id));
    }

    pub fn submit(&mut self, node: Node, job: Job) -> Submitted {
        let id = JobId(self.jobs.len() as u64);
        self.jobs.push(job);
        self.machines[node.0].disk.jobs.entry(id).or_default();
        self.take_up(node, id);
        Submitted { node, id }
    }

    fn take_up(&mut self, node: Node, id: JobId) {
        let (job, past) = (self.job(id), self.disk(node).job(id).past());
        let job =
            NewJob { id, user: job.user, terms: job.terms.clone(), bag: Arc::new(Tasks(job.count)), past };
        self.input(node, barter::Input::Submit(Box::new(job)));
    }

    /// Its tasks die with it, its uncommitted records are lost, and its connections close.
    pub fn kill(&mut self, node: Node) {
        let machine = &mut self.machines[node.0];
        (machine.engine, machine.frozen, machine.tick) = (None, None, None);
        machine.life += 1;
        machine.processes.clear();
        for other in std::mem::take(&mut machine.links) {
            self.machines[other.0].links.remove(&node);
            self.after(self.latency, other, Event::Input(Input::Lost(self.id(node))));
        }
    }

    /// Its tasks run on, and nobody is told.
    pub fn freeze(&mut self, node: Node) {
        self.machines[node.0].frozen.get_or_insert_default();
    }

    pub fn thaw(&mut self, node: Node) {
        let events = self.machines[node.0].frozen.take().unwrap_or_default();
        events.into_iter().for_each(|event| self.happen(node, event));
    }

    pub fn input(&mut self, node: Node, input: impl Into<Input>) {
        self.happen(node, Event::Input(input.into()));
    }

    pub fn inject(&mut self, from: Node, to: Node, message: Message) {
        self.happen(to, Event::Message(from, message));
    }

    pub fn run_for(&mut self, time: f64) {
        let end = self.now + seconds(time);
        while self.events.first_key_value().is_some_and(|((at, _), _)| *at <= end) {
            self.step();
        }
        self.now = end;
    }

    /// Returns the seconds that it took.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) -> f64 {
        let start = self.now;
        while !condition(self) {
            assert!(self.now - start < PATIENCE && !self.events.is_empty(), "gave up waiting for {what}");
            self.step();
        }
        (self.now - start).as_secs_f64()
    }

    fn step(&mut self) {
        let ((at, _), (node, event)) = self.events.pop_first().unwrap();
        self.now = at;
        self.happen(node, event);
    }

    fn after(&mut self, delay: Duration, node: Node, event: Event) {
        self.issued += 1;
        self.events.insert((self.now + delay, self.issued), (node, event));
    }

    fn happen(&mut self, node: Node, event: Event) {
        let (now, machine) = (self.now, &mut self.machines[node.0]);
        if let Some(waiting) = &mut machine.frozen {
            return waiting.push(event);
        }
        let input = match event {
            _ if machine.engine.is_none() => return,
            Event::Input(Input::Tick) if machine.tick.take_if(|due| *due <= now).is_none() => return,
            Event::Input(input) => input,
            Event::Message(from, message) => Input::Message { from: self.id(from), message },
            Event::Commit { life, .. } if life != machine.life => return,
            Event::Commit { sequence, records, .. } => {
                records.into_iter().for_each(|record| machine.disk.commit(record));
                barter::Input::Durable(sequence).into()
            }
            Event::Check(run) => {
                let is_done = |process: &Process| {
                    !process.suspended && process.ran + (now - process.since) >= process.length
                };
                let Some((_, process)) =
                    machine.processes.extract_if(run..=run, |_, process| is_done(process)).next()
                else {
                    return;
                };
                exited(run, process.outcome, process.length)
            }
        };
        self.machines[node.0].engine.as_mut().unwrap().handle(now, input);
        while let Some(output) = self.machines[node.0].engine.as_mut().unwrap().poll_output() {
            self.carry_out(node, output);
        }
        let machine = &mut self.machines[node.0];
        if machine.spec.site.is_none() {
            let active = machine.processes.values().filter(|process| !process.suspended);
            let cpus: u32 = active.map(|process| process.launch.needs.cpus).sum();
            let memory: u64 = machine.processes.values().map(|process| process.launch.needs.memory).sum();
            assert!(
                cpus <= machine.spec.listing.total.cpus && memory <= machine.spec.listing.total.memory,
                "oversubscribed"
            );
        }
        if let Some(due) = machine
            .engine
            .as_ref()
            .unwrap()
            .next_deadline()
            .filter(|due| machine.tick.is_none_or(|tick| *due < tick))
        {
            machine.tick = Some(due.max(now));
            self.after(due - now, node, Event::Input(Input::Tick));
        }
    }

    fn carry_out(&mut self, node: Node, output: Output) {
        match output {
            Output::Send { to, message } => {
                let to = self.nodes().find(|&other| self.id(other) == to).unwrap();
                self.send(node, to, message);
            }
            Output::Reach(address) => {
                let other = Node(address.parse().unwrap());
                let input = match self.connect(node, other) {
                    true => Input::Reached { address, peer: self.id(other) },
                    false => Input::Unreached { address },
                };
                self.after(self.latency * 2, node, Event::Input(input));
            }
            Output::Remember(peers) => self.machines[node.0].disk.peers = peers,
            Output::Start { run, launch } => self.launch(node, run, launch),
            Output::Steer { run, wish } => self.steer(node, run, wish),
            Output::Fetch { errand, .. } => {
                self.after(
                    self.latency * 2,
                    node,
                    Event::Input(barter::Input::Fetched { errand, result: Ok(()) }.into()),
                );
            }
            Output::Append { sequence, records } => {
                self.after(
                    COMMIT,
                    node,
                    Event::Commit { life: self.machines[node.0].life, sequence, records },
                );
            }
            Output::Probed { .. } => {}
            Output::Learn(_) | Output::Found { .. } | Output::FindEnded { .. } | Output::Service(_) => {}
        }
    }

    fn connect(&mut self, from: Node, to: Node) -> bool {
        let is_up = self.engine(to).is_some();
        if is_up && from != to && self.machines[from.0].links.insert(to) {
            self.machines[to.0].links.insert(from);
            self.after(Duration::ZERO, from, Event::Input(Input::Connected(self.card(to))));
            self.after(Duration::ZERO, to, Event::Input(Input::Connected(self.card(from))));
        }
        is_up
    }

    fn send(&mut self, from: Node, to: Node, mut message: Message) {
        if !self.connect(from, to) {
            return self.after(self.latency * 2, from, Event::Input(Input::Lost(self.id(to))));
        }
        if self.tap.as_mut().is_some_and(|tap| !tap(from, to, &mut message))
            || self.rng.random_bool(self.faults.loss)
        {
            return;
        }
        for _ in 0..=u8::from(self.rng.random_bool(self.faults.repeat)) {
            let held_up =
                if self.rng.random_bool(self.faults.delay) { self.rng.random_range(0.0..3.0) } else { 0.0 };
            self.after(self.latency + seconds(held_up), to, Event::Message(from, message.clone()));
        }
    }

    fn launch(&mut self, node: Node, run: RunId, launch: Box<Launch>) {
        let AttemptId { job, task, .. } = launch.attempt;
        let (length, outcome) = (self.job(job).script)(&self.machines[node.0].spec.listing.name, task);
        self.starts.push((job, task, node));
        let process =
            Process { launch, suspended: false, outcome, length, ran: Duration::ZERO, since: self.now };
        self.machines[node.0].processes.insert(run, process);
        self.after(length + Duration::from_micros(1), node, Event::Check(run));
    }

    fn steer(&mut self, node: Node, run: RunId, wish: Wish) {
        let (now, processes) = (self.now, &mut self.machines[node.0].processes);
        let Some(process) = processes.get_mut(&run) else { return };
        if !process.suspended {
            process.ran += now - process.since;
        }
        (process.since, process.suspended) = (now, wish == Wish::Suspend);
        let (ran, left) = (process.ran, process.length.saturating_sub(process.ran));
        if wish == Wish::Stop {
            processes.remove(&run);
            let outcome = Outcome { ending: Ending::Stopped, ..exit(0) };
            self.after(Duration::ZERO, node, Event::Input(exited(run, outcome, ran)));
        } else {
            self.after(left + Duration::from_micros(1), node, Event::Check(run));
        }
    }
}

/// A script may claim a usage of its own.
fn exited(run: RunId, mut outcome: Outcome, ran: Duration) -> Input {
    outcome.usage.wall = outcome.usage.wall.max(ran);
    barter::Input::Exited { run, outcome: Box::new(outcome) }.into()
}
