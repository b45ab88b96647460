//! The real world: the engine on tokio, libp2p, SQLite, files and processes, and the control socket
//! through which the CLI reaches it.

pub mod control;
pub mod network;
pub mod transfer;
