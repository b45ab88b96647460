//! Searches and probes that a command waits for.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result};
use potluck_control::Find;
use potluck_engine::discovery::{Aim, Search, SearchReport};
use potluck_engine::{FindId, Input, barter};
use potluck_proto::message::probe::{ProbeRequest, Verdict};
use potluck_proto::{NodeId, Offer, limits};
use tokio::sync::oneshot;

use super::engine::ClockedEngine;
use super::requester::{Reply, Requester};

type Found = (Vec<Offer>, SearchReport);
type Verdicts = (NodeId, Vec<(String, Verdict)>);

pub enum Listener {
    Once(Vec<Offer>, oneshot::Sender<Found>),
    Standing(SyncSender<Offer>),
    Probing(SyncSender<Verdicts>),
}

pub enum SearchRequest {
    /// One that probes has no search. A worker gives no id.
    Open {
        listener: Listener,
        search: Option<Search>,
        reply: Reply<Option<FindId>>,
    },
    Probe {
        sellers: Vec<NodeId>,
        request: ProbeRequest,
    },
    Close(FindId),
}

#[derive(Default)]
pub struct Searches {
    listeners: BTreeMap<FindId, Listener>,
    last: u32,
}

impl Searches {
    pub fn take_request(&mut self, engine: &mut ClockedEngine, request: SearchRequest) {
        match request {
            SearchRequest::Open { reply, .. } if engine.barter().is_none() => reply.send(None),
            SearchRequest::Open { listener, search, reply } => {
                let id = self.open(listener);
                if let Some(search) = search {
                    engine.handle(Input::Find { id, search });
                }
                reply.send(Some(id));
            }
            SearchRequest::Probe { sellers, request } => {
                for seller in sellers {
                    engine.handle(barter::Input::Probe { seller, request: request.clone() });
                }
            }
            SearchRequest::Close(id) => {
                self.listeners.remove(&id);
                engine.handle(Input::StopFind(id));
            }
        }
    }

    fn open(&mut self, listener: Listener) -> FindId {
        self.last = self.last.wrapping_add(1);
        self.listeners.insert(FindId(self.last), listener);
        FindId(self.last)
    }

    pub fn add_offer(&mut self, id: FindId, offer: Offer) {
        match self.listeners.get_mut(&id) {
            Some(Listener::Once(offers, _)) => offers.push(offer),
            Some(Listener::Standing(offers)) => drop(offers.try_send(offer)),
            _ => {}
        }
    }

    pub fn add_verdicts(&mut self, id: FindId, verdicts: Verdicts) {
        if let Some(Listener::Probing(listener)) = self.listeners.get(&id) {
            let _ = listener.try_send(verdicts);
        }
    }

    pub fn end(&mut self, id: FindId, report: SearchReport) {
        if let Some(Listener::Once(offers, answer)) = self.listeners.remove(&id) {
            let _ = answer.send((offers, report));
        }
    }
}

/// For threads other than the driver's.
#[derive(Clone)]
pub struct SearchHandle(Requester<SearchRequest>);

impl SearchHandle {
    pub(super) fn new(driver: Requester<SearchRequest>) -> Self {
        Self(driver)
    }

    /// Blocks until the search has ended.
    pub fn find(&self, find: &Find) -> Result<Found> {
        let (answer, found) = oneshot::channel();
        self.open(Listener::Once(Vec::new(), answer), Some(search(find, Aim::Everyone)))?;
        found.blocking_recv().context("the node is stopping")
    }

    /// Other nodes' offers, as they appear and again in each round.
    pub fn watch(&self, find: &Find) -> Result<Feed<Offer>> {
        let (offers, items) = sync_channel(limits::KNOWN_SELLERS);
        let id = self.open(Listener::Standing(offers), Some(search(find, Aim::Standing)))?;
        Ok(Feed { id, driver: self.0.clone(), items })
    }

    pub fn verdicts(&self, sellers: usize) -> Result<Feed<Verdicts>> {
        let (verdicts, items) = sync_channel(sellers);
        let id = self.open(Listener::Probing(verdicts), None)?;
        Ok(Feed { id, driver: self.0.clone(), items })
    }

    fn open(&self, listener: Listener, search: Option<Search>) -> Result<FindId> {
        let id = self.0.ask_blocking(|reply| SearchRequest::Open { listener, search, reply })?;
        id.context("a worker does not search; ask its site's peer")
    }
}

fn search(find: &Find, aim: Aim) -> Search {
    Search { requirement: find.requirement.clone(), method: find.method, ttl: find.ttl, aim }
}

/// What keeps coming in for a command, until this is dropped. What the command is too slow to take
/// is lost, and comes again with the next round.
pub struct Feed<T> {
    id: FindId,
    driver: Requester<SearchRequest>,
    items: Receiver<T>,
}

impl<T> Feed<T> {
    /// Waits for the first item, and takes those behind it too.
    pub fn take(&self, patience: Duration) -> Vec<T> {
        self.items.recv_timeout(patience).into_iter().chain(self.items.try_iter()).collect()
    }
}

impl Feed<Verdicts> {
    pub fn ask(&self, sellers: Vec<NodeId>, find: &Find, command: &str) {
        let request =
            ProbeRequest { id: self.id.0, command: command.into(), requirement: find.requirement.clone() };
        self.driver.tell(SearchRequest::Probe { sellers, request });
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        self.driver.tell(SearchRequest::Close(self.id));
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::Card;
    use potluck_proto::settings::Method;

    use super::*;

    fn offer(seed: u8) -> Offer {
        let seller = Card { id: NodeId([seed; 32]), name: String::new(), addresses: Vec::new() };
        Offer { seller, machines: Vec::new(), finders: Vec::new(), hops: 1 }
    }

    #[test]
    fn a_search_gives_its_own_offers_when_it_ends() {
        let mut searches = Searches::default();
        let (answer, mut found) = oneshot::channel();
        let id = searches.open(Listener::Once(Vec::new(), answer));
        let other = searches.open(Listener::Once(Vec::new(), oneshot::channel().0));
        searches.add_offer(id, offer(1));
        searches.add_offer(other, offer(2));
        assert!(found.try_recv().is_err());

        let report = SearchReport {
            method: Method::Flood,
            messages: 0,
            elapsed: Duration::ZERO,
            warnings: Vec::new(),
        };
        searches.end(id, report);
        assert_eq!(found.try_recv().unwrap().0, [offer(1)]);
    }

    #[test]
    fn a_command_that_does_not_read_loses_offers_and_holds_nothing_up() {
        let mut searches = Searches::default();
        let (offers, items) = sync_channel(1);
        let id = searches.open(Listener::Standing(offers));
        searches.add_offer(id, offer(1));
        searches.add_offer(id, offer(2));
        assert_eq!(Vec::from_iter(items.try_iter()), [offer(1)]);
    }
}
