//! Which seller made each recent large output. It still has it, so a task that needs it is best sent there.

use std::collections::{BTreeMap, VecDeque};

use potluck_proto::{Blob, Hash, NodeId, Outcome, limits};

#[derive(Default)]
pub struct Makers {
    by_output: BTreeMap<Hash, NodeId>,
    oldest_first: VecDeque<Hash>,
}

impl Makers {
    pub fn note(&mut self, seller: NodeId, outcome: &Outcome) {
        let outputs = outcome.files.iter().filter_map(|file| file.content.blob());
        for Blob { hash, .. } in outputs.filter(|blob| blob.size >= limits::LARGE_INPUT_BYTES) {
            if self.by_output.insert(hash, seller).is_none() {
                self.oldest_first.push_back(hash);
            }
            if self.oldest_first.len() > limits::REMEMBERED_OUTPUTS {
                self.oldest_first.pop_front().map(|oldest| self.by_output.remove(&oldest));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_output.is_empty()
    }

    pub fn of(&self, output: Blob) -> Option<NodeId> {
        self.by_output.get(&output.hash).copied()
    }
}
