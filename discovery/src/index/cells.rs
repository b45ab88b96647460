//! The cells that this node owns: sellers' leased updates, and buyers' subscriptions.
//!
//! A cell with too many subscriptions *divides* in space, and one with too many sellers *shards* by their ids.
//! Nothing moves at a split. The cell keeps answering with what it has and sends newcomers on, and stays
//! split for as long as anything that it sent on may live. So replicas need not agree on when to split.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use potluck_proto::message::discovery::{Leased, SignedSite};
use potluck_proto::message::index::{Cell, Extent, IndexMessage, Lookup, Page, Splits, Update};
use potluck_proto::{Card, NodeId, Requirement, Time, limits};

use super::locator::{Locator, replicas};
use super::{compact, space};
use crate::local::Local;
use crate::own_site::{could_match, supersedes};
use crate::position::Position;

/// Peers lie unevenly, so a cell goes to several times the stretch of keys in which its owners are expected. One time in
/// 25,000, the third lies beyond that, and gets the cell with its sellers' renewals.
const HEIRS_FOR_EACH_OWNER: usize = 3;

#[derive(Default)]
pub(super) struct Cells {
    cells: BTreeMap<Cell, Held>,
    /// Each seller's latest update, however many cells it is in.
    sellers: BTreeMap<NodeId, Seller>,
    rows: usize,
    bytes: usize,
    pub sweep_at: Option<Time>,
}

#[derive(Default)]
struct Held {
    leases: BTreeMap<NodeId, Time>,
    subscriptions: Vec<Subscription>,
    divided_until: Time,
    sharded_until: Time,
    /// The latest nodes that it was handed over to.
    heirs: Vec<NodeId>,
}

struct Seller {
    site: Arc<SignedSite>,
    extent: Extent,
    size: usize,
    until: Time,
}

struct Subscription {
    buyer: NodeId,
    tag: u64,
    requirement: Option<Requirement>,
    window: Extent,
    until: Time,
    /// Its buyer was sent on to the shards, and so subscribes there too.
    is_in_shards: bool,
}

impl Held {
    fn splits(&self, now: Time) -> Splits {
        Splits { divided: self.divided_until > now, sharded: self.sharded_until > now }
    }
}

impl Subscription {
    fn notify(&self, local: &mut Local, update: &Update) {
        let site = &update.listing.site;
        let is_wanted =
            space::overlap(self.window, update.extent) && could_match(site, self.requirement.as_ref());
        if self.until > local.now && self.buyer != site.seller() && is_wanted {
            local.send_index(
                self.buyer,
                IndexMessage::Notice { tag: self.tag, seller: site.site.card.clone() },
            );
        }
    }
}

impl Cells {
    pub fn store(
        &mut self,
        local: &mut Local,
        locator: &mut Locator,
        from: NodeId,
        cells: Vec<Cell>,
        update: Update,
    ) {
        let (site, until) = (&update.listing.site, local.lease_end(update.listing.lease));
        if site.seller() != from || cells.len() > limits::CELLS_PER_UPDATE || !self.admit(local, &update) {
            return;
        }
        let (mut outcomes, mut children) = (Vec::new(), Vec::new());
        for cell in cells {
            let Some(held) = self.open(local, cell) else { continue };
            let is_full =
                held.leases.len() >= local.settings.cell_capacity && !held.leases.contains_key(&from);
            let (mut splits, mut is_new) = (Splits::default(), false);
            if held.divided_until > local.now {
                (splits.divided, held.divided_until) = (true, held.divided_until.max(until));
                children.extend(space::update_cells(cell.shape, Some(cell), update.extent));
            } else if is_full && space::can_shard(cell) {
                (splits.sharded, held.sharded_until) = (true, held.sharded_until.max(until));
                children.extend(space::shard_for(cell, from));
            } else {
                is_new = held.leases.insert(from, until).is_none();
            }
            for subscription in held.subscriptions.iter().filter(|it| !(splits.sharded && it.is_in_shards)) {
                subscription.notify(local, &update);
            }
            self.rows += usize::from(is_new);
            outcomes.push((cell, splits));
        }
        let kept_fresh = outcomes.iter().map(|(cell, _)| *cell).filter(|cell| is_referred(local, *cell));
        let kept_fresh: Vec<Cell> = kept_fresh.take(limits::SELLERS_PER_PAGE).collect();
        // Updates come steadily, so they have the siblings' owners known before a lookup needs them.
        locator.hints(local, kept_fresh.iter().flat_map(|cell| compact::siblings(*cell)));
        children.extend(kept_fresh);
        let children = locator.hints(local, children.into_iter().take(limits::SELLERS_PER_PAGE));
        local.send_index(from, IndexMessage::Stored { serial: site.site.serial, cells: outcomes, children });
    }

    /// Keeps an update as its seller's latest, unless a later one is here. Returns whether it is sound and fits.
    fn admit(&mut self, local: &Local, Update { listing, extent }: &Update) -> bool {
        let (site, until) = (&listing.site, local.lease_end(listing.lease));
        let held = self.sellers.get(&site.seller());
        if held.is_some_and(|held| held.site == *site) {
            return true;
        }
        let Some(size) = listing.checked_size().filter(|_| site.is_genuine()) else { return false };
        if held.is_some_and(|held| !supersedes((site, until), (&held.site, held.until))) {
            return true;
        }
        let bytes = self.bytes + size - held.map_or(0, |held| held.size);
        if bytes > limits::INDEX_BYTES {
            return false;
        }
        self.bytes = bytes;
        self.sweep_at.get_or_insert(local.next_sweep());
        self.sellers.insert(site.seller(), Seller { site: site.clone(), extent: *extent, size, until });
        true
    }

    /// The cell, made if need be, if it is a real one and there is room to add to it.
    fn open(&mut self, local: &Local, cell: Cell) -> Option<&mut Held> {
        if !space::is_valid(cell) || self.rows >= limits::INDEX_ROWS {
            return None;
        }
        self.sweep_at.get_or_insert(local.next_sweep());
        self.rows += usize::from(!self.cells.contains_key(&cell));
        Some(self.cells.entry(cell).or_default())
    }

    pub fn look_up(
        &mut self,
        local: &mut Local,
        locator: &mut Locator,
        buyer: NodeId,
        lookup: Lookup,
    ) -> Option<Page> {
        let Lookup { tag, cell, ref requirement, salt, from, subscribe } = lookup;
        if !space::is_valid(cell) {
            return None;
        }
        let window = space::window(cell.shape, requirement.as_ref());
        let is_in_shards = compact::contains(cell)
            && self.cells.get(&cell).is_some_and(|held| held.splits(local.now).sharded);
        let refused = subscribe.filter(|_| takes_subscriptions(cell)).is_some_and(|lease| {
            let (requirement, until) = (requirement.clone(), local.lease_end(lease));
            !self.subscribe(
                local,
                cell,
                Subscription { buyer, tag, requirement, window, until, is_in_shards },
            )
        });
        let held = self.cells.get(&cell);
        let leases = held.iter().flat_map(|held| &held.leases).filter(|(_, until)| **until > local.now);
        let mut ranked: Vec<(u64, &Card)> = leases
            .map(|(seller, _)| (rank(*seller, salt), seller))
            .filter(|(rank, _)| *rank >= from)
            .filter_map(|(rank, seller)| Some((rank, self.sellers.get(seller)?)))
            .filter(|(_, seller)| {
                space::overlap(window, seller.extent) && could_match(&seller.site, requirement.as_ref())
            })
            .map(|(rank, seller)| (rank, &seller.site.site.card))
            .collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        let next = ranked.get(limits::SELLERS_PER_PAGE).map(|(rank, _)| *rank);
        let sellers =
            ranked.into_iter().take(limits::SELLERS_PER_PAGE).map(|(_, card)| card.clone()).collect();
        let splits = held.map(|held| held.splits(local.now)).unwrap_or_default();
        let mut onward = lookup_children(cell, splits, window);
        if is_referred(local, cell) {
            onward.extend(compact::siblings(cell).into_iter().chain([cell]));
        }
        let children = locator.hints(local, onward);
        Some(Page { tag, cell, from, sellers, next, splits, children, refused })
    }

    /// Returns whether it is now held here, or will be in a child.
    fn subscribe(&mut self, local: &Local, cell: Cell, new: Subscription) -> bool {
        let Some(held) = self.open(local, cell) else { return false };
        if let Some(old) =
            held.subscriptions.iter_mut().find(|old| (old.buyer, old.tag) == (new.buyer, new.tag))
        {
            *old = new;
            return true;
        }
        let live = || held.subscriptions.iter().filter(|old| old.until > local.now);
        if live().filter(|old| old.buyer == new.buyer).count() >= limits::SUBSCRIPTIONS_PER_BUYER {
            return false;
        }
        if space::can_divide(cell)
            && (held.divided_until > local.now || live().count() >= local.settings.cell_capacity)
        {
            held.divided_until = held.divided_until.max(new.until);
        } else {
            held.subscriptions.push(new);
            self.rows += 1;
        }
        true
    }

    /// Copies to a newly met peer the cells that it is closer to than this node, and near enough to own. It hands them
    /// on in turn, so without that bound every cell would come to be held by most of the grid.
    pub fn hand_over(&mut self, local: &mut Local, heir: &Card) {
        let (theirs, ours) = (Position::of_node(heir.id), Position::of_node(local.id()));
        let places = (HEIRS_FOR_EACH_OWNER * (replicas(local) + 2)) as u64;
        let reach = (u64::MAX / local.population.max(1) as u64).saturating_mul(places);
        for (cell, held) in &mut self.cells {
            let position = Position::of_cell(*cell);
            if theirs.distance(position) > ours.distance(position).min(reach) || held.heirs.contains(&heir.id)
            {
                continue;
            }
            held.heirs.insert(0, heir.id);
            held.heirs.truncate(limits::CLOSEST_PEERS);
            let update = |(seller, until): (&NodeId, &Time)| {
                let Seller { site, extent, .. } = self.sellers.get(seller).filter(|_| *until > local.now)?;
                Some(Update {
                    listing: Leased { site: site.clone(), lease: *until - local.now },
                    extent: *extent,
                })
            };
            let mut updates: Vec<Update> = held.leases.iter().filter_map(update).collect();
            let (divided_for, sharded_for) = (held.divided_until - local.now, held.sharded_until - local.now);
            local.learn(heir);
            loop {
                let batch = updates.split_off(updates.len().saturating_sub(limits::SITES_PER_MESSAGE));
                local.send_index(
                    heir.id,
                    IndexMessage::Handover { cell: *cell, divided_for, sharded_for, updates: batch },
                );
                if updates.is_empty() {
                    break;
                }
            }
        }
    }

    pub fn inherit(
        &mut self,
        local: &Local,
        cell: Cell,
        divided_for: Duration,
        sharded_for: Duration,
        mut updates: Vec<Update>,
    ) {
        updates.truncate(limits::SITES_PER_MESSAGE);
        updates.retain(|update| self.admit(local, update));
        let Some(held) = self.open(local, cell) else { return };
        if space::can_divide(cell) {
            held.divided_until = held.divided_until.max(local.lease_end(divided_for));
        }
        held.sharded_until = held.sharded_until.max(local.lease_end(sharded_for));
        let before = held.leases.len();
        for Update { listing, .. } in updates {
            let until = held.leases.entry(listing.site.seller()).or_default();
            *until = local.lease_end(listing.lease).max(*until);
        }
        self.rows += held.leases.len() - before;
    }

    pub fn tick(&mut self, local: &Local) {
        if !local.is_due(self.sweep_at) {
            return;
        }
        let now = local.now;
        self.cells.retain(|_, held| {
            held.leases.retain(|_, until| *until > now);
            held.subscriptions.retain(|subscription| subscription.until > now);
            !held.leases.is_empty() || !held.subscriptions.is_empty() || held.splits(now) != Splits::default()
        });
        self.sellers.retain(|_, seller| seller.until > now);
        self.rows = self.cells.values().map(|held| 1 + held.leases.len() + held.subscriptions.len()).sum();
        self.bytes = self.sellers.values().map(|seller| seller.size).sum();
        self.sweep_at = (self.rows + self.bytes > 0).then(|| local.next_sweep());
    }
}

/// In the spatial layout every update passes the whole cell, so its shards need no subscriptions.
pub(super) fn takes_subscriptions(cell: Cell) -> bool {
    cell.shard == space::WHOLE || compact::contains(cell)
}

/// Whether answers name the owners of this very cell, and of its siblings. In a small grid that saves too little.
fn is_referred(local: &Local, cell: Cell) -> bool {
    compact::contains(cell) && !local.is_small_grid()
}

/// Where a lookup goes on to from a split cell.
pub(super) fn lookup_children(cell: Cell, splits: Splits, window: Extent) -> Vec<Cell> {
    let half = (splits.divided && space::can_divide(cell))
        .then(|| space::lookup_cell(cell.shape, cell.depth + 1, window));
    space::shards(cell).filter(|_| splits.sharded).chain(half).collect()
}

fn rank(seller: NodeId, salt: u64) -> u64 {
    // An odd multiplier gives each salt an unrelated order.
    u64::from_le_bytes(std::array::from_fn(|index| seller.0[8 + index])).wrapping_mul(salt | 1)
}
