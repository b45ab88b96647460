//! Searches and probes that a command waits for.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use potluck_engine::discovery::{Aim, Search, SearchReport};
use potluck_engine::{FindId, Input, barter};
use potluck_proto::message::probe::{ProbeRequest, Verdict};
use potluck_proto::{NodeId, Offer, limits};
use tokio::sync::oneshot;

use super::{Driver, Remote};
use crate::control::Find;

type Answer = (Vec<Offer>, SearchReport);
type Verdicts = (NodeId, Vec<(String, Verdict)>);

enum Listener {
    Once(Vec<Offer>, oneshot::Sender<Answer>),
    Standing(SyncSender<Offer>),
    Probing(SyncSender<Verdicts>),
}

#[derive(Default)]
pub struct Finds {
    open: BTreeMap<FindId, Listener>,
    last: u32,
}

/// What keeps coming in for a command, until this is dropped. What the command is too slow to take
/// is lost, and comes again with the next round.
pub struct Feed<T> {
    id: FindId,
    remote: Remote,
    items: Receiver<T>,
}

impl Finds {
    pub fn add(&mut self, id: FindId, offer: Offer) {
        match self.open.get_mut(&id) {
            Some(Listener::Once(offers, _)) => offers.push(offer),
            Some(Listener::Standing(offers)) => drop(offers.try_send(offer)),
            _ => {}
        }
    }

    pub fn add_verdicts(&mut self, id: FindId, verdicts: Verdicts) {
        if let Some(Listener::Probing(listener)) = self.open.get(&id) {
            let _ = listener.try_send(verdicts);
        }
    }

    pub fn end(&mut self, id: FindId, report: SearchReport) {
        if let Some(Listener::Once(offers, answer)) = self.open.remove(&id) {
            let _ = answer.send((offers, report));
        }
    }
}

impl Driver {
    fn listen(&mut self, listener: Listener) -> Result<FindId> {
        ensure!(self.engine().as_peer().is_some(), "a worker does not search; ask its site's peer");
        self.finds.last = self.finds.last.wrapping_add(1);
        self.finds.open.insert(FindId(self.finds.last), listener);
        Ok(FindId(self.finds.last))
    }
}

impl Remote {
    fn search(&self, find: &Find, aim: Aim, listener: Listener) -> Result<FindId> {
        let search =
            Search { requirement: find.requirement.clone(), method: find.method, ttl: find.ttl, aim };
        self.ask(move |driver| {
            let id = driver.listen(listener)?;
            driver.handle(Input::Find { id, search });
            Ok(id)
        })?
    }

    /// Blocks until the search has ended.
    pub fn find(&self, find: &Find) -> Result<Answer> {
        let (answer, receiver) = oneshot::channel();
        self.search(find, Aim::Everyone, Listener::Once(Vec::new(), answer))?;
        receiver.blocking_recv().context("the node is stopping")
    }

    /// Other nodes' offers, as they appear and again in each round.
    pub fn watch(&self, find: &Find) -> Result<Feed<Offer>> {
        let (offers, items) = sync_channel(limits::KNOWN_SELLERS);
        let id = self.search(find, Aim::Standing, Listener::Standing(offers))?;
        Ok(Feed { id, remote: self.clone(), items })
    }

    pub fn verdicts(&self, sellers: usize) -> Result<Feed<Verdicts>> {
        let (verdicts, items) = sync_channel(sellers);
        let id = self.ask(|driver| driver.listen(Listener::Probing(verdicts)))??;
        Ok(Feed { id, remote: self.clone(), items })
    }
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
        self.remote.tell(move |driver| {
            for seller in sellers {
                driver.handle(barter::Input::Probe { seller, request: request.clone() });
            }
        });
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        let id = self.id;
        self.remote.tell(move |driver| {
            driver.finds.open.remove(&id);
            driver.handle(Input::StopFind(id));
        });
    }
}
