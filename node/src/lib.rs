//! The Potluck daemon: the engine on tokio, libp2p, SQLite and real processes.
