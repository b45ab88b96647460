//! Drives engines as the daemon does, on a virtual clock.
//!
//! An experiment acts on the world, and then calls [`World::advance`] to hear what follows. Events of one
//! instant reach a node together, as what has arrived during one turn of the daemon's loop does.

mod disk;
mod gossip;
mod jobs;
mod kademlia;
mod machine;
mod network;
mod processes;
mod traffic;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

pub use disk::{Disk, StoredJob, Write};
pub use jobs::Job;
use kademlia::{Kademlia, Routing};
use machine::Machine;
pub use machine::{Spec, stretch};
pub use network::{Links, SendQueue};
use potluck_engine::barter::{self, Record};
use potluck_engine::discovery::{SearchReport, ServiceRequest};
use potluck_engine::{Engine, FindId, Input, Output};
use potluck_proto::{Hash, JobId, Key, Message, NodeId, Offer, RunId, Time};
pub use processes::Process;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
pub use traffic::{Kind, Traffic};

/// A node's place in its world. Node 7 is called `n7`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node(pub usize);

/// Turns one of an engine's outputs into what a faulty engine would have given.
pub type Bug = Box<dyn FnMut(Output) -> Vec<Output>>;

pub struct World {
    pub rng: ChaCha8Rng,
    pub links: Links,
    /// A commit takes up to this long.
    pub commit_time: Duration,
    /// Whether a crash also loses the last writes that were committed.
    pub disks_lie: bool,
    /// Whether nodes have Kademlia and gossipsub from their start.
    pub has_services: bool,
    /// Whether Kademlia walks the grid. If not, it knows every answer at once and for nothing.
    pub walks: bool,
    /// Picks the messages that the experiment is told of.
    pub watch: fn(&Message) -> bool,
    pub make_key: fn([u8; 32]) -> Key,
    pub bug: Option<Bug>,
    /// A node, and the real time that its engine has taken.
    pub stopwatch: Option<(Node, Duration)>,
    pub traffic: Traffic,
    now: Time,
    machines: Vec<Machine>,
    /// Only ever looked up, so its order does not matter.
    places: HashMap<NodeId, Node>,
    jobs: Vec<Job>,
    kademlia: Kademlia,
    agenda: BTreeMap<Time, Vec<Entry>>,
    notices: VecDeque<(Node, Notice)>,
    trace: u64,
}

/// What an experiment can see a node do.
pub enum Notice {
    Found {
        id: FindId,
        offer: Box<Offer>,
    },
    FindEnded {
        id: FindId,
        report: SearchReport,
    },
    /// A watched message has left, and will arrive then unless it is lost.
    Sent {
        message: Box<Message>,
        arrives: Option<Time>,
    },
    Locating(Hash),
    /// `hops` is the length of the chain of referrals that led to the closest peer.
    Located {
        key: Hash,
        hops: u32,
        messages: u64,
    },
    /// Records are on their way to the disk.
    Writing,
    Committed(Record),
    /// The job is on disk, and its user has been given its id.
    Acknowledged(JobId),
    /// A process has started or been resumed.
    Running(RunId),
    Exited(Box<Process>),
}

struct Entry {
    node: Node,
    /// What was meant for a node does not reach it after a restart.
    life: u32,
    event: Event,
}

enum Event {
    Tick,
    Input(Input),
    Commit { sequence: Option<u64>, writes: Vec<Write> },
    Finish(RunId),
    Routing(Routing),
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: ChaCha8Rng::seed_from_u64(seed),
            links: Links::default(),
            commit_time: Duration::ZERO,
            disks_lie: false,
            has_services: false,
            walks: true,
            watch: |_| false,
            make_key: Key::stand_in,
            bug: None,
            stopwatch: None,
            traffic: Traffic::default(),
            now: Time::ZERO,
            machines: Vec::new(),
            places: HashMap::new(),
            jobs: Vec::new(),
            kademlia: Kademlia::default(),
            agenda: BTreeMap::new(),
            notices: VecDeque::new(),
            trace: 0,
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// A digest of when each event so far took place, and where.
    pub fn trace_hash(&self) -> u64 {
        self.trace
    }

    /// Runs until some node does something notable. With nothing before `until`, it stops there.
    pub fn advance(&mut self, until: Time) -> Option<(Node, Notice)> {
        while self.notices.is_empty() {
            let Some(first) = self.agenda.first_entry().filter(|first| *first.key() <= until) else {
                self.now = self.now.max(until);
                return None;
            };
            let (now, mut entries) = first.remove_entry();
            self.now = now;
            entries.sort_by_key(|entry| entry.node);
            let mut entries = entries.into_iter().peekable();
            while let Some(Entry { node, life, event }) = entries.next() {
                if life == self.machines[node.0].life {
                    self.happen(node, event);
                }
                if entries.peek().is_none_or(|next| next.node != node) {
                    self.drain(node);
                }
            }
        }
        self.notices.pop_front()
    }

    /// The notices so far. No time passes.
    pub fn take_notices(&mut self) -> VecDeque<(Node, Notice)> {
        std::mem::take(&mut self.notices)
    }

    pub fn run_for(&mut self, duration: Duration) {
        let until = self.now + duration;
        while self.advance(until).is_some() {}
    }

    pub fn input(&mut self, node: Node, input: impl Into<Input>) {
        self.happen(node, Event::Input(input.into()));
        self.drain(node);
    }

    fn schedule(&mut self, at: Time, node: Node, event: Event) {
        let entry = Entry { node, life: self.machines[node.0].life, event };
        self.agenda.entry(at).or_insert_with(|| Vec::with_capacity(1)).push(entry);
    }

    fn post(&mut self, delay: Duration, node: Node, input: impl Into<Input>) {
        self.schedule(self.now + delay, node, Event::Input(input.into()));
    }

    fn notify(&mut self, node: Node, notice: Notice) {
        self.notices.push_back((node, notice));
    }

    fn happen(&mut self, node: Node, event: Event) {
        let (now, machine) = (self.now, &mut self.machines[node.0]);
        if let Some(waiting) = &mut machine.frozen {
            return waiting.push(event);
        }
        let moment = (now - Time::ZERO).as_micros() as u64 ^ ((node.0 as u64) << 48);
        self.trace = (self.trace.rotate_left(23) ^ moment).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        match event {
            _ if machine.engine.is_none() => {}
            Event::Tick if machine.tick.take_if(|due| *due <= now).is_none() => {}
            Event::Tick => self.give(node, Input::Tick),
            Event::Input(input) => self.give(node, input),
            Event::Commit { sequence, writes } => self.commit(node, sequence, writes),
            Event::Finish(run) => self.finish(node, run),
            Event::Routing(routing) => self.route(node, routing),
        }
    }

    fn give(&mut self, node: Node, input: impl Into<Input>) {
        let machine = &mut self.machines[node.0];
        let now = machine.clock(self.now);
        machine.has_news = true;
        self.with_engine(node, |engine| engine.handle(now, input));
    }

    fn with_engine<T>(&mut self, node: Node, work: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        let engine = self.machines[node.0].engine.as_mut()?;
        let Some((_, spent)) = self.stopwatch.as_mut().filter(|(timed, _)| *timed == node) else {
            return Some(work(engine));
        };
        let start = Instant::now();
        let result = work(engine);
        *spent += start.elapsed();
        Some(result)
    }

    /// Carries out what the node has decided, and sets its alarm.
    fn drain(&mut self, node: Node) {
        if !self.machines[node.0].has_news {
            return;
        }
        while let Some(output) = self.with_engine(node, Engine::poll_output).flatten() {
            match &mut self.bug {
                Some(bug) => bug(output).into_iter().for_each(|output| self.carry_out(node, output)),
                None => self.carry_out(node, output),
            }
        }
        let machine = &mut self.machines[node.0];
        machine.has_news = false;
        let due = machine.next_deadline().map(|due| due.max(self.now));
        if let Some(due) = due.filter(|due| machine.tick.is_none_or(|tick| *due < tick)) {
            machine.tick = Some(due);
            self.schedule(due, node, Event::Tick);
        }
    }

    fn carry_out(&mut self, node: Node, output: Output) {
        match output {
            Output::Send { to, message } => self.send(node, to, message),
            Output::Reach(address) => self.reach(node, address),
            Output::Found { id, offer } => self.notify(node, Notice::Found { id, offer: offer.into() }),
            Output::FindEnded { id, report } => self.notify(node, Notice::FindEnded { id, report }),
            // Only a node that crashes needs its peer list, and only one whose commits take time ever does.
            Output::Remember(peers) if !self.commit_time.is_zero() => {
                self.machines[node.0].disk.peers = peers
            }
            Output::Service(ServiceRequest::Locate(key)) => self.locate(node, key),
            Output::Service(ServiceRequest::Publish(listing)) => self.publish(node, listing),
            Output::Start { run, launch } => self.launch(node, run, launch),
            Output::Steer { run, wish } => self.steer(node, run, wish),
            Output::Fetch { errand, .. } => {
                self.post(self.links.latency * 2, node, barter::Input::Fetched { errand, result: Ok(()) });
            }
            Output::Append { sequence, records } => {
                self.write(node, Some(sequence), records.into_iter().map(Write::Record).collect());
            }
            // Every node can dial every other, and gossip needs no leave to spread.
            _ => {}
        }
    }
}
