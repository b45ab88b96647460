//! A search that goes on until it is stopped. Jobs that ask for the same thing share one.

use std::collections::BTreeSet;
use std::time::Duration;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Manner, Query};
use potluck_proto::{NodeId, Offer, Time, limits};
use rand::RngExt;

use super::Means;
use crate::flood::ttl_for;
use crate::local::Local;
use crate::{Output, Search, SearchId};

/// How long a flood has to find enough before a wider one follows.
const WIDEN_AFTER: Duration = Duration::from_millis(500);
const WIDEN_BY: u8 = 4;
/// With this many sellers, a search has no need to widen.
const ENOUGH_SELLERS: usize = 64;
/// The least time between floods for searchers that join one after another.
const REPEAT_AFTER: Duration = Duration::from_millis(200);

pub(super) struct Standing {
    pub search: Search,
    pub searchers: BTreeSet<SearchId>,
    tag: u64,
    /// The latest flood, and when it began.
    last: Option<(Query, Time)>,
    /// Those that answered it, up to enough.
    sellers: BTreeSet<NodeId>,
    widen_at: Option<Time>,
    renew_at: Time,
}

impl Standing {
    pub fn new(now: Time, search: Search, tag: u64) -> Self {
        let (searchers, sellers) = (BTreeSet::new(), BTreeSet::new());
        Self { search, searchers, tag, last: None, sellers, widen_at: None, renew_at: now }
    }

    /// Asks again soon: a new searcher needs the offers, or the way to some sellers has broken.
    pub fn repeat(&mut self) {
        if let Some((_, began)) = self.last {
            self.renew_at = self.renew_at.min(began + REPEAT_AFTER);
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.widen_at.map_or(self.renew_at, |widen_at| widen_at.min(self.renew_at))
    }

    pub fn advance(&mut self, local: &mut Local, means: &mut Means<'_>) {
        let widens =
            self.widen_at.take_if(|at| *at <= local.now).is_some() && self.sellers.len() < ENOUGH_SELLERS;
        if !widens && self.renew_at > local.now {
            return;
        }
        let ttl = self.search.ttl.unwrap_or_else(|| match &self.last {
            Some((last, _)) if widens => (last.ttl * WIDEN_BY).min(limits::TTL),
            Some((last, _)) => last.ttl,
            None => ttl_for(means.membership.population()),
        });
        let period = local.settings.search_period;
        let query = Query {
            id: local.rng.random(),
            tag: self.tag,
            requirement: self.search.requirement.clone(),
            ttl,
            path: vec![local.id()],
            manner: Manner::Standing(period.saturating_mul(2)),
        };
        means.flood.launch(local, means.membership, &query);
        self.sellers.clear();
        self.renew_at = local.after_about(period);
        if self.search.ttl.is_none() && ttl < limits::TTL {
            self.widen_at.get_or_insert(local.now + WIDEN_AFTER);
        }
        self.last = Some((query, local.now));
    }

    pub fn greet(&self, local: &mut Local, newcomer: NodeId) {
        if let Some((query, _)) = &self.last {
            local.send(newcomer, DiscoveryMessage::Query(query.clone()));
        }
    }

    pub fn offer(&mut self, local: &mut Local, offer: &Offer) {
        if self.sellers.len() < ENOUGH_SELLERS {
            self.sellers.insert(offer.seller.id);
        }
        for search in &self.searchers {
            local.emit(Output::Found { search: *search, offer: offer.clone() });
        }
    }
}
