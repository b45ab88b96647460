//! Who is out there, and who can run this: membership and resource search as one pure state machine.
//!
//! `membership` keeps a node linked to the grid. `flood` carries queries over those links, for this node
//! and for others, and `search` decides what this node's own searches send, and when they end.

mod discovery;
mod flood;
mod interface;
mod local;
mod membership;
mod own_site;
mod search;
mod throttle;

pub use discovery::Discovery;
pub use interface::{
    Aim, Input, KnownPeer, Output, Remembered, Search, SearchId, SearchReport, ServiceEvent, ServiceRequest,
};
