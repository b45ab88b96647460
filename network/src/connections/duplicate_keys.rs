//! Tells two nodes with one key, as on a cloned machine, from one node that restarts. Each start has a
//! random incarnation, and only a second node brings back one that another has replaced.

use std::time::{Duration, Instant};

use hashlink::LruCache;
use potluck_proto::{NodeId, limits};

use super::failure::Failure;

pub struct DuplicateKeys {
    /// In the order that they were first seen.
    incarnations: LruCache<NodeId, Vec<u64>>,
    noticed: LruCache<NodeId, Instant>,
}

#[derive(Debug, PartialEq)]
pub enum Claimant {
    Sole,
    /// A node that was here first, and takes its place back.
    Earlier,
    /// A node that came after the one that is connected. Letting it in would have them take turns for ever.
    Later,
}

impl Default for DuplicateKeys {
    fn default() -> Self {
        Self {
            incarnations: LruCache::new(limits::CONNECTIONS as usize),
            noticed: LruCache::new(limits::WARNINGS),
        }
    }
}

impl DuplicateKeys {
    /// Judges a hello from `peer`, given the incarnation that is connected now.
    pub fn judge(&mut self, peer: NodeId, incarnation: u64, connected: Option<u64>) -> Claimant {
        let seen = self.incarnations.entry(peer).or_insert_with(Vec::new);
        let place = |wanted| seen.iter().position(|seen| *seen == wanted);
        match (place(incarnation), connected.and_then(place)) {
            (None, _) => {
                seen.drain(..seen.len().saturating_sub(limits::INCARNATIONS - 1));
                seen.push(incarnation);
                Claimant::Sole
            }
            (Some(own), Some(other)) if own < other => Claimant::Earlier,
            (Some(own), Some(other)) if own > other => Claimant::Later,
            _ => Claimant::Sole,
        }
    }

    /// Returns whether it is time to tell both nodes, whose own reports would otherwise lapse.
    pub fn notice(&mut self, node: NodeId) -> bool {
        let is_due = self
            .noticed
            .peek(&node)
            .is_none_or(|at| at.elapsed().as_secs() >= limits::DUPLICATE_KEY_SECONDS / 2);
        if is_due {
            self.noticed.insert(node, Instant::now());
        }
        is_due
    }

    pub fn is_duplicated(&self, node: NodeId) -> bool {
        self.noticed.peek(&node).is_some_and(|at| is_recent(*at))
    }

    pub fn warnings(&self, own: NodeId) -> Vec<String> {
        let noticed = self.noticed.iter().filter(|(_, at)| is_recent(**at));
        noticed.map(|(&node, _)| Failure::DuplicateKey { node, is_own: node == own }.to_string()).collect()
    }
}

fn is_recent(at: Instant) -> bool {
    at.elapsed() < Duration::from_secs(limits::DUPLICATE_KEY_SECONDS)
}
