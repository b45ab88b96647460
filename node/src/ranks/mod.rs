//! What the processes of a job with `--ranks` get from their nodes.

mod environment;
mod hub;
mod mail;
mod pmi;

pub use environment::{master_address, variables};
pub use hub::{Hub, News, Rank};
