//! One node's discovery: routes each input to the part that it concerns.

use std::collections::VecDeque;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::settings::DiscoverySettings;
use potluck_proto::{Card, Key, NodeId, Time, limits};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::flood::{self, Flood};
use crate::local::Local;
use crate::membership::{Membership, Peer};
use crate::own_site::OwnSite;
use crate::search::{Means, Searches};
use crate::throttle::Throttle;
use crate::{Input, KnownPeer, Output, Remembered};

pub struct Discovery {
    local: Local,
    site: OwnSite,
    throttle: Throttle,
    membership: Membership,
    flood: Flood,
    searches: Searches,
}

impl Discovery {
    pub fn new(
        now: Time,
        key: Key,
        card: Card,
        settings: DiscoverySettings,
        seed: u64,
        remembered: Vec<Remembered>,
    ) -> Self {
        let rng = ChaCha8Rng::seed_from_u64(seed);
        let mut local = Local { now, key, card, settings, rng, outputs: VecDeque::new() };
        Self {
            site: OwnSite::new(local.rng.random()),
            throttle: Throttle::new(limits::REQUESTS_PER_SECOND, limits::REQUEST_BURST),
            membership: Membership::new(&mut local, remembered),
            flood: Flood::default(),
            searches: Searches::default(),
            local,
        }
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        let local = &mut self.local;
        local.now = now;
        match input {
            Input::Tick => self.tick(),
            Input::Message { from, message } => self.receive(from, message),
            Input::Reached { address, peer } => self.membership.reached(local, &address, peer),
            Input::Unreached { address } => self.membership.unreached(local, &address),
            Input::Lost(node) => self.lose(node),
            Input::Introduce(card) => {
                local.card = card;
                self.membership.reconfigure(local);
            }
            Input::Describe(machines) => {
                self.site.describe(machines);
                self.flood.site_changed(now);
            }
            Input::Search { id, search } => self.searches.start(local, id, search),
            Input::StopSearch(id) => self.searches.stop(id),
            Input::Sold { seller, finders } => {
                self.membership.peers.credit(local, *finders.first().unwrap_or(&seller))
            }
            Input::Reconfigure(settings) => {
                local.settings = settings;
                self.membership.reconfigure(local);
            }
            Input::Service(_) => {}
        }
        self.follow_up();
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.local.outputs.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([
            self.membership.next_deadline(),
            self.flood.next_deadline(),
            self.searches.next_deadline(),
        ])
    }

    pub fn neighbours(&self) -> Vec<Card> {
        self.membership.links.neighbours().cloned().collect()
    }

    /// The neighbours, then the rest of the peer list.
    pub fn known(&self) -> Vec<KnownPeer> {
        let Membership { links, peers, .. } = &self.membership;
        let others = peers.iter().map(|peer| &peer.card).filter(|card| !links.is_neighbour(card.id));
        let describe = |card: &Card| KnownPeer {
            card: card.clone(),
            neighbour: links.is_neighbour(card.id),
            rating: peers.get(card.id).map_or(0.5, Peer::rating),
        };
        links.neighbours().chain(others).map(describe).collect()
    }

    fn tick(&mut self) {
        for silent in self.membership.tick(&mut self.local) {
            self.lose(silent);
        }
        self.flood.tick(&mut self.local, &mut self.site);
    }

    fn lose(&mut self, node: NodeId) {
        if self.membership.links.is_neighbour(node) {
            self.searches.neighbour_lost();
        }
        self.membership.lost(&mut self.local, node);
        self.flood.lost(&mut self.local, node);
    }

    fn receive(&mut self, from: NodeId, message: DiscoveryMessage) {
        let Self { local, site, membership, flood, searches, .. } = self;
        let is_answer = matches!(message, DiscoveryMessage::Hit(_) | DiscoveryMessage::Echo(_));
        if from == local.id() || !(is_answer || self.throttle.admits(local.now, from)) {
            return;
        }
        match message {
            DiscoveryMessage::Register(register) => membership.register(local, from, *register),
            DiscoveryMessage::Welcome(welcome) => membership.welcome(local, from, *welcome),
            DiscoveryMessage::Link(link) => membership.link(local, from, *link),
            DiscoveryMessage::Linked => membership.linked(local, from),
            DiscoveryMessage::Unlink => membership.unlink(from),
            DiscoveryMessage::Refused => membership.refused(local, from),
            DiscoveryMessage::Query(query) => flood.query(local, membership, site, from, query),
            DiscoveryMessage::Echo(echo) => flood.echo(local, from, echo),
            DiscoveryMessage::Hit(hit) => {
                if let Some(hit) = flood::retrace(local, from, hit) {
                    searches.hit(local, hit);
                }
            }
        }
    }

    /// Lets the searches act on whatever the last input changed.
    fn follow_up(&mut self) {
        let Self { local, site, membership, flood, searches, .. } = self;
        for newcomer in membership.links.take_newcomers() {
            flood.greet(local, newcomer);
            searches.greet(local, newcomer);
        }
        searches.advance(local, &mut Means { membership, flood, site });
    }
}
