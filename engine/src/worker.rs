//! A worker: it dials its site's address until the peer there takes it, and again if it loses touch.

use potluck_barter::timing::HEARTBEAT;
use potluck_barter::{self as barter, WorkerStanding};
use potluck_proto::Time;

use crate::{Input, Output};

pub struct Worker {
    address: String,
    site: barter::Worker,
    now: Time,
    /// Nothing while a dial is under way.
    next_dial: Option<Time>,
}

impl Worker {
    pub fn new(now: Time, address: String, paused: bool) -> Self {
        Self { address, site: barter::Worker::new(now, paused), now, next_dial: Some(now) }
    }

    pub fn site(&self) -> &barter::Worker {
        &self.site
    }

    pub(crate) fn handle(&mut self, now: Time, input: Input) {
        self.now = now;
        let input = match input {
            Input::Reached { peer, .. } => {
                self.next_dial = Some(now + HEARTBEAT);
                return self.site.serve(peer);
            }
            Input::Unreached { .. } => return self.next_dial = Some(now + HEARTBEAT / 2),
            Input::Message { from, message } => barter::Input::Message { from, message },
            Input::Lost(peer) => barter::Input::Lost(peer),
            Input::Barter(input) => input,
            _ => barter::Input::Tick,
        };
        self.site.handle(now, input);
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        if self.dial_due().is_some_and(|due| due <= self.now) {
            self.next_dial = None;
            return Some(Output::Reach(self.address.clone()));
        }
        std::iter::from_fn(|| self.site.poll_output()).find_map(|output| output.try_into().ok())
    }

    pub(crate) fn next_deadline(&self) -> Time {
        self.dial_due().map_or(self.site.next_deadline(), |due| due.min(self.site.next_deadline()))
    }

    fn dial_due(&self) -> Option<Time> {
        self.next_dial.filter(|_| self.site.standing() == WorkerStanding::Joining)
    }
}
