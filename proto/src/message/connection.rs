//! What a connection carries besides the engine's messages and files.

use std::net::IpAddr;

use bstr::BString;

use crate::{AttemptId, Card, NodeId};

/// Opens each side's stream of messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub card: Card,
    pub incarnation: u64,
    /// Whether it answers Kademlia queries.
    pub serves: bool,
    /// Where the receiver's connection comes from, unless it is relayed.
    pub seen_at: Option<IpAddr>,
    /// The sender has met two nodes with the receiver's key.
    pub has_duplicate_key: bool,
}

/// What travels among the messages, and is not for the engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Aside {
    /// Something in the hello has changed.
    Hello(Hello),
    /// The content of small files that the sender's next task needs.
    SmallInputs(Vec<BString>),
}

/// Opens the stream of a rank or of a turn. The attempt's seal is known only where it was sent, and so admits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankGreeting {
    pub buyer: NodeId,
    pub attempt: AttemptId,
    pub has_network: bool,
}
