//! The driver's way to other nodes. A node with no grid secret has none.

use potluck_network::Network;
use potluck_proto::{Message, NodeId};

use super::files::Files;
use super::members::Members;

pub struct Grid {
    pub network: Network,
    pub files: Files,
    pub members: Members,
}

impl Grid {
    pub fn send(&self, to: NodeId, message: Message) {
        self.files.send_ahead_of(to, &message);
        self.network.send(to, message);
    }
}
