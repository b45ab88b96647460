//! Pays what the tasks would have taken at home, so being slow, or claiming to be, earns nothing.

use std::time::Duration;

use super::{Accountant, Work};

/// No seller counts as more than this many times as fast as home. Otherwise one long task at home
/// would make a fortune of many short ones elsewhere.
const MOST_POWER: u32 = 4;

pub struct RelativePower;

impl Accountant for RelativePower {
    fn credit(&self, work: &Work) -> Duration {
        match work.baseline {
            None => work.elapsed,
            Some(baseline) if !work.succeeded => work.elapsed.min(baseline),
            // Working on totals also takes back what was overpaid before there was a baseline.
            Some(baseline) => {
                let at_home = baseline.saturating_mul(work.earlier.tasks.saturating_add(1));
                let there = work.earlier.elapsed.saturating_add(work.elapsed);
                at_home.min(there.saturating_mul(MOST_POWER)).saturating_sub(work.earlier.credited)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Tally;
    use super::*;

    /// The seconds credited for tasks that take 10 s at home.
    fn credited(claims: impl IntoIterator<Item = u64>) -> u64 {
        let mut earlier = Tally::default();
        for elapsed in claims.into_iter().map(Duration::from_secs) {
            let baseline = Some(Duration::from_secs(10));
            let credit = RelativePower.credit(&Work {
                elapsed,
                succeeded: true,
                baseline,
                earlier,
                ..Work::default()
            });
            earlier = Tally {
                tasks: earlier.tasks + 1,
                elapsed: earlier.elapsed + elapsed,
                credited: earlier.credited + credit,
            };
        }
        earlier.credited.as_secs()
    }

    #[test]
    fn the_same_tasks_earn_the_same_on_fast_slow_and_lying_sellers() {
        assert_eq!(credited([5, 5, 5, 5]), 40);
        assert_eq!(credited([30, 30, 30, 30]), 40);
        assert_eq!(credited([10, 100, 1000, 10_000]), 40);
    }

    #[test]
    fn without_a_baseline_it_pays_for_time() {
        let elapsed = Duration::from_secs(7);
        assert_eq!(RelativePower.credit(&Work { elapsed, succeeded: true, ..Work::default() }), elapsed);
    }
}
