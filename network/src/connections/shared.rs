//! The state that the handle, the manager and each connection's task all use.

use std::sync::Arc;

use parking_lot::Mutex;
use potluck_proto::{Card, NodeId};
use tokio::sync::{mpsc, watch};

use super::book::AddressBook;
use super::duplicate_keys::DuplicateKeys;
use super::event::Event;
use super::gate::Gate;
use super::holdings::Holdings;
use super::outbox::Outboxes;
use super::warnings::Warnings;

pub struct Shared {
    pub id: NodeId,
    pub card: Mutex<Card>,
    /// Changes when the connections must say hello again.
    pub news: watch::Sender<News>,
    pub duplicate_keys: Mutex<DuplicateKeys>,
    pub serves: bool,
    pub gate: Arc<Gate>,
    pub book: Mutex<AddressBook>,
    pub holdings: Holdings,
    pub outboxes: Outboxes,
    pub warnings: Warnings,
    pub events: mpsc::Sender<Event>,
}

/// Why every connection has something to do.
#[derive(Clone, Copy, Default)]
pub struct News {
    /// How often this node has lost an IP address, and with it perhaps some connections.
    pub moves: u64,
}
