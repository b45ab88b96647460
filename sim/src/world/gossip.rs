//! A model of gossipsub: a listing reaches every node in a few hops, and each gets it from its whole mesh.

use potluck_engine::Input;
use potluck_engine::discovery::ServiceEvent;
use potluck_proto::message::discovery::Leased;

use super::{Kind, Node, World};

/// The daemon's `mesh_n`.
const MESH: u32 = 3;

impl World {
    pub(super) fn publish(&mut self, node: Node, listing: Leased) {
        let others = self.kademlia.members().filter(|other| *other != node && self.can_reach(node, *other));
        let others: Vec<Node> = others.collect();
        let delay = self.links.latency * (1 + (others.len() as u32 + 1).ilog(MESH));
        for other in others {
            self.traffic.count(Kind::Gossip, MESH.into());
            self.machines[other.0].received += u64::from(MESH);
            let heard = ServiceEvent::Heard { ticket: 0, from: self.id(node), listing: listing.clone() };
            self.post(delay, other, Input::Service(heard));
        }
    }
}
