//! Moves files between nodes, by the hash of their content.
//!
//! The side that wants files opens a stream and writes one request. For each blob, in order, the
//! other side writes one byte that says whether it follows, and then its bytes. Each slice of a large
//! blob is confirmed with one byte back.

mod claims;
mod download;
mod fetch;
mod parcel;
mod per_peer;
mod serve;
mod spread;
#[cfg(test)]
mod tests;
mod window;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use potluck_proto::{AttemptId, Blob, Hash, Key, NodeId, limits};
use potluck_resources::blobs::BlobStore;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::connections::Network;
use claims::Claims;
use parcel::Parcels;
use per_peer::PerPeer;
use spread::{Pass, Spread};
use window::Window;

#[derive(Serialize, Deserialize)]
struct Request {
    attempt: AttemptId,
    /// Each blob, and how much of it has already arrived.
    wanted: Vec<(Blob, u64)>,
    /// The holders that were named for the first blob, and failed.
    tried: Vec<NodeId>,
    /// Shown to a holder, which knows nothing of the attempt.
    pass: Option<Pass>,
}

const FOLLOWS: u8 = 0;
const REFUSED: u8 = 1;
const MISSING: u8 = 2;
/// A frame with a referral follows.
const ELSEWHERE: u8 = 3;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("cannot get files from node {peer}: {fault}")]
    Peer { peer: NodeId, fault: PeerFault },
    #[error("cannot store a file in {}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
}

#[derive(Debug, thiserror::Error)]
pub enum PeerFault {
    #[error("{0}")]
    Connection(#[from] io::Error),
    #[error("it refused file {0}, which it does not count as part of this task")]
    Refused(Hash),
    #[error("it no longer has file {0}")]
    Missing(Hash),
    #[error("what it sent for file {0} does not match that hash")]
    Corrupt(Hash),
    #[error("the rest of file {0} does not fit the part that came earlier")]
    Mismatched(Hash),
}

/// Bytes of files' content since the node started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

#[derive(Clone)]
pub struct Transfers {
    network: Network,
    store: BlobStore,
    key: Key,
    state: Arc<State>,
}

struct State {
    claims: Claims,
    small_fetches: PerPeer<Semaphore>,
    large_fetches: PerPeer<Semaphore>,
    answers: PerPeer<Semaphore>,
    windows: PerPeer<Window>,
    spread: Mutex<Spread>,
    parcels: Mutex<Parcels>,
    sent: AtomicU64,
    received: AtomicU64,
}

impl Transfers {
    pub fn new(network: Network, store: BlobStore, key: Key) -> Self {
        let state = Arc::new(State {
            claims: Claims::new(),
            small_fetches: PerPeer::default(),
            large_fetches: PerPeer::default(),
            answers: PerPeer::default(),
            windows: PerPeer::default(),
            spread: Mutex::new(Spread::new()),
            parcels: Mutex::new(Parcels::new()),
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
        });
        tokio::spawn(keep_sweeping(Arc::downgrade(&state)));
        Self { network, store, key, state }
    }

    pub fn counters(&self) -> Counters {
        Counters {
            bytes_sent: self.state.sent.load(Ordering::Relaxed),
            bytes_received: self.state.received.load(Ordering::Relaxed),
        }
    }
}

async fn keep_sweeping(state: Weak<State>) {
    let life = Duration::from_secs(limits::PARTIAL_FILE_SECONDS);
    loop {
        tokio::time::sleep(life / 10).await;
        let Some(state) = state.upgrade() else { return };
        let abandoned = state.claims.abandoned(life);
        if !abandoned.is_empty() {
            tokio::task::spawn_blocking(move || drop(abandoned));
        }
    }
}

fn is_large(blob: Blob) -> bool {
    blob.size > limits::SMALL_FILE_BYTES as u64
}

/// Starts disk work for `blob` at once: on another thread, unless the blob is small.
fn on_disk<T: Send + 'static, W: FnOnce() -> io::Result<T> + Send + 'static>(
    blob: Blob,
    work: W,
) -> impl Future<Output = io::Result<T>> {
    let started = if is_large(blob) { Err(tokio::task::spawn_blocking(work)) } else { Ok(work()) };
    async move {
        tokio::task::consume_budget().await;
        match started {
            Ok(done) => done,
            Err(running) => running.await?,
        }
    }
}

/// The lengths of the pieces that so many bytes move in.
fn pieces(bytes: u64) -> impl Iterator<Item = usize> {
    let piece = limits::TRANSFER_PIECE_BYTES;
    (0..bytes).step_by(piece).map(move |start| (bytes - start).min(piece as u64) as usize)
}
