//! A small grid in a storm of faults. Then it is healed, and must finish all that it promised.

mod checker;
mod storm;

use std::panic::{AssertUnwindSafe, catch_unwind};

use checker::Checker;
pub use checker::Invariant;
use storm::Storm;

use crate::Setting;
use crate::world::{Bug, World};

#[derive(Clone, Copy)]
pub struct Chaos {
    /// Their seeds count up from the setting's.
    pub runs: u32,
    pub lying_disk: bool,
    /// Makes a bug to plant in each run, to show that the checker sees it.
    pub bug: Option<fn() -> Bug>,
}

#[derive(Debug, Default)]
pub struct Figures {
    pub violations: Vec<Violation>,
    pub trace_hash: u64,
    pub jobs: u64,
    pub results: u64,
    pub crashes: u64,
}

#[derive(Debug, PartialEq)]
pub struct Violation {
    pub seed: u64,
    pub invariant: Invariant,
    /// The first breach of it in that run.
    pub detail: String,
}

impl Chaos {
    pub fn run(self, setting: &Setting) -> Figures {
        let mut figures = Figures::default();
        for run in 0..self.runs {
            let seed = setting.seed.wrapping_add(run.into());
            let (mut world, mut checker) = (World::new(seed), Checker::default());
            (world.disks_lie, world.bug) = (self.lying_disk, self.bug.map(|make| make()));
            let weathered = catch_unwind(AssertUnwindSafe(|| {
                Storm::new(&mut world, &mut checker, &setting.settings).run()
            }));
            match weathered {
                Ok(crashes) => figures.crashes += crashes,
                Err(_) => checker.breach(Invariant::NoPanic, || "its message is above".into()),
            }
            figures.trace_hash = figures.trace_hash.rotate_left(1) ^ world.trace_hash();
            figures.jobs += checker.jobs() as u64;
            figures.results += checker.results() as u64;
            let violation = |(invariant, detail)| Violation { seed, invariant, detail };
            figures.violations.extend(checker.breaches.into_iter().map(violation));
            (setting.progress)(f64::from(run + 1) / f64::from(self.runs));
        }
        figures
    }
}
