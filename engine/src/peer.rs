//! Routes between a peer's jobs, its barter, its discovery and its driver.

use potluck_barter::{self as barter, Barter, ForDiscovery, Origin};
use potluck_discovery::{self as discovery, Aim, Discovery, Remembered, Search, SearchId};
use potluck_jobs as jobs;
use potluck_proto::{Card, Key, Message, Time};

use crate::interface::{FindId, Input, Output, Settings};
use crate::job_layer::JobLayer;

pub struct Peer {
    now: Time,
    discovery: Discovery,
    /// Its next deadline, kept because most inputs and ticks are for barter alone.
    discovery_due: Option<Time>,
    barter: Barter,
    pub(crate) layer: JobLayer,
}

/// The driver's searches have ids from here on, and barter's below.
const FIRST_FIND: u64 = 1 << 63;

impl Peer {
    /// `seed` must differ each time that a node starts.
    pub fn new(
        now: Time,
        key: Key,
        card: Card,
        settings: Settings,
        origin: Origin,
        remembered: Vec<Remembered>,
        seed: u64,
    ) -> Self {
        Self {
            now,
            discovery_due: Some(now),
            discovery: Discovery::new(now, key.clone(), card, settings.discovery, seed, remembered),
            barter: Barter::new(now, key, settings.barter, origin, !seed),
            layer: JobLayer::default(),
        }
    }

    pub fn discovery(&self) -> &Discovery {
        &self.discovery
    }

    pub fn barter(&self) -> &Barter {
        &self.barter
    }

    pub(crate) fn handle(&mut self, now: Time, input: Input) {
        self.now = now;
        self.layer.tick(now);
        match input {
            Input::Tick => {
                if self.discovery_due.is_some_and(|due| due <= now) {
                    self.tell_discovery(discovery::Input::Tick);
                }
                self.tell_barter(barter::Input::Tick);
            }
            Input::Message { from, message: Message::Discovery(message) } => {
                self.tell_discovery(discovery::Input::Message { from, message });
            }
            Input::Message { from, message } => self.tell_barter(barter::Input::Message { from, message }),
            Input::Connected(card) => {
                let peer = card.id;
                self.tell_barter(barter::Input::Met(card));
                self.tell_barter(barter::Input::Connected(peer));
            }
            Input::Lost(peer) => {
                self.tell_discovery(discovery::Input::Lost(peer));
                self.tell_barter(barter::Input::Lost(peer));
            }
            Input::Reached { address, peer } => {
                self.tell_discovery(discovery::Input::Reached { address, peer })
            }
            Input::Unreached { address } => self.tell_discovery(discovery::Input::Unreached { address }),
            Input::Introduce(card) => self.tell_discovery(discovery::Input::Introduce(card)),
            Input::Find { id, search } => {
                self.tell_discovery(discovery::Input::Search { id: search_id(id), search })
            }
            Input::StopFind(id) => self.tell_discovery(discovery::Input::StopSearch(search_id(id))),
            Input::Bought(offer) => self
                .tell_discovery(discovery::Input::Sold { seller: offer.seller.id, finders: offer.finders }),
            Input::Reconfigure(settings) => {
                self.tell_discovery(discovery::Input::Reconfigure(settings.discovery));
                self.tell_barter(barter::Input::Reconfigure(settings.barter));
            }
            Input::Service(event) => self.tell_discovery(discovery::Input::Service(event)),
            Input::Barter(input) => {
                let input = self.layer.pass_in(input);
                self.tell_barter(input);
            }
        }
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        loop {
            // Discovery goes first, so that a burst of offers reaches barter as one batch.
            if let Some(output) = self.discovery.poll_output() {
                if let Some(output) = self.route_discovery(output) {
                    return Some(output);
                }
            } else if let Some(output) = self.layer.jobs.poll_output() {
                match output {
                    jobs::Output::Market(input) => self.tell_barter(input),
                    jobs::Output::Driver(request) => return Some(Output::Jobs(request)),
                }
            } else {
                match Output::try_from(self.barter.poll_output()?) {
                    Ok(output) => return Some(self.layer.pass_out(output)),
                    Err(request) => self.tell_discovery(translate(request)),
                }
            }
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.discovery_due, self.barter.next_deadline(), self.layer.jobs.next_deadline()])
    }

    fn route_discovery(&mut self, output: discovery::Output) -> Option<Output> {
        Some(match output {
            discovery::Output::Send { to, message } => {
                Output::Send { to, message: Message::Discovery(message) }
            }
            discovery::Output::Reach(address) => Output::Reach(address),
            discovery::Output::Learn(card) => {
                // A card from Kademlia has addresses but no name.
                if !card.name.is_empty() {
                    self.tell_barter(barter::Input::Met(card.clone()));
                }
                Output::Learn(card)
            }
            discovery::Output::Found { search, offer } => match find_id(search) {
                Some(id) => Output::Found { id, offer },
                None => {
                    let card = offer.seller.clone();
                    self.tell_barter(barter::Input::Offer { search: search.0, offer });
                    Output::Learn(card)
                }
            },
            discovery::Output::Finished { search, report } => {
                Output::FindEnded { id: find_id(search)?, report }
            }
            discovery::Output::Remember(peers) => Output::Remember(peers),
            discovery::Output::Service(request) => Output::Service(request),
        })
    }

    fn tell_discovery(&mut self, input: discovery::Input) {
        self.discovery.handle(self.now, input);
        self.discovery_due = self.discovery.next_deadline();
    }

    fn tell_barter(&mut self, input: barter::Input) {
        self.barter.handle(self.now, input);
    }
}

fn translate(request: ForDiscovery) -> discovery::Input {
    match request {
        ForDiscovery::Search { search, requirement } => discovery::Input::Search {
            id: SearchId(search),
            search: Search { requirement, method: None, ttl: None, aim: Aim::Standing },
        },
        ForDiscovery::Want { search, sellers } => discovery::Input::Want { id: SearchId(search), sellers },
        ForDiscovery::StopSearch(search) => discovery::Input::StopSearch(SearchId(search)),
        ForDiscovery::Sold { seller, finders } => discovery::Input::Sold { seller, finders },
        ForDiscovery::Describe(machines) => discovery::Input::Describe(machines),
    }
}

fn search_id(FindId(id): FindId) -> SearchId {
    SearchId(FIRST_FIND + u64::from(id))
}

fn find_id(SearchId(id): SearchId) -> Option<FindId> {
    id.checked_sub(FIRST_FIND)?.try_into().ok().map(FindId)
}
