//! The messages between a buyer and a seller.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TradeMessage {
    /// From the buyer, every heartbeat: asks what the seller holds for it.
    Poll { round: u64 },
}
