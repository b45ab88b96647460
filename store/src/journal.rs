//! Commits the engine's records on a thread of its own, many at a time, so that no task waits for
//! the disk and the disk is not synced for each task.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::{Condvar, Mutex};
use potluck_control::lending::GuestView;
use potluck_engine::barter::Record;
use potluck_engine::discovery::Remembered;
use potluck_engine::jobs::{Change, Date};
use potluck_proto::{Ending, Hash, NodeId};

use crate::clock::Clock;
use crate::commit::{Commit, blobs_of};
use crate::database::{Fact, Store};
use crate::{guests, passing};

/// The least time between two commits, unless somebody waits for the second.
const GROUP_COMMIT: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);

enum Entry {
    Append { sequence: u64, changes: Vec<Change>, clock: Clock, date: Date },
    Peers(Vec<Remembered>),
    Guest(GuestView),
    HeldNames(Vec<(String, NodeId)>),
    Hurry,
    Flush(Sender<Result<(), String>>),
}

#[derive(Clone)]
pub struct Journal {
    entries: Sender<Entry>,
    thread: Thread,
    state: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    commits: u64,
    /// Results that no machine could produce, which a damaged input would explain.
    host_faults: u64,
    /// Why commits fail at present.
    fault: Option<String>,
    /// The files that the records of a failed commit name.
    uncommitted_blobs: HashSet<Hash>,
}

impl Journal {
    /// `on_durable` gets the sequence number of the latest append that is on disk.
    pub fn start(store: Arc<Store>, on_durable: impl Fn(u64) + Send + 'static) -> std::io::Result<Self> {
        let (entries, inbox) = mpsc::channel();
        let state = Arc::<(Mutex<State>, Condvar)>::default();
        let shared = state.clone();
        let work = move || commit_all(&store, &inbox, &shared, on_durable);
        let thread = thread::Builder::new().name("journal".into()).spawn(work)?.thread().clone();
        Ok(Self { entries, thread, state })
    }

    /// `date` is when the engine made the changes.
    pub fn append(&self, sequence: u64, changes: Vec<Change>, clock: Clock, date: Date) {
        self.send(Entry::Append { sequence, changes, clock, date });
    }

    /// Commits what has been appended without waiting for more.
    pub fn hurry(&self) {
        self.send(Entry::Hurry);
    }

    pub fn remember(&self, peers: Vec<Remembered>) {
        self.send(Entry::Peers(peers));
    }

    /// It replaces an earlier record of the same guest.
    pub fn record_guest(&self, guest: GuestView) {
        self.send(Entry::Guest(guest));
    }

    pub fn hold_names(&self, names: Vec<(String, NodeId)>) {
        self.send(Entry::HeldNames(names));
    }

    /// Blocks until all that was appended is on disk, or a commit fails.
    pub fn flush(&self) -> Result<()> {
        let (done, result) = mpsc::channel();
        self.send(Entry::Flush(done));
        result.recv()?.map_err(|fault| anyhow!(fault))
    }

    fn send(&self, entry: Entry) {
        let is_awaited = entry.is_awaited();
        // The thread ends only after the last sender has gone.
        let _ = self.entries.send(entry);
        if is_awaited {
            self.thread.unpark();
        }
    }

    pub fn commits(&self) -> u64 {
        self.state.0.lock().commits
    }

    /// Blocks until there have been more than `commits`. Returns false if `deadline` comes first.
    pub fn wait_past(&self, commits: u64, deadline: Instant) -> bool {
        let (state, changed) = &*self.state;
        !changed.wait_while_until(&mut state.lock(), |state| state.commits <= commits, deadline).timed_out()
    }

    pub fn uncommitted_blobs(&self) -> HashSet<Hash> {
        self.state.0.lock().uncommitted_blobs.clone()
    }

    pub fn host_faults(&self) -> u64 {
        self.state.0.lock().host_faults
    }

    pub fn fault(&self) -> Option<String> {
        self.state.0.lock().fault.clone()
    }
}

impl Entry {
    fn changes(&self) -> &[Change] {
        if let Self::Append { changes, .. } = self { changes } else { &[] }
    }

    fn is_awaited(&self) -> bool {
        matches!(self, Self::Hurry | Self::Flush(_))
            || self.changes().iter().any(|change| matches!(change, Change::Record(Record::JobEnded { .. })))
    }
}

fn commit_all(
    store: &Store,
    inbox: &Receiver<Entry>,
    state: &(Mutex<State>, Condvar),
    on_durable: impl Fn(u64),
) {
    let (mut batch, mut earliest) = (Vec::<Entry>::new(), Instant::now());
    loop {
        if batch.is_empty() {
            let Ok(first) = inbox.recv() else { return };
            batch.push(first);
        }
        batch.extend(inbox.try_iter());
        // Blocking on the channel instead would wake this thread for every task.
        while !batch.iter().any(Entry::is_awaited) && Instant::now() < earliest {
            thread::park_timeout(earliest.saturating_duration_since(Instant::now()));
            batch.extend(inbox.try_iter());
        }
        state.0.lock().host_faults +=
            batch.iter().flat_map(Entry::changes).filter(is_host_fault).count() as u64;
        let result = commit(store, &batch).map_err(|error| format!("{error:#}"));
        earliest = Instant::now() + GROUP_COMMIT;
        if result.is_ok() {
            let sequence = |entry: &Entry| {
                if let Entry::Append { sequence, .. } = entry { Some(*sequence) } else { None }
            };
            batch.iter().filter_map(sequence).next_back().into_iter().for_each(&on_durable);
        }
        let mut shared = state.0.lock();
        if let Err(fault) = &result
            && shared.fault.is_none()
        {
            tracing::error!("{fault}; nothing is lost, and the node will keep trying");
        }
        (shared.commits, shared.fault) = (shared.commits + 1, result.clone().err());
        shared.uncommitted_blobs = if result.is_ok() { HashSet::new() } else { blobs_in(&batch).collect() };
        drop(shared);
        state.1.notify_all();
        batch.retain(|entry| match entry {
            Entry::Flush(done) => {
                let _ = done.send(result.clone());
                false
            }
            _ => result.is_err(),
        });
        if result.is_err() {
            thread::sleep(RETRY);
        }
    }
}

fn is_host_fault(change: &&Change) -> bool {
    matches!(change, Change::Record(Record::Result(result)) if matches!(result.outcome.ending, Ending::HostFault(_)))
}

fn blobs_in(batch: &[Entry]) -> impl Iterator<Item = Hash> {
    batch.iter().flat_map(Entry::changes).flat_map(blobs_of)
}

fn commit(store: &Store, batch: &[Entry]) -> Result<()> {
    let mut lasting = Vec::new();
    for change in batch.iter().flat_map(Entry::changes) {
        let passing = passing::blobs_of(store, change)?;
        lasting.extend(blobs_of(change).into_iter().filter(|hash| !passing.contains(hash)));
    }
    store.sync_blobs(&lasting)?;
    store.write(|db| {
        let mut commit = Commit::new(db);
        for entry in batch {
            match entry {
                Entry::Append { changes, clock, date, .. } => {
                    changes.iter().try_for_each(|change| commit.write(change, clock, *date))?;
                }
                Entry::Peers(peers) => Fact::Peers.set(db, peers)?,
                Entry::HeldNames(names) => Fact::HeldNames.set(db, names)?,
                Entry::Guest(_) | Entry::Hurry | Entry::Flush(_) => {}
            }
        }
        guests::save(
            db,
            batch.iter().filter_map(|it| if let Entry::Guest(guest) = it { Some(guest) } else { None }),
        )?;
        commit.finish()
    })
}
