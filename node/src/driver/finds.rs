//! Searches that a command waits for.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use potluck_engine::discovery::{Aim, Search, SearchReport};
use potluck_engine::{FindId, Input};
use potluck_proto::Offer;
use tokio::sync::oneshot;

use super::Remote;
use crate::control::Find;

type Answer = (Vec<Offer>, SearchReport);

#[derive(Default)]
pub struct Finds {
    open: BTreeMap<FindId, (Vec<Offer>, oneshot::Sender<Answer>)>,
    last: u32,
}

impl Finds {
    pub fn add(&mut self, id: FindId, offer: Offer) {
        self.open.entry(id).and_modify(|(offers, _)| offers.push(offer));
    }

    pub fn end(&mut self, id: FindId, report: SearchReport) {
        if let Some((offers, answer)) = self.open.remove(&id) {
            let _ = answer.send((offers, report));
        }
    }
}

impl Remote {
    /// Blocks until the search has ended.
    pub fn find(&self, Find { requirement, method, ttl }: Find) -> Result<Answer> {
        let (answer, receiver) = oneshot::channel();
        self.ask(move |driver| {
            ensure!(driver.engine().as_peer().is_some(), "a worker does not search; ask its site's peer");
            driver.finds.last = driver.finds.last.wrapping_add(1);
            let id = FindId(driver.finds.last);
            driver.finds.open.insert(id, (Vec::new(), answer));
            driver
                .handle(Input::Find { id, search: Search { requirement, method, ttl, aim: Aim::Everyone } });
            Ok(())
        })??;
        receiver.blocking_recv().context("the node is stopping")
    }
}
