//! A search for every live match, or for enough of them, which ends as soon as it is sure to have them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_proto::message::discovery::{Manner, Query, Tally};
use potluck_proto::settings::{Method, Role};
use potluck_proto::{Card, NodeId, Offer, Time, limits};

use super::methods::Methods;
use crate::index::{Purpose, Walk};
use crate::own_site::{label_names, matching};
use crate::{Aim, Output, Search, SearchId, SearchReport};

/// A query that has been silent for this long has met a frozen node or lost a message.
const SILENCE: Duration = Duration::from_secs(2);
const FLOODS: u8 = 3;
/// Sellers that are dialled at once.
const BATCH: usize = 128;
/// With more candidates than this, a flood over open connections is cheaper than dialling each.
const CROWD: usize = 2 * BATCH;

pub(super) struct Exhaustive {
    pub id: SearchId,
    pub search: Search,
    tag: u64,
    started: Time,
    due: Time,
    stage: Stage,
    method: Method,
    /// A walk that waits while its candidates are asked, as they may be enough.
    paused: Option<Box<Walk>>,
    /// How many offers there will be, once the current query has run its course.
    expected: Option<usize>,
    offers: BTreeMap<NodeId, Offer>,
    labels: BTreeSet<String>,
    messages: u64,
    is_doubtful: bool,
}

enum Stage {
    Joining,
    Walking(Box<Walk>),
    /// Asking each candidate itself, as a listing may be stale and its node dead.
    Confirming {
        waiting: Vec<Card>,
        batch: Vec<Card>,
        confirmed: usize,
        is_repeat: bool,
    },
    Flooding {
        floods: u8,
    },
    Over,
}

impl Exhaustive {
    pub fn new(now: Time, id: SearchId, search: Search, tag: u64) -> Self {
        Self {
            id,
            search,
            tag,
            started: now,
            due: now + SILENCE,
            stage: Stage::Joining,
            method: Method::Flood,
            paused: None,
            expected: None,
            offers: BTreeMap::new(),
            labels: BTreeSet::new(),
            messages: 0,
            is_doubtful: false,
        }
    }

    pub fn next_deadline(&self) -> Time {
        if let Stage::Walking(walk) = &self.stage { walk.deadline() } else { self.due }
    }

    pub fn walk(&mut self) -> Option<&mut Walk> {
        if let Stage::Walking(walk) = &mut self.stage { Some(walk) } else { None }
    }

    /// Moves on as far as it can, and returns whether it has finished.
    pub fn advance(&mut self, methods: &mut Methods<'_>) -> bool {
        let is_answered = self.expected.is_some_and(|expected| self.offers.len() >= expected);
        let is_overdue = self.due <= methods.local.now;
        self.stage = match std::mem::replace(&mut self.stage, Stage::Over) {
            Stage::Joining if is_overdue || !methods.membership.is_joining() => self.begin(methods),
            Stage::Walking(walk) => self.go_on(methods, walk),
            Stage::Flooding { .. } if self.shortfall() == 0 => Stage::Over,
            Stage::Confirming { waiting, .. } if is_answered => self.confirm(methods, waiting),
            Stage::Confirming { waiting, mut batch, is_repeat: false, .. } if is_overdue => {
                batch.retain(|card| !self.offers.contains_key(&card.id));
                self.ask(methods, waiting, batch, true)
            }
            Stage::Confirming { waiting, .. } if is_overdue => {
                self.is_doubtful = true;
                self.confirm(methods, waiting)
            }
            Stage::Flooding { .. } if is_answered => Stage::Over,
            Stage::Flooding { floods } if is_overdue => self.flood(methods, floods),
            unchanged => unchanged,
        };
        let is_over = matches!(self.stage, Stage::Over);
        if is_over {
            self.finish(methods);
        }
        is_over
    }

    /// How many more offers it wants.
    fn shortfall(&self) -> usize {
        match self.search.aim {
            Aim::Enough(wanted) => wanted.saturating_sub(self.offers.len()),
            Aim::Everyone | Aim::Standing => usize::MAX,
        }
    }

    fn is_automatic(&self) -> bool {
        self.search.method.unwrap_or_default() == Method::Auto
    }

    fn begin(&mut self, methods: &mut Methods<'_>) -> Stage {
        self.method = methods.choose(&self.search);
        let requirement = self.search.requirement.clone();
        match self.method {
            Method::Gossip => {
                self.labels.extend(methods.gossip.labels().cloned());
                self.confirm(methods, methods.gossip.candidates(methods.local, requirement.as_ref()))
            }
            Method::Index => {
                let enough = if self.is_automatic() { CROWD } else { limits::OFFERS_PER_SEARCH };
                let purpose = if self.search.aim == Aim::Everyone { Purpose::List } else { Purpose::Sample };
                let mut walk =
                    Walk::new(methods.local, methods.index, self.tag, requirement, purpose, enough);
                if !self.is_automatic() {
                    walk.insist();
                }
                self.go_on(methods, walk.into())
            }
            Method::Flood | Method::Auto => self.flood(methods, 0),
        }
    }

    fn go_on(&mut self, methods: &mut Methods<'_>, mut walk: Box<Walk>) -> Stage {
        walk.advance(methods.local, &mut methods.index.locator);
        if walk.has_sample() {
            let sample = std::mem::take(&mut walk.found);
            self.paused = Some(walk);
            return self.confirm(methods, sample);
        }
        if !walk.is_over() {
            return Stage::Walking(walk);
        }
        self.messages += walk.messages;
        if walk.has_failed || walk.has_enough() {
            self.flood(methods, 0)
        } else {
            self.confirm(methods, walk.found)
        }
    }

    fn confirm(&mut self, methods: &mut Methods<'_>, mut waiting: Vec<Card>) -> Stage {
        if self.shortfall() == 0 {
            Stage::Over
        } else if !waiting.is_empty() {
            let batch = waiting.split_off(waiting.len().saturating_sub(BATCH.min(self.shortfall())));
            self.ask(methods, waiting, batch, false)
        } else if let Some(mut walk) = self.paused.take() {
            walk.resume(methods.local.now);
            self.go_on(methods, walk)
        } else if self.offers.is_empty() && self.is_automatic() {
            self.flood(methods, 0)
        } else {
            Stage::Over
        }
    }

    fn ask(
        &mut self,
        methods: &mut Methods<'_>,
        waiting: Vec<Card>,
        batch: Vec<Card>,
        is_repeat: bool,
    ) -> Stage {
        (self.expected, self.due) = (None, methods.local.now + SILENCE);
        methods.flood.abandon(self.tag);
        let query = methods.query(&self.search, self.tag, Manner::Echoed);
        methods.ask(&query, &batch);
        Stage::Confirming { waiting, batch, confirmed: self.offers.len(), is_repeat }
    }

    fn flood(&mut self, methods: &mut Methods<'_>, floods: u8) -> Stage {
        self.is_doubtful = floods >= FLOODS;
        if self.is_doubtful {
            return Stage::Over;
        }
        if floods == 0 {
            methods.flood.abandon(self.tag);
        }
        (self.method, self.expected, self.due) = (Method::Flood, None, methods.local.now + SILENCE);
        // Narrower floods first would only add messages, as it has to reach everyone in the end.
        let ttl = self.search.ttl.unwrap_or(limits::TTL);
        let query = Query { ttl, ..methods.query(&self.search, self.tag, Manner::Echoed) };
        methods.flood(&query);
        Stage::Flooding { floods: floods + 1 }
    }

    pub fn offer(&mut self, now: Time, offer: Offer) {
        if self.offers.len() < limits::OFFERS_PER_SEARCH && !self.offers.contains_key(&offer.seller.id) {
            self.due = now + SILENCE;
            self.offers.insert(offer.seller.id, offer);
        }
    }

    pub fn query_ended(&mut self, now: Time, tally: Tally) {
        self.messages += u64::from(tally.messages);
        self.labels.extend(tally.labels);
        match self.stage {
            // A dead candidate hides nobody else.
            Stage::Confirming { confirmed, .. } => self.expected = Some(confirmed + tally.hits as usize),
            _ if tally.broken => self.due = now,
            _ => self.expected = Some(tally.hits as usize),
        }
    }

    fn finish(&mut self, methods: &mut Methods<'_>) {
        let report = SearchReport {
            method: self.method,
            messages: self.messages + self.paused.as_ref().map_or(0, |walk| walk.messages),
            elapsed: methods.local.now - self.started,
            warnings: self.warnings(methods),
        };
        let Methods { local, site, flood, .. } = methods;
        flood.abandon(self.tag);
        let machines: Vec<_> = matching(site.machines(), self.search.requirement.as_ref()).cloned().collect();
        let own = (!machines.is_empty() && local.settings.role != Role::Contact).then(|| Offer {
            seller: local.card.clone(),
            machines,
            finders: Vec::new(),
            hops: 0,
        });
        for offer in own.into_iter().chain(std::mem::take(&mut self.offers).into_values()) {
            local.emit(Output::Found { search: self.id, offer });
        }
        local.emit(Output::Finished { search: self.id, report });
    }

    fn warnings(&self, methods: &Methods<'_>) -> Vec<String> {
        let mut warnings = Vec::from_iter(methods.index.disagreement(methods.local));
        match self.search.method.filter(|asked| *asked != self.method) {
            Some(Method::Index) => warnings.push("the index did not answer, so this search flooded".into()),
            Some(Method::Gossip) => {
                warnings.push("this node has no gossiped listings, so this search flooded".into())
            }
            _ => {}
        }
        let has_all_labels = self.method != Method::Index
            && self.labels.len() < limits::LABELS_PER_ECHO
            && self.shortfall() > 0;
        if self.is_doubtful && self.shortfall() > 0 {
            warnings.push("some nodes did not answer in time, so there may be more matches".into());
        } else if let Some(requirement) = self.search.requirement.as_ref().filter(|_| has_all_labels) {
            warnings
                .extend(requirement.warnings(self.labels.iter().chain(label_names(methods.site.machines()))));
        }
        warnings
    }
}
