//! Collects outputs, numbers the writes, and holds back whatever must wait for the disk.

use std::collections::VecDeque;
use std::sync::Arc;

use potluck_bag::ExplicitTask;
use potluck_barter as barter;
use potluck_proto::{JobId, TaskNumber, Time};

use crate::interface::{Change, ForDriver, Load, Output};
use crate::progress::{Date, Progress};

/// What follows once the writes before it are on disk.
pub enum Sequel {
    /// Clients may be told of this progress.
    Show(JobId, Progress),
    /// Added tasks may run. Any sooner, a crash could give their numbers, and so their results, to others.
    Admit { job: JobId, first: TaskNumber, tasks: Vec<Arc<ExplicitTask>> },
    /// The same for tasks up to this number, which must be read.
    Grow { job: JobId, total: u64 },
    /// A read that must see those writes.
    Load(Load),
}

#[derive(Default)]
pub struct Outbox {
    pub now: Time,
    /// The date at `Time::ZERO`.
    pub epoch: Date,
    ready: VecDeque<Output>,
    written: u64,
    durable: u64,
    sequels: VecDeque<(u64, Sequel)>,
}

impl Outbox {
    pub fn date(&self) -> Date {
        let elapsed = (self.now - Time::ZERO).as_micros().try_into().unwrap_or(i64::MAX);
        Date(self.epoch.0.saturating_add(elapsed))
    }

    pub fn tell_market(&mut self, input: barter::Input) {
        self.ready.push_back(Output::Market(input));
    }

    pub fn tell_driver(&mut self, request: ForDriver) {
        self.ready.push_back(Output::Driver(request));
    }

    /// The market's writes and this layer's are numbered together.
    pub fn next_sequence(&mut self) -> u64 {
        self.written += 1;
        self.written
    }

    pub fn write(&mut self, changes: Vec<Change>) {
        let sequence = self.next_sequence();
        self.tell_driver(ForDriver::Write { sequence, changes });
    }

    /// Call this after a write.
    pub fn once_durable(&mut self, sequel: Sequel) {
        self.sequels.push_back((self.written, sequel));
    }

    pub fn load(&mut self, load: Load) {
        if self.durable == self.written {
            return self.tell_driver(ForDriver::Load(load));
        }
        self.once_durable(Sequel::Load(load));
        self.tell_driver(ForDriver::Hurry);
    }

    /// The next sequel of the writes up to `sequence`, which are on disk.
    pub fn next_sequel(&mut self, sequence: u64) -> Option<Sequel> {
        self.durable = self.durable.max(sequence);
        self.sequels.pop_front_if(|(written, _)| *written <= sequence).map(|(_, sequel)| sequel)
    }

    pub fn pop(&mut self) -> Option<Output> {
        self.ready.pop_front()
    }
}
