//! Counts the messages sent, by what they are for.

use potluck_proto::Message;
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::index::IndexMessage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Membership,
    Query,
    Hit,
    Echo,
    Evolution,
    Gossip,
    /// Kademlia's own.
    Routing,
    /// Updates of the index, and their confirmations.
    Update,
    Lookup,
    /// Between buyers and sellers, and within sites.
    Trade,
}

impl Kind {
    pub(super) fn of(message: &Message) -> Self {
        let message = match message {
            Message::Discovery(message) => message,
            Message::Members(_) => return Self::Membership,
            _ => return Self::Trade,
        };
        match message {
            DiscoveryMessage::Query(_) => Self::Query,
            DiscoveryMessage::Hit(_) => Self::Hit,
            DiscoveryMessage::Echo(_) => Self::Echo,
            DiscoveryMessage::Evolution(_) => Self::Evolution,
            DiscoveryMessage::Roster(_) | DiscoveryMessage::Listings(_) => Self::Gossip,
            DiscoveryMessage::Index(message) => match **message {
                IndexMessage::Lookup(_) | IndexMessage::Page(_) | IndexMessage::Notice { .. } => Self::Lookup,
                _ => Self::Update,
            },
            _ => Self::Membership,
        }
    }
}

#[derive(Clone, Default)]
pub struct Traffic {
    sent: [u64; Kind::Trade as usize + 1],
    /// Of those sent, the ones that met a full queue.
    pub dropped: u64,
}

impl Traffic {
    pub(super) fn count(&mut self, kind: Kind, messages: u64) {
        self.sent[kind as usize] += messages;
    }

    pub fn of(&self, kinds: &[Kind]) -> u64 {
        kinds.iter().map(|kind| self.sent[*kind as usize]).sum()
    }

    pub fn total(&self) -> u64 {
        self.sent.iter().sum()
    }
}
