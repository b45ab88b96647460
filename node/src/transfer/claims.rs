//! Who is fetching what: one fetch at a time for each blob, and a few at a time from each peer.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use potluck_proto::{Blob, NodeId, limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

#[derive(Default)]
pub struct Claims {
    blobs: Mutex<HashMap<Blob, watch::Sender<()>>>,
    peers: Mutex<HashMap<NodeId, Weak<Semaphore>>>,
}

/// The right to fetch a blob. Dropping it, with or without the blob stored, wakes those who wait.
pub struct Claim<'a> {
    pub blob: Blob,
    claims: &'a Claims,
}

impl Claims {
    /// `None` if another fetch has it.
    pub fn claim(&self, blob: Blob) -> Option<Claim<'_>> {
        match self.blobs.lock().entry(blob) {
            Entry::Occupied(_) => None,
            Entry::Vacant(free) => {
                free.insert(watch::Sender::new(()));
                Some(Claim { blob, claims: self })
            }
        }
    }

    pub async fn until_unclaimed(&self, blob: Blob) {
        let claim = self.blobs.lock().get(&blob).map(watch::Sender::subscribe);
        if let Some(mut claim) = claim {
            // Nothing is ever sent: this ends when the claim does.
            let _ = claim.changed().await;
        }
    }

    pub async fn turn_with(&self, peer: NodeId) -> OwnedSemaphorePermit {
        let turns = {
            let mut peers = self.peers.lock();
            peers.get(&peer).and_then(Weak::upgrade).unwrap_or_else(|| {
                let turns = Arc::new(Semaphore::new(limits::TRANSFERS_PER_PEER));
                peers.retain(|_, turns| turns.strong_count() > 0);
                peers.insert(peer, Arc::downgrade(&turns));
                turns
            })
        };
        turns.acquire_owned().await.expect("the semaphore is never closed")
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claims.blobs.lock().remove(&self.blob);
    }
}
