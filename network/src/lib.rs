//! A node's traffic with its peers, on libp2p. [`Network`] carries messages and opens streams, and
//! [`transfer`] moves files over those streams.

mod connections;
pub mod transfer;

pub use connections::{
    Admission, Credentials, Event, Network, NetworkError, NetworkSettings, REFUSED_BY_LIST, Stream, address,
    frame, redeem,
};
