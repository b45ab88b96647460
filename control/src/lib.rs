//! The control socket: what a client may ask of a running node, and the answers.

pub mod protocol;
mod stamp;
pub mod views;

pub use protocol::{Bookmark, Cursor, Delivery, Find, Submission};
pub use stamp::Stamp;
