//! Says when a node that has been away must not serve yet.
//!
//! The first to greet it may be one who has been expelled meanwhile, and who will not say so. It therefore asks the
//! other members first, and waits until they have answered or failed, for a moment at most.

use std::collections::BTreeSet;
use std::time::Duration;

use potluck_proto::{NodeId, Time, limits};

/// A node that has caught up this lately does not ask again.
const FRESH: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct CatchUp {
    round: Option<Round>,
    ended: Option<Time>,
}

struct Round {
    until: Time,
    /// Nothing until they have been named.
    unheard: Option<(BTreeSet<NodeId>, BTreeSet<String>)>,
}

impl CatchUp {
    pub fn is_under_way(&self) -> bool {
        self.round.is_some()
    }

    /// Returns whether a round has begun, for which the others must now be named.
    pub fn begin(&mut self, now: Time) -> bool {
        let is_due = self.round.is_none() && self.ended.is_none_or(|ended| now - ended >= FRESH);
        if is_due {
            self.round = Some(Round { until: now + limits::CATCH_UP, unheard: None });
        }
        is_due
    }

    pub fn wait_for(&mut self, members: BTreeSet<NodeId>, contacts: BTreeSet<String>) {
        if let Some(round) = &mut self.round {
            round.unheard = Some((members, contacts));
        }
    }

    pub fn note_member(&mut self, member: NodeId) {
        if let Some(Round { unheard: Some((members, _)), .. }) = &mut self.round {
            members.remove(&member);
        }
    }

    pub fn note_contact(&mut self, address: &str) {
        if let Some(Round { unheard: Some((_, contacts)), .. }) = &mut self.round {
            contacts.remove(address);
        }
    }

    pub fn end_if_done(&mut self, now: Time) {
        let is_done = |round: &mut Round| {
            now >= round.until || round.unheard.as_ref().is_some_and(|it| it.0.is_empty() && it.1.is_empty())
        };
        if self.round.take_if(is_done).is_some() {
            self.ended = Some(now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.round.as_ref().map(|round| round.until)
    }
}
