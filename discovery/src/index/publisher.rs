//! Keeps this site's update in its cells, at whichever peers own them now.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::message::index::{Cell, Extent, IndexMessage, Owners, Splits, Update};
use potluck_proto::settings::IndexShape;
use potluck_proto::{Card, NodeId, Time, limits};

use super::locator::{Locator, replicas};
use super::space;
use crate::gossip::Gossip;
use crate::local::Local;
use crate::own_site::OwnSite;
use crate::pace::Pace;
use crate::position::Position;

/// Gathers the arrival of several nodes into one round of messages.
const GATHER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(2);
const TRIES: u8 = 3;
/// While a node is this young, its grid may be forming and Kademlia may still name the wrong owners.
const YOUTH: Duration = Duration::from_secs(30);
/// Owners that a slow walk named are looked for again after this long.
const SECOND_LOOK: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Publisher {
    pace: Pace,
    update: Option<Update>,
    /// Where the machines have been since the last renewal. A load that swings is published once, as a range.
    lately: Option<Extent>,
    places: BTreeMap<Cell, Place>,
    place_at: Option<Time>,
    recheck_at: Option<Time>,
}

#[derive(Default)]
struct Place {
    /// When `holders` was checked against the cell's owners, unless they may have changed since.
    settled_at: Option<Time>,
    holders: Vec<Holder>,
}

struct Holder {
    node: NodeId,
    /// Until it confirms: how often it was sent the update, and when last.
    sent: Option<(u8, Time)>,
}

impl Publisher {
    pub fn site_changed(&mut self, local: &Local, shape: IndexShape, site: &OwnSite, is_news: bool) {
        if !local.has_services || !local.is_peer() {
            return;
        }
        let extent = space::extent_of(shape, site.machines());
        self.lately = self.lately.filter(|_| !is_news).into_iter().chain(extent).reduce(space::hull);
        let is_covered = (self.update.as_ref().zip(extent))
            .is_some_and(|(update, extent)| space::hull(update.extent, extent) == update.extent);
        if is_news || !is_covered {
            if let Some(update) = self.update.as_ref().filter(|_| !is_news) {
                self.lately = self.lately.map(|lately| space::hull(lately, update.extent));
            }
            self.pace.hasten(local.now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.pace.due, self.place_at, self.recheck_at])
    }

    pub fn tick(
        &mut self,
        local: &mut Local,
        shape: IndexShape,
        site: &mut OwnSite,
        gossip: &Gossip,
        locator: &mut Locator,
    ) {
        if self.pace.take(local) {
            let extent = std::mem::replace(&mut self.lately, space::extent_of(shape, site.machines()));
            self.update = extent
                .filter(|_| local.is_peer())
                .map(|extent| Update { listing: site.renewed(local), extent });
            let cells = self.update.iter().flat_map(|update| space::update_cells(shape, None, update.extent));
            let mut old = std::mem::take(&mut self.places);
            self.places =
                cells.map(|cell| (cell, old.remove(&cell).unwrap_or_default().again(local))).collect();
            self.place_within(local.now);
            self.recheck_at = recheck_at(local);
        }
        if local.is_due(self.recheck_at) {
            self.reshuffle(local.now);
            self.recheck_at = recheck_at(local);
        }
        if self.place_at.take_if(|at| *at <= local.now).is_some() {
            self.place(local, gossip, locator);
        }
    }

    /// Sends the update to each owner that lacks it.
    fn place(&mut self, local: &mut Local, gossip: &Gossip, locator: &mut Locator) {
        let Some(update) = &self.update else { return };
        let mut batches: BTreeMap<NodeId, Vec<Cell>> = BTreeMap::new();
        for (cell, place) in &mut self.places {
            if place.settled_at.is_none() {
                let owners: Vec<Card> = if gossip.knows_owners(local) {
                    gossip.closest(Position::of_cell(*cell), replicas(local)).into_iter().cloned().collect()
                } else {
                    locator.owners(local, *cell).unwrap_or_default()
                };
                place.settle(local, &owners);
            }
            for Holder { node, sent } in &mut place.holders {
                if let Some((tries, at)) =
                    sent.as_mut().filter(|(tries, at)| *tries == 0 || local.now - *at >= RETRY)
                {
                    (*tries, *at) = (*tries + 1, local.now);
                    batches.entry(*node).or_default().push(*cell);
                }
                sent.take_if(|(tries, _)| *tries >= TRIES);
            }
            if place.settled_at.is_none() || place.holders.iter().any(|holder| holder.sent.is_some()) {
                self.place_at = Some(local.now + RETRY);
            }
        }
        for (owner, cells) in batches {
            local.send_index(owner, IndexMessage::Store { cells, update: update.clone() });
        }
    }

    fn place_within(&mut self, deadline: Time) {
        self.place_at = Time::earliest([self.place_at, Some(deadline)]);
    }

    pub fn stored(
        &mut self,
        local: &Local,
        locator: &mut Locator,
        from: NodeId,
        serial: u64,
        cells: Vec<(Cell, Splits)>,
        hints: Vec<Owners>,
    ) {
        let Some(update) = self.update.as_ref().filter(|update| update.listing.site.site.serial == serial)
        else {
            return;
        };
        let mut children = Vec::new();
        for (cell, splits) in cells.into_iter().take(limits::CELLS_PER_UPDATE) {
            let mut holders = self.places.get_mut(&cell).into_iter().flat_map(|place| &mut place.holders);
            let Some(holder) = holders.find(|holder| holder.node == from) else { continue };
            holder.sent = None;
            if splits.divided && space::can_divide(cell) {
                children.extend(space::update_cells(cell.shape, Some(cell), update.extent));
            } else if splits.sharded {
                children.extend(space::shard_for(cell, local.id()));
            }
        }
        children.truncate(limits::CELLS_PER_UPDATE.saturating_sub(self.places.len()));
        locator.take_hints(local, &children, hints);
        for child in children {
            self.places.entry(child).or_default();
            self.place_within(local.now);
        }
    }

    pub fn located(&mut self, now: Time, is_doubtful: bool) {
        if self.places.values().any(|place| place.settled_at.is_none()) {
            self.place_within(now);
            self.recheck_at = Time::earliest([self.recheck_at, is_doubtful.then(|| now + SECOND_LOOK)]);
        }
    }

    /// Any cell may have new owners.
    pub fn reshuffle(&mut self, now: Time) {
        self.places.values_mut().for_each(|place| place.settled_at = None);
        self.place_within(now + GATHER);
    }

    /// If the node has only restarted or gone idle, it is still an owner, and gets the update again.
    pub fn lost(&mut self, now: Time, node: NodeId) {
        let mut was_holder = false;
        for place in
            self.places.values_mut().filter(|place| place.holders.iter().any(|holder| holder.node == node))
        {
            place.holders.retain(|holder| holder.node != node);
            (place.settled_at, was_holder) = (None, true);
        }
        if was_holder {
            self.place_within(now + RETRY / 2);
        }
    }
}

fn recheck_at(local: &Local) -> Option<Time> {
    let age = local.now - local.started;
    (age < YOUTH).then(|| local.now + RETRY + 2 * age)
}

impl Place {
    /// For the next update. Finding owners costs several times what telling them does, so a change goes to
    /// those that are known. A renewal always comes late enough to find them afresh.
    fn again(mut self, local: &Local) -> Self {
        self.holders.iter_mut().for_each(|holder| holder.sent = Some((0, local.now)));
        let is_recent = self.settled_at.is_some_and(|at| local.now - at < local.settings.lease / 4);
        if is_recent { self } else { Self::default() }
    }

    fn settle(&mut self, local: &mut Local, owners: &[Card]) {
        self.settled_at = (!owners.is_empty()).then_some(local.now);
        if self.settled_at.is_some() {
            self.holders.retain(|holder| owners.iter().any(|owner| owner.id == holder.node));
        }
        for owner in owners {
            if self.holders.iter().all(|holder| holder.node != owner.id) {
                local.learn(owner);
                self.holders.push(Holder { node: owner.id, sent: Some((0, local.now)) });
            }
        }
    }
}
