//! A buyer's way through the index: from its entrances on to their children, page by page.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_proto::message::index::{Cell, Extent, IndexMessage, Lookup, Page};
use potluck_proto::{Card, NodeId, Requirement, Time, limits};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::cells::{lookup_children, takes_subscriptions};
use super::locator::Locator;
use super::{Index, compact, space};
use crate::local::Local;

/// After this long without a page, the owners that have not answered are given up.
const SILENCE: Duration = Duration::from_secs(2);
/// The further silences that are sat out when the index was asked for by name. Together they outlast Kademlia's timeout.
const EXTRA_SILENCES: u8 = 2;
/// Cells that are read at once.
const WIDTH: usize = 4;
/// The low half of the salt of a buyer that knows both layouts. An older buyer's is random.
const KNOWS_BOTH_LAYOUTS: u32 = 0x9e37_79b9;

pub(super) fn salt(random: u32) -> u64 {
    u64::from(random) << 32 | u64::from(KNOWS_BOTH_LAYOUTS)
}

pub(super) fn is_by_older_buyer(lookup: &Lookup) -> bool {
    lookup.salt as u32 != KNOWS_BOTH_LAYOUTS
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Every page of every replica.
    List,
    /// The same, and each cell keeps the lookup for this long.
    Subscribe(Duration),
    /// One page of one replica from each cell, pausing whenever it has candidates. If they are too few, it lists.
    Sample,
}

pub(crate) struct Walk {
    purpose: Purpose,
    tag: u64,
    requirement: Option<Requirement>,
    salt: u64,
    window: Extent,
    /// With this many sellers, it takes no more.
    enough: usize,
    entrances: Vec<Cell>,
    waiting: Vec<Cell>,
    open: BTreeMap<Cell, Reading>,
    visited: BTreeSet<Cell>,
    /// The cells that were read again, because none of those named as their owners turned out to be one.
    retried: BTreeSet<Cell>,
    named: BTreeSet<NodeId>,
    pages: usize,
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

#[derive(Default)]
struct Reading {
    asked: Vec<NodeId>,
    /// Each owner that is yet to send a page, and where that starts.
    awaited: Vec<(NodeId, u64)>,
    /// The owners were remembered, or named by another node.
    may_be_stale: bool,
    /// One of them is an owner by its own account.
    is_vouched_for: bool,
    is_read: bool,
}

impl Walk {
    pub fn new(
        local: &mut Local,
        index: &Index,
        tag: u64,
        requirement: Option<Requirement>,
        purpose: Purpose,
        enough: usize,
    ) -> Self {
        let mut entrances = index.entrances(local, requirement.as_ref());
        entrances.shuffle(&mut local.rng);
        Self {
            purpose,
            tag,
            salt: salt(local.rng.random()),
            window: space::window(index.shape, requirement.as_ref()),
            requirement,
            enough,
            waiting: entrances.clone(),
            open: BTreeMap::new(),
            visited: entrances.iter().copied().collect(),
            entrances,
            retried: BTreeSet::new(),
            named: BTreeSet::new(),
            pages: 0,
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

    /// Whether it has paused, until the search has taken what was found and resumes it.
    pub fn has_sample(&self) -> bool {
        self.purpose == Purpose::Sample && !self.found.is_empty() && self.open.is_empty()
    }

    pub fn resume(&mut self, now: Time) {
        self.due = now + SILENCE;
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
            self.break_silence();
            self.due = local.now + SILENCE;
        }
        // A cell whose owners Kademlia failed to find closes as soon as it opens, and makes room for the next.
        loop {
            self.close_cells(local, locator);
            if self.has_failed || !self.open_cells(local, locator) {
                return;
            }
        }
    }

    fn break_silence(&mut self) {
        let has_unread =
            self.purpose != Purpose::Sample && self.open.values().any(|reading| !reading.is_read);
        if (self.open.is_empty() || has_unread) && self.is_insistent && self.silences < EXTRA_SILENCES {
            self.silences += 1;
            return;
        }
        self.has_failed |= self.open.is_empty();
        for reading in self.open.values_mut() {
            reading.awaited.clear();
            // Silent owners have taken long enough for a flood to be the quicker way.
            reading.may_be_stale &= reading.is_read;
        }
    }

    fn close_cells(&mut self, local: &mut Local, locator: &mut Locator) {
        for (cell, reading) in self.open.extract_if(.., |_, reading| reading.awaited.is_empty()) {
            if self.purpose == Purpose::Sample {
                continue;
            }
            if reading.may_be_stale && !reading.is_vouched_for && self.retried.insert(cell) {
                locator.check(local, cell);
                self.waiting.push(cell);
            } else {
                self.has_failed |= !reading.is_read;
            }
        }
    }

    /// Returns whether it opened any.
    fn open_cells(&mut self, local: &mut Local, locator: &mut Locator) -> bool {
        if self.purpose == Purpose::Sample && !self.found.is_empty() {
            return false;
        }
        if self.purpose == Purpose::Sample && self.is_over() {
            self.purpose = Purpose::List;
            self.waiting.clone_from(&self.entrances);
            self.visited = self.entrances.iter().copied().collect();
        }
        if self.has_enough() && self.purpose != Purpose::Sample {
            let subscribes = self.purpose != Purpose::List;
            self.waiting.retain(|cell| subscribes && takes_subscriptions(*cell));
        }
        let room = self.width().saturating_sub(self.open.len());
        let next: Vec<Cell> = self.waiting.iter().rev().take(room).copied().collect();
        let was_open = self.open.len();
        for cell in next {
            let Some(mut owners) = locator.owners(local, cell) else { continue };
            if self.purpose == Purpose::Sample {
                owners = Vec::from_iter(owners.choose(&mut local.rng).cloned());
            }
            self.waiting.retain(|waiting| *waiting != cell);
            let may_be_stale = compact::contains(cell) && !locator.is_fresh(local.now, cell);
            self.open.insert(cell, Reading { may_be_stale, ..Reading::default() });
            self.start_reading(local, cell, &owners);
        }
        self.open.len() > was_open
    }

    /// The first page names the owners of the other entrances, so it is worth waiting for.
    fn width(&self) -> usize {
        match self.purpose {
            _ if self.pages == 0 => 1,
            Purpose::Sample => (self.pages / 2).clamp(1, WIDTH),
            Purpose::List | Purpose::Subscribe(_) => WIDTH,
        }
    }

    /// Asks those of these owners that have not been asked.
    fn start_reading(&mut self, local: &mut Local, cell: Cell, owners: &[Card]) {
        // The last page is empty, so it subscribes without naming more sellers.
        let from = if self.has_enough() && self.purpose != Purpose::Sample { u64::MAX } else { 0 };
        for owner in owners.iter().filter(|owner| owner.is_within_limits()) {
            let Some(Reading { asked, .. }) = self.open.get_mut(&cell) else { return };
            if !asked.contains(&owner.id) && asked.len() < 2 * limits::CLOSEST_PEERS {
                asked.push(owner.id);
                local.learn(owner);
                self.ask(local, owner.id, cell, from);
            }
        }
    }

    fn ask(&mut self, local: &mut Local, owner: NodeId, cell: Cell, from: u64) {
        self.open.entry(cell).or_default().awaited.push((owner, from));
        self.messages += if owner == local.id() { 0 } else { 2 };
        let subscribe = if let Purpose::Subscribe(lease) = self.purpose { Some(lease) } else { None };
        let (tag, salt, requirement) = (self.tag, self.salt, self.requirement.clone());
        local.send_index(
            owner,
            IndexMessage::Lookup(Lookup { tag, cell, requirement, salt, from, subscribe }),
        );
    }

    pub fn page(&mut self, local: &mut Local, locator: &mut Locator, owner: NodeId, page: Page) {
        let Some(reading) = self.open.get_mut(&page.cell) else { return };
        let Some(place) = reading.awaited.iter().position(|awaited| *awaited == (owner, page.from)) else {
            return;
        };
        reading.awaited.swap_remove(place);
        (self.due, self.silences, self.pages) = (local.now + SILENCE, 0, self.pages + 1);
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
        let is_thorough = self.purpose != Purpose::Sample;
        // Owners that newcomers have displaced know of it before the node that named them does.
        let heirs =
            page.children.iter().find(|hint| hint.cell == page.cell && reading.may_be_stale && is_thorough);
        reading.is_vouched_for |= heirs.is_some_and(|heirs| heirs.cards.iter().any(|card| card.id == owner));
        let wants_more = is_thorough && is_full && self.named.len() < self.enough;
        match page.next.filter(|next| *next > page.from && wants_more) {
            Some(next) => self.ask(local, owner, page.cell, next),
            None => reading.is_read = true,
        }
        if let Some(heirs) = heirs {
            self.start_reading(local, page.cell, &heirs.cards);
        }
        let mut children = lookup_children(page.cell, page.splits, self.window);
        locator.take_hints(local, &[children.clone(), compact::siblings(page.cell)].concat(), page.children);
        children.shuffle(&mut local.rng);
        self.waiting.extend(children.into_iter().filter(|child| self.visited.insert(*child)));
    }

    pub fn lost(&mut self, node: NodeId) {
        self.open.values_mut().for_each(|reading| reading.awaited.retain(|(owner, _)| *owner != node));
    }
}
