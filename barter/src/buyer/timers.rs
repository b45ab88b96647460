//! When the buyer next polls its sellers, and next reviews its jobs.

use std::collections::BTreeSet;

use potluck_proto::{JobId, Time};

use crate::context::{Context, is_due};
use crate::timing::{HEARTBEAT, REVIEW};

#[derive(Default)]
pub struct Timers {
    heartbeat: Option<Time>,
    review: Option<Time>,
    /// The jobs that have asked to be in the next review.
    awaiting_review: BTreeSet<JobId>,
    /// When jobs that space their tasks out may start another.
    starts: BTreeSet<(Time, JobId)>,
}

impl Timers {
    pub fn want_heartbeat(&mut self, context: &Context) {
        self.heartbeat.get_or_insert_with(|| context.now + context.stretched(HEARTBEAT));
    }

    pub fn want_review(&mut self, context: &Context, of: Option<JobId>) {
        self.review.get_or_insert_with(|| context.now + context.stretched(REVIEW));
        self.awaiting_review.extend(of);
    }

    pub fn take_heartbeat(&mut self, now: Time) -> bool {
        is_due(&mut self.heartbeat, now)
    }

    /// If a review is due, the jobs that have asked for it.
    pub fn take_review(&mut self, now: Time) -> Option<BTreeSet<JobId>> {
        is_due(&mut self.review, now).then(|| std::mem::take(&mut self.awaiting_review))
    }

    pub fn want_start(&mut self, at: Time, job: JobId) {
        self.starts.insert((at, job));
    }

    pub fn take_start(&mut self, now: Time) -> Option<JobId> {
        self.starts.first().filter(|(at, _)| *at <= now)?;
        self.starts.pop_first().map(|(_, job)| job)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.heartbeat, self.review, self.starts.first().map(|(at, _)| *at)])
    }
}
