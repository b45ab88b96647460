//! Joins the grid through contact nodes and stays linked to it, after Mastroianni, Talia and Verta.
//!
//! Random neighbours alone can leave islands, each content with its own members. So every node also links
//! to its *anchor*, the node that registered just before it, which chains all of a contact's nodes together.
//! With the contacts down, a slow trade of neighbours for random known peers mends any split.

mod contacts;
mod links;
mod peers;
mod registry;

use std::time::Duration;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::discovery::{NeighbourRequest, Register, Welcome};
use potluck_proto::settings::{IndexShape, Role};
use potluck_proto::{Card, NodeId, Time, limits};
use rand::RngExt;
use rand::seq::{IteratorRandom, SliceRandom};

use self::contacts::Contacts;
pub(crate) use self::links::Links;
pub(crate) use self::peers::{Peer, PeerList, rating};
use self::registry::Registry;
use crate::Remembered;
use crate::local::Local;

const LONGEST_RETRY_ALONE: Duration = Duration::from_secs(4);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A trade costs a new connection. While a contact answers, the anchors hold the grid together, so few are needed.
const TURNS_FOR_A_TRADE: u32 = 4;

pub(crate) struct Membership {
    pub links: Links,
    pub peers: PeerList,
    contacts: Contacts,
    registry: Registry,
    /// The known peer that was last asked for neighbours in place of a contact.
    asked: Option<NodeId>,
    refresh_at: Time,
    fill_at: Option<Time>,
}

impl Membership {
    pub fn new(local: &mut Local, remembered: Vec<Remembered>) -> Self {
        let mut membership = Self {
            links: Links::default(),
            peers: PeerList::new(local, remembered),
            contacts: Contacts::default(),
            registry: Registry::default(),
            asked: None,
            refresh_at: local.after_about(local.settings.register_period),
            fill_at: None,
        };
        membership.reconfigure(local);
        membership
    }

    /// Follows a change in the settings or in this node's card.
    pub fn reconfigure(&mut self, local: &mut Local) {
        self.contacts.configure(local);
        self.contacts.assign_duties(local);
        self.contacts.repeat_requests(local, &self.peers);
        self.contacts.tick(local, &self.peers);
        self.links.renew_all(local.now);
        self.trim(local);
        self.fill(local);
    }

    /// The grid's size, as far as this node can tell.
    pub fn population(&self) -> usize {
        let told = (self.contacts.population() as usize).max(self.registry.len() + 1);
        // This is asked at every event, and in a large grid the list cannot matter.
        if self.peers.len() < told {
            return told;
        }
        told.max(self.peers.iter().filter(|peer| peer.is_sound()).count() + 1)
    }

    /// The nodes registered at the best-informed contact.
    pub fn registered(&self) -> usize {
        (self.contacts.population() as usize).max(self.registry.len())
    }

    /// Whether the node has no neighbour yet, but can expect one in a moment.
    pub fn is_joining(&self) -> bool {
        self.links.is_empty() && (self.contacts.is_joining() || self.links.promising() > 0)
    }

    /// Where a flood goes from here. A contact node has no neighbours, so its own searches start at known peers.
    pub fn flood_targets(&self, local: &mut Local) -> Vec<NodeId> {
        if local.settings.role != Role::Contact {
            return self.links.neighbours().map(|card| card.id).collect();
        }
        let cards = self.sample(local, local.settings.neighbours.max(1), &[]);
        cards.iter().inspect(|card| local.learn(card)).map(|card| card.id).collect()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let parts = [self.contacts.next_deadline(), self.links.next_deadline(), self.peers.next_deadline()];
        Time::earliest(parts.into_iter().chain([Some(self.refresh_at), self.fill_at]))
    }

    /// Returns the neighbours that have stopped answering.
    pub fn tick(&mut self, local: &mut Local) -> Vec<NodeId> {
        if self.refresh_at <= local.now {
            self.refresh(local);
        }
        self.contacts.tick(local, &self.peers);
        let silent = self.links.tick(local);
        self.fill(local);
        self.peers.tick(local);
        silent
    }

    fn refresh(&mut self, local: &mut Local) {
        self.refresh_at = local.after_about(local.settings.register_period);
        self.registry.expire(local.now);
        self.contacts.visit_a_spare(local);
        if local.settings.directed {
            return;
        }
        // A peer that failed is as good a draw as any: it may be the way back across a healed partition.
        let strangers = self.peers.iter().filter(|peer| !self.links.is_neighbour(peer.card.id));
        let trades =
            wanted(local) > 0 && (!self.contacts.is_served() || local.rng.random_ratio(1, TURNS_FOR_A_TRADE));
        if let Some(peer) = trades.then(|| strangers.choose(&mut local.rng)).flatten() {
            self.links.choose(local, &peer.card);
        }
        if !self.contacts.is_served() {
            self.ask_a_neighbour(local);
        }
    }

    fn ask_a_neighbour(&mut self, local: &mut Local) {
        self.asked = self.links.neighbours().map(|card| card.id).choose(&mut local.rng);
        if let Some(neighbour) = self.asked {
            contacts::ask(local, neighbour, false, &self.peers);
        }
    }

    pub fn reached(&mut self, local: &mut Local, address: &str, peer: NodeId) {
        self.contacts.reached(local, address, peer, &self.peers);
    }

    pub fn unreached(&mut self, local: &Local, address: &str) {
        self.contacts.unreached(local, address, self.links.is_empty());
    }

    pub fn lost(&mut self, local: &mut Local, node: NodeId) {
        self.registry.remove(node);
        if let Some(card) = self.links.remove(node) {
            self.replace(local, &card);
        } else {
            self.peers.lost(local, node);
        }
        self.contacts.lost(local, node, self.links.is_empty());
    }

    pub fn refused(&mut self, local: &mut Local, node: NodeId) {
        if let Some(card) = self.links.unchoose(node) {
            self.replace(local, &card);
        }
    }

    fn replace(&mut self, local: &mut Local, gone: &Card) {
        let is_news = self.peers.get(gone.id).is_none_or(Peer::is_sound);
        self.peers.failed(local, gone);
        if is_news || self.contacts.is_anchor(gone.id) {
            self.contacts.ask_again(local.now);
        }
        if is_news && !self.contacts.is_served() {
            self.ask_a_neighbour(local);
        }
        self.fill(local);
    }

    pub fn register(&mut self, local: &mut Local, from: NodeId, register: Register) {
        let Register { card, lease, wanted, mut avoid } = register;
        if card.id != from || !card.is_within_limits() || avoid.len() > limits::NEIGHBOURS {
            return;
        }
        avoid.push(from);
        let own = local.is_peer().then(|| local.card.clone());
        let mut welcome = Welcome { anchor: own, peers: Vec::new(), population: 0 };
        if local.settings.serve_contacts || local.settings.role == Role::Contact {
            if let Some(lease) = lease {
                self.peers.meet(local, &card);
                self.registry.register(card, local.lease_end(lease));
            }
            // The first node to register is tied to what lies beyond this register, if anything does.
            let beyond = self.peers.iter().filter(|peer| {
                peer.is_sound() && !self.registry.contains(peer.card.id) && !avoid.contains(&peer.card.id)
            });
            welcome.anchor = (self.registry.senior_to(from, &avoid).cloned())
                .or(welcome.anchor)
                .or_else(|| beyond.choose(&mut local.rng).map(|peer| peer.card.clone()));
            welcome.peers = self.sample(local, usize::from(wanted).min(limits::NEIGHBOURS), &avoid);
            // The asker may have failed to reach them only because their addresses have changed.
            let failed = avoid.iter().filter(|node| **node != from);
            welcome.peers.extend(failed.filter_map(|node| self.registry.card(*node)).cloned());
            welcome.peers.truncate(limits::NEIGHBOURS);
            welcome.population = self.registry.len() as u32 + u32::from(local.is_peer());
        }
        local.send(from, DiscoveryMessage::Welcome(welcome.into()));
    }

    /// Random registered nodes and, where those are too few, this node and others that it knows.
    fn sample(&self, local: &mut Local, count: usize, avoid: &[NodeId]) -> Vec<Card> {
        let mut cards = self.registry.sample(local, count, avoid);
        if cards.len() < count && local.is_peer() {
            cards.push(local.card.clone());
        }
        if cards.len() < count {
            let known = self.peers.iter().filter(|peer| peer.is_sound()).map(|peer| &peer.card);
            let others = known.filter(|card| !avoid.contains(&card.id) && !self.registry.contains(card.id));
            cards.extend(others.sample(&mut local.rng, count - cards.len()).into_iter().cloned());
        }
        cards
    }

    pub fn welcome(&mut self, local: &mut Local, from: NodeId, mut welcome: Welcome) {
        let is_valid = welcome.peers.len() <= limits::NEIGHBOURS
            && welcome.peers.iter().chain(&welcome.anchor).all(Card::is_within_limits);
        if !is_valid || !(self.contacts.welcomed(local, from, &welcome) || self.asked == Some(from)) {
            return;
        }
        for card in welcome.peers.iter().chain(&welcome.anchor) {
            // A dial may be under way at the addresses that it had before it found a relay.
            if self.peers.get(card.id).is_some_and(|peer| peer.card != *card) {
                local.learn(card);
            }
            self.peers.hear_of(local, card);
        }
        welcome.peers.retain(|card| self.peers.get(card.id).is_none_or(Peer::is_sound));
        welcome.peers.shuffle(&mut local.rng);
        if local.settings.directed {
            welcome.peers.iter().take(wanted(local)).for_each(|card| self.links.choose(local, card));
        } else {
            if let Some(anchor) =
                welcome.anchor.filter(|card| self.contacts.is_anchor(card.id) && wanted(local) > 0)
            {
                self.links.choose(local, &anchor);
            }
            for card in &welcome.peers {
                if self.links.promising() < wanted(local) {
                    self.links.choose(local, card);
                }
            }
        }
        self.fill(local);
    }

    pub fn link(&mut self, local: &mut Local, from: NodeId, request: NeighbourRequest) {
        let NeighbourRequest { card, lease, fresh, shape } = request;
        if card.id != from || !card.is_within_limits() {
            return;
        }
        let accepted = local.is_peer()
            && lease.is_none_or(|lease| self.links.accept(&card, local.lease_end(lease), fresh));
        if accepted && lease.is_some() {
            if self.peers.get(from).is_none_or(|peer| peer.card != card) || fresh {
                local.learn(&card);
            }
            self.peers.meet(local, &card);
            self.links.note_shape(from, shape);
        }
        let shape = local.settings.shape;
        local.send(from, if accepted { DiscoveryMessage::Linked(shape) } else { DiscoveryMessage::Refused });
    }

    pub fn linked(&mut self, local: &mut Local, from: NodeId, shape: IndexShape) {
        self.links.confirm(local, from);
        self.links.note_shape(from, shape);
        self.peers.answered(from);
        self.trim(local);
    }

    pub fn unlink(&mut self, from: NodeId) {
        self.links.unaccept(from);
    }

    /// Drops the oldest links beyond V. New links are made first, so a trade never leaves a gap.
    fn trim(&mut self, local: &mut Local) {
        let confirmed = self.links.confirmed();
        let surplus = confirmed.len().saturating_sub(wanted(local));
        let is_needed = |node| !local.settings.directed && self.contacts.is_anchor(node);
        let dropped: Vec<NodeId> =
            confirmed.into_iter().filter(|node| !is_needed(*node)).take(surplus).collect();
        for node in dropped {
            self.links.unchoose(node);
            local.send(node, DiscoveryMessage::Unlink);
        }
    }

    /// Chooses known peers until there are V, those that have not failed first.
    fn fill(&mut self, local: &mut Local) {
        self.fill_at = None;
        let missing = wanted(local).saturating_sub(self.links.promising());
        if missing == 0 {
            return;
        }
        let longest = if self.links.is_empty() { LONGEST_RETRY_ALONE } else { LONGEST_RETRY };
        let mut candidates: Vec<&Peer> =
            self.peers.iter().filter(|peer| !self.links.is_chosen(peer.card.id)).collect();
        candidates.shuffle(&mut local.rng);
        candidates.sort_by_key(|peer| peer.retry_at(longest));
        for peer in candidates.into_iter().take(missing) {
            if peer.retry_at(longest) > local.now {
                self.fill_at = Some(peer.retry_at(longest));
                break;
            }
            self.links.choose(local, &peer.card);
        }
    }
}

/// How many neighbours this node chooses.
fn wanted(local: &Local) -> usize {
    if local.settings.role == Role::Contact {
        0
    } else {
        local.settings.neighbours.clamp(1, limits::NEIGHBOURS)
    }
}
