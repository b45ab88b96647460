//! The roster: every listing of a small grid, in memory.
//!
//! Gossipsub carries changes and renewals. It has no history, so new neighbours compare rosters, and
//! word of a new node also passes from neighbour to neighbour, which is as quick as a flood.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{Leased, SignedSite};
use potluck_proto::{Card, NodeId, Requirement, Throttle, Time, limits};

use crate::local::Local;
use crate::membership::{Links, Membership};
use crate::own_site::{OwnSite, could_match, label_names, supersedes};
use crate::pace::Pace;
use crate::position::Position;
use crate::{Output, ServiceRequest};

/// A roster that gained a node more lately than this may be about to gain another.
const SETTLE: Duration = Duration::from_secs(2);

pub(crate) struct Gossip {
    /// This node is in it too.
    roster: BTreeMap<NodeId, Entry>,
    pace: Pace,
    throttle: Throttle,
    grown_at: Time,
    /// Since when the roster has lacked a peer that is known to exist, such as one that does not gossip.
    lacking_since: Option<Time>,
    /// It has lacked one for longer than news takes to spread.
    is_partial: bool,
    sweep_at: Option<Time>,
    /// Listings that are new or changed, for the standing searches.
    pub news: Vec<Arc<SignedSite>>,
    /// Whether a node has come or gone, for the index.
    pub is_reshuffled: bool,
}

struct Entry {
    site: Arc<SignedSite>,
    fingerprint: u64,
    position: Position,
    until: Time,
    health: Health,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Sound,
    /// Its connection closed, perhaps only for being idle.
    Parted,
    /// And the next dial failed.
    Gone,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Bad,
    Known,
    Changed,
    Joined,
}

impl Gossip {
    pub fn new() -> Self {
        Self {
            roster: BTreeMap::new(),
            pace: Pace::default(),
            throttle: Throttle::new(limits::LISTINGS_PER_SECOND, limits::LISTING_BURST),
            grown_at: Time::ZERO,
            lacking_since: None,
            is_partial: false,
            sweep_at: None,
            news: Vec::new(),
            is_reshuffled: false,
        }
    }

    pub fn is_on(local: &Local) -> bool {
        local.has_services && local.is_peer() && local.is_small_grid()
    }

    pub fn population(&self) -> usize {
        self.present().count()
    }

    /// Whether there is every sign that the roster has all live nodes, and none that is known to be dead.
    pub fn is_trustworthy(&self, local: &Local, membership: &Membership) -> bool {
        Self::is_on(local)
            && local.now - self.grown_at >= SETTLE
            && self.roster.values().all(|entry| entry.health != Health::Gone)
            && !membership.links.is_empty()
            && self.has_all_known(membership)
    }

    fn has_all_known(&self, membership: &Membership) -> bool {
        self.roster.len() >= membership.registered()
            && membership.links.neighbours().all(|card| self.roster.contains_key(&card.id))
    }

    /// Notices when the roster stops, or starts, being a guide to the owners of cells.
    pub fn check_for_gaps(&mut self, local: &Local, membership: &Membership) {
        let is_lacking = Self::is_on(local) && !self.has_all_known(membership);
        self.lacking_since = is_lacking.then(|| self.lacking_since.unwrap_or(local.now));
        let is_partial = self.lacking_since.is_some_and(|since| local.now - since >= SETTLE);
        self.is_reshuffled |= std::mem::replace(&mut self.is_partial, is_partial) != is_partial;
    }

    /// Whether [`Self::closest`] names the same owners that a buyer's Kademlia would.
    pub fn knows_owners(&self, local: &Local) -> bool {
        Self::is_on(local) && !self.is_partial
    }

    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    pub fn candidates(&self, local: &Local, requirement: Option<&Requirement>) -> Vec<Card> {
        let others =
            self.roster.values().filter(|entry| entry.until > local.now && entry.site.seller() != local.id());
        others
            .filter(|entry| could_match(&entry.site, requirement))
            .map(|entry| entry.site.site.card.clone())
            .collect()
    }

    pub fn labels(&self) -> impl Iterator<Item = &String> {
        self.roster.values().flat_map(|entry| label_names(&entry.site.site.machines))
    }

    /// What Kademlia would find, for no messages.
    pub fn closest(&self, position: Position, count: usize) -> Vec<&Card> {
        let mut entries: Vec<&Entry> = self.present().collect();
        entries.sort_by_key(|entry| entry.position.distance(position));
        entries.into_iter().take(count).map(|entry| &entry.site.site.card).collect()
    }

    fn present(&self) -> impl Iterator<Item = &Entry> {
        self.roster.values().filter(|entry| entry.health != Health::Gone)
    }

    pub fn site_changed(&mut self, local: &Local) {
        if local.has_services {
            self.pace.hasten(local.now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.pace.due, self.sweep_at])
    }

    pub fn tick(&mut self, local: &mut Local, links: &Links, site: &mut OwnSite) {
        if self.pace.take(local) && Self::is_on(local) {
            let listing = site.renewed(local);
            if listing.checked_size().is_some() {
                if self.insert(local, &listing) == Verdict::Joined {
                    relay(local, links, local.id(), std::slice::from_ref(&listing));
                }
                local.emit(Output::Service(ServiceRequest::Publish(listing)));
            }
        }
        if local.is_due(self.sweep_at) {
            let before = self.roster.len();
            self.roster.retain(|_, entry| entry.until > local.now);
            self.is_reshuffled |= self.roster.len() < before;
            self.sweep_at = (!self.roster.is_empty()).then(|| local.next_sweep());
            for entry in self.roster.values().filter(|entry| entry.health == Health::Gone) {
                self.compare_with(local, entry.site.seller());
            }
        }
    }

    /// Any answer also shows that the node is alive.
    pub fn compare_with(&self, local: &mut Local, node: NodeId) {
        if Self::is_on(local) {
            if let Some(entry) = self.roster.get(&node) {
                local.learn(&entry.site.site.card);
            }
            local.send(
                node,
                DiscoveryMessage::Roster(self.roster.values().map(|entry| entry.fingerprint).collect()),
            );
        }
    }

    pub fn roster(&mut self, local: &mut Local, from: NodeId, mut theirs: Vec<u64>) {
        if !Self::is_on(local) || !self.throttle.admits(local.now, from) {
            return;
        }
        theirs.truncate(limits::GOSSIP_NODES + 1);
        let missing =
            self.present().filter(|entry| entry.until > local.now && !theirs.contains(&entry.fingerprint));
        let listings: Vec<Leased> = missing
            .map(|entry| Leased { site: entry.site.clone(), lease: entry.until - local.now })
            .collect();
        if listings.is_empty() {
            local.send(from, DiscoveryMessage::Listings(Vec::new()));
        }
        for listings in listings.chunks(limits::SITES_PER_MESSAGE) {
            local.send(from, DiscoveryMessage::Listings(listings.into()));
        }
    }

    pub fn listings(&mut self, local: &mut Local, links: &Links, from: NodeId, mut listings: Vec<Leased>) {
        listings.truncate(limits::SITES_PER_MESSAGE);
        listings.retain(|listing| matches!(self.judge(local, listing), Verdict::Joined | Verdict::Changed));
        relay(local, links, from, &listings);
    }

    /// Returns whether gossipsub should pass it on.
    pub fn heard(&mut self, local: &mut Local, links: &Links, from: NodeId, listing: Leased) -> bool {
        let verdict = self.judge(local, &listing);
        if verdict == Verdict::Joined {
            relay(local, links, from, &[listing]);
        }
        verdict != Verdict::Bad
    }

    fn judge(&mut self, local: &Local, listing: &Leased) -> Verdict {
        let (seller, until) = (listing.site.seller(), local.lease_end(listing.lease));
        match self.roster.get(&seller) {
            Some(held) if held.site == listing.site => return Verdict::Known,
            Some(held) if !supersedes((&listing.site, until), (&held.site, held.until)) => {
                return Verdict::Bad;
            }
            None if self.roster.len() > limits::GOSSIP_NODES => return Verdict::Bad,
            _ => {}
        }
        // The signature comes first, so that nobody can use up another's allowance.
        let is_good = Self::is_on(local)
            && seller != local.id()
            && listing.checked_size().is_some()
            && listing.site.is_genuine()
            && self.throttle.admits(local.now, seller);
        if !is_good {
            return Verdict::Bad;
        }
        self.news.push(listing.site.clone());
        self.insert(local, listing)
    }

    fn insert(&mut self, local: &Local, Leased { site, lease }: &Leased) -> Verdict {
        let entry = Entry {
            site: site.clone(),
            fingerprint: site.fingerprint(),
            position: Position::of_node(site.seller()),
            until: local.lease_end(*lease),
            health: Health::Sound,
        };
        self.sweep_at.get_or_insert(local.next_sweep());
        let old = self.roster.insert(site.seller(), entry);
        if old.is_some_and(|old| old.site.site.run == site.site.run && old.health != Health::Gone) {
            return Verdict::Changed;
        }
        (self.grown_at, self.is_reshuffled) = (local.now, true);
        Verdict::Joined
    }

    pub fn heard_from(&mut self, node: NodeId) {
        if let Some(entry) = self.roster.get_mut(&node) {
            self.is_reshuffled |= entry.health == Health::Gone;
            entry.health = Health::Sound;
        }
    }

    pub fn lost(&mut self, node: NodeId) {
        if let Some(entry) = self.roster.get_mut(&node) {
            self.is_reshuffled |= entry.health == Health::Parted;
            entry.health = if entry.health == Health::Sound { Health::Parted } else { Health::Gone };
        }
    }
}

fn relay(local: &mut Local, links: &Links, from: NodeId, listings: &[Leased]) {
    for neighbour in links.neighbours().filter(|card| card.id != from && !listings.is_empty()) {
        local.send(neighbour.id, DiscoveryMessage::Listings(listings.into()));
    }
}
