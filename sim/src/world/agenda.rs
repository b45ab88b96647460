//! The virtual clock, the events to come, and the notices that the experiment has yet to read.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use potluck_engine::Input;
use potluck_engine::jobs::Load;
use potluck_proto::{RunId, Time};

use super::disk::Write;
use super::files::Fetch;
use super::kademlia::Routing;
use super::loader::ForJobs;
use super::node::Node;
use super::notice::Notice;

pub(super) enum Event {
    Tick,
    Input(Input),
    Commit {
        sequence: Option<u64>,
        writes: Vec<Write>,
    },
    Finish(RunId),
    /// It is time for a copy of the run's checkpoint.
    Copy(RunId),
    Fetch(Box<Fetch>),
    Routing(Routing),
    /// Its list of members may have changed, or be due to be sent.
    List,
    Load(Load),
    Jobs(Box<ForJobs>),
    /// An answer to a user, which has waited for the disk.
    Answer(Box<Notice>),
}

pub(super) struct Entry {
    pub node: Node,
    pub event: Event,
    life: u32,
}

#[derive(Default)]
pub(super) struct Agenda {
    pub notices: VecDeque<(Node, Notice)>,
    now: Time,
    entries: BTreeMap<Time, Vec<Entry>>,
    /// How often each node has crashed.
    lives: Vec<u32>,
    trace: u64,
}

impl Agenda {
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn add_node(&mut self) {
        self.lives.push(0);
    }

    /// What was meant for the node will not reach it after its restart.
    pub fn drop_events_of(&mut self, node: Node) {
        self.lives[node.0] += 1;
    }

    pub fn schedule(&mut self, at: Time, node: Node, event: Event) {
        let entry = Entry { node, event, life: self.lives[node.0] };
        self.entries.entry(at).or_insert_with(|| Vec::with_capacity(1)).push(entry);
    }

    pub fn post(&mut self, delay: Duration, node: Node, input: impl Into<Input>) {
        self.schedule(self.now + delay, node, Event::Input(input.into()));
    }

    pub fn notify(&mut self, node: Node, notice: Notice) {
        self.notices.push_back((node, notice));
    }

    /// Moves the clock to the next instant that has events, and returns them by node. With none before
    /// `until`, it stops there.
    pub fn next_instant(&mut self, until: Time) -> Option<Vec<Entry>> {
        let Some(first) = self.entries.first_entry().filter(|first| *first.key() <= until) else {
            self.now = self.now.max(until);
            return None;
        };
        let (now, mut entries) = first.remove_entry();
        self.now = now;
        entries.retain(|entry| entry.life == self.lives[entry.node.0]);
        entries.sort_by_key(|entry| entry.node);
        Some(entries)
    }

    /// Adds an event that takes place now to the trace.
    pub fn trace(&mut self, node: Node) {
        let moment = (self.now - Time::ZERO).as_micros() as u64 ^ ((node.0 as u64) << 48);
        self.trace = (self.trace.rotate_left(23) ^ moment).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    pub fn trace_hash(&self) -> u64 {
        self.trace
    }
}
