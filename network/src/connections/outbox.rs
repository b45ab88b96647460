//! What waits to be written to each peer. A peer has an outbox while it is connected or being dialled.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use libp2p::swarm::ConnectionId;
use parking_lot::Mutex;
use potluck_proto::{Feature, Features, Message, NodeId, codec, limits};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use super::failure::Failure;
use super::frame;
use super::streams::Opener;

#[derive(Default)]
pub struct Outboxes(Mutex<HashMap<NodeId, Arc<Outbox>>>);

impl Outboxes {
    /// Runs `action` on the peer's outbox, which cannot be closed meanwhile.
    pub fn with<T>(
        &self,
        peer: NodeId,
        on_new: impl FnOnce(),
        action: impl FnOnce(&Arc<Outbox>) -> T,
    ) -> io::Result<T> {
        let mut outboxes = self.0.lock();
        if outboxes.len() >= limits::OUTBOXES && !outboxes.contains_key(&peer) {
            return Err(io::Error::other("too many peers are being dialled"));
        }
        Ok(action(outboxes.entry(peer).or_insert_with(|| {
            on_new();
            Arc::default()
        })))
    }

    /// For a peer that has connected, which the limit on connections bounds.
    pub fn open(&self, peer: NodeId) -> Arc<Outbox> {
        self.0.lock().entry(peer).or_default().clone()
    }

    pub fn get(&self, peer: NodeId) -> Option<Arc<Outbox>> {
        self.0.lock().get(&peer).cloned()
    }

    /// Drops what is queued.
    pub fn close(&self, peer: NodeId, failure: Failure) {
        if let Some(outbox) = self.0.lock().remove(&peer) {
            outbox.route.send_replace(Route::Failed(failure));
        }
    }

    /// Each receiver ends once its peer has read what is queued now, or never will.
    pub fn ask_to_confirm(&self) -> Vec<oneshot::Receiver<()>> {
        let ask = |outbox: &Arc<Outbox>| {
            let (waiter, confirmed) = oneshot::channel();
            outbox.queued.lock().batch.waiters.push(waiter);
            outbox.filled.notify_one();
            confirmed
        };
        self.0.lock().values().map(ask).collect()
    }
}

#[derive(Default)]
pub struct Outbox {
    queued: Mutex<Queued>,
    filled: Notify,
    pub route: watch::Sender<Route>,
    /// Held by the connection that writes, until the peer has read all that it wrote. That keeps
    /// messages in order when they move to another connection.
    pub turn: tokio::sync::Mutex<()>,
    /// When the peer will have paid off the frames that it has sent, over all its connections.
    clear_at: Mutex<Option<Instant>>,
}

/// The connection that a peer is served over.
#[derive(Default)]
pub enum Route {
    #[default]
    Dialling,
    Over(ConnectionId, Opener),
    Failed(Failure),
}

impl Route {
    pub fn is_over(&self, connection: ConnectionId) -> bool {
        matches!(self, Self::Over(id, _) if *id == connection)
    }
}

#[derive(Default)]
pub struct Batch {
    pub frames: Vec<u8>,
    /// To be dropped once the peer has read the frames.
    pub waiters: Vec<oneshot::Sender<()>>,
    /// Every frame is about the list of members.
    pub is_about_members: bool,
}

impl Batch {
    fn replacing(self, unsendable: Vec<Conditional>) -> (Self, Option<Feature>) {
        if unsendable.is_empty() {
            return (self, None);
        }
        let (mut frames, mut copied, mut lacking) = (Vec::with_capacity(self.frames.len()), 0, None);
        for (place, (feature, message)) in unsendable {
            frames.extend(&self.frames[copied..place.start]);
            copied = place.end;
            match message.without_feature().and_then(|plain| codec::encode_frozen(&plain).ok()) {
                Some(payload) => frame::append(&mut frames, &payload),
                None => lacking = Some(feature),
            }
        }
        frames.extend(&self.frames[copied..]);
        (Self { frames, ..self }, lacking)
    }
}

/// Where the frame lies of a message that only a peer with a feature may be sent.
type Conditional = (Range<usize>, (Feature, Message));

/// A batch as it waits. A peer may not have named its features yet, or may come back with others.
#[derive(Default)]
struct Queued {
    batch: Batch,
    conditional: Vec<Conditional>,
}

impl Outbox {
    pub fn push(&self, payload: &[u8]) -> io::Result<()> {
        self.push_needing(None, payload)
    }

    pub fn push_needing(&self, needing: Option<(Feature, Message)>, payload: &[u8]) -> io::Result<()> {
        let Queued { batch: Batch { frames, .. }, conditional } = &mut *self.queued.lock();
        let start = frames.len();
        if start + payload.len() > limits::OUTBOX_BYTES {
            return Err(io::Error::other(format!("{start} bytes are already waiting for it")));
        }
        frame::append(frames, payload);
        conditional.extend(needing.map(|needing| (start..frames.len(), needing)));
        self.filled.notify_one();
        Ok(())
    }

    /// Counts a frame from the peer. One that sends too fast is read more slowly, and loses nothing.
    pub async fn pace(&self) {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        let clear_at = {
            let mut clear_at = self.clear_at.lock();
            let later = clear_at.unwrap_or(now).max(now) + second / limits::MESSAGES_PER_SECOND;
            *clear_at.insert(later)
        };
        if clear_at > now + second {
            tokio::time::sleep_until(clear_at - second).await;
        }
        tokio::task::consume_budget().await;
    }

    pub fn has_frames(&self) -> bool {
        !self.queued.lock().batch.frames.is_empty()
    }

    /// Waits for something to be queued, and takes all there is. Safe to cancel.
    ///
    /// A message that needs a feature which the peer has not `named` goes without it, or else is left out.
    /// The feature of one that was left out is returned.
    pub async fn take(&self, named: &Features) -> (Batch, Option<Feature>) {
        loop {
            let Queued { mut batch, mut conditional } = std::mem::take(&mut *self.queued.lock());
            if !batch.frames.is_empty() || !batch.waiters.is_empty() {
                let about_members =
                    conditional.iter().filter(|(_, (feature, _))| *feature == Feature::MEMBERS);
                batch.is_about_members =
                    about_members.map(|(place, _)| place.len()).sum::<usize>() == batch.frames.len();
                conditional.retain(|(_, (feature, _))| !named.contains(feature));
                return batch.replacing(conditional);
            }
            self.filled.notified().await;
        }
    }

    /// Waits for the dial, if one is under way.
    pub async fn opener(&self) -> io::Result<Opener> {
        let mut route = self.route.subscribe();
        loop {
            match &*route.borrow_and_update() {
                Route::Dialling => {}
                Route::Over(_, opener) => return Ok(opener.clone()),
                Route::Failed(failure) => return Err(io::Error::other(failure.clone())),
            }
            route.changed().await.map_err(io::Error::other)?;
        }
    }
}
