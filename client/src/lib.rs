//! Reaches a running node through its control socket.

mod client;

pub use client::{Client, ClientError};
