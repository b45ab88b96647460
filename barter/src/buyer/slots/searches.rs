//! The searches for sellers. Orders with the same requirement share one.

use std::collections::BTreeMap;

use potluck_proto::{Requirement, Time, limits};

use crate::ForDiscovery;
use crate::context::{Context, is_due};
use crate::timing::{GATHERING, OFFER_LIFE, PATIENCE, THOROUGH_SEARCH};

#[derive(Default)]
pub struct Searches {
    searches: BTreeMap<Option<Requirement>, Search>,
    last_id: u64,
    next_gathered: Option<Time>,
}

struct Search {
    running: Option<u64>,
    since: Time,
    /// When the first offers will have come in.
    gathered: Time,
    last_needed: Time,
    /// The sellers that the running search has been told to find.
    wanted: usize,
}

impl Searches {
    /// An order needs other sellers. A search starts if it is `lacking` them, or if none is recent.
    pub fn need(&mut self, context: &mut Context, requirement: &Option<Requirement>, lacking: bool) {
        let (now, life) = (context.now, context.stretched(OFFER_LIFE));
        let is_fresh = |search: &Search| search.running.is_some() || now - search.last_needed < life;
        let recent = self.searches.get(requirement).is_some_and(is_fresh);
        if !recent {
            let search =
                Search { running: None, since: now, gathered: now + PATIENCE, last_needed: now, wanted: 0 };
            self.searches.insert(requirement.clone(), search);
        }
        let Some(search) = self.searches.get_mut(requirement).filter(|_| lacking || !recent) else { return };
        search.last_needed = now;
        if search.running.is_none() {
            self.last_id += 1;
            (search.running, search.wanted) = (Some(self.last_id), 0);
            let requirement = requirement.clone();
            context.out.tell_discovery(ForDiscovery::Search { search: self.last_id, requirement });
        }
    }

    pub fn could_widen(&self, requirement: &Option<Requirement>) -> bool {
        self.searches
            .get(requirement)
            .is_some_and(|it| it.running.is_some() && it.wanted < limits::KNOWN_SELLERS)
    }

    /// The number is rounded up, as each new one starts a round of the search.
    pub fn want(&mut self, context: &mut Context, requirement: &Option<Requirement>, sellers: usize) {
        let sellers = sellers.min(limits::KNOWN_SELLERS).next_power_of_two();
        if let Some(Search { running: Some(search), wanted, .. }) = self.searches.get_mut(requirement)
            && sellers > *wanted
        {
            *wanted = sellers;
            context.out.tell_discovery(ForDiscovery::Want { search: *search, sellers });
        }
    }

    pub fn note_offer(&mut self, now: Time, id: u64) {
        if let Some(search) = self.searches.values_mut().find(|search| search.running == Some(id))
            && now + GATHERING < search.gathered
        {
            search.gathered = now + GATHERING;
            self.next_gathered.get_or_insert(search.gathered);
        }
    }

    pub fn is_gathering(&self, now: Time, requirement: &Option<Requirement>) -> bool {
        self.searches.get(requirement).is_some_and(|search| now < search.gathered)
    }

    pub fn has_just_gathered(&mut self, now: Time) -> bool {
        is_due(&mut self.next_gathered, now)
    }

    pub fn is_thorough(&self, now: Time, requirement: &Option<Requirement>) -> bool {
        self.searches.get(requirement).is_some_and(|search| now - search.since >= THOROUGH_SEARCH)
    }

    pub fn any_is_running(&self) -> bool {
        self.searches.values().any(|search| search.running.is_some())
    }

    /// Stops the searches that no order has needed lately.
    pub fn tidy(&mut self, context: &mut Context) {
        let (now, lately) = (context.now, context.stretched(THOROUGH_SEARCH));
        for search in self.searches.values_mut().filter(|search| now - search.last_needed > lately) {
            if let Some(search) = search.running.take() {
                context.out.tell_discovery(ForDiscovery::StopSearch(search));
            }
        }
        self.searches.retain(|_, search| now - search.last_needed < context.stretched(OFFER_LIFE));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_gathered
    }
}
