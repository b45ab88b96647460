//! The owner never waits. The lowest rank yields first, and among equals the newest task, which has
//! the least to lose.

use super::{Guest, Scheduler};

pub struct Preemptive;

impl Scheduler for Preemptive {
    fn trades(&self) -> bool {
        true
    }

    fn preempts(&self) -> bool {
        true
    }

    fn victim(&self, guests: &[Guest]) -> Option<usize> {
        let order = |a: &Guest, b: &Guest| a.rank.total_cmp(&b.rank).then(b.started.cmp(&a.started));
        (0..guests.len()).min_by(|&a, &b| order(&guests[a], &guests[b]))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use potluck_proto::Time;

    use super::*;

    #[test]
    fn the_lowest_rank_yields_and_then_the_newest() {
        let guest = |rank, second| Guest { rank, started: Time::ZERO + Duration::from_secs(second) };
        assert_eq!(Preemptive.victim(&[guest(5.0, 9), guest(0.0, 1), guest(0.0, 2)]), Some(2));
    }
}
