//! The real world: the engine on tokio, libp2p, SQLite, files and processes, and the control socket
//! through which the CLI reaches it.

pub mod control;
pub mod doctor;
pub mod ranks;
pub mod settings;

mod cache;
mod daemon;
mod dialling;
mod driver;
mod embedded;
mod http;
mod startup;

pub use daemon::run;
pub use dialling::try_contacts;
pub use embedded::Embedded;
pub use potluck_network::{self as network, transfer};
pub use startup::wait_until_stopped;
