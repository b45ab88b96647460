//! Why a connection could not be made, in words for the node's owner.

use std::error::Error;
use std::io;

use libp2p::TransportError;
use libp2p::swarm::DialError;
use potluck_proto::members::Verdict;
use potluck_proto::{NodeId, printable};

use super::peer_id::node_id;

/// How a dial's failure begins when the other side's list of members keeps this node out.
pub const REFUSED_BY_LIST: &str = "this node is refused by the list of members at";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error(
        "wrong grid secret: node {0} holds another one than this node; to share a grid, run \
         `potluck invite` on one and `potluck join` on the other"
    )]
    WrongSecret(NodeId),
    #[error(
        "node {peer} speaks protocol version {theirs} and this node speaks {ours}; upgrade {}",
        if theirs < ours { "that node" } else { "this node" }
    )]
    Version { peer: NodeId, theirs: u8, ours: u8 },
    #[error(
        "two nodes have {}, as when a machine or a home is copied; on the copy, stop the node and \
         remove node.key and potluck.db from its home",
        if *is_own { "this node's key".into() } else { format!("the key of node {node}") }
    )]
    DuplicateKey { node: NodeId, is_own: bool },
    #[error("its relay cannot be used: {0}")]
    Relay(String),
    #[error("node {0} is refused by this node's `grid.allow` or `grid.deny`")]
    Barred(NodeId),
    #[error("this node is refused by the `grid.allow` or `grid.deny` of node {0}; ask its owner")]
    BarredBy(NodeId),
    #[error("node {} {}", .0, if *.1 == Verdict::Expelled { "has been expelled" } else { "is not a member of this closed grid" })]
    NoMember(NodeId, Verdict),
    #[error(
        "{} node {}, {}",
        REFUSED_BY_LIST,
        .0,
        if *.1 == Verdict::Expelled {
            "as this home has been expelled from the grid"
        } else {
            "as the grid is closed and this home is no member; ask an admin for a token from `potluck invite`"
        }
    )]
    NoMemberAt(NodeId, Verdict),
    #[error("node {0} sent a bad hello: {1}")]
    BadHello(NodeId, String),
    #[error("another node, {0}, answers at that address")]
    OtherNode(NodeId),
    #[error("that address is this node's own")]
    ThisNode,
    #[error("{0}; write host:port, as in lab-b:7450, or a multiaddr")]
    BadAddress(String),
    #[error("the name {name} does not resolve: {cause}")]
    Unresolved { name: String, cause: String },
    #[error("no address is known for it")]
    NoAddress,
    #[error("connection refused; check that a node is running there, on that port")]
    Refused,
    #[error("timed out; check that the host is up and that no firewall blocks the port")]
    TimedOut,
    #[error("the port is in use")]
    PortInUse,
    #[error("the connection failed: {0}")]
    Broken(String),
}

impl Failure {
    /// The node that answered and was turned away, or turned this one away.
    pub fn refused_peer(&self) -> Option<NodeId> {
        match self {
            Self::WrongSecret(peer)
            | Self::Version { peer, .. }
            | Self::DuplicateKey { node: peer, .. }
            | Self::Barred(peer)
            | Self::BarredBy(peer)
            | Self::NoMember(peer, _)
            | Self::NoMemberAt(peer, _)
            | Self::BadHello(peer, _) => Some(*peer),
            _ => None,
        }
    }

    /// libp2p wraps an error in layers that say little, so this keeps only the innermost.
    pub fn broken(error: &(dyn Error + 'static)) -> Self {
        let innermost = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        Self::Broken(printable(&innermost.to_string()))
    }

    pub fn of_io(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionRefused => Self::Refused,
            io::ErrorKind::AddrInUse => Self::PortInUse,
            io::ErrorKind::TimedOut => Self::TimedOut,
            _ => error
                .get_ref()
                .and_then(|inner| inner.downcast_ref().cloned())
                .unwrap_or_else(|| Self::broken(error)),
        }
    }

    pub fn of_transport(error: &TransportError<io::Error>) -> Self {
        match error {
            TransportError::MultiaddrNotSupported(address) => {
                Self::BadAddress(format!("{} cannot be dialled", printable(&address.to_string())))
            }
            TransportError::Other(error) => Self::of_io(error),
        }
    }

    /// For a dial of one address.
    pub fn of_dial(error: &DialError) -> Self {
        match error {
            // The swarm leaves out the addresses that it listens on.
            DialError::LocalPeerId { .. } | DialError::NoAddresses => Some(Self::ThisNode),
            DialError::WrongPeerId { obtained, .. } => node_id(*obtained).map(Self::OtherNode),
            DialError::Transport(errors) => errors.first().map(|(_, error)| Self::of_transport(error)),
            _ => None,
        }
        .unwrap_or_else(|| Self::broken(error))
    }
}
