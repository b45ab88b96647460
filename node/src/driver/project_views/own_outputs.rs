//! Spares a view from fetching a file back that this machine has made for the same buyer.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use potluck_network::transfer::Transfers;
use potluck_proto::message::view::{Answer, Ask, Chunk};
use potluck_proto::v1::Freeze;
use potluck_proto::{Blob, NodeId, limits};
use potluck_view::{Patience, Upstream};

/// A buyer could name others without end.
const OPEN_FILES: usize = 64;

pub struct WithOwnOutputs<U> {
    upstream: U,
    transfers: Transfers,
    peer: NodeId,
    /// Each has been checked against its hash, or is not here.
    opened: Mutex<HashMap<Blob, Option<Arc<File>>>>,
}

impl<U> WithOwnOutputs<U> {
    /// `peer` is the one that has fetched this machine's outputs.
    pub fn new(upstream: U, transfers: Transfers, peer: NodeId) -> Self {
        Self { upstream, transfers, peer, opened: Mutex::default() }
    }

    fn read(&self, blob: Blob, index: u64) -> Option<Chunk> {
        let mut opened = self.opened.lock();
        if opened.len() >= OPEN_FILES {
            opened.clear();
        }
        let file = opened
            .entry(blob)
            .or_insert_with(|| self.transfers.open_held_by(self.peer, blob).map(Arc::new))
            .clone()?;
        drop(opened);
        let start = index.checked_mul(limits::CHUNK_BYTES)?;
        let mut bytes = vec![0; blob.size.checked_sub(start)?.min(limits::CHUNK_BYTES) as usize];
        file.read_exact_at(&mut bytes, start).ok().map(|()| Chunk::Plain(bytes.into()))
    }
}

impl<U: Upstream> Upstream for WithOwnOutputs<U> {
    fn ask(
        &self,
        holder: Option<(NodeId, Vec<String>)>,
        ask: Ask,
        patience: &Patience,
    ) -> Result<Answer, String> {
        let Ask::Read { chunks: asked, insist: false } = &ask else {
            return self.upstream.ask(holder, ask, patience);
        };
        let chunks = match self.upstream.ask(holder.clone(), ask.clone(), patience)? {
            Answer::Chunks(chunks) => chunks,
            other => return Ok(other),
        };
        let filled = chunks.into_iter().zip(asked).map(|(chunk, (_, index))| match chunk {
            Chunk::OfOutput(blob) => self.read(Blob::thaw(blob).ok()?, *index),
            other => Some(other),
        });
        match filled.collect() {
            Some(chunks) => Ok(Answer::Chunks(chunks)),
            None => self.upstream.ask(holder, Ask::Read { chunks: asked.clone(), insist: true }, patience),
        }
    }
}
