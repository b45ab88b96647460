//! Finds the blocks of `--pipe`, and their output, that this host is done with. No later task would use them, and they
//! would push all else out of the file cache.

use std::collections::HashMap;

use potluck_proto::message::site::Launch;
use potluck_proto::{Blob, Hash, Outcome, RunId};

use super::requester::Reply;

/// Removing files costs a flush of the journal, so they go some at a time.
const BYTES_AT_ONCE: u64 = 64 << 20;

#[derive(Default)]
pub struct SpentBlocks {
    running: HashMap<RunId, Blob>,
    ended: Vec<Blob>,
    remover: Option<Reply<Vec<Hash>>>,
}

impl SpentBlocks {
    pub fn note_start(&mut self, run: RunId, launch: &Launch) {
        self.running.extend(launch.task.stdin().filter(|_| !launch.at_home).map(|block| (run, block)));
    }

    /// Returns whether enough have gathered.
    pub fn note_end(&mut self, run: RunId, outcome: &Outcome) -> bool {
        let Some(block) = self.running.remove(&run) else { return false };
        self.ended.extend([block].into_iter().chain(outcome.stdout.blob()));
        self.ended.iter().map(|blob| blob.size).sum::<u64>() >= BYTES_AT_ONCE
    }

    /// It is answered once there are any.
    pub fn await_some(&mut self, remover: Reply<Vec<Hash>>) {
        self.remover = Some(remover);
    }

    pub fn hand_over(&mut self, in_use: impl FnOnce() -> Vec<Blob>) {
        if let Some(remover) = self.remover.take_if(|_| !self.ended.is_empty()) {
            let in_use = in_use();
            remover.send(
                self.ended.extract_if(.., |blob| !in_use.contains(blob)).map(|blob| blob.hash).collect(),
            );
        }
    }
}
