//! Moves files between nodes, by the hash of their content.
//!
//! The side that wants files opens a stream and writes one request. For each blob, in order, the
//! other side writes one byte that says whether it follows, and then its bytes.

mod claims;
mod fetch;
mod serve;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use potluck_proto::{AttemptId, Blob, Hash, NodeId, limits};
use potluck_resources::blobs::BlobStore;
use serde::{Deserialize, Serialize};

use crate::network::Network;
use claims::Claims;

#[derive(Serialize, Deserialize)]
struct Request {
    attempt: AttemptId,
    blobs: Vec<Blob>,
}

const FOLLOWS: u8 = 0;
const REFUSED: u8 = 1;
const MISSING: u8 = 2;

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
    claims: Arc<Claims>,
    sent: Arc<AtomicU64>,
    received: Arc<AtomicU64>,
}

impl Transfers {
    pub fn new(network: Network, store: BlobStore) -> Self {
        Self { network, store, claims: Arc::default(), sent: Arc::default(), received: Arc::default() }
    }

    pub fn counters(&self) -> Counters {
        Counters {
            bytes_sent: self.sent.load(Ordering::Relaxed),
            bytes_received: self.received.load(Ordering::Relaxed),
        }
    }
}

/// Starts disk work for `blob` at once: on another thread, unless the blob is small.
fn on_disk<T: Send + 'static, W: FnOnce() -> io::Result<T> + Send + 'static>(
    blob: Blob,
    work: W,
) -> impl Future<Output = io::Result<T>> {
    let started = if blob.size <= limits::SMALL_FILE_BYTES as u64 {
        Ok(work())
    } else {
        Err(tokio::task::spawn_blocking(work))
    };
    async move {
        tokio::task::consume_budget().await;
        match started {
            Ok(done) => done,
            Err(running) => running.await?,
        }
    }
}

/// The lengths of the pieces that a blob moves in.
fn pieces(blob: Blob) -> impl Iterator<Item = usize> {
    let piece = limits::TRANSFER_PIECE_BYTES;
    (0..blob.size).step_by(piece).map(move |start| (blob.size - start).min(piece as u64) as usize)
}
