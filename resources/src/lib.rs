//! A machine's resources. Reservations are pure; the `host` feature adds what touches the machine.

#[cfg(feature = "host")]
pub mod account;
#[cfg(feature = "host")]
pub mod blobs;
#[cfg(feature = "host")]
pub mod gpus;
#[cfg(feature = "host")]
pub mod launcher;
#[cfg(feature = "host")]
pub mod monitor;
#[cfg(feature = "host")]
pub mod open_files;
pub mod reservations;
#[cfg(feature = "host")]
pub mod sandbox;
