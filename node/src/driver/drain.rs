//! Says when a node that drains may stop: once its running tasks have ended and their results have been
//! collected, or its time is up.

use std::time::Duration;

use tokio::time::Instant;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Drain {
    /// Set once the drain has begun.
    next_check: Option<Instant>,
    deadline: Option<Instant>,
}

impl Drain {
    /// Of several deadlines, the earliest counts.
    pub fn begin(&mut self, now: Instant, patience: Option<Duration>) {
        tracing::info!("draining: no more tasks start here, and the node stops when the running ones end");
        let deadline = patience.and_then(|patience| now.checked_add(patience));
        self.deadline = self.deadline.into_iter().chain(deadline).min();
        self.next_check.get_or_insert(now + CHECK_INTERVAL);
    }

    pub fn has_begun(&self) -> bool {
        self.next_check.is_some()
    }

    pub async fn until_next_check(&self) {
        match self.next_check {
            Some(time) => tokio::time::sleep_until(time).await,
            None => std::future::pending().await,
        }
    }

    /// Returns whether the node should stop.
    pub fn check(&mut self, now: Instant, is_drained: bool, is_saving: bool) -> bool {
        self.next_check = Some(now + CHECK_INTERVAL);
        let extension = if is_saving { potluck_proto::limits::SAVING_AT_STOP } else { Duration::ZERO };
        let is_late = !is_drained
            && self.deadline.is_some_and(|deadline| now >= deadline && now - deadline >= extension);
        if is_late {
            tracing::warn!("the time to drain is over; the tasks that still run are handed back");
        }
        is_drained || is_late
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn with_no_time_limit_it_waits_for_the_tasks() {
        let (start, mut drain) = (Instant::now(), Drain::default());
        drain.begin(start, None);
        drain.begin(start, Some(Duration::MAX));
        assert!(!drain.check(start + 1000 * MINUTE, false, false));
        assert!(drain.check(start + 1001 * MINUTE, true, false));
    }

    #[test]
    fn a_later_drain_can_shorten_the_wait_but_not_lengthen_it() {
        let (start, mut drain) = (Instant::now(), Drain::default());
        for patience in [Some(9 * MINUTE), Some(2 * MINUTE), None, Some(5 * MINUTE)] {
            drain.begin(start, patience);
        }
        assert!(!drain.check(start + MINUTE, false, false));
        assert!(!drain.check(start + 2 * MINUTE, false, true));
        assert!(drain.check(start + 2 * MINUTE, false, false));
    }
}
