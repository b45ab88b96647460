//! Something that each peer has one of, for as long as anyone uses it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use potluck_proto::NodeId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct PerPeer<T>(Mutex<HashMap<NodeId, Weak<T>>>);

impl<T> Default for PerPeer<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> PerPeer<T> {
    pub fn get(&self, peer: NodeId, new: impl FnOnce() -> T) -> Arc<T> {
        let mut peers = self.0.lock();
        peers.get(&peer).and_then(Weak::upgrade).unwrap_or_else(|| {
            let made = Arc::new(new());
            peers.retain(|_, used| used.strong_count() > 0);
            peers.insert(peer, Arc::downgrade(&made));
            made
        })
    }
}

impl PerPeer<Semaphore> {
    pub async fn turn(&self, peer: NodeId, at_once: usize) -> OwnedSemaphorePermit {
        self.get(peer, || Semaphore::new(at_once))
            .acquire_owned()
            .await
            .expect("the semaphore is never closed")
    }
}
