//! The publish/subscribe range index of Ranjan et al., on Kademlia. Each node is a seller that publishes,
//! an owner of some cells, and a buyer that looks up.
//!
//! There are two layouts of cells. The *spatial* one is the paper's, and all that the first releases know. The
//! *compact* one costs far fewer messages. The census tells which of them a grid can use.

mod cells;
mod census;
mod compact;
mod locator;
mod publisher;
mod referrals;
mod space;
mod walk;

use std::time::Duration;

use potluck_proto::message::index::{Cell, IndexMessage};
use potluck_proto::settings::IndexShape;
use potluck_proto::{Card, Hash, NodeId, Requirement, Time};

use self::cells::Cells;
use self::census::Census;
use self::locator::Locator;
use self::publisher::{Layout, Publisher};
pub(crate) use self::walk::{Purpose, Walk};
use crate::gossip::Gossip;
use crate::local::Local;
use crate::membership::Links;
use crate::own_site::OwnSite;

/// While a node is this young, its grid may be forming and Kademlia may still name the wrong owners.
const YOUTH: Duration = Duration::from_secs(30);

fn is_young(local: &Local) -> bool {
    local.now - local.started < YOUTH
}

#[derive(Default)]
pub(crate) struct Index {
    /// The grid's, which need not be the one in this node's settings.
    shape: IndexShape,
    /// What was last logged about that.
    told: Option<String>,
    pub locator: Locator,
    cells: Cells,
    census: Census,
    publisher: Publisher,
}

impl Index {
    pub fn population(&self) -> usize {
        self.locator.population()
    }

    /// Takes the shape that most of this node's neighbours have, so that a misconfigured node is still found.
    pub fn agree(&mut self, local: &Local, links: &Links, site: &OwnSite) {
        let own = Some(local.settings.shape).filter(|shape| shape.is_within_limits());
        let votes = || links.shapes().chain(own);
        let support = |shape: &IndexShape| {
            (votes().filter(|vote| vote == shape).count(), *shape == IndexShape::default(), *shape)
        };
        let is_unanimous = votes().all(|vote| vote == self.shape);
        let shape = if is_unanimous { self.shape } else { votes().max_by_key(support).unwrap_or_default() };
        if std::mem::replace(&mut self.shape, shape) != shape {
            self.site_changed(local, site, true);
        }
        if let Some(warning) = self.disagreement(local).filter(|warning| self.told.as_ref() != Some(warning))
        {
            tracing::warn!("{warning}");
            self.told = Some(warning);
        }
    }

    pub fn disagreement(&self, local: &Local) -> Option<String> {
        let (ours, theirs) = (local.settings.shape, self.shape);
        (ours != theirs).then(|| {
            format!(
                "this node has f_min = {} and f_max = {}, but the grid has f_min = {} and f_max = {}; \
                 it uses the grid's, so set those in config.toml",
                ours.f_min, ours.f_max, theirs.f_min, theirs.f_max
            )
        })
    }

    /// `is_news` if more has changed than load and free resources.
    pub fn site_changed(&mut self, local: &Local, site: &OwnSite, is_news: bool) {
        self.publisher.site_changed(local, self.shape, site, is_news);
    }

    pub fn reshuffle(&mut self, now: Time) {
        self.publisher.reshuffle(now);
    }

    pub fn greet(&mut self, local: &mut Local, neighbour: NodeId) {
        self.census.greet(local, neighbour);
    }

    /// Whether lookups leave out the spatial layout.
    pub fn is_all_compact(&self, local: &Local) -> bool {
        self.census.is_all_compact(local)
    }

    pub fn has_older_peers(&self, local: &Local) -> bool {
        self.census.has_older_peers(local.now)
    }

    /// Where a lookup enters each layout that may have sellers.
    fn entrances(&self, local: &Local, requirement: Option<&Requirement>) -> Vec<Cell> {
        let mut cells = Vec::new();
        if !self.census.is_all_spatial(local.now) {
            cells = compact::lookup_cells(self.shape, requirement);
        }
        if !self.census.is_all_compact(local) {
            cells.push(space::lookup_cell(self.shape, 0, space::window(self.shape, requirement)));
        }
        cells
    }

    pub fn located(&mut self, local: &mut Local, key: Hash, closest: Vec<Card>) {
        self.publisher.located(local.now, self.locator.is_late(local.now, key));
        self.locator.located(local, key, closest);
    }

    /// Where all gossip, sellers hear of a new node themselves and send it their updates.
    pub fn met(&mut self, local: &mut Local, gossip: &Gossip, card: &Card) {
        self.locator.met(local, card);
        if !local.is_small_grid() || gossip.is_partial() {
            self.cells.hand_over(local, card);
        }
    }

    pub fn lost(&mut self, now: Time, node: NodeId) {
        self.locator.lost(node);
        self.publisher.lost(now, node);
    }

    /// Returns the message if it is for one of this node's searches.
    pub fn receive(
        &mut self,
        local: &mut Local,
        links: &Links,
        from: NodeId,
        message: IndexMessage,
    ) -> Option<IndexMessage> {
        let Self { locator, cells: held, census, publisher, .. } = self;
        match message {
            IndexMessage::Lookup(lookup) if lookup.cell == census::CELL => {
                census.answer(local, from, !walk::is_by_older_buyer(&lookup))
            }
            IndexMessage::Page(page) if page.cell == census::CELL => census.hear(local, links, from, &page),
            IndexMessage::Page(_) | IndexMessage::Notice { .. } => return Some(message),
            _ if !local.has_services || !local.is_peer() => {}
            IndexMessage::Store { cells, update } => held.store(local, locator, from, cells, update),
            IndexMessage::Stored { serial, cells, children } => {
                publisher.stored(local, locator, from, serial, cells, children)
            }
            IndexMessage::Lookup(lookup) => {
                // A refusal makes an older buyer flood, and so find the sellers that are not where it looks.
                let would_miss = walk::is_by_older_buyer(&lookup) && !census.is_all_spatial(local.now);
                if let Some(mut page) = held.look_up(local, locator, from, lookup) {
                    page.refused |= would_miss;
                    local.send_index(from, IndexMessage::Page(page));
                }
            }
            IndexMessage::Handover { cell, divided_for, sharded_for, updates } => {
                held.inherit(local, cell, divided_for, sharded_for, updates);
            }
        }
        None
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.publisher.next_deadline(), self.census.next_deadline(), self.cells.sweep_at])
    }

    pub fn tick(&mut self, local: &mut Local, links: &Links, site: &mut OwnSite, gossip: &Gossip) {
        if self.census.tick(local, links) {
            self.publisher.publish_now(local);
        }
        let layout =
            if self.census.publishes_spatially(local.now) { Layout::Spatial } else { Layout::Compact };
        self.publisher.tick(local, self.shape, layout, site, gossip, &mut self.locator);
        self.cells.tick(local);
    }
}
