//! A search that goes on until it is stopped. Jobs that ask for the same thing share one.
//!
//! It works in rounds. Each leaves its query with the sellers that it reaches, who speak up when their terms
//! change; new sellers show up through their neighbours, through gossip or through a subscription.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Manner, Query};
use potluck_proto::settings::Method;
use potluck_proto::{Card, NodeId, Offer, Time, limits};

use super::methods::Methods;
use crate::evolution::Evolution;
use crate::flood::ttl_for;
use crate::index::{Purpose, Walk};
use crate::local::Local;
use crate::{Output, Search, SearchId};

/// How long a query has to find enough before a wider one follows.
const WIDEN_AFTER: Duration = Duration::from_millis(500);
const WIDEN_BY: u8 = 4;
/// A round that wants so many sellers dials as many as a buyer can remember.
const ENOUGH_AT_LAST: usize = limits::KNOWN_SELLERS / 2;
/// The least time between rounds for searchers that join one after another, and between queries to one seller.
const REPEAT_AFTER: Duration = Duration::from_millis(200);

pub(super) struct Standing {
    pub search: Search,
    pub searchers: BTreeSet<SearchId>,
    pub walk: Option<Box<Walk>>,
    tag: u64,
    /// This round's method, and when it began.
    round: Option<(Method, Time)>,
    /// This round's latest flood.
    flooded: Option<Query>,
    /// The TTL that floods have widened to.
    widened: Option<u8>,
    /// Whether a flood has borne out that there is no seller, so that rounds need not check again.
    is_futile: bool,
    /// Whether this round left out the index's spatial layout, where an older peer would show up.
    is_compact_only: bool,
    asked: BTreeMap<NodeId, Time>,
    /// Those that answered the latest query, up to enough.
    sellers: BTreeSet<NodeId>,
    enough: usize,
    /// The most that a searcher has said it could use.
    wanted: usize,
    widen_at: Option<Time>,
    renew_at: Time,
}

impl Standing {
    pub fn new(now: Time, search: Search, tag: u64) -> Self {
        Self {
            search,
            searchers: BTreeSet::new(),
            walk: None,
            tag,
            round: None,
            flooded: None,
            widened: None,
            is_futile: false,
            is_compact_only: false,
            asked: BTreeMap::new(),
            sellers: BTreeSet::new(),
            enough: limits::SELLERS_AT_FIRST,
            wanted: 0,
            widen_at: None,
            renew_at: now,
        }
    }

    /// Starts the next round soon, as a new searcher needs the offers.
    pub fn repeat(&mut self) {
        if let Some((_, began)) = self.round {
            self.renew_at = self.renew_at.min(began + REPEAT_AFTER);
        }
    }

    pub fn want(&mut self, sellers: usize) {
        self.wanted = self.wanted.max(sellers.min(ENOUGH_AT_LAST));
    }

    /// Hits that would have come through that neighbour need another way.
    pub fn neighbour_lost(&mut self) {
        if self.flooded.is_some() {
            self.repeat();
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let walk = self.walk.as_ref().map(|walk| walk.deadline());
        Time::earliest([self.widen_at, Some(self.renew_at), walk])
    }

    pub fn advance(&mut self, methods: &mut Methods<'_>) {
        if self.is_compact_only && methods.index.has_older_peers(methods.local) {
            self.repeat();
        }
        let has_more = self.round.is_some_and(|(method, _)| method != Method::Gossip)
            && self.sellers.len() >= self.enough;
        if has_more && self.wanted > self.enough {
            self.enough = self.wanted;
            self.repeat();
        }
        if self.renew_at <= methods.local.now {
            self.begin_round(methods);
        }
        if let Some(mut walk) = self.walk.take() {
            walk.advance(methods.local, &mut methods.index.locator);
            self.ask(methods, std::mem::take(&mut walk.found));
            if !walk.is_over() {
                self.walk = Some(walk);
            } else if walk.has_failed && self.flooded.is_none() {
                self.first_flood(methods);
            }
        }
        if self.widen_at.take_if(|at| *at <= methods.local.now).is_some() {
            self.widen(methods);
        }
    }

    fn begin_round(&mut self, methods: &mut Methods<'_>) {
        let method = methods.choose(&self.search);
        let local = &mut *methods.local;
        self.round = Some((method, local.now));
        self.renew_at = local.after_about(local.settings.search_period);
        (self.flooded, self.walk) = (None, None);
        self.is_compact_only = method == Method::Index && methods.index.is_all_compact(local);
        self.asked.clear();
        self.sellers.clear();
        let requirement = self.search.requirement.clone();
        match method {
            Method::Gossip => {
                self.ask(methods, methods.gossip.candidates(methods.local, requirement.as_ref()))
            }
            Method::Index => {
                let purpose = Purpose::Subscribe(lease(local));
                self.walk = Some(
                    Walk::new(local, methods.index, self.tag, requirement, purpose, 2 * self.enough).into(),
                );
            }
            Method::Flood | Method::Auto => return self.first_flood(methods),
        }
        self.widen_at.get_or_insert(methods.local.now + WIDEN_AFTER);
    }

    fn first_flood(&mut self, methods: &mut Methods<'_>) {
        let ttl = self.search.ttl.or(self.widened).unwrap_or(ttl_for(methods.local.population));
        self.flood(methods, ttl, self.widened.is_none() && Evolution::steers(methods.local));
    }

    fn widen(&mut self, methods: &mut Methods<'_>) {
        match &self.flooded {
            // The index has yet to have its say.
            None if self.walk.is_some() => self.widen_at = Some(methods.local.now + WIDEN_AFTER),
            None if self.sellers.is_empty()
                && !self.is_futile
                && self.search.method == Some(Method::Auto) =>
            {
                self.is_futile = true;
                self.first_flood(methods);
            }
            Some(last) if self.sellers.len() < self.enough => {
                let ttl = self.search.ttl.unwrap_or((last.ttl * WIDEN_BY).min(limits::TTL));
                if ttl > last.ttl || last.steered {
                    self.widened = Some(ttl);
                    self.flood(methods, ttl, false);
                }
            }
            _ => {}
        }
    }

    fn flood(&mut self, methods: &mut Methods<'_>, ttl: u8, steered: bool) {
        let local = &*methods.local;
        let can_be_dialled = !local.card.addresses.is_empty();
        let reply_to =
            (local.settings.tuning.direct_offers && can_be_dialled).then(|| Arc::new(local.card.clone()));
        let manner = Manner::Standing(lease(local));
        let query = Query { ttl, steered, reply_to, ..methods.query(&self.search, self.tag, manner) };
        methods.flood(&query);
        self.sellers.clear();
        self.widen_at.get_or_insert(methods.local.now + WIDEN_AFTER);
        self.flooded = Some(query);
    }

    /// Asks a seller that `method` has just named, if this round goes by that method.
    pub fn consider(&mut self, methods: &mut Methods<'_>, method: Method, seller: &Card) {
        if self.round.is_some_and(|(its, _)| its == method) && seller.id != methods.local.id() {
            self.ask(methods, vec![seller.clone()]);
        }
    }

    fn ask(&mut self, methods: &mut Methods<'_>, mut sellers: Vec<Card>) {
        let now = methods.local.now;
        sellers.retain(|card| {
            let is_due = self
                .asked
                .get(&card.id)
                .map_or(self.asked.len() < 4 * self.enough, |at| now - *at >= REPEAT_AFTER);
            if is_due {
                self.asked.insert(card.id, now);
            }
            is_due
        });
        if !sellers.is_empty() {
            let query = methods.query(&self.search, self.tag, Manner::Standing(lease(methods.local)));
            methods.ask(&query, &sellers);
        }
    }

    pub fn greet(&self, local: &mut Local, newcomer: NodeId) {
        if let Some(query) = &self.flooded {
            local.send(newcomer, DiscoveryMessage::Query(query.clone()));
        }
    }

    pub fn offer(&mut self, local: &mut Local, offer: &Offer) {
        self.is_futile = false;
        if self.sellers.len() < self.enough {
            self.sellers.insert(offer.seller.id);
        }
        for search in &self.searchers {
            local.emit(Output::Found { search: *search, offer: offer.clone() });
        }
    }
}

/// Long enough that one round may be lost.
fn lease(local: &Local) -> Duration {
    local.settings.search_period.saturating_mul(2)
}
