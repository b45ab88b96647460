//! The control socket: what the CLI may ask of a running node, and the answers.

mod client;
mod protocol;
pub(crate) mod server;
mod stamp;
pub mod views;

pub use client::{Client, ClientError};
pub use protocol::{Bookmark, Cursor, Delivery, Find, Submission};
pub use stamp::Stamp;
