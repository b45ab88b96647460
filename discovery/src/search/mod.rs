//! This node's own searches: what each sends, which offers it accepts, and when it ends.

mod exhaustive;
mod methods;
mod standing;

use std::collections::BTreeMap;

use potluck_proto::codec::digest;
use potluck_proto::message::discovery::{Hit, SignedSite};
use potluck_proto::message::index::IndexMessage;
use potluck_proto::settings::Method;
use potluck_proto::{NodeId, Offer, Time, limits};
use rand::RngExt;

use self::exhaustive::Exhaustive;
pub(crate) use self::methods::Methods;
use self::standing::Standing;
use crate::local::Local;
use crate::own_site::{could_match, matching};
use crate::{Aim, Search, SearchId};

/// Each is kept under the tag that its hits carry.
#[derive(Default)]
pub(crate) struct Searches {
    exhaustive: BTreeMap<u64, Exhaustive>,
    standing: BTreeMap<u64, Standing>,
}

impl Searches {
    pub fn start(&mut self, local: &mut Local, id: SearchId, mut search: Search) {
        self.stop(id);
        search.ttl = search.ttl.or(local.settings.ttl).map(|ttl| ttl.clamp(1, limits::TTL));
        search.method = search.method.or(Some(local.settings.method));
        match search.aim {
            Aim::Everyone | Aim::Enough(_) => {
                let tag = local.rng.random();
                self.exhaustive.insert(tag, Exhaustive::new(local.now, id, search, tag));
            }
            Aim::Standing => {
                // The same search always has the same tag, so other nodes hold it once however often it is made.
                let tag = digest(&(&search.requirement, search.method, search.ttl));
                let standing =
                    self.standing.entry(tag).or_insert_with(|| Standing::new(local.now, search, tag));
                standing.searchers.insert(id);
                standing.repeat();
            }
        }
    }

    pub fn want(&mut self, id: SearchId, sellers: usize) {
        self.standing.values_mut().filter(|it| it.searchers.contains(&id)).for_each(|it| it.want(sellers));
    }

    pub fn stop(&mut self, id: SearchId) {
        self.exhaustive.retain(|_, exhaustive| exhaustive.id != id);
        self.standing.retain(|_, standing| {
            standing.searchers.remove(&id);
            !standing.searchers.is_empty()
        });
    }

    pub fn hit(&mut self, methods: &mut Methods<'_>, hit: Hit) {
        let (local, Hit { tag, path, site, .. }) = (&mut *methods.local, &hit);
        let tag = *tag;
        let exhaustive = self.exhaustive.get(&tag).map(|exhaustive| &exhaustive.search);
        let Some(search) = exhaustive.or(self.standing.get(&tag).map(|standing| &standing.search)) else {
            return;
        };
        let machines: Vec<_> = matching(&site.site.machines, search.requirement.as_ref()).cloned().collect();
        if machines.is_empty() || !site.is_genuine() {
            return;
        }
        let offer = Offer {
            seller: site.site.card.clone(),
            machines,
            finders: path[1..].into(),
            hops: path.len() as u8,
        };
        local.learn(&offer.seller);
        if let Some(standing) = self.standing.get_mut(&tag) {
            standing.offer(local, &offer);
            methods.evolution.offered(local, methods.membership, &hit);
        } else if let Some(exhaustive) = self.exhaustive.get_mut(&tag) {
            exhaustive.offer(local.now, offer);
        }
    }

    pub fn greet(&self, local: &mut Local, newcomer: NodeId) {
        self.standing.values().for_each(|standing| standing.greet(local, newcomer));
    }

    pub fn gossiped(&mut self, methods: &mut Methods<'_>, site: &SignedSite) {
        for standing in self
            .standing
            .values_mut()
            .filter(|standing| could_match(site, standing.search.requirement.as_ref()))
        {
            standing.consider(methods, Method::Gossip, &site.site.card);
        }
    }

    pub fn indexed(&mut self, methods: &mut Methods<'_>, from: NodeId, message: IndexMessage) {
        match message {
            IndexMessage::Notice { tag, seller } if seller.is_within_limits() => {
                if let Some(standing) = self.standing.get_mut(&tag) {
                    standing.consider(methods, Method::Index, &seller);
                }
            }
            IndexMessage::Page(page) => {
                let standing =
                    self.standing.get_mut(&page.tag).and_then(|standing| standing.walk.as_deref_mut());
                if let Some(walk) = standing.or(self.exhaustive.get_mut(&page.tag).and_then(Exhaustive::walk))
                {
                    walk.page(methods.local, &mut methods.index.locator, from, page);
                }
            }
            _ => {}
        }
    }

    pub fn lost(&mut self, node: NodeId, was_neighbour: bool) {
        if was_neighbour {
            self.standing.values_mut().for_each(Standing::neighbour_lost);
        }
        let standing = self.standing.values_mut().filter_map(|standing| standing.walk.as_deref_mut());
        standing
            .chain(self.exhaustive.values_mut().filter_map(Exhaustive::walk))
            .for_each(|walk| walk.lost(node));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let exhaustive = self.exhaustive.values().map(Exhaustive::next_deadline);
        exhaustive.chain(self.standing.values().filter_map(Standing::next_deadline)).min()
    }

    pub fn advance(&mut self, methods: &mut Methods<'_>) {
        self.standing.values_mut().for_each(|standing| standing.advance(methods));
        let mut ended = methods.flood.take_ended();
        loop {
            for (tag, tally) in ended {
                if let Some(exhaustive) = self.exhaustive.get_mut(&tag) {
                    exhaustive.query_ended(methods.local.now, tally);
                }
            }
            self.exhaustive.retain(|_, exhaustive| !exhaustive.advance(methods));
            ended = methods.flood.take_ended();
            if ended.is_empty() {
                return;
            }
        }
    }
}
