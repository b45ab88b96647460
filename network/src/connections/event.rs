//! What the network tells its node.

use super::Stream;
use bstr::BString;
use potluck_engine::discovery::ServiceEvent;
use potluck_proto::members::{Answer, Redemption};
use potluck_proto::{Card, Message, NodeId};
use tokio::sync::oneshot;

#[derive(Debug)]
pub enum Event {
    Message {
        from: NodeId,
        message: Message,
    },
    /// Answers [`reach`](crate::Network::reach). An address of this node gives its own id.
    Reached {
        address: String,
        peer: NodeId,
    },
    /// Answers [`reach`](crate::Network::reach), with a cause that is written for the user.
    Unreached {
        address: String,
        cause: String,
    },
    /// The peer's own card, before its first message. A peer that restarts is lost, then connected.
    Connected(Card),
    /// The last connection to the peer closed, or it could not be dialled.
    Lost(NodeId),
    /// This node's addresses changed.
    Addresses(Vec<String>),
    Service(ServiceEvent),
    /// The content of small files that the sender's next task needs.
    Parcel(Vec<BString>),
    /// The peer wants files.
    Files {
        from: NodeId,
        stream: Stream,
    },
    /// The peer has questions about shared projects.
    View {
        from: NodeId,
        stream: Stream,
    },
    /// A command on the peer's machine wants to use this node for its jobs.
    Client {
        from: NodeId,
        stream: Stream,
    },
    /// The gate has been sent a list of members, and the node's own may have changed.
    Members,
    /// A node that is no member wants to redeem an invitation. It is signed for that node's key.
    Newcomer {
        redemption: Redemption,
        reply: oneshot::Sender<Answer>,
    },
    /// A rank that the peer runs, or forwards for, wants its job.
    Rank {
        from: NodeId,
        stream: Stream,
    },
}
