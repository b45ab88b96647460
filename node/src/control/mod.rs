//! The control socket. The node serves it; its frames and its client are crates of their own.

pub(crate) mod server;

pub use potluck_client::{Client, ClientError};
pub use potluck_control::{Bookmark, Cursor, Delivery, Find, Stamp, Submission, views};
