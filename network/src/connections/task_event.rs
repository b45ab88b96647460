//! What dials and connections, each on a task of its own, tell the manager.

use std::sync::Arc;

use libp2p::Multiaddr;
use libp2p::swarm::ConnectionId;
use potluck_proto::NodeId;
use potluck_proto::message::connection::Hello;
use tokio::sync::oneshot;

use super::event::Event;
use super::failure::Failure;
use super::outbox::Outbox;

pub type Answer = oneshot::Sender<Result<NodeId, Failure>>;
/// Lets a connection that has been greeted carry messages.
pub type Start = oneshot::Sender<Arc<Outbox>>;

/// Each task has at most a few under way.
pub enum TaskEvent {
    /// Asks for a connection to one address, and is answered after the hello.
    Dial {
        address: Multiaddr,
        peer: Option<NodeId>,
        answer: Answer,
    },
    Dialled {
        peer: NodeId,
        failure: Option<Failure>,
    },
    Answer(Event),
    Greeted {
        peer: NodeId,
        connection: ConnectionId,
        hello: Hello,
        start: Start,
    },
    Ended {
        peer: NodeId,
        connection: ConnectionId,
        failure: Failure,
    },
}
