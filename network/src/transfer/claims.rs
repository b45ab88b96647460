//! Who is fetching what: one fetch at a time for each blob, which carries on where the last one broke off.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;
use potluck_proto::{Blob, NodeId, limits};
use potluck_resources::blobs::{BlobStore, BlobWriter};
use tokio::sync::watch;

pub struct Claims {
    blobs: Mutex<HashMap<Blob, watch::Sender<()>>>,
    beginnings: Mutex<LruCache<Blob, Beginning>>,
}

/// What has arrived of a blob, the buyer that sent it if it is an input, and when it was put aside.
type Beginning = (BlobWriter, Option<NodeId>, Instant);

/// The right to fetch a blob. Dropping it, with or without the blob stored, wakes those who wait.
pub struct Claim<'a> {
    pub blob: Blob,
    /// What has arrived so far.
    pub beginning: Option<BlobWriter>,
    /// The buyer that sent that, if it is an input.
    sender: Option<NodeId>,
    claims: &'a Claims,
}

impl Claims {
    pub fn new() -> Self {
        Self { blobs: Mutex::default(), beginnings: Mutex::new(LruCache::new(limits::PARTIAL_FILES)) }
    }

    /// `None` if another fetch has it.
    pub fn claim(&self, blob: Blob) -> Option<Claim<'_>> {
        match self.blobs.lock().entry(blob) {
            Entry::Occupied(_) => None,
            Entry::Vacant(free) => {
                free.insert(watch::Sender::new(()));
                let kept = self.beginnings.lock().remove(&blob);
                let (beginning, sender) = kept.map(|(beginning, sender, _)| (beginning, sender)).unzip();
                Some(Claim { blob, beginning, sender: sender.flatten(), claims: self })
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

    /// Gives up the beginnings that nobody has come back for. Dropping them removes their files.
    pub fn abandoned(&self, after: Duration) -> Vec<BlobWriter> {
        let (mut beginnings, mut abandoned) = (self.beginnings.lock(), Vec::new());
        while beginnings.iter().next().is_some_and(|(_, (.., kept))| kept.elapsed() >= after) {
            abandoned.extend(beginnings.remove_lru().map(|(_, (beginning, ..))| beginning));
        }
        abandoned
    }
}

impl Claim<'_> {
    /// A buyer must send all of an input, so it cannot carry on from another's beginning.
    pub fn take_for(&mut self, buyer: Option<NodeId>) {
        if std::mem::replace(&mut self.sender, buyer) != buyer && buyer.is_some() {
            self.beginning = None;
        }
    }

    /// Goes on from what had come from the same sender before the node last stopped, and prepares for the next stop.
    pub async fn resume(&mut self, store: &BlobStore) {
        if self.beginning.is_none() {
            let sender = self.sender.map(|sender| sender.to_string()).unwrap_or_default();
            let (store, name) = (store.clone(), format!("{}-{}-{sender}", self.blob.hash, self.blob.size));
            let resumed = tokio::task::spawn_blocking(move || store.resumable_writer(&name)).await;
            self.beginning = resumed.ok().and_then(Result::ok).filter(|it| it.blob().size < self.blob.size);
        }
    }

    pub fn arrived(&self) -> u64 {
        self.beginning.as_ref().map_or(0, |beginning| beginning.blob().size)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(beginning) = self.beginning.take().filter(|beginning| beginning.blob().size > 0) {
            self.claims.beginnings.lock().insert(self.blob, (beginning, self.sender, Instant::now()));
        }
        self.claims.blobs.lock().remove(&self.blob);
    }
}
