//! The standing queries that this node holds, so that a waiting buyer never has to poll.

use std::time::Duration;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Manner, Query};
use potluck_proto::{NodeId, Time, limits};

use super::hop::{answer, onward};
use crate::local::Local;
use crate::own_site::{OwnSite, terms};

/// The least time between two reviews, however often the machines change.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Watches {
    watches: Vec<Watch>,
    review_at: Option<Time>,
    next_review: Time,
}

struct Watch {
    /// As it was received.
    query: Query,
    until: Time,
    /// The terms that the buyer last heard.
    offered: Option<u64>,
}

impl Watches {
    pub fn keep(&mut self, now: Time, query: Query, until: Time, offered: Option<u64>) {
        let is_replaced = |old: &Query| old.tag == query.tag && old.path[0] == query.path[0];
        self.watches.retain(|watch| watch.until > now && !is_replaced(&watch.query));
        if self.watches.len() >= limits::WATCHES {
            // A buyer with many queries pushes out its own before another's.
            let own = self.watches.iter().position(|watch| watch.query.path[0] == query.path[0]);
            self.watches.remove(own.unwrap_or(0));
        }
        self.watches.push(Watch { query, until, offered });
    }

    pub fn pass_to(&self, local: &mut Local, newcomer: NodeId) {
        for Watch { query, until, .. } in &self.watches {
            if *until > local.now && query.ttl > 1 && !query.path.contains(&newcomer) {
                let query = Query { manner: Manner::Standing(*until - local.now), ..onward(local, query) };
                local.send(newcomer, DiscoveryMessage::Query(query));
            }
        }
    }

    /// A query with no requirement cares only for the terms, not for what is free.
    pub fn site_changed(&mut self, now: Time, has_new_terms: impl FnOnce() -> bool) {
        let is_particular = self.watches.iter().any(|watch| watch.query.requirement.is_some());
        if is_particular || (!self.watches.is_empty() && has_new_terms()) {
            self.review_at = Some(self.next_review.max(now));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.review_at
    }

    pub fn tick(&mut self, local: &mut Local, site: &mut OwnSite) {
        if !local.is_due(self.review_at) {
            return;
        }
        (self.review_at, self.next_review) = (None, local.now + REVIEW_INTERVAL);
        self.watches.retain(|watch| watch.until > local.now);
        for watch in &mut self.watches {
            let terms = terms(site.machines(), watch.query.requirement.as_ref());
            if std::mem::replace(&mut watch.offered, terms) != terms && terms.is_some() {
                answer(local, site, &watch.query);
            }
        }
    }
}
