//! Fetches chunks, each once however many tasks want it: from the buyer, or from a host that the buyer names.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use flate2::read::DeflateDecoder;
use parking_lot::{Condvar, Mutex};
use potluck_proto::NodeId;
use potluck_proto::message::view::{Answer, Ask, Chunk, chunk_hash};
use potluck_proto::v1::Freeze;

use crate::cache::{Bytes, ChunkCache, ChunkId};
use crate::upstream::{Buyer, Fault, Patience};

const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// Another host is only a shortcut.
const HOLDER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Wanted {
    pub id: ChunkId,
    pub path: BString,
    pub length: usize,
}

pub struct Chunks {
    pub buyer: Buyer,
    pub cache: Arc<ChunkCache>,
    /// A node's own files are on its disk already.
    keeps: bool,
    on_their_way: Mutex<HashSet<ChunkId>>,
    arrived: Condvar,
    /// Hosts that have failed to answer.
    useless: Mutex<HashSet<NodeId>>,
}

/// Chunks that one thread is to fetch.
pub struct Claim {
    chunks: Arc<Chunks>,
    wanted: Vec<Wanted>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut on_their_way = self.chunks.on_their_way.lock();
        self.wanted.iter().for_each(|wanted| _ = on_their_way.remove(&wanted.id));
        self.chunks.arrived.notify_all();
    }
}

type Fetched = Result<Bytes, Fault>;

impl Claim {
    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// One for each chunk.
    pub fn fetch(&self, patience: &Patience) -> Result<Vec<Fetched>, Fault> {
        let Self { chunks, wanted } = self;
        let (mut fetched, mut referred) = (BTreeMap::new(), Vec::new());
        for (at, answer) in chunks.ask_buyer(wanted.iter(), false, patience)?.into_iter().enumerate() {
            match answer {
                Chunk::Elsewhere { .. } => referred.push((at, answer)),
                // At once, since the host that is to lend the others may itself be waiting for this one.
                _ => _ = fetched.insert(at, chunks.accept(&wanted[at], answer)),
            }
        }
        for (at, chunk) in chunks.borrow(wanted, referred, patience) {
            fetched.insert(at, chunks.accept(&wanted[at], chunk));
        }
        let lacking = Vec::from_iter((0..wanted.len()).filter(|at| !fetched.contains_key(at)));
        if !lacking.is_empty() {
            let insisted = chunks.ask_buyer(lacking.iter().map(|at| &wanted[*at]), true, patience)?;
            let accept = |(at, chunk)| (at, chunks.accept(&wanted[at], chunk));
            fetched.extend(lacking.into_iter().zip(insisted).map(accept));
        }
        Ok(fetched.into_values().collect())
    }
}

impl Chunks {
    pub fn new(buyer: Buyer, cache: Arc<ChunkCache>, keeps: bool) -> Self {
        let (on_their_way, arrived, useless) = Default::default();
        Self { buyer, cache, keeps, on_their_way, arrived, useless }
    }

    /// Those of `wanted` that are neither here nor on their way.
    pub fn claim(self: &Arc<Self>, mut wanted: Vec<Wanted>) -> Claim {
        wanted.retain(|wanted| !self.cache.has(wanted.id));
        let mut on_their_way = self.on_their_way.lock();
        wanted.retain(|wanted| on_their_way.insert(wanted.id));
        Claim { chunks: self.clone(), wanted }
    }

    pub fn is_here_or_coming(&self, id: ChunkId) -> bool {
        self.on_their_way.lock().contains(&id) || self.cache.has(id)
    }

    /// Returns once it is here, or nobody is fetching it.
    pub fn wait_for(&self, id: ChunkId, patience: &Patience) -> Option<Bytes> {
        let mut on_their_way = self.on_their_way.lock();
        while on_their_way.contains(&id) && !self.cache.is_in_memory(id) && !patience.is_over() {
            self.arrived.wait_for(&mut on_their_way, LOOK_PERIOD);
        }
        drop(on_their_way);
        self.cache.get(id)
    }

    /// If it must be fetched, those that `with_it` gives come in the same request.
    pub fn get(
        self: &Arc<Self>,
        wanted: &Wanted,
        with_it: impl FnOnce() -> Vec<Wanted>,
        patience: &Patience,
    ) -> Fetched {
        loop {
            if let Some(bytes) =
                self.wait_for(wanted.id, patience).filter(|bytes| bytes.len() == wanted.length)
            {
                return Ok(bytes);
            } else if self.on_their_way.lock().insert(wanted.id) {
                break;
            } else if patience.is_over() {
                return Err(Fault::Host("the submitter's node did not send the project's files".into()));
            }
        }
        let mut claim = self.claim(with_it());
        claim.wanted.insert(0, wanted.clone());
        claim.fetch(patience)?.swap_remove(0)
    }

    fn ask_buyer<'a>(
        &self,
        wanted: impl Iterator<Item = &'a Wanted>,
        insist: bool,
        patience: &Patience,
    ) -> Result<Vec<Chunk>, Fault> {
        let chunks: Vec<_> = wanted.map(|wanted| (wanted.path.clone(), wanted.id.index)).collect();
        let count = chunks.len();
        match self.buyer.ask(&Ask::Read { chunks, insist }, patience)? {
            Answer::Chunks(chunks) if chunks.len() == count => Ok(chunks),
            _ => Err(Fault::nonsense()),
        }
    }

    fn accept(&self, wanted: &Wanted, chunk: Chunk) -> Fetched {
        let bytes = self.cache.remember(wanted.id, unpack(chunk, wanted.length)?);
        // A waiter that has just looked is asleep once the lock is free.
        drop(self.on_their_way.lock());
        self.arrived.notify_all();
        if self.keeps {
            self.cache.keep(wanted.id, &bytes);
        }
        Ok(bytes)
    }

    /// Follows referrals, each with its place in `wanted`. Returns those whose holders sent the right bytes.
    fn borrow(
        &self,
        wanted: &[Wanted],
        referred: Vec<(usize, Chunk)>,
        patience: &Patience,
    ) -> Vec<(usize, Chunk)> {
        let (mut by_holder, mut borrowed) = (BTreeMap::new(), Vec::new());
        for (at, answer) in referred {
            if let Chunk::Elsewhere { holder, addresses, pass, hash } = answer
                && let Ok(holder) = NodeId::thaw(holder)
                && !self.useless.lock().contains(&holder)
            {
                by_holder.entry(holder).or_insert_with(|| (addresses, pass, Vec::new())).2.push((at, hash));
            }
        }
        for (holder, (addresses, pass, places)) in by_holder {
            let chunks =
                places.iter().map(|(at, _)| (wanted[*at].id.version, wanted[*at].id.index)).collect();
            let ask = Ask::Borrow { chunks, pass };
            let Ok(Answer::Chunks(lent)) =
                self.buyer.upstream.ask(Some((holder, addresses)), ask, &patience.at_most(HOLDER_PATIENCE))
            else {
                self.useless.lock().insert(holder);
                continue;
            };
            for ((at, hash), chunk) in places.into_iter().zip(lent) {
                let bytes = unpack(chunk, wanted[at].length).ok().filter(|bytes| chunk_hash(bytes) == hash);
                borrowed.extend(bytes.map(|bytes| (at, Chunk::Plain(bytes.into()))));
            }
        }
        borrowed
    }
}

fn unpack(chunk: Chunk, length: usize) -> Result<Vec<u8>, Fault> {
    let bytes = match chunk {
        Chunk::Plain(bytes) => bytes.into(),
        Chunk::Deflated(deflated) => {
            let mut bytes = Vec::with_capacity(length + 1);
            DeflateDecoder::new(&deflated[..])
                .take(length as u64 + 1)
                .read_to_end(&mut bytes)
                .map_err(|_| Fault::nonsense())?;
            bytes
        }
        Chunk::Unreadable(cause) => return Err(Fault::Task(cause)),
        Chunk::Elsewhere { .. } | Chunk::OfOutput(_) => return Err(Fault::nonsense()),
    };
    if bytes.len() == length { Ok(bytes) } else { Err(Fault::nonsense()) }
}
