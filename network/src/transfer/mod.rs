//! Moves files between nodes, by the hash of their content.

mod claims;
mod context;
mod disk;
mod download;
mod error;
mod fetch;
mod parcel;
mod per_peer;
mod serve;
mod spread;
#[cfg(test)]
mod tests;
mod views;
mod window;

use std::sync::atomic::Ordering;

use bstr::BString;
use potluck_proto::message::view::{Answer, ViewRequest};
use potluck_proto::{AttemptId, Blob, Key, NodeId, Task};
use potluck_resources::blobs::{BlobStore, Pins};

use crate::connections::{Network, Stream};
use context::Context;
pub use error::{PeerFault, TransferError};
use fetch::Reuse;
pub use views::ViewStreams;

/// Bytes of files' content since the node started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

#[derive(Clone)]
pub struct Transfers {
    context: Context,
}

impl Transfers {
    pub fn new(network: Network, store: BlobStore, key: Key) -> Self {
        Self { context: Context::new(network, store, key) }
    }

    /// Returns once all of `blobs` are in the store. A blob that another fetch is bringing is waited
    /// for, and fetched here only if that one fails or is dropped.
    pub async fn fetch(
        &self,
        from: NodeId,
        attempt: AttemptId,
        blobs: Vec<Blob>,
    ) -> Result<(), TransferError> {
        fetch::fetch(&self.context, from, attempt, blobs, Reuse::Any).await
    }

    /// The same for a buyer's inputs. One that is in the store is fetched too, unless the buyer is known to have it.
    pub async fn fetch_inputs(
        &self,
        buyer: NodeId,
        attempt: AttemptId,
        blobs: Vec<Blob>,
    ) -> Result<(), TransferError> {
        fetch::fetch(&self.context, buyer, attempt, blobs, Reuse::HeldBy(buyer)).await
    }

    /// Whether `buyer` has sent all these files, or been sent them.
    pub fn are_held_by(&self, buyer: NodeId, blobs: &[Blob]) -> bool {
        blobs.iter().all(|blob| Reuse::HeldBy(buyer).allows(&self.context, *blob))
    }

    /// The stored file, if it is sound and `peer` has sent it or been sent it. It blocks.
    pub fn open_held_by(&self, peer: NodeId, blob: Blob) -> Option<std::fs::File> {
        self.are_held_by(peer, &[blob]).then(|| self.context.store.open_checked(blob.hash).ok())?
    }

    /// A way to ask `peer` about shared projects.
    pub fn view_streams(&self, peer: NodeId) -> ViewStreams {
        ViewStreams::new(self.context.clone(), peer)
    }

    /// Answers each request on `stream`, until it is closed or idle.
    pub async fn serve_view<F: Future<Output = Answer>>(
        &self,
        reader: NodeId,
        stream: Stream,
        answer: impl FnMut(ViewRequest) -> F,
    ) {
        views::serve(&self.context, reader, stream, answer).await;
    }

    pub fn network(&self) -> &Network {
        &self.context.network
    }

    /// Answers the request on `stream`, with only those blobs that `allowed` gives for its attempt, or
    /// that it has a pass for. The future is `Send` if `allowed` and its future are.
    pub async fn serve(
        &self,
        reader: NodeId,
        stream: Stream,
        allowed: impl AsyncFnOnce(AttemptId) -> Vec<Blob>,
    ) {
        serve::serve(&self.context, reader, stream, allowed).await;
    }

    /// Call it just before `task` is sent to `peer`.
    pub fn send_ahead(&self, peer: NodeId, task: &Task) {
        let Context { network, store, key, state } = &self.context;
        let files = state.parcels.lock().pack(store, key, peer, task);
        let bytes = files.iter().map(|file| file.len() as u64).sum();
        if !files.is_empty() && network.send_parcel(peer, files).is_ok() {
            state.sent.fetch_add(bytes, Ordering::Relaxed);
        }
    }

    pub fn take_parcel(&self, files: Vec<BString>) {
        let bytes = self.context.state.parcels.lock().hold(files);
        self.context.state.received.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Keeps `blobs` from being removed. Call it before finding out which of them are here.
    pub fn pin(&self, blobs: &[Blob]) -> Pins {
        let mut pins = self.context.store.pins();
        blobs.iter().for_each(|blob| _ = pins.pin(blob.hash));
        pins
    }

    /// Stores those of `blobs` that came in a parcel, and says whether all are now here.
    pub fn unpack(&self, blobs: &[Blob]) -> bool {
        self.context.state.parcels.lock().unpack(&self.context.store, blobs)
    }

    pub fn counters(&self) -> Counters {
        Counters {
            bytes_sent: self.context.state.sent.load(Ordering::Relaxed),
            bytes_received: self.context.state.received.load(Ordering::Relaxed),
        }
    }
}
