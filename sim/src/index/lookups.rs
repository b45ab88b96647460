//! Makes up lookups, and holds what each finds against what was there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use potluck_engine::discovery::{Aim, Search, SearchReport};
use potluck_engine::{FindId, Input};
use potluck_proto::message::DiscoveryMessage;
use potluck_proto::message::index::IndexMessage;
use potluck_proto::settings::Method;
use potluck_proto::{Favours, Hash, Listing, Message, Requirement, Time};
use rand::RngExt;

use super::usage::{HIGHEST_LOAD, HIGHEST_PRICE};
use crate::mean::Mean;
use crate::world::{Node, Notice, World};

/// The time that a change has to reach the index. A node that keeps changing publishes every 10 s.
const GRACE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Lookups {
    /// Each peer's descriptions, and when each began.
    history: Vec<Vec<(Time, Listing)>>,
    lookups: Vec<Lookup>,
    /// When each was made that has yet to reach its cell.
    under_way: BTreeMap<(Node, Requirement), Time>,
    /// The walks that lookups began. All others are for updates.
    walks: BTreeSet<(Node, Hash)>,
    pub routing: u64,
    pub succeeded: u64,
    pub expected: u64,
    pub found: u64,
    pub hops: Mean,
    pub latency: Mean,
    pub response: Mean,
}

struct Lookup {
    requirement: Requirement,
    made: Time,
    found: BTreeSet<Node>,
}

impl Lookups {
    pub fn new(world: &World, peers: &[Node]) -> Self {
        let history = peers.iter().map(|peer| vec![(Time::ZERO, world.spec(*peer).listing.clone())]);
        Self { history: history.collect(), ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.lookups.len()
    }

    pub fn note_update(&mut self, world: &World, node: Node) {
        self.history[node.0].push((world.now(), world.spec(node).listing.clone()));
    }

    /// Asks for a range in all six dimensions, around some other node as it is now.
    pub fn start(&mut self, world: &mut World, broker: Node) {
        let peers = self.history.len();
        let model = Node((broker.0 + world.rng.random_range(1..peers)) % peers);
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
        self.lookups.push(Lookup { requirement: requirement.clone(), made, found: BTreeSet::new() });
        // The TTL is for the flood that stands in when the index fails. That counts as a failure here.
        let (requirement, method) = (Some(requirement), Some(Method::Index));
        world.input(
            broker,
            Input::Find { id, search: Search { requirement, method, ttl: Some(1), aim: Aim::Everyone } },
        );
        for (node, notice) in world.take_notices() {
            if let Notice::Locating(key) = notice {
                self.walks.insert((node, key));
            }
            self.note(world, node, notice);
        }
    }

    pub fn note(&mut self, world: &World, node: Node, notice: Notice) {
        match notice {
            Notice::Located { key, hops, messages } => {
                self.routing += if self.walks.remove(&(node, key)) { messages } else { 0 };
                if hops > 0 {
                    self.hops.add(hops + 1);
                }
            }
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
            Notice::FindEnded { id, report } => self.judge(node, id, &report),
            _ => {}
        }
    }

    /// Only a node that has matched since well before the lookup must be found.
    fn judge(&mut self, broker: Node, id: FindId, report: &SearchReport) {
        let Lookup { requirement, made, found } = &mut self.lookups[id.0 as usize];
        let is_answered = report.method == Method::Index;
        found.retain(|node| *node != broker && is_answered);
        let mut missed = 0;
        for (node, history) in self.history.iter().enumerate().filter(|(node, _)| *node != broker.0) {
            let first = history.partition_point(|(since, _)| *since <= made.before(GRACE)).max(1) - 1;
            if history[first..].iter().all(|(_, listing)| requirement.matches(listing)) {
                self.expected += 1;
                *(if found.contains(&Node(node)) { &mut self.found } else { &mut missed }) += 1;
            }
        }
        // With nothing missed and nothing found, its one match has changed in the meantime.
        if is_answered && (!found.is_empty() || missed == 0) {
            self.succeeded += 1;
            self.response.add(report.elapsed.as_secs_f64());
        }
        found.clear();
    }
}

pub(super) fn indexed(message: &Message) -> Option<&IndexMessage> {
    if let Message::Discovery(DiscoveryMessage::Index(message)) = message { Some(message) } else { None }
}
