//! What peers say to each other. The transport ties each message to its sender's key; any message
//! may be lost, repeated or late.

pub mod discovery;
pub mod index;
pub mod probe;
pub mod site;
pub mod tail;
pub mod trade;

use serde::{Deserialize, Serialize};

pub use discovery::DiscoveryMessage;
pub use site::SiteMessage;
pub use tail::TailMessage;
pub use trade::TradeMessage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Discovery(DiscoveryMessage),
    Trade(TradeMessage),
    Site(SiteMessage),
    Tail(TailMessage),
}
