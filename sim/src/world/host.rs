//! What the daemon's host does for one node: it runs its processes and fetches their files.

use std::time::Duration;

use potluck_engine::barter::Input;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::{RunId, limits};
use rand_chacha::ChaCha8Rng;

use super::agenda::{Agenda, Event};
use super::files::{self, Fetch, Peers, Read, Stores};
use super::jobs::Submissions;
use super::machine::Machine;
use super::network::Endpoints;
use super::node::Node;
use super::notice::Notice;
use super::processes::Process;

/// Its methods return what the node's engine must hear at once.
pub(super) struct Host<'a> {
    pub node: Node,
    pub machines: &'a mut [Machine],
    pub endpoints: &'a Endpoints,
    pub agenda: &'a mut Agenda,
    pub stores: &'a mut Stores,
    pub submissions: &'a mut Submissions,
    pub rng: &'a mut ChaCha8Rng,
}

impl Host<'_> {
    pub fn fetch(&mut self, fetch: Box<Fetch>) -> Option<Input> {
        let (now, peers) = (self.agenda.now(), Peers { machines: self.machines, endpoints: self.endpoints });
        let Some(result) = self.stores.try_fetch(self.node, &fetch, &peers, now) else {
            self.after(files::RETRY, Event::Fetch(fetch));
            return None;
        };
        Some(Input::Fetched { errand: fetch.purpose, result })
    }

    pub fn launch(&mut self, run: RunId, launch: Box<Launch>) {
        let (attempt, spec) = (launch.attempt, &self.machines[self.node.0].spec);
        let (course, speed) = (self.submissions.course(attempt, &spec.listing.name, self.rng), spec.speed);
        if let Some(terms) = launch.task.checkpointing() {
            self.after(terms.period, Event::Copy(run));
        }
        self.machines[self.node.0].processes.insert(run, Process::new(self.agenda.now(), launch, course));
        self.set_pace(run, speed);
        self.agenda.notify(self.node, Notice::Started(attempt));
        self.agenda.notify(self.node, Notice::Running(run));
    }

    /// A real launcher waits to see whether its task is short.
    pub fn line_up(&mut self, after: RunId, run: RunId, launch: Box<Launch>) {
        let soon = self.agenda.now() + limits::LINE_UP_WAIT;
        match self.process(after).filter(|process| process.is_due(soon)) {
            Some(process) => process.next = Some((run, launch)),
            None => self.agenda.post(limits::LINE_UP_WAIT, self.node, Input::NextDeclined { after }),
        }
    }

    pub fn set_pace(&mut self, run: RunId, pace: f64) {
        if self.process(run).is_some_and(|process| process.pace != pace) {
            self.alter(run, |process| process.pace = pace);
        }
    }

    pub fn steer(&mut self, run: RunId, wish: Wish) {
        if self.process(run).and_then(|process| process.next.take()).is_some() {
            self.agenda.post(Duration::ZERO, self.node, Input::NextDeclined { after: run });
        }
        self.alter(run, |process| match wish {
            Wish::Stop => process.stop(),
            _ => process.is_suspended = wish == Wish::Suspend,
        });
        match wish {
            Wish::Run => self.agenda.notify(self.node, Notice::Running(run)),
            Wish::Suspend => {}
            Wish::Stop if self.process(run).is_some_and(|process| process.is_saving()) => {}
            Wish::Stop => {
                if let Some(exited) = self.exit(run) {
                    self.agenda.post(Duration::ZERO, self.node, exited);
                }
            }
        }
    }

    pub fn copy_checkpoint(&mut self, run: RunId) -> Option<Input> {
        let (now, process) = (self.agenda.now(), self.process(run)?);
        process.catch_up(now);
        let (period, blob) = (process.launch.task.checkpointing()?.period, process.checkpoint()?);
        let is_suspended = process.is_suspended;
        self.after(period, Event::Copy(run));
        (!is_suspended).then(|| {
            self.stores.add(self.node, [blob]);
            Input::Saved { run, blob }
        })
    }

    pub fn finish(&mut self, run: RunId) -> Vec<Input> {
        let now = self.agenda.now();
        let next = self.process(run).filter(|it| it.is_due(now)).and_then(|process| process.next.take());
        let exited = self.exit_if_done(run);
        let started = next.map(|(next, launch)| {
            self.launch(next, launch);
            Input::NextStarted { after: run }
        });
        started.into_iter().chain(exited).collect()
    }

    fn exit_if_done(&mut self, run: RunId) -> Option<Input> {
        let (now, peers) = (self.agenda.now(), Peers { machines: self.machines, endpoints: self.endpoints });
        let process = self.machines[self.node.0].processes.get(&run).filter(|it| it.is_due(now))?;
        let launch = &process.launch;
        match peers.last_read(self.node, launch, process.overdue(now)) {
            None => {}
            Some(Read::Answered) => {
                let buyer = self.endpoints.find(launch.buyer).expect("the buyer is a simulated node");
                self.agenda.notify(self.node, Notice::Read { buyer, job: launch.attempt.job });
            }
            Some(Read::Waiting) => {
                self.after(files::RETRY, Event::Finish(run));
                return None;
            }
            Some(Read::GivenUp(ending)) => self.process(run)?.ending = ending,
        }
        self.exit(run)
    }

    fn process(&mut self, run: RunId) -> Option<&mut Process> {
        self.machines[self.node.0].processes.get_mut(&run)
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.agenda.schedule(self.agenda.now() + delay, self.node, event);
    }

    fn alter(&mut self, run: RunId, change: impl FnOnce(&mut Process)) {
        let now = self.agenda.now();
        if let Some(due) = self.process(run).and_then(|process| process.alter(now, change)) {
            self.agenda.schedule(due, self.node, Event::Finish(run));
        }
    }

    fn exit(&mut self, run: RunId) -> Option<Input> {
        let mut process = self.machines[self.node.0].processes.remove(&run)?;
        let outcome = process.exit(self.agenda.now());
        self.stores.add(self.node, outcome.blobs());
        self.agenda.notify(self.node, Notice::Exited(process.into()));
        Some(Input::Exited { run, outcome })
    }
}
