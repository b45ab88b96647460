//! This node's own searches: what each sends, which offers it accepts, and when it ends.

mod census;
mod standing;

use std::collections::BTreeMap;

use potluck_proto::message::discovery::Hit;
use potluck_proto::{NodeId, Offer, Time, limits};
use rand::RngExt;

use self::census::Census;
use self::standing::Standing;
use crate::flood::Flood;
use crate::local::Local;
use crate::membership::Membership;
use crate::own_site::{OwnSite, digest, matching};
use crate::{Aim, Search, SearchId};

/// The parts that a search works through.
pub(crate) struct Means<'a> {
    pub membership: &'a Membership,
    pub flood: &'a mut Flood,
    pub site: &'a OwnSite,
}

/// Each is kept under the tag that its hits carry.
#[derive(Default)]
pub(crate) struct Searches {
    censuses: BTreeMap<u64, Census>,
    standing: BTreeMap<u64, Standing>,
}

impl Searches {
    pub fn start(&mut self, local: &mut Local, id: SearchId, mut search: Search) {
        self.stop(id);
        search.ttl = search.ttl.or(local.settings.ttl).map(|ttl| ttl.clamp(1, limits::TTL));
        search.method = search.method.or(Some(local.settings.method));
        match search.aim {
            Aim::Everyone => {
                let tag = local.rng.random();
                self.censuses.insert(tag, Census::new(local, id, search, tag));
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

    pub fn stop(&mut self, id: SearchId) {
        self.censuses.retain(|_, census| census.id != id);
        self.standing.retain(|_, standing| {
            standing.searchers.remove(&id);
            !standing.searchers.is_empty()
        });
    }

    pub fn hit(&mut self, local: &mut Local, Hit { tag, path, site }: Hit) {
        let census = self.censuses.get(&tag).map(|census| &census.search);
        let Some(search) = census.or(self.standing.get(&tag).map(|standing| &standing.search)) else {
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
        } else if let Some(census) = self.censuses.get_mut(&tag) {
            census.offer(local.now, offer);
        }
    }

    pub fn greet(&self, local: &mut Local, newcomer: NodeId) {
        self.standing.values().for_each(|standing| standing.greet(local, newcomer));
    }

    pub fn neighbour_lost(&mut self) {
        self.standing.values_mut().for_each(Standing::repeat);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let censuses = self.censuses.values().map(|census| census.due);
        censuses.chain(self.standing.values().map(Standing::next_deadline)).min()
    }

    pub fn advance(&mut self, local: &mut Local, means: &mut Means<'_>) {
        self.standing.values_mut().for_each(|standing| standing.advance(local, means));
        loop {
            self.censuses.retain(|_, census| !census.advance(local, means));
            let ended = means.flood.take_ended();
            if ended.is_empty() {
                return;
            }
            for (tag, tally) in ended {
                if let Some(census) = self.censuses.get_mut(&tag) {
                    census.flood_ended(local.now, tally);
                }
            }
        }
    }
}
