//! A running node: the engine, joined to the network, the store and real processes, and the control socket
//! through which clients reach it.

pub mod control;
pub mod debug;
pub mod doctor;
pub mod members;
pub mod ranks;
pub mod settings;

mod allocator;
mod cache;
mod calls;
mod daemon;
mod dashboard;
mod dialling;
mod driver;
mod embedded;
pub mod home_machine;
mod loading;
mod projects;
mod startup;

pub use daemon::run;
pub use dialling::try_contacts;
pub use embedded::Embedded;
pub use potluck_network::{self as network, transfer};
pub use startup::wait_until_stopped;
