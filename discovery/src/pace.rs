//! When to publish a listing: at once after a change, seldom if changes keep coming, and before the lease ends.

use std::time::Duration;

use potluck_proto::Time;

use crate::local::Local;

/// The time between publications once the burst is spent.
const INTERVAL: Duration = Duration::from_secs(10);
const BURST: u32 = 6;

#[derive(Default)]
pub(crate) struct Pace {
    pub due: Option<Time>,
    clear_at: Time,
}

impl Pace {
    pub fn hasten(&mut self, now: Time) {
        let soonest = now + (self.clear_at - now).saturating_sub(INTERVAL * BURST);
        self.due = Time::earliest([self.due, Some(soonest)]);
    }

    /// Whether it is time to publish. If so, the renewal is set so that one may be lost without harm.
    pub fn take(&mut self, local: &mut Local) -> bool {
        let is_due = local.is_due(self.due);
        if is_due {
            self.clear_at = self.clear_at.max(local.now) + INTERVAL;
            self.due = Some(local.after_about((local.settings.lease / 2).max(Duration::from_secs(1))));
        }
        is_due
    }
}
