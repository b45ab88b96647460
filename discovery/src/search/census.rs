//! A search for every live match, which ends as soon as it is sure to have them all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_proto::message::discovery::{Manner, Query, Tally};
use potluck_proto::settings::{Method, Role};
use potluck_proto::{NodeId, Offer, Time, limits};
use rand::RngExt;

use super::Means;
use crate::local::Local;
use crate::own_site::{label_names, matching};
use crate::{Output, Search, SearchId, SearchReport};

/// A flood that has been silent for this long has met a frozen node or lost a message.
const SILENCE: Duration = Duration::from_secs(2);
const FLOODS: u8 = 3;

pub(super) struct Census {
    pub id: SearchId,
    pub search: Search,
    tag: u64,
    started: Time,
    pub due: Time,
    floods: u8,
    /// How many hits were sent, once a flood has ended unbroken.
    expected: Option<usize>,
    offers: BTreeMap<NodeId, Offer>,
    labels: BTreeSet<String>,
    messages: u64,
}

impl Census {
    pub fn new(local: &Local, id: SearchId, search: Search, tag: u64) -> Self {
        Self {
            id,
            search,
            tag,
            started: local.now,
            due: local.now + SILENCE,
            floods: 0,
            expected: None,
            offers: BTreeMap::new(),
            labels: BTreeSet::new(),
            messages: 0,
        }
    }

    /// Moves on as far as it can, and returns whether it has finished.
    pub fn advance(&mut self, local: &mut Local, means: &mut Means<'_>) -> bool {
        let is_complete = self.expected.is_some_and(|expected| self.offers.len() >= expected);
        let is_overdue = self.due <= local.now;
        if is_complete || (is_overdue && self.floods >= FLOODS) {
            self.finish(local, means, is_complete);
            return true;
        }
        if is_overdue || (self.floods == 0 && !means.membership.is_joining()) {
            (self.floods, self.due) = (self.floods + 1, local.now + SILENCE);
            let query = Query {
                id: local.rng.random(),
                tag: self.tag,
                requirement: self.search.requirement.clone(),
                // Narrower floods first would only add messages, as it has to reach everyone in the end.
                ttl: self.search.ttl.unwrap_or(limits::TTL),
                path: vec![local.id()],
                manner: Manner::Echoed,
            };
            means.flood.launch(local, means.membership, &query);
        }
        false
    }

    pub fn offer(&mut self, now: Time, offer: Offer) {
        if self.offers.len() < limits::OFFERS_PER_SEARCH && !self.offers.contains_key(&offer.seller.id) {
            self.due = now + SILENCE;
            self.offers.insert(offer.seller.id, offer);
        }
    }

    pub fn flood_ended(&mut self, now: Time, tally: Tally) {
        self.messages += u64::from(tally.messages);
        self.labels.extend(tally.labels);
        if tally.broken {
            self.due = now;
        } else {
            self.expected = Some(tally.hits as usize);
        }
    }

    fn finish(&mut self, local: &mut Local, means: &Means<'_>, is_complete: bool) {
        let requirement = self.search.requirement.as_ref();
        let machines: Vec<_> = matching(means.site.machines(), requirement).cloned().collect();
        let own = (!machines.is_empty() && local.settings.role != Role::Contact).then(|| Offer {
            seller: local.card.clone(),
            machines,
            finders: Vec::new(),
            hops: 0,
        });
        for offer in own.into_iter().chain(std::mem::take(&mut self.offers).into_values()) {
            local.emit(Output::Found { search: self.id, offer });
        }
        let warnings = match requirement {
            _ if !is_complete => {
                vec!["some nodes did not answer in time, so there may be more matches".into()]
            }
            Some(requirement) if self.labels.len() < limits::LABELS_PER_ECHO => {
                requirement.warnings(self.labels.iter().chain(label_names(means.site.machines())))
            }
            _ => Vec::new(),
        };
        let elapsed = local.now - self.started;
        let report = SearchReport { method: Method::Flood, messages: self.messages, elapsed, warnings };
        local.emit(Output::Finished { search: self.id, report });
    }
}
