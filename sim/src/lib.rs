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

pub use input::InputError;
pub use potluck_engine::Settings;

/// What every experiment is given besides its own parameters.
#[derive(Clone)]
pub struct Setting<'a> {
    pub seed: u64,
    /// Every node's, unless the experiment is about one of them.
    pub settings: Settings,
    /// Is told the share of the experiment that is done.
    pub progress: &'a dyn Fn(f64),
}

impl Setting<'_> {
    /// The default settings, and no report of progress.
    pub fn seeded(seed: u64) -> Self {
        Self { seed, settings: Settings::default(), progress: &|_| () }
    }
}
