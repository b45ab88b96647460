//! Keeps this site's update in its cells, at whichever peers own them now.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_proto::message::index::{Cell, Extent, IndexMessage, Owners, Splits, Update};
use potluck_proto::settings::IndexShape;
use potluck_proto::{Card, NodeId, Time, limits};
use rand::RngExt;

use super::locator::{Locator, replicas};
use super::{YOUTH, compact, space};
use crate::gossip::Gossip;
use crate::local::Local;
use crate::own_site::OwnSite;
use crate::pace::Pace;
use crate::position::Position;

/// Gathers the arrival of several nodes into one round of messages.
const GATHER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(2);
const TRIES: u8 = 3;
/// Owners that a slow walk named are looked for again after this long.
const SECOND_LOOK: Duration = Duration::from_secs(15);
/// One renewal in so many walks to a compact cell, in case its holders are cut off from the true owners, or lie.
const RENEWALS_FOR_A_WALK: u32 = 8;

#[derive(Clone, Copy)]
pub(super) enum Layout {
    Compact,
    Spatial,
}

#[derive(Default)]
pub(super) struct Publisher {
    pace: Pace,
    update: Option<Update>,
    /// Where the machines have been since the last renewal. A load that swings is published once, as a range.
    lately: Option<Extent>,
    /// The cells where the update enters the index, and when one must next go all the way from them.
    entrances: Vec<Cell>,
    enter_at: Option<Time>,
    first_published: Option<Time>,
    places: BTreeMap<Cell, Place>,
    place_at: Option<Time>,
    recheck_at: Option<Time>,
}

#[derive(Default)]
struct Place {
    /// When `holders` was checked against the cell's owners, unless they may have changed since.
    settled_at: Option<Time>,
    /// Until then it is not walked to, as the holders' answers may name its owners.
    patient_until: Time,
    holders: Vec<Holder>,
}

struct Holder {
    node: NodeId,
    /// Until it confirms: how often it was sent the update, and when last.
    sent: Option<(u8, Time)>,
    /// It sent the update on to a shard, and keeps none itself.
    sends_on: bool,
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

    pub fn publish_now(&mut self, local: &Local) {
        if self.update.is_some() {
            self.pace.due = Some(local.now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.pace.due, self.place_at, self.recheck_at])
    }

    pub fn tick(
        &mut self,
        local: &mut Local,
        shape: IndexShape,
        layout: Layout,
        site: &mut OwnSite,
        gossip: &Gossip,
        locator: &mut Locator,
    ) {
        if self.pace.take(local) {
            self.publish(local, shape, layout, site);
        }
        if local.is_due(self.recheck_at) {
            self.reshuffle(local.now);
            self.recheck_at = recheck_at(local);
        }
        if self.place_at.take_if(|at| *at <= local.now).is_some() {
            self.place(local, gossip, locator);
        }
    }

    fn publish(&mut self, local: &mut Local, shape: IndexShape, layout: Layout, site: &mut OwnSite) {
        let extent = std::mem::replace(&mut self.lately, space::extent_of(shape, site.machines()));
        self.update =
            extent.filter(|_| local.is_peer()).map(|extent| Update { listing: site.renewed(local), extent });
        let entrances = match (&self.update, layout) {
            (None, _) => Vec::new(),
            (Some(_), Layout::Compact) => compact::update_cells(shape, local.id(), site.machines()),
            (Some(update), Layout::Spatial) => space::update_cells(shape, None, update.extent),
        };
        // Nodes that start together would otherwise renew together for hours.
        let is_starting = local.now - *self.first_published.get_or_insert(local.now) < YOUTH;
        if let Some(due) = self.pace.due.as_mut().filter(|_| is_starting) {
            *due = due.before((*due - (local.now + YOUTH)).mul_f64(local.rng.random()));
        }
        // Only renewals pass the entrances, which would drown if all sellers changed at once. A cell stays
        // sharded only while updates pass it, so a change does not put off the renewal.
        if matches!(layout, Layout::Compact) && entrances == self.entrances && !local.is_due(self.enter_at) {
            self.places.values_mut().for_each(|place| place.tell_keepers(local.now));
            self.pace.due = Time::earliest([self.pace.due, self.enter_at]);
        } else {
            let mut old = std::mem::take(&mut self.places);
            let again = |cell: &Cell| (*cell, old.remove(cell).unwrap_or_default().again(local, *cell));
            self.places = entrances.iter().map(again).collect();
            (self.entrances, self.enter_at) = (entrances, self.pace.due);
        }
        self.place_within(local.now);
        self.recheck_at = recheck_at(local);
    }

    /// Sends the update to each owner that lacks it.
    fn place(&mut self, local: &mut Local, gossip: &Gossip, locator: &mut Locator) {
        let Some(update) = &self.update else { return };
        let mut batches: BTreeMap<NodeId, Vec<Cell>> = BTreeMap::new();
        for (cell, place) in &mut self.places {
            if place.settled_at.is_none() {
                let owners: Vec<Card> = if gossip.knows_owners(local) {
                    gossip.closest(Position::of_cell(*cell), replicas(local)).into_iter().cloned().collect()
                } else if local.now < place.patient_until {
                    Vec::new()
                } else {
                    locator.owners(local, *cell).unwrap_or_default()
                };
                place.settle(local, &owners);
            }
            for Holder { node, sent, .. } in &mut place.holders {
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
        let (mut children, mut unsettled) = (Vec::new(), Vec::new());
        for (cell, splits) in cells.into_iter().take(limits::CELLS_PER_UPDATE) {
            let Some(place) = self.places.get_mut(&cell) else { continue };
            let Some(holder) = place.holders.iter_mut().find(|holder| holder.node == from) else { continue };
            (holder.sent, holder.sends_on) = (None, splits.sharded);
            if std::mem::take(&mut place.patient_until) > local.now {
                unsettled.push(cell);
            }
            if splits.divided && space::can_divide(cell) {
                children.extend(space::update_cells(cell.shape, Some(cell), update.extent));
            } else if splits.sharded {
                children.extend(space::shard_for(cell, local.id()));
            }
        }
        children.truncate(limits::CELLS_PER_UPDATE.saturating_sub(self.places.len()));
        unsettled.extend(children);
        locator.take_hints(local, &unsettled, hints);
        for cell in unsettled {
            self.places.entry(cell).or_default();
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
        for (cell, place) in &mut self.places {
            let Some(index) = place.holders.iter().position(|holder| holder.node == node) else { continue };
            let holder = place.holders.remove(index);
            // Thousands of sellers may pass one cell. While it has replicas to spare, their renewals mend it.
            if !(compact::contains(*cell) && holder.sends_on && place.holders.len() > 1) {
                (place.settled_at, was_holder) = (None, true);
            }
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
    fn again(mut self, local: &mut Local, cell: Cell) -> Self {
        self.holders.iter_mut().for_each(|holder| holder.sent = Some((0, local.now)));
        let is_recent = self.settled_at.is_some_and(|at| local.now - at < local.settings.lease / 4);
        if is_recent {
            return self;
        }
        if !compact::contains(cell)
            || self.holders.is_empty()
            || local.rng.random_ratio(1, RENEWALS_FOR_A_WALK)
        {
            return Self::default();
        }
        Self { settled_at: None, patient_until: local.now + RETRY, holders: self.holders }
    }

    /// For a change, which goes only to where the update is kept. If two holders send buyers on to the shard
    /// that has it, a third needs no fresh copy.
    fn tell_keepers(&mut self, now: Time) {
        if self.holders.iter().filter(|holder| holder.sends_on).count() < 2 {
            let keepers = self.holders.iter_mut().filter(|holder| !holder.sends_on);
            keepers.for_each(|holder| holder.sent = Some((0, now)));
        }
    }

    fn settle(&mut self, local: &mut Local, owners: &[Card]) {
        self.settled_at = (!owners.is_empty()).then_some(local.now);
        if self.settled_at.is_some() {
            self.holders.retain(|holder| owners.iter().any(|owner| owner.id == holder.node));
        }
        for owner in owners {
            if self.holders.iter().all(|holder| holder.node != owner.id) {
                local.learn(owner);
                self.holders.push(Holder { node: owner.id, sent: Some((0, local.now)), sends_on: false });
            }
        }
    }
}
