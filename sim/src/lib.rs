//! The second driver of the engine: a [`world`] of virtual time, and the experiments that run in it.
//!
//! Nothing here decides anything for a node. An experiment sets up machines, gives them users, and counts
//! what they do. The same seed gives the same result, except in [`rate`], which reads a real clock.

pub mod barter;
pub mod chaos;
pub mod evolve;
pub mod flood;
pub mod index;
pub mod rate;
pub mod reserve;
pub mod world;

mod chance;
mod input;
mod mean;
mod setting;

pub use input::InputError;
pub use potluck_engine::Settings;
pub use setting::Setting;
