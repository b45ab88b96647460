//! A node's traffic with its peers, on libp2p. [`Network`] carries messages and opens streams, and
//! [`transfer`] moves files over those streams.

mod connections;
pub mod transfer;

pub use connections::{Admission, Event, Network, NetworkError, NetworkSettings, Stream, address, frame};
