//! The publish/subscribe range index of Ranjan et al., on Kademlia. Each node is a seller that publishes,
//! an owner of some cells, and a buyer that looks up.

mod cells;
mod locator;
mod publisher;
mod space;
mod walk;

use potluck_proto::message::index::IndexMessage;
use potluck_proto::settings::IndexShape;
use potluck_proto::{Card, Hash, NodeId, Time};

use self::cells::Cells;
use self::locator::Locator;
use self::publisher::Publisher;
pub(crate) use self::walk::Walk;
use crate::gossip::Gossip;
use crate::local::Local;
use crate::membership::Links;
use crate::own_site::OwnSite;

#[derive(Default)]
pub(crate) struct Index {
    /// The grid's, which need not be the one in this node's settings.
    pub shape: IndexShape,
    /// What was last logged about that.
    told: Option<String>,
    pub locator: Locator,
    cells: Cells,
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

    pub fn located(&mut self, local: &Local, key: Hash, closest: Vec<Card>) {
        self.publisher.located(local.now, self.locator.is_late(local.now, key));
        self.locator.located(local, key, closest);
    }

    /// Where all gossip, sellers hear of a new node themselves and send it their updates.
    pub fn met(&mut self, local: &mut Local, gossip: &Gossip, card: &Card) {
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
        from: NodeId,
        message: IndexMessage,
    ) -> Option<IndexMessage> {
        let Self { locator, cells: held, publisher, .. } = self;
        match message {
            IndexMessage::Page(_) | IndexMessage::Notice { .. } => return Some(message),
            _ if !local.has_services || !local.is_peer() => {}
            IndexMessage::Store { cells, update } => held.store(local, locator, from, cells, update),
            IndexMessage::Stored { serial, cells, children } => {
                publisher.stored(local, locator, from, serial, cells, children)
            }
            IndexMessage::Lookup(lookup) => held.look_up(local, locator, from, lookup),
            IndexMessage::Handover { cell, divided_for, sharded_for, updates } => {
                held.inherit(local, cell, divided_for, sharded_for, updates);
            }
        }
        None
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.publisher.next_deadline(), self.cells.sweep_at])
    }

    pub fn tick(&mut self, local: &mut Local, site: &mut OwnSite, gossip: &Gossip) {
        self.publisher.tick(local, self.shape, site, gossip, &mut self.locator);
        self.cells.tick(local);
    }
}
