//! Sends a job's node what its hosts want of a shared project, by the same rules as a node of this machine would apply.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bstr::BString;
use potluck_project::{Snapshot, Source};
use potluck_proto::via::Want;
use potluck_proto::{Content, codec, limits};

use crate::connection::{Connection, WHOLE};
use crate::error::{Error, Result};
use crate::notice::Notice;

const BATCH_BYTES: usize = 4 << 20;
/// A running task that has wanted nothing for this long has loaded its software.
const SETTLED_AFTER: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);

struct Supplying {
    connection: Connection,
    source: Source,
    snapshot: Arc<Snapshot>,
    /// What nobody has asked for yet, and the files that it is of.
    ahead: VecDeque<Want>,
    begun: HashSet<BString>,
    room_ahead: u64,
    last_wanted: Instant,
}

/// What the node has of a job's shared project, once [`Job::hand_over`](crate::Job::hand_over) has returned.
#[derive(Debug)]
#[non_exhaustive]
pub struct HandedOver {
    /// The project's files that were too large to send ahead.
    pub left_here: Vec<PathBuf>,
}

impl Supplying {
    /// Nothing unless the job is on another node, and in a shared project.
    fn of(connection: &Connection) -> Result<Option<Self>> {
        let Some(via) = &connection.pool.via else { return Ok(None) };
        let Some(sharing) = via.known(connection.job)?.recipe.sharing().cloned() else { return Ok(None) };
        let mut bytes = Vec::new();
        sharing
            .blobs
            .iter()
            .take(1)
            .try_for_each(|blob| connection.download(&Content::Stored(*blob), WHOLE, &mut bytes))?;
        let snapshot: Arc<Snapshot> =
            Arc::new(codec::decode(&bytes).map_err(|error| Error::Refused(error.to_string()))?);
        let source = Source::new(sharing, snapshot.clone(), "/dev/null".into(), [0; 32]);
        let (connection, ahead, begun) = (connection.clone(), VecDeque::new(), HashSet::new());
        Ok(Some(Self {
            connection,
            source,
            snapshot,
            ahead,
            begun,
            room_ahead: limits::SENT_AHEAD_BYTES,
            last_wanted: Instant::now(),
        }))
    }

    /// Returns false if there is no room for it.
    fn send_ahead(&mut self, path: &BString, size: u64, but: Option<u64>) -> bool {
        let Some(room) = self.room_ahead.checked_sub(size) else { return false };
        if self.begun.insert(path.clone()) {
            self.room_ahead = room;
            let chunks = (0..size.div_ceil(limits::CHUNK_BYTES)).filter(|index| Some(*index) != but);
            self.ahead.extend(chunks.map(|index| Want::Chunk(path.clone(), index)));
        }
        true
    }

    fn step(&mut self) -> Result<()> {
        if self.source.sharing().has_ended() {
            self.connection.ask(|client, job| client.cancel(job))?;
            return Err(Error::Refused(format!(
                "the project is no longer shared, so job {} was cancelled",
                self.connection.job
            )));
        }
        let wanted = self.connection.ask(|client, job| client.wanted(job, self.ahead.is_empty()))?;
        let is_idle = wanted.is_empty();
        if !is_idle {
            self.last_wanted = Instant::now();
        }
        let (mut supplies, mut bytes, mut wanted) = (Vec::new(), 0, wanted.into_iter());
        while bytes < BATCH_BYTES
            && let Some(want) = if is_idle { self.ahead.pop_front() } else { wanted.next() }
        {
            // Another task may take another path through the same library.
            if let Want::Chunk(path, index) = &want
                && let Some(size) = self.source.live_size(path)
            {
                self.send_ahead(path, size, Some(*index));
                self.ahead.retain(|other| is_idle || *other != want);
            }
            let supply = self.source.supply(&want);
            bytes += supply.len();
            supplies.push((want, supply.into()));
        }
        if supplies.is_empty() {
            Ok(())
        } else {
            self.connection.ask(|client, job| client.supply(job, supplies.clone()))
        }
    }
}

pub fn hand_over(connection: &Connection) -> Result<Option<HandedOver>> {
    let Some(mut supplying) = Supplying::of(connection)? else { return Ok(None) };
    let mut large = supplying.snapshot.live_files();
    large.retain(|(size, path)| !supplying.send_ahead(path, *size, None));
    supplying.room_ahead = limits::SENT_AHEAD_BYTES;
    let ended_before = connection.ask(|client, job| client.job(job))?.tasks.succeeded;
    loop {
        connection.pool.check_interrupt()?;
        supplying.step()?;
        let job = connection.ask(|client, job| client.job(job))?;
        if job.tasks.running == 0 {
            supplying.last_wanted = Instant::now();
        }
        let has_shown =
            job.tasks.succeeded > ended_before || supplying.last_wanted.elapsed() >= SETTLED_AFTER;
        if job.state.has_ended() || has_shown && supplying.ahead.is_empty() {
            let left_here =
                large.iter().map(|(_, path)| potluck_proto::place::as_path(path).into()).collect();
            return Ok(Some(HandedOver { left_here }));
        }
    }
}

/// Supplies from a thread of its own, until it is dropped.
pub struct Supplier(Arc<AtomicBool>);

impl Supplier {
    pub fn start(connection: &Connection) -> Option<Self> {
        connection.pool.via.as_ref()?.known(connection.job).ok()?.recipe.sharing()?;
        let (is_dropped, connection) = (Arc::new(AtomicBool::new(false)), connection.clone());
        let supplier = Self(is_dropped.clone());
        thread::spawn(move || {
            let mut supplying = None;
            while !is_dropped.load(Ordering::Relaxed) {
                let stepped = match &mut supplying {
                    Some(supplying) => Supplying::step(supplying),
                    None => Supplying::of(&connection).map(|begun| supplying = begun),
                };
                match stepped {
                    Err(Error::Refused(cause)) => {
                        return connection.pool.callbacks.notify(Notice::Template(cause));
                    }
                    Err(_) => thread::sleep(PAUSE_AFTER_FAULT),
                    Ok(()) => {}
                }
            }
        });
        Some(supplier)
    }
}

impl Drop for Supplier {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
