//! A small grid under random faults. Then it is healed, and must finish all that it promised.

mod admins;
mod checker;
mod grid;
mod invariant;
mod job_checks;
mod run;
mod users;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;

use checker::Checker;
pub use invariant::Invariant;
use potluck_engine::Settings;
use run::Run;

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
    /// Uses every core. The figures do not depend on how many there are.
    pub fn run(self, setting: &Setting) -> Figures {
        let (first_seed, settings, next_run) = (setting.seed, &setting.settings, &AtomicU64::new(0));
        let runs = u64::from(self.runs);
        let threads = thread::available_parallelism().map_or(1, usize::from).min(self.runs as usize);
        let (sender, finished) = mpsc::channel();
        let mut total = Figures::default();
        thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, threads) {
                scope.spawn(move || {
                    let claimed = std::iter::repeat_with(|| next_run.fetch_add(1, Ordering::Relaxed));
                    claimed.take_while(|run| *run < runs).try_for_each(|run| {
                        sender.send((run, self.run_one(first_seed.wrapping_add(run), settings))).ok()
                    })
                });
            }
            for (done, (run, figures)) in finished.into_iter().enumerate() {
                total.trace_hash ^= figures.trace_hash.rotate_left((runs - 1 - run) as u32);
                total.jobs += figures.jobs;
                total.results += figures.results;
                total.crashes += figures.crashes;
                total.violations.extend(figures.violations);
                (setting.progress)((done + 1) as f64 / runs as f64);
            }
        });
        total.violations.sort_by_key(|violation| violation.seed.wrapping_sub(first_seed));
        total
    }

    fn run_one(self, seed: u64, settings: &Settings) -> Figures {
        let (mut world, mut checker) = (World::new(seed), Checker::default());
        (world.disks_lie, world.bug) = (self.lying_disk, self.bug.map(|make| make()));
        let is_closed = seed % 5 == 4;
        let crashes = catch_unwind(AssertUnwindSafe(|| {
            Run::new(&mut world, &mut checker, settings, is_closed).finish()
        }));
        if crashes.is_err() {
            checker.breaches.add(Invariant::NoPanic, || "its message is above".into());
        }
        let violation = |(invariant, detail)| Violation { seed, invariant, detail };
        Figures {
            trace_hash: world.trace_hash(),
            jobs: checker.jobs.acknowledged() as u64,
            results: checker.jobs.results() as u64,
            crashes: crashes.unwrap_or(0),
            violations: checker.breaches.0.into_iter().map(violation).collect(),
        }
    }
}
