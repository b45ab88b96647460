//! What a network is started with, and why it may fail to start.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use potluck_proto::{Key, NodeId, limits};

#[derive(Clone)]
pub struct NetworkSettings {
    pub key: Key,
    pub name: String,
    pub secret: [u8; 32],
    /// Each is `host:port`, for TCP and QUIC on one port, or a multiaddr. Port 0 picks a free one.
    /// With none, the node only dials out.
    pub listen: Vec<String>,
    /// Addresses to give out in place of those listened on.
    pub advertise: Vec<String>,
    pub admission: Admission,
    /// Whether to answer Kademlia queries and carry gossip, as a peer does.
    pub serves: bool,
    /// Whether to carry connections to nodes that cannot be dialled.
    pub relays: bool,
    /// The versions of the protocol that it can speak.
    pub versions: RangeInclusive<u8>,
}

/// Which holders of the secret may connect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    /// Empty admits everyone.
    pub allow: BTreeSet<NodeId>,
    /// Outranks `allow`.
    pub deny: BTreeSet<NodeId>,
}

impl Admission {
    pub(crate) fn admits(&self, peer: NodeId) -> bool {
        !self.deny.contains(&peer) && (self.allow.is_empty() || self.allow.contains(&peer))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NetworkError {
    #[error("`{key}` has the address {address:?}: {cause}")]
    Address { key: &'static str, address: String, cause: String },
    #[error(
        "{protocol} port {port} is in use, perhaps by another node; stop that program, or set \
         `node.listen` to another port (0 picks a free one)"
    )]
    PortInUse { protocol: &'static str, port: u16 },
    #[error("cannot listen on {address}: {cause}; check `node.listen`")]
    Listen { address: String, cause: String },
    #[error("`node.name` is {0} bytes long, over the limit of {limit}", limit = limits::NAME_BYTES)]
    LongName(usize),
}
