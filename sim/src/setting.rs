//! The seed and the settings of an experiment.

use potluck_engine::Settings;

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
