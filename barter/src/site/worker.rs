//! The worker's end of a site. It obeys one peer, and takes no part in search or barter.

use std::collections::{BTreeMap, VecDeque};

use potluck_proto::checkpoint::{CheckpointMessage, Saved};
use potluck_proto::message::SiteMessage;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::{
    Amounts, AttemptId, Blob, Ending, Listing, Message, NodeId, Outcome, RunId, Time, limits,
};

use crate::seller::SiteCpus;
use crate::timing::{HEARTBEAT, MISSED_BEATS};
use crate::{FetchPurpose, Input, Output, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerStanding {
    Joining,
    Joined,
    Refused,
}

/// Takes the same inputs as a peer, and ignores those that are not a worker's business.
pub struct Worker {
    peer: Option<NodeId>,
    standing: WorkerStanding,
    listing: Option<Box<Listing>>,
    paused: bool,
    /// After an eviction, the most CPUs that it lends, and until when.
    held_back: Option<(u32, Time)>,
    runs: BTreeMap<RunId, Run>,
    missed: u32,
    next_heartbeat: Time,
    appends: u64,
    outputs: VecDeque<Output>,
}

struct Run {
    launch: Box<Launch>,
    wish: Wish,
    stage: Stage,
    /// Rosters that did not list it. The first may be older than its start.
    absences: u32,
    /// The latest copy of its checkpoint.
    saved: Option<Saved>,
    /// This machine's owner has ended it.
    is_evicted: bool,
}

enum Stage {
    Fetching,
    /// It has its inputs, and waits for room.
    Ready,
    Started,
    Suspended,
    Ended(Box<Outcome>),
}

/// A peer has given a silent worker's runs to others by now.
const ORPHANED_AFTER_BEATS: u32 = 2 * MISSED_BEATS;

impl Worker {
    pub fn new(now: Time, paused: bool) -> Self {
        Self {
            peer: None,
            standing: WorkerStanding::Joining,
            listing: None,
            paused,
            held_back: None,
            runs: BTreeMap::new(),
            missed: 0,
            next_heartbeat: now,
            appends: 0,
            outputs: VecDeque::new(),
        }
    }

    /// The site's address has been dialled, and this node answered.
    pub fn serve(&mut self, peer: NodeId) {
        self.peer = Some(peer);
        self.heartbeat();
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        match input {
            Input::Message { from, message: Message::Site(message) } if Some(from) == self.peer => {
                self.take(from, message);
            }
            Input::Lost(peer) if Some(peer) == self.peer => self.standing = WorkerStanding::Joining,
            Input::Machine(listing) => self.listing = Some(listing),
            Input::Pause(paused) => {
                (self.paused, self.appends) = (paused, self.appends + 1);
                self.outputs.push_back(Output::Append {
                    sequence: self.appends,
                    records: vec![Record::Paused(paused)],
                });
                self.heartbeat();
            }
            Input::Fetched { errand: FetchPurpose::WorkerInputs(run), result } => self.start(run, result),
            Input::Exited { run, outcome } => self.end(run, outcome),
            Input::Saved { run, blob } => {
                self.runs.entry(run).and_modify(|run| run.saved = Some(Saved::after(run.saved, blob)));
                self.offer_copy(run);
            }
            Input::Drain { .. } => {
                let saving = self.runs.iter().filter(|(_, run)| run.has_checkpoints()).map(|(id, _)| *id);
                saving.collect::<Vec<_>>().into_iter().for_each(|run| self.steer(run, Wish::Stop));
            }
            Input::EvictRun(run) => self.evict(now, |id, _| id == run),
            Input::EvictMember(member) => self.evict(now, |_, run| run.launch.buyer == member),
            Input::CutOff(node) if Some(node) == self.peer => {
                self.standing = WorkerStanding::Joining;
                self.abandon(|_| true);
            }
            _ => {}
        }
        self.held_back.take_if(|(_, until)| *until <= now);
        if self.next_heartbeat <= now {
            self.next_heartbeat = now + HEARTBEAT;
            self.missed += 1;
            if self.missed > ORPHANED_AFTER_BEATS {
                self.standing = WorkerStanding::Joining;
                self.abandon(|_| true);
            }
            self.heartbeat();
        }
        self.run_what_fits();
    }

    /// The peer books the slots, but its word to stop or suspend one run may come later than its word to
    /// start the next, and after a restart it knows nothing of the old runs.
    fn run_what_fits(&mut self) {
        let is_waiting =
            |run: &Run| run.wish == Wish::Run && matches!(run.stage, Stage::Ready | Stage::Suspended);
        for id in self.runs.iter().filter(|(_, run)| is_waiting(run)).map(|(&id, _)| id).collect::<Vec<_>>() {
            let has_room = self.has_room_for(id);
            let Some(run) = self.runs.get_mut(&id).filter(|_| has_room) else { continue };
            self.outputs.push_back(match std::mem::replace(&mut run.stage, Stage::Started) {
                Stage::Ready => Output::Start { run: id, launch: run.launch.clone() },
                _ => Output::Steer { run: id, wish: Wish::Run },
            });
        }
    }

    fn has_room_for(&self, id: RunId) -> bool {
        let (Some(listing), Some(run)) = (&self.listing, self.runs.get(&id)) else { return false };
        let others = || {
            self.runs
                .iter()
                .filter(|(other, _)| **other != id)
                .filter_map(|(_, run)| Some((run, run.holds()?)))
        };
        let is_lent = |run: &Run| Some(run.launch.buyer) != self.peer;
        let (mut free, mut lendable) = (listing.total.clone(), listing.lendable.clone());
        for (other, holds) in others() {
            free.subtract(&holds);
            if is_lent(other) {
                lendable.subtract(&holds);
            }
        }
        let needs = run.launch.needs.less(&run.holds().unwrap_or_default());
        // One that was dealt before a limit was lowered would otherwise wait for ever.
        let fits = |room: &Amounts, limit: &Amounts| room.fits(&needs) > 0 || limit.fits(&needs) == 0;
        fits(&free, &listing.total)
            && (!is_lent(run) || fits(&lendable, &listing.lendable))
            && !others().any(|(other, _)| other.units().any(|unit| run.units().any(|ours| ours == unit)))
    }

    /// The peer deals the slots, so it is told first that the freed ones are not to be had.
    fn evict(&mut self, now: Time, is_meant: impl Fn(RunId, &Run) -> bool) {
        let meant = self.runs.iter().filter(|(id, run)| run.launch.guest && is_meant(**id, run));
        for id in Vec::from_iter(meant.map(|(id, _)| *id)) {
            self.runs.entry(id).and_modify(|run| run.is_evicted = true);
            self.steer(id, Wish::Stop);
            self.held_back = Some((self.cpus().lent, now + limits::EVICTION_PAUSE));
        }
        self.heartbeat();
    }

    fn heartbeat(&mut self) {
        let Some(mut listing) = self.listing.clone() else { return };
        if let Some((cpus, _)) = self.held_back {
            listing.lendable.cpus = listing.lendable.cpus.min(cpus);
        }
        self.send(SiteMessage::Heartbeat {
            listing,
            paused: self.paused,
            runs: self.runs.keys().copied().collect(),
        });
    }

    fn take(&mut self, peer: NodeId, message: SiteMessage) {
        match message {
            SiteMessage::Roster(roster) => self.follow(roster.into_iter().collect()),
            SiteMessage::Refused => {
                (self.standing, self.missed) = (WorkerStanding::Refused, 0);
                self.abandon(|_| true);
            }
            SiteMessage::Start { run, mut launch } if !self.runs.contains_key(&run) => {
                let (attempt, blobs) = (launch.attempt, launch.task.blobs().collect::<Vec<_>>());
                launch.at_home = false;
                self.runs.insert(
                    run,
                    Run {
                        launch,
                        wish: Wish::Run,
                        stage: Stage::Fetching,
                        absences: 0,
                        saved: None,
                        is_evicted: false,
                    },
                );
                if blobs.is_empty() {
                    self.start(run, Ok(()));
                } else {
                    self.outputs.push_back(Output::Fetch {
                        errand: FetchPurpose::WorkerInputs(run),
                        from: peer,
                        attempt,
                        blobs,
                    });
                }
            }
            SiteMessage::Steer { run, wish } => self.steer(run, wish),
            SiteMessage::Collected(run) => {
                self.runs.retain(|&id, known| id != run || !matches!(known.stage, Stage::Ended(_)));
            }
            _ => {}
        }
    }

    fn follow(&mut self, roster: BTreeMap<RunId, Wish>) {
        (self.standing, self.missed) = (WorkerStanding::Joined, 0);
        self.runs.iter_mut().for_each(|(id, run)| run.absences += u32::from(!roster.contains_key(id)));
        self.abandon(|run| run.absences > 1);
        for (run, wish) in roster {
            match self.runs.get(&run).map(|known| &known.stage) {
                Some(Stage::Ended(outcome)) => {
                    self.send(SiteMessage::Exited { run, outcome: outcome.clone() })
                }
                _ => {
                    self.steer(run, wish);
                    self.offer_copy(run);
                }
            }
        }
    }

    fn offer_copy(&mut self, run: RunId) {
        if let Some((to, copy)) = self.peer.zip(self.runs.get(&run).and_then(|run| run.saved)) {
            let message = Message::Checkpoint(CheckpointMessage::OfRun { run, copy });
            self.outputs.push_back(Output::Send { to, message });
        }
    }

    fn abandon(&mut self, is_unwanted: impl Fn(&Run) -> bool) {
        let unwanted = self.runs.iter().filter(|(_, run)| is_unwanted(run));
        for id in unwanted.map(|(&id, _)| id).collect::<Vec<_>>() {
            // A run is remembered while it has a process, or a repeat of its start would make a second.
            if matches!(self.runs[&id].stage, Stage::Started | Stage::Suspended) {
                self.steer(id, Wish::Stop);
            } else {
                self.runs.remove(&id);
            }
        }
    }

    fn start(&mut self, id: RunId, fetched: Result<(), String>) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| matches!(run.stage, Stage::Fetching)) else {
            return;
        };
        if let Err(cause) = fetched {
            let ending = Ending::HostFault(format!("its inputs did not reach the worker: {cause}"));
            return self.end(id, Box::new(Outcome::bare(ending)));
        }
        run.stage = Stage::Ready;
    }

    fn steer(&mut self, id: RunId, wish: Wish) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.wish != wish && run.wish != Wish::Stop)
        else {
            return;
        };
        run.wish = wish;
        match (&run.stage, wish) {
            (Stage::Started, Wish::Suspend) => {
                run.stage = Stage::Suspended;
                self.outputs.push_back(Output::Steer { run: id, wish });
            }
            (Stage::Started | Stage::Suspended, Wish::Stop) => {
                self.outputs.push_back(Output::Steer { run: id, wish })
            }
            (Stage::Fetching | Stage::Ready, Wish::Stop) => {
                self.end(id, Box::new(Outcome::bare(Ending::Stopped)))
            }
            _ => {}
        }
    }

    fn end(&mut self, id: RunId, mut outcome: Box<Outcome>) {
        if let Some(run) = self.runs.get_mut(&id) {
            if run.is_evicted && outcome.ending == Ending::Stopped {
                outcome.ending = Ending::made_room_for_owner();
            }
            run.stage = Stage::Ended(outcome.clone());
            self.send(SiteMessage::Exited { run: id, outcome });
        }
    }

    fn send(&mut self, message: SiteMessage) {
        self.outputs.extend(self.peer.map(|to| Output::Send { to, message: Message::Site(message) }));
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn next_deadline(&self) -> Time {
        self.next_heartbeat
    }

    pub fn peer(&self) -> Option<NodeId> {
        self.peer
    }

    pub fn standing(&self) -> WorkerStanding {
        self.standing
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// No task runs, and the peer has collected every result.
    pub fn is_drained(&self) -> bool {
        self.runs.values().all(|run| run.wish != Wish::Run) && !self.has_checkpoints_to_save()
    }

    pub fn has_checkpoints_to_save(&self) -> bool {
        self.standing == WorkerStanding::Joined && self.runs.values().any(Run::has_checkpoints)
    }

    pub fn cpus(&self) -> SiteCpus {
        let active =
            self.runs.values().filter(|run| run.wish == Wish::Run && !matches!(run.stage, Stage::Ended(_)));
        let cpus = |guest| {
            active.clone().filter(|run| run.launch.guest == guest).map(|run| run.launch.needs.cpus).sum()
        };
        let total = self.listing.as_ref().map_or(0, |listing| listing.total.cpus);
        SiteCpus { total, own: cpus(false), lent: cpus(true) }
    }

    /// The blobs of a result that `peer` may fetch.
    pub fn blobs_for(&self, peer: NodeId, attempt: AttemptId) -> Vec<Blob> {
        let runs = self.runs.values().filter(|run| Some(peer) == self.peer && run.launch.attempt == attempt);
        runs.flat_map(Run::result_blobs).collect()
    }

    pub fn blobs_in_use(&self) -> Vec<Blob> {
        self.runs.values().flat_map(|run| run.launch.task.blobs().chain(run.result_blobs())).collect()
    }
}

impl Run {
    fn has_checkpoints(&self) -> bool {
        self.launch.task.checkpointing().is_some()
    }

    /// Nothing unless it has a process that is to go on.
    fn holds(&self) -> Option<Amounts> {
        let needs = (self.wish != Wish::Stop).then(|| self.launch.needs.clone());
        match self.stage {
            Stage::Started => needs,
            Stage::Suspended => needs.map(|needs| Amounts { cpus: 0, ..needs }),
            _ => None,
        }
    }

    fn units(&self) -> impl Iterator<Item = (&String, &u32)> {
        self.launch.units.iter().flat_map(|(name, units)| units.iter().map(move |unit| (name, unit)))
    }

    fn result_blobs(&self) -> Vec<Blob> {
        match &self.stage {
            Stage::Ended(outcome) => outcome.blobs().collect(),
            _ => Vec::from_iter(self.saved.map(|copy| copy.blob)),
        }
    }
}
