//! What has become of a job so far.

use potluck_proto::{Favours, State};

/// A moment on the wall clock, in microseconds since 1970. It is only ever shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date(pub i64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub total: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cost: Favours,
    /// How often `retry` has started the job again after its end.
    pub round: u32,
    pub end: Option<End>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub at: Date,
    /// Tasks with no result share it, and the reason.
    pub state: State,
    pub reason: Option<String>,
}

/// A job's state, and how many of its tasks are in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub state: State,
    pub queued: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl Progress {
    /// Tasks that have no result.
    pub fn unfinished(&self) -> u64 {
        self.total.saturating_sub(self.succeeded + self.failed)
    }

    pub fn end_state(&self) -> Option<State> {
        self.end.as_ref().map(|end| end.state)
    }

    pub(crate) fn standing(&self, running: u64) -> Standing {
        let Self { succeeded, failed, .. } = *self;
        let idle = Standing { state: State::Queued, queued: 0, running: 0, succeeded, failed, cancelled: 0 };
        let rest = self.unfinished();
        match (self.end_state(), running.min(rest)) {
            (Some(State::Cancelled), _) => Standing { state: State::Cancelled, cancelled: rest, ..idle },
            (Some(state), _) => Standing { state, failed: failed + rest, ..idle },
            (None, 0) => Standing { queued: rest, ..idle },
            (None, running) => Standing { state: State::Running, running, queued: rest - running, ..idle },
        }
    }
}
