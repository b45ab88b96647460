//! One node's discovery: routes each input to the parts that it concerns.

use std::collections::VecDeque;

use potluck_proto::message::DiscoveryMessage;
use potluck_proto::settings::DiscoverySettings;
use potluck_proto::{Card, Key, NodeId, Throttle, Time, limits};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::evolution::Evolution;
use crate::flood::{self, Flood};
use crate::gossip::Gossip;
use crate::index::Index;
use crate::local::Local;
use crate::membership::{Membership, rating};
use crate::own_site::{OwnSite, terms_of};
use crate::search::{Methods, Searches};
use crate::{Input, KnownPeer, Output, Remembered, ServiceEvent, ServiceRequest};

pub struct Discovery {
    local: Local,
    site: OwnSite,
    throttle: Throttle,
    membership: Membership,
    evolution: Evolution,
    flood: Flood,
    gossip: Gossip,
    index: Index,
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
        let mut local = Local {
            now,
            started: now,
            key,
            card,
            settings,
            rng: ChaCha8Rng::seed_from_u64(seed),
            outputs: VecDeque::new(),
            loopback: VecDeque::new(),
            population: 1,
            has_services: false,
        };
        Self {
            site: OwnSite::new(local.rng.random()),
            throttle: Throttle::new(limits::REQUESTS_PER_SECOND, limits::REQUEST_BURST),
            membership: Membership::new(&mut local, remembered),
            evolution: Evolution::new(now),
            flood: Flood::default(),
            gossip: Gossip::new(),
            index: Index::default(),
            searches: Searches::default(),
            local,
        }
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        // These are most inputs, and say nothing about the grid as a whole.
        let is_traffic = match &input {
            Input::Message { message, .. } => is_flood_traffic(message),
            other => matches!(other, Input::Describe(_) | Input::Sold { .. }),
        };
        self.local.now = now;
        self.route(input);
        if !is_traffic {
            self.take_stock();
        }
        loop {
            let (searches, mut methods) = self.searches();
            searches.advance(&mut methods);
            let Some(message) = self.local.loopback.pop_front() else { return };
            self.receive(self.local.id(), message);
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.local.outputs.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([
            self.membership.next_deadline(),
            self.evolution.next_deadline(),
            self.flood.next_deadline(),
            self.gossip.next_deadline(),
            self.index.next_deadline(),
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
            rating: peers.get(card.id).map_or(rating(&self.local, 0.0, 0.0), |peer| peer.rating(&self.local)),
        };
        links.neighbours().chain(others).map(describe).collect()
    }

    fn route(&mut self, input: Input) {
        let local = &mut self.local;
        match input {
            Input::Tick => self.tick(),
            Input::Message { from, message } => {
                let is_answer = matches!(message, DiscoveryMessage::Hit(_) | DiscoveryMessage::Echo(_));
                if from != local.id() && (is_answer || self.throttle.admits(local.now, from)) {
                    self.gossip.heard_from(from);
                    self.receive(from, message);
                }
            }
            Input::Reached { address, peer } => self.membership.reached(local, &address, peer),
            Input::Unreached { address } => self.membership.unreached(local, &address),
            Input::Lost(node) => self.lose(node),
            Input::Introduce(card) if card == local.card => {}
            Input::Introduce(card) => {
                local.card = card;
                self.membership.reconfigure(local);
                self.republish();
            }
            Input::Describe(machines) => {
                self.flood.site_changed(local.now, || terms_of(&machines).ne(terms_of(self.site.machines())));
                if self.site.describe(machines) {
                    self.republish();
                } else {
                    self.index.site_changed(local, &self.site, false);
                }
            }
            Input::Search { id, search } => self.searches.start(local, id, search),
            Input::Want { id, sellers } => self.searches.want(id, sellers),
            Input::StopSearch(id) => self.searches.stop(id),
            Input::Sold { seller, finders } => {
                self.evolution.sold(local, &mut self.membership, seller, finders)
            }
            Input::Reconfigure(settings) if settings == local.settings => {}
            Input::Reconfigure(settings) => {
                local.settings = settings;
                self.membership.reconfigure(local);
                self.republish();
            }
            Input::Service(event) => self.serve(event),
        }
    }

    fn receive(&mut self, from: NodeId, message: DiscoveryMessage) {
        let Self { local, site, membership, evolution, flood, gossip, index, .. } = self;
        match message {
            DiscoveryMessage::Register(register) => membership.register(local, from, *register),
            DiscoveryMessage::Welcome(welcome) => membership.welcome(local, from, *welcome),
            DiscoveryMessage::Link(link) => membership.link(local, from, *link),
            DiscoveryMessage::Linked(shape) => membership.linked(local, from, shape),
            DiscoveryMessage::Unlink => membership.unlink(from),
            DiscoveryMessage::Refused => membership.refused(local, from),
            DiscoveryMessage::Query(query) => {
                flood.query(local, site, from, query, |local, query| {
                    evolution.route(local, membership, query)
                });
            }
            DiscoveryMessage::Echo(echo) => flood.echo(local, from, echo),
            DiscoveryMessage::Hit(hit) => {
                if let Some(hit) = flood::retrace(local, from, hit) {
                    let (searches, mut methods) = self.searches();
                    searches.hit(&mut methods, hit);
                }
            }
            DiscoveryMessage::Roster(theirs) => gossip.roster(local, from, theirs),
            DiscoveryMessage::Listings(listings) => gossip.listings(local, &membership.links, from, listings),
            DiscoveryMessage::Index(message) => {
                if let Some(message) = index.receive(local, &membership.links, from, *message) {
                    let (searches, mut methods) = self.searches();
                    searches.indexed(&mut methods, from, message);
                }
            }
            DiscoveryMessage::Evolution(message) => {
                evolution.receive(local, membership, site, from, *message)
            }
        }
    }

    fn serve(&mut self, event: ServiceEvent) {
        let Self { local, membership, gossip, index, .. } = self;
        match event {
            ServiceEvent::Started => {
                local.has_services = true;
                for neighbour in membership.links.neighbours() {
                    gossip.compare_with(local, neighbour.id);
                    index.greet(local, neighbour.id);
                }
                self.republish();
            }
            ServiceEvent::Located { key, closest } => index.located(local, key, closest),
            ServiceEvent::Met(card) => {
                gossip.heard_from(card.id);
                index.met(local, gossip, &card);
            }
            ServiceEvent::Heard { ticket, from, listing } => {
                let pass_on = self.throttle.admits(local.now, from)
                    && gossip.heard(local, &membership.links, from, listing);
                local.emit(Output::Service(ServiceRequest::Judge { ticket, pass_on }));
            }
        }
    }

    fn republish(&mut self) {
        self.gossip.site_changed(&self.local);
        self.index.site_changed(&self.local, &self.site, true);
    }

    fn tick(&mut self) {
        for silent in self.membership.tick(&mut self.local) {
            self.lose(silent);
        }
        let Self { local, site, membership, .. } = self;
        self.evolution.tick(local, membership);
        self.flood.tick(local, site);
        self.gossip.tick(local, &membership.links, site);
        self.index.tick(local, &membership.links, site, &self.gossip);
    }

    fn lose(&mut self, node: NodeId) {
        let local = &mut self.local;
        self.searches.lost(node, self.membership.links.is_neighbour(node));
        self.membership.lost(local, node);
        self.flood.lost(local, node);
        self.gossip.lost(node);
        self.index.lost(local.now, node);
    }

    /// Tells each part what the others have learned about the grid.
    fn take_stock(&mut self) {
        let Self { local, site, membership, flood, gossip, index, searches, .. } = self;
        let was_small = local.is_small_grid();
        local.population = membership.population().max(gossip.population()).max(index.population());
        if local.is_small_grid() && !was_small {
            gossip.site_changed(local);
        }
        gossip.check_for_gaps(local, membership);
        if std::mem::take(&mut gossip.is_reshuffled) && was_small || local.is_small_grid() != was_small {
            index.reshuffle(local.now);
        }
        index.agree(local, &membership.links, site);
        for newcomer in membership.links.take_newcomers() {
            flood.greet(local, newcomer);
            searches.greet(local, newcomer);
            gossip.compare_with(local, newcomer);
            index.greet(local, newcomer);
        }
        for site in std::mem::take(&mut gossip.news) {
            let (searches, mut methods) = self.searches();
            searches.gossiped(&mut methods, &site);
        }
    }

    fn searches(&mut self) -> (&mut Searches, Methods<'_>) {
        let Self { local, site, membership, evolution, flood, gossip, index, searches, .. } = self;
        (searches, Methods { local, membership, evolution, flood, gossip, index, site })
    }
}

fn is_flood_traffic(message: &DiscoveryMessage) -> bool {
    matches!(message, DiscoveryMessage::Query(_) | DiscoveryMessage::Hit(_) | DiscoveryMessage::Echo(_))
}
