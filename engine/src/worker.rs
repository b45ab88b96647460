//! A worker: it dials its site's address until the peer there takes it, and again if it loses touch.

use potluck_barter::timing::HEARTBEAT;
use potluck_barter::{self as barter, WorkerStanding};
use potluck_jobs::{self as jobs, ForDriver};
use potluck_proto::Time;

use crate::interface::{Input, Output};
use crate::job_layer::JobLayer;

pub struct Worker {
    address: String,
    site: barter::Worker,
    now: Time,
    /// Nothing while a dial is under way.
    next_dial: Option<Time>,
    /// Jobs from a time when the node was a peer. They can be looked at and ended, but do not run.
    pub(crate) layer: JobLayer,
}

impl Worker {
    pub fn new(now: Time, address: String, paused: bool) -> Self {
        Self {
            address,
            site: barter::Worker::new(now, paused),
            now,
            next_dial: Some(now),
            layer: JobLayer::default(),
        }
    }

    pub fn site(&self) -> &barter::Worker {
        &self.site
    }

    pub(crate) fn handle(&mut self, now: Time, input: Input) {
        self.now = now;
        self.layer.tick(now);
        let input = match input {
            Input::Reached { peer, .. } => {
                self.next_dial = Some(now + HEARTBEAT);
                return self.site.serve(peer);
            }
            Input::Unreached { .. } => return self.next_dial = Some(now + HEARTBEAT / 2),
            Input::Message { from, message } => barter::Input::Message { from, message },
            Input::Lost(peer) => barter::Input::Lost(peer),
            Input::Barter(input) => self.layer.pass_in(input),
            _ => barter::Input::Tick,
        };
        self.site.handle(now, input);
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        if self.dial_due().is_some_and(|due| due <= self.now) {
            self.next_dial = None;
            return Some(Output::Reach(self.address.clone()));
        }
        while let Some(output) = self.layer.jobs.poll_output() {
            if let jobs::Output::Driver(write @ ForDriver::Write { .. }) = output {
                return Some(Output::Jobs(write));
            }
        }
        let output =
            std::iter::from_fn(|| self.site.poll_output()).find_map(|output| output.try_into().ok())?;
        Some(self.layer.pass_out(output))
    }

    pub(crate) fn next_deadline(&self) -> Time {
        self.dial_due().map_or(self.site.next_deadline(), |due| due.min(self.site.next_deadline()))
    }

    fn dial_due(&self) -> Option<Time> {
        self.next_dial.filter(|_| self.site.standing() == WorkerStanding::Joining)
    }
}
