//! A contact node's register of the nodes that it hands out.

use std::collections::BTreeMap;

use potluck_proto::{Card, NodeId, Time, limits};
use rand::RngExt;
use rand::seq::IteratorRandom;

use crate::local::Local;

#[derive(Default)]
pub(super) struct Registry {
    /// By order of arrival.
    entries: BTreeMap<u64, Entry>,
    places: BTreeMap<NodeId, u64>,
    arrivals: u64,
}

struct Entry {
    card: Card,
    until: Time,
}

impl Registry {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.places.contains_key(&node)
    }

    pub fn card(&self, node: NodeId) -> Option<&Card> {
        self.entries.get(self.places.get(&node)?).map(|entry| &entry.card)
    }

    pub fn register(&mut self, card: Card, until: Time) {
        if !self.contains(card.id) && self.len() >= limits::REGISTERED_NODES {
            return;
        }
        self.arrivals += u64::from(!self.contains(card.id));
        let place = *self.places.entry(card.id).or_insert(self.arrivals);
        self.entries.insert(place, Entry { card, until });
    }

    pub fn remove(&mut self, node: NodeId) {
        if let Some(place) = self.places.remove(&node) {
            self.entries.remove(&place);
        }
    }

    pub fn expire(&mut self, now: Time) {
        self.entries.retain(|_, entry| entry.until > now);
        self.places.retain(|_, place| self.entries.contains_key(place));
    }

    /// The last to arrive before `node`, or the last of all if `node` is not registered.
    pub fn senior_to(&self, node: NodeId, avoid: &[NodeId]) -> Option<&Card> {
        let place = self.places.get(&node).copied().unwrap_or(u64::MAX);
        self.entries.range(..place).rev().map(|(_, entry)| &entry.card).find(|card| !avoid.contains(&card.id))
    }

    /// Up to `count` random nodes, none of them in `avoid`.
    pub fn sample(&self, local: &mut Local, count: usize, avoid: &[NodeId]) -> Vec<Card> {
        let cards = self.entries.values().map(|entry| &entry.card);
        let first = match self.entries.first_key_value() {
            Some((first, _)) if self.len() > 4 * limits::NEIGHBOURS => *first,
            _ => {
                let usable = cards.filter(|card| !avoid.contains(&card.id));
                return usable.sample(&mut local.rng, count).into_iter().cloned().collect();
            }
        };
        // Walking a long register for each request would make a large grid's upkeep quadratic.
        let mut sample: Vec<Card> = Vec::new();
        for _ in 0..4 * count {
            let drawn = self.entries.range(local.rng.random_range(first..=self.arrivals)..).next();
            let card = drawn.map(|(_, entry)| &entry.card);
            sample.extend(card.filter(|card| !avoid.contains(&card.id) && !sample.contains(card)).cloned());
            if sample.len() == count {
                break;
            }
        }
        sample
    }
}
