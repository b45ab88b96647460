//! What a connection carries for the network itself: the hello that opens it, and frames among the
//! messages that begin with zero, which no protocol version is.

use std::io;
use std::net::IpAddr;

use bstr::BString;
use potluck_proto::{Card, codec};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub card: Card,
    pub incarnation: u64,
    /// Whether it answers Kademlia queries.
    pub serves: bool,
    /// Where the receiver's connection comes from, unless it is relayed.
    pub seen_at: Option<IpAddr>,
    /// The sender has met two nodes with the receiver's key.
    pub has_duplicate_key: bool,
}

/// What travels among the messages, and is not for the engine.
#[derive(Serialize, Deserialize)]
pub enum Aside {
    /// Something in the hello has changed.
    Hello(Hello),
    Parcel(Vec<BString>),
}

impl Aside {
    pub const MARK: u8 = 0;

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut payload = codec::encode_for_peer(self).map_err(io::Error::other)?;
        payload.insert(0, Self::MARK);
        Ok(payload)
    }
}
