//! The settings that the pure core acts on. `config` makes them from a file, and a simulation by hand.

mod barter;
mod discovery;

pub use barter::{AccountantKind, BarterSettings, NegotiatorKind, SchedulerKind, Workers};
pub use discovery::{DiscoverySettings, Evolution, EvolutionSettings, IndexShape, Method, Role};
