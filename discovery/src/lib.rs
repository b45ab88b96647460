//! Who is out there, and who can run this: membership and resource search as one pure state machine.
//!
//! `membership` keeps a node linked to the grid, and `evolution` learns which peers lead to sales. There are
//! three ways to a seller: `flood` carries queries over the links, `gossip` keeps every listing of a small
//! grid, and `index` keeps those of a large one in cells spread over its peers. `search` chooses among them
//! for this node's own searches. Gossip and the index only name candidates: an offer always comes from its seller.

mod discovery;
mod evolution;
mod flood;
mod gossip;
mod index;
mod interface;
mod local;
mod membership;
mod own_site;
mod pace;
mod position;
mod search;

pub use discovery::Discovery;
pub use interface::{
    Aim, Input, KnownPeer, Output, Remembered, Search, SearchId, SearchReport, ServiceEvent, ServiceRequest,
};
pub use position::Position;
