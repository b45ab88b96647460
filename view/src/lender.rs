//! Passes a job's chunks on to its other hosts, also once its tasks here have ended.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use potluck_proto::message::view::{Answer, Chunk, Version};
use potluck_proto::{NodeId, limits};

use crate::cache::ChunkId;
use crate::chunks::Chunks;
use crate::upstream::Patience;

/// Another host asks for a chunk as soon as the buyer has sent it here.
const LENDING_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Lender {
    pub(crate) buyer: NodeId,
    pub(crate) chunks: Arc<Chunks>,
}

impl Lender {
    /// Those of `chunks` that it has. It blocks.
    pub fn lend(&self, chunks: &[(Version, u64)]) -> Answer {
        let never_abandoned = AtomicBool::new(false);
        let (patience, mut room) =
            (Patience::new(&never_abandoned, LENDING_PATIENCE), limits::BYTES_PER_READ);
        let lend = |&(version, index): &(Version, u64)| {
            let held = self.chunks.wait_for(ChunkId { buyer: self.buyer, version, index }, &patience)?;
            room = room.checked_sub(held.len() as u64)?;
            Some(Chunk::Plain(held.as_slice().into()))
        };
        let lent = chunks.iter().take(limits::CHUNKS_PER_READ).map(lend);
        Answer::Chunks(lent.map(|chunk| chunk.unwrap_or(Chunk::Unreadable(String::new()))).collect())
    }
}
