//! What all of a node's transfers share.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use potluck_proto::{Key, limits};
use potluck_resources::blobs::BlobStore;
use tokio::sync::Semaphore;

use super::claims::Claims;
use super::parcel::Parcels;
use super::per_peer::PerPeer;
use super::spread::Spread;
use super::window::Window;
use crate::connections::Network;

#[derive(Clone)]
pub struct Context {
    pub network: Network,
    pub store: BlobStore,
    pub key: Key,
    pub state: Arc<State>,
}

pub struct State {
    pub claims: Claims,
    pub small_fetches: PerPeer<Semaphore>,
    pub large_fetches: PerPeer<Semaphore>,
    pub answers: PerPeer<Semaphore>,
    pub view_answers: PerPeer<Semaphore>,
    pub windows: PerPeer<Window>,
    pub spread: Mutex<Spread>,
    pub parcels: Mutex<Parcels>,
    pub sent: AtomicU64,
    pub received: AtomicU64,
}

impl Context {
    pub fn new(network: Network, store: BlobStore, key: Key) -> Self {
        let state = Arc::new(State {
            claims: Claims::new(),
            small_fetches: PerPeer::default(),
            large_fetches: PerPeer::default(),
            answers: PerPeer::default(),
            view_answers: PerPeer::default(),
            windows: PerPeer::default(),
            spread: Mutex::new(Spread::new()),
            parcels: Mutex::new(Parcels::new()),
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
        });
        tokio::spawn(keep_sweeping(Arc::downgrade(&state)));
        Self { network, store, key, state }
    }
}

async fn keep_sweeping(state: Weak<State>) {
    let life = Duration::from_secs(limits::PARTIAL_FILE_SECONDS);
    loop {
        tokio::time::sleep(life / 10).await;
        let Some(state) = state.upgrade() else { return };
        let abandoned = state.claims.abandoned(life);
        if !abandoned.is_empty() {
            tokio::task::spawn_blocking(move || drop(abandoned));
        }
    }
}
