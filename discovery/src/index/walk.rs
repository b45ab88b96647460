//! A buyer's way through the index: from one cell on to its children, page by page, asking every replica.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_proto::message::index::{Cell, Extent, IndexMessage, Lookup, Page};
use potluck_proto::settings::IndexShape;
use potluck_proto::{Card, NodeId, Requirement, Time, limits};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::cells::lookup_children;
use super::locator::Locator;
use super::space;
use crate::local::Local;

/// After this long without a page, the owners that have not answered are given up.
const SILENCE: Duration = Duration::from_secs(2);
/// The further silences that are sat out when the index was asked for by name. Together they outlast Kademlia's timeout.
const EXTRA_SILENCES: u8 = 2;
/// Cells that are read at once.
const WIDTH: usize = 4;

pub(crate) struct Walk {
    /// The first lookup; the others differ in cell and page.
    lookup: Lookup,
    window: Extent,
    /// With this many sellers, it reads no more pages or shards.
    enough: usize,
    waiting: Vec<Cell>,
    open: BTreeMap<Cell, Reading>,
    visited: BTreeSet<Cell>,
    named: BTreeSet<NodeId>,
    due: Time,
    is_insistent: bool,
    /// Since the last page.
    silences: u8,
    /// Sellers that the search has yet to take.
    pub found: Vec<Card>,
    /// No owner of some cell answered, or one had no room for the subscription.
    pub has_failed: bool,
    pub messages: u64,
}

struct Reading {
    /// Each owner that is yet to send a page, and where that starts.
    awaited: Vec<(NodeId, u64)>,
    is_read: bool,
}

impl Walk {
    pub fn new(
        local: &mut Local,
        shape: IndexShape,
        tag: u64,
        requirement: Option<Requirement>,
        subscribe: Option<Duration>,
        enough: usize,
    ) -> Self {
        let window = space::window(shape, requirement.as_ref());
        let cell = space::lookup_cell(shape, 0, window);
        Self {
            lookup: Lookup { tag, cell, requirement, salt: local.rng.random(), from: 0, subscribe },
            window,
            enough,
            waiting: vec![cell],
            open: BTreeMap::new(),
            visited: [cell].into(),
            named: BTreeSet::new(),
            due: local.now + SILENCE,
            is_insistent: false,
            silences: 0,
            found: Vec::new(),
            has_failed: false,
            messages: 0,
        }
    }

    /// Makes it wait longer before it fails, as owners that are silent may only be busy.
    pub fn insist(&mut self) {
        self.is_insistent = true;
    }

    pub fn is_over(&self) -> bool {
        self.has_failed || (self.waiting.is_empty() && self.open.is_empty())
    }

    /// Whether it may have stopped short for having found so many.
    pub fn has_enough(&self) -> bool {
        self.named.len() >= self.enough
    }

    pub fn deadline(&self) -> Time {
        self.due
    }

    pub fn advance(&mut self, local: &mut Local, locator: &mut Locator) {
        if self.due <= local.now {
            let would_fail = self.open.is_empty() || self.open.values().any(|reading| !reading.is_read);
            if would_fail && self.is_insistent && self.silences < EXTRA_SILENCES {
                self.silences += 1;
            } else {
                self.has_failed |= self.open.is_empty();
                self.open.values_mut().for_each(|reading| reading.awaited.clear());
            }
            self.due = local.now + SILENCE;
        }
        self.close_cells();
        if self.has_enough() {
            self.waiting.retain(|cell| cell.shard == space::WHOLE);
        }
        for cell in
            self.waiting.iter().rev().take(WIDTH.saturating_sub(self.open.len())).copied().collect::<Vec<_>>()
        {
            let Some(owners) = locator.owners(local, cell) else { continue };
            self.waiting.retain(|waiting| *waiting != cell);
            for owner in &owners {
                local.learn(owner);
                self.ask(local, owner.id, cell, 0);
            }
            self.open.insert(
                cell,
                Reading { awaited: owners.iter().map(|owner| (owner.id, 0)).collect(), is_read: false },
            );
        }
        self.close_cells();
    }

    fn close_cells(&mut self) {
        self.open.retain(|_, reading| {
            self.has_failed |= reading.awaited.is_empty() && !reading.is_read;
            !reading.awaited.is_empty()
        });
    }

    fn ask(&mut self, local: &mut Local, owner: NodeId, cell: Cell, from: u64) {
        self.messages += if owner == local.id() { 0 } else { 2 };
        local.send_index(owner, IndexMessage::Lookup(Lookup { cell, from, ..self.lookup.clone() }));
    }

    pub fn page(&mut self, local: &mut Local, locator: &mut Locator, owner: NodeId, page: Page) {
        let Some(reading) = self.open.get_mut(&page.cell) else { return };
        let Some(place) = reading.awaited.iter().position(|awaited| *awaited == (owner, page.from)) else {
            return;
        };
        reading.awaited.swap_remove(place);
        (self.due, self.silences) = (local.now + SILENCE, 0);
        self.has_failed |= page.refused;
        let is_full = page.sellers.len() == limits::SELLERS_PER_PAGE;
        for card in page.sellers.into_iter().take(limits::SELLERS_PER_PAGE) {
            if card.is_within_limits() && card.id != local.id() && self.named.insert(card.id) {
                self.found.push(card);
            }
        }
        // An owner could otherwise send the same sellers, under ever later page numbers, without end.
        let is_endless = self.messages > limits::OFFERS_PER_SEARCH as u64;
        self.has_failed |= is_endless;
        match page.next.filter(|next| *next > page.from && is_full && self.named.len() < self.enough) {
            Some(next) => {
                reading.awaited.push((owner, next));
                self.ask(local, owner, page.cell, next);
            }
            None => reading.is_read = true,
        }
        let mut children = lookup_children(page.cell, page.splits, self.window);
        locator.take_hints(local, &children, page.children);
        children.shuffle(&mut local.rng);
        self.waiting.extend(children.into_iter().filter(|child| self.visited.insert(*child)));
    }

    pub fn lost(&mut self, node: NodeId) {
        self.open.values_mut().for_each(|reading| reading.awaited.retain(|(owner, _)| *owner != node));
    }
}
