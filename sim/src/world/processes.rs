//! The launcher's stand-in: a process is an amount of work that is done at some pace.

use std::time::Duration;

use potluck_engine::barter;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::{Ending, Outcome, RunId, Time, Usage};

use super::{Event, Node, Notice, World};
use crate::chance::{happens, up_to};

pub struct Process {
    pub launch: Box<Launch>,
    pub is_suspended: bool,
    /// Time spent suspended is left out.
    pub ran: Duration,
    pub ending: Ending,
    work_left: Duration,
    pace: f64,
    since: Time,
    due: Option<Time>,
}

impl Process {
    fn catch_up(&mut self, now: Time) {
        let passed = self.due.map_or(now, |due| due.min(now)) - self.since;
        if !self.is_suspended {
            self.ran += passed;
            self.work_left = self.work_left.saturating_sub(passed.mul_f64(self.pace));
        }
        self.since = now;
    }
}

impl World {
    pub fn processes(&self, node: Node) -> impl Iterator<Item = (RunId, &Process)> {
        self.machines[node.0].processes.iter().map(|(run, process)| (*run, process))
    }

    /// Sets the seconds of work that a process does in a second.
    pub fn set_pace(&mut self, node: Node, run: RunId, pace: f64) {
        if self.machines[node.0].processes.get(&run).is_some_and(|process| process.pace != pace) {
            self.alter(node, run, |process| process.pace = pace);
        }
    }

    fn alter(&mut self, node: Node, run: RunId, change: impl FnOnce(&mut Process)) {
        let Some(process) = self.machines[node.0].processes.get_mut(&run) else { return };
        process.catch_up(self.now);
        change(process);
        let is_moving = !process.is_suspended && process.pace > 0.0;
        process.due = is_moving.then(|| self.now + process.work_left.div_f64(process.pace));
        if let Some(due) = process.due {
            self.schedule(due, node, Event::Finish(run));
        }
    }

    pub(super) fn launch(&mut self, node: Node, run: RunId, launch: Box<Launch>) {
        let job = &self.jobs[launch.attempt.job.0 as usize];
        let fails = happens(&mut self.rng, job.failure_rate);
        let process = Process {
            launch,
            is_suspended: false,
            ran: Duration::ZERO,
            ending: Ending::Exited(fails.into()),
            work_left: if fails { up_to(&mut self.rng, job.work) } else { job.work },
            pace: 0.0,
            since: self.now,
            due: None,
        };
        self.machines[node.0].processes.insert(run, process);
        self.set_pace(node, run, self.spec(node).speed);
        self.notify(node, Notice::Running(run));
    }

    pub(super) fn steer(&mut self, node: Node, run: RunId, wish: Wish) {
        self.alter(node, run, |process| match wish {
            Wish::Stop => process.ending = Ending::Stopped,
            _ => process.is_suspended = wish == Wish::Suspend,
        });
        match wish {
            Wish::Run => self.notify(node, Notice::Running(run)),
            Wish::Suspend => {}
            Wish::Stop => {
                self.exit(node, run).into_iter().for_each(|exited| self.post(Duration::ZERO, node, exited))
            }
        }
    }

    pub(super) fn finish(&mut self, node: Node, run: RunId) {
        let due = self.machines[node.0].processes.get(&run).and_then(|process| process.due);
        if due.is_some_and(|due| due <= self.now)
            && let Some(exited) = self.exit(node, run)
        {
            self.give(node, exited);
        }
    }

    fn exit(&mut self, node: Node, run: RunId) -> Option<barter::Input> {
        let mut process = self.machines[node.0].processes.remove(&run)?;
        process.catch_up(self.now);
        let Launch { attempt, needs, .. } = &*process.launch;
        let cpu = process.ran.mul_f64(self.job(attempt.job).busy) * needs.cpus;
        let usage = Usage { wall: process.ran, cpu, ..Usage::default() };
        let outcome = Box::new(Outcome { usage, ..Outcome::bare(process.ending.clone()) });
        self.notify(node, Notice::Exited(process.into()));
        Some(barter::Input::Exited { run, outcome })
    }
}
