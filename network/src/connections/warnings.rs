//! Warnings about peers, rationed so that a peer that repeats a fault cannot fill the log.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use potluck_proto::{NodeId, limits};

#[derive(Default)]
pub struct Warnings {
    recent: Mutex<HashMap<(NodeId, &'static str), Instant>>,
}

impl Warnings {
    /// A repeat on the same peer and topic is logged only at the debug level.
    pub fn warn(&self, peer: NodeId, topic: &'static str, warning: impl Display) {
        let mut recent = self.recent.lock();
        recent.retain(|_, at| at.elapsed() < Duration::from_secs(limits::WARNING_SECONDS));
        if recent.len() < limits::WARNINGS && !recent.contains_key(&(peer, topic)) {
            recent.insert((peer, topic), Instant::now());
            tracing::warn!("{warning}");
        } else {
            tracing::debug!("{warning}");
        }
    }
}
