//! The parts that a search works through, and the choice among its methods.

use potluck_proto::Card;
use potluck_proto::message::discovery::{Manner, Query};
use potluck_proto::settings::Method;
use rand::RngExt;

use crate::Search;
use crate::evolution::Evolution;
use crate::flood::Flood;
use crate::gossip::Gossip;
use crate::index::Index;
use crate::local::Local;
use crate::membership::Membership;
use crate::own_site::OwnSite;

pub(crate) struct Methods<'a> {
    pub local: &'a mut Local,
    pub membership: &'a mut Membership,
    pub evolution: &'a mut Evolution,
    pub flood: &'a mut Flood,
    pub gossip: &'a Gossip,
    pub index: &'a mut Index,
    pub site: &'a OwnSite,
}

impl Methods<'_> {
    /// The method to start with. A flood needs nothing but neighbours, so it stands in for any other.
    pub(super) fn choose(&self, search: &Search) -> Method {
        let local = &*self.local;
        let needs_flood = search.ttl.is_some()
            || search.requirement.as_ref().is_some_and(|requirement| !requirement.labels().is_empty());
        match search.method.unwrap_or_default() {
            Method::Gossip if Gossip::is_on(local) => Method::Gossip,
            Method::Index if local.has_services => Method::Index,
            Method::Auto if needs_flood => Method::Flood,
            Method::Auto if self.gossip.is_trustworthy(local, self.membership) => Method::Gossip,
            Method::Auto if local.has_services && !local.is_small_grid() => Method::Index,
            _ => Method::Flood,
        }
    }

    /// A new query that goes one hop.
    pub(super) fn query(&mut self, search: &Search, tag: u64, manner: Manner) -> Query {
        Query {
            id: self.local.rng.random(),
            tag,
            requirement: search.requirement.clone(),
            ttl: 1,
            path: vec![self.local.id()],
            manner,
            steered: false,
            reply_to: None,
        }
    }

    pub(super) fn flood(&mut self, query: &Query) {
        let targets = self.evolution.route(self.local, self.membership, query);
        self.flood.launch(self.local, query, targets);
    }

    /// Puts a query to the sellers that gossip or the index has named.
    pub(super) fn ask(&mut self, query: &Query, sellers: &[Card]) {
        let targets: Vec<_> =
            sellers.iter().inspect(|card| self.local.learn(card)).map(|card| card.id).collect();
        self.evolution.note_sent(self.local, self.membership, query, &targets);
        self.flood.launch(self.local, query, targets);
    }
}
