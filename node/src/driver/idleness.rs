//! Decides whether other programs need the machine, for `[lend] when = "idle"`.

use std::time::{Duration, Instant};

/// The share of the processors that other programs may use on a machine that is idle.
const IDLE_SHARE: f64 = 0.25;
/// How long they must stay below that before guests return, so that a pause in a build does not count.
const CALM: Duration = Duration::from_secs(10);
/// Over less time than this, the kernel's ticks say too little.
const SHORTEST_SPAN: Duration = Duration::from_secs(1);

/// CPU time so far.
#[derive(Clone, Copy)]
pub struct Reading {
    pub at: Instant,
    pub machine: Duration,
    /// The node's, its launchers' and its tasks'.
    pub potluck: Duration,
    pub cores: u32,
}

#[derive(Default)]
pub struct Idleness {
    last: Option<Reading>,
    needed_until: Option<Instant>,
}

impl Idleness {
    pub fn is_needed(&mut self, now: Reading) -> bool {
        let last = *self.last.get_or_insert(now);
        if now.at - last.at >= SHORTEST_SPAN {
            let ours = now.potluck.saturating_sub(last.potluck);
            let others = now.machine.saturating_sub(last.machine).saturating_sub(ours);
            if others.div_duration_f64((now.at - last.at) * now.cores) > IDLE_SHARE {
                self.needed_until = Some(now.at + CALM);
            }
            self.last = Some(now);
        }
        self.needed_until.is_some_and(|until| now.at < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_programs_count_even_when_guests_fill_the_rest_and_calm_must_last() {
        let (start, mut idleness) = (Instant::now(), Idleness::default());
        let mut is_needed = |[at, machine, potluck]: [u64; 3]| {
            let [at, machine, potluck] = [at, machine, potluck].map(Duration::from_secs);
            idleness.is_needed(Reading { at: start + at, machine, potluck, cores: 2 })
        };
        let readings = [[0, 0, 0], [2, 4, 4], [4, 8, 6], [6, 8, 6], [15, 9, 6]];
        assert_eq!(readings.map(&mut is_needed), [false, false, true, true, false]);
    }
}
