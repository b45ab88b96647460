//! Where nodes and cells lie in Kademlia's key space.

use potluck_proto::message::index::Cell;
use potluck_proto::{Hash, NodeId};
use sha2::{Digest, Sha256};

/// The leading bits of a place in libp2p Kademlia's key space.
#[derive(Clone, Copy, Debug)]
pub struct Position(pub u64);

impl Position {
    pub fn of_node(node: NodeId) -> Self {
        Self::of(&node.to_peer_id_bytes())
    }

    pub fn of_key(key: Hash) -> Self {
        Self::of(&key.0)
    }

    pub(crate) fn of_cell(cell: Cell) -> Self {
        Self::of_key(cell.key())
    }

    fn of(bytes: &[u8]) -> Self {
        let hash = Sha256::digest(bytes);
        Self(u64::from_be_bytes(std::array::from_fn(|index| hash[index])))
    }

    pub fn distance(self, other: Self) -> u64 {
        self.0 ^ other.0
    }
}
