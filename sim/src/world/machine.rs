//! A simulated machine: its own clock and alarm, its program, its disk and its processes.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_engine::barter::Origin;
use potluck_engine::discovery::Discovery;
use potluck_engine::{Engine, Peer, Worker};
use potluck_proto::{Card, Key, RunId, Time};

use super::agenda::Event;
use super::disk::Disk;
use super::processes::Process;
use super::program::Program;
use super::spec::Spec;

pub(super) struct Machine {
    pub spec: Spec,
    pub key: Key,
    /// Nothing while the machine is down.
    pub program: Option<Program>,
    /// What has happened to it since it froze.
    pub frozen: Option<Vec<Event>>,
    /// Its program has had input since it was last drained.
    pub has_news: bool,
    pub disk: Disk,
    /// When the last write that it has begun will be on disk.
    pub committed_at: Time,
    pub processes: BTreeMap<RunId, Process>,
    alarm: Option<Time>,
}

impl Machine {
    pub fn new(spec: Spec, key: Key, disk: Disk) -> Self {
        Self {
            spec,
            key,
            program: None,
            frozen: None,
            has_news: false,
            disk,
            committed_at: Time::ZERO,
            processes: BTreeMap::new(),
            alarm: None,
        }
    }

    pub fn start_engine(&mut self, now: Time, card: Card, seed: u64) {
        let (now, Self { spec, key, disk, .. }) = (self.clock(now), &*self);
        let engine = match spec.site {
            Some(site) => Engine::Worker(Worker::new(now, site.address(), disk.paused).into()),
            None => {
                let accounts = disk.accounts.values().cloned().collect();
                let origin =
                    Origin { book: 1, accounts, paused: disk.paused, networked: true, ..Origin::default() };
                let (settings, peers) = (spec.settings.clone(), disk.peers.clone());
                Engine::Peer(Peer::new(now, key.clone(), card, settings, origin, peers, seed).into())
            }
        };
        self.program = Some(Program::Engine(engine));
    }

    pub fn start_discovery(&mut self, now: Time, card: Card, seed: u64) {
        let (settings, peers) = (self.spec.settings.discovery.clone(), self.disk.peers.clone());
        let discovery = Discovery::new(self.clock(now), self.key.clone(), card, settings, seed, peers);
        self.program = Some(Program::Discovery(discovery.into()));
    }

    pub fn crash(&mut self) {
        (self.program, self.frozen, self.alarm) = (None, None, None);
        self.processes.clear();
    }

    /// What its own clock shows at the world's `now`.
    pub fn clock(&self, now: Time) -> Time {
        scaled(now, self.spec.clock_rate)
    }

    /// Returns the world's time of the program's next deadline, if that is before the alarm that is set.
    pub fn bring_alarm_forward(&mut self, now: Time) -> Option<Time> {
        let deadline = self.program.as_ref()?.next_deadline()?;
        let rounding = Duration::from_micros(if self.spec.clock_rate == 1.0 { 0 } else { 3 });
        let due = now.max(scaled(deadline, 1.0 / self.spec.clock_rate) + rounding);
        self.alarm.is_none_or(|alarm| due < alarm).then(|| *self.alarm.insert(due))
    }

    /// Clears the alarm if it is due, and says whether it was.
    pub fn take_alarm(&mut self, now: Time) -> bool {
        self.alarm.take_if(|due| *due <= now).is_some()
    }
}

fn scaled(time: Time, factor: f64) -> Time {
    if factor == 1.0 { time } else { Time::ZERO + (time - Time::ZERO).mul_f64(factor) }
}
