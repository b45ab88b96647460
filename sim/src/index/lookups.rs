//! Makes up lookups, and holds what each finds against what was there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_engine::discovery::{Aim, Search, SearchReport};
use potluck_engine::{FindId, Input};
use potluck_proto::message::index::IndexMessage;
use potluck_proto::settings::Method;
use potluck_proto::{Favours, Listing, Requirement, Time};
use rand::RngExt;

use super::costs::indexed;
use super::population::Population;
use super::usage::{HIGHEST_LOAD, HIGHEST_PRICE};
use crate::mean::Mean;
use crate::world::{Node, Notice, World};

/// The time that a change has to reach the index. A node that keeps changing publishes every 10 s.
const GRACE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Lookups {
    /// How many sellers a lookup is content with, if not all.
    wanted: Option<usize>,
    lookups: Vec<Lookup>,
    /// When each was made that has yet to reach its cell.
    under_way: BTreeMap<(Node, Requirement), Time>,
    pub succeeded: u64,
    pub expected: u64,
    pub found: u64,
    pub hops: Mean,
    pub latency: Mean,
    pub response: Mean,
}

struct Lookup {
    broker: Node,
    arch: String,
    requirement: Requirement,
    made: Time,
    found: BTreeSet<Node>,
    has_ended: bool,
}

impl Lookups {
    pub fn new(wanted: Option<usize>) -> Self {
        Self { wanted, ..Self::default() }
    }

    /// Leaves out those whose broker left before they ended.
    pub fn count(&self, world: &World) -> usize {
        self.lookups.iter().filter(|lookup| lookup.has_ended || world.engine(lookup.broker).is_some()).count()
    }

    /// Asks for a range in all six dimensions, around some other node as it is now.
    pub fn start(&mut self, world: &mut World, peers: &[Node], broker: Node) {
        let model = peers[world.rng.random_range(1..peers.len())];
        let model = if model == broker { peers[0] } else { model };
        let Listing { arch, os, total, speed_mhz, load, price, .. } = world.spec(model).listing.clone();
        let rng = &mut world.rng;
        let text = format!(
            "arch = '{arch}' && os = '{os}' && cpus >= {} && speed >= {}MHz && load <= {} && price <= {}",
            rng.random_range(1..=total.cpus),
            rng.random_range(speed_mhz / 2..=speed_mhz),
            rng.random_range(load..=HIGHEST_LOAD),
            Favours(rng.random_range(price.0..=HIGHEST_PRICE)),
        );
        let requirement: Requirement = text.parse().expect("the names are plain words");
        let (id, made) = (FindId(self.lookups.len() as u32), world.now());
        self.under_way.insert((broker, requirement.clone()), made);
        self.lookups.push(Lookup {
            broker,
            arch,
            requirement: requirement.clone(),
            made,
            found: BTreeSet::new(),
            has_ended: false,
        });
        // The TTL is for the flood that stands in when the index fails. That counts as a failure here.
        let (requirement, method) = (Some(requirement), Some(Method::Index));
        let aim = self.wanted.map_or(Aim::Everyone, Aim::Enough);
        world.input(broker, Input::Find { id, search: Search { requirement, method, ttl: Some(1), aim } });
    }

    pub fn note(&mut self, world: &World, population: &Population, node: Node, notice: Notice) {
        match notice {
            Notice::Located { hops, .. } if hops > 0 => self.hops.add(hops + 1),
            Notice::Sent { message, arrives: Some(arrives) } => {
                if let Some(IndexMessage::Lookup(lookup)) = indexed(&message)
                    && let Some(requirement) = lookup.requirement.clone()
                    && let Some(made) = self.under_way.remove(&(node, requirement))
                {
                    self.latency.add((arrives - made).as_secs_f64());
                }
            }
            Notice::Found { id, offer } => {
                _ = self.lookups[id.0 as usize].found.insert(world.node(offer.seller.id))
            }
            Notice::FindEnded { id, report } => self.judge(population, id, &report),
            _ => {}
        }
    }

    /// Only a node that has matched since well before the lookup must be found.
    fn judge(&mut self, population: &Population, id: FindId, report: &SearchReport) {
        let Lookup { broker, arch, requirement, made, found, has_ended } = &mut self.lookups[id.0 as usize];
        let is_answered = report.method == Method::Index;
        found.retain(|node| node != broker && is_answered);
        let matching =
            population.matching_since(arch, requirement, made.before(GRACE)).filter(|node| node != broker);
        let (expected, missed) = match self.wanted {
            Some(wanted) => {
                let expected = matching.take(wanted).count();
                (expected, expected.saturating_sub(found.len()))
            }
            None => {
                let matching: BTreeSet<Node> = matching.collect();
                (matching.len(), matching.difference(found).count())
            }
        };
        self.expected += expected as u64;
        self.found += (expected - missed) as u64;
        // With nothing missed and nothing found, its one match has changed in the meantime.
        if is_answered && (!found.is_empty() || missed == 0) {
            self.succeeded += 1;
            self.response.add(report.elapsed.as_secs_f64());
        }
        *has_ended = true;
        found.clear();
    }
}
