//! Mastroianni, Talia and Verta's experiment: how much a flood finds, and what it costs.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_engine::discovery::{Aim, Search};
use potluck_engine::{FindId, Input};
use potluck_proto::limits;
use potluck_proto::settings::{Evolution, Method};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::Setting;
use crate::chance::gamma;
use crate::mean::{Mean, ratio};
use crate::world::{Kind, Notice, Spec, World, stretch};

/// Each node makes a query this often.
const QUERY_PERIOD: f64 = 300.0;
const RESOURCES_PER_NODE: f64 = 5.0;
/// The paper names a gamma distribution, but not its shape.
const RESOURCES_SHAPE: u32 = 4;

/// How the number of classes of resource grows with the grid.
#[derive(Clone, Copy, Debug)]
pub enum Classes {
    Logarithmic,
    SquareRoot,
    Constant,
}

impl Classes {
    fn count(self, nodes: u32) -> u32 {
        let nodes = f64::from(nodes);
        let count = match self {
            Self::Logarithmic => 5.0 * nodes.log2().powi(2),
            Self::SquareRoot => 40.0 + 5.0 * nodes.sqrt(),
            Self::Constant => 100.0,
        };
        (count.round() as u32).max(1)
    }
}

#[derive(Clone, Copy)]
pub struct Flood {
    pub nodes: u32,
    pub ttl: u8,
    pub classes: Classes,
    pub queries: u32,
    /// Whether a node forwards only to the neighbours that it chose, as in the paper.
    pub directed: bool,
}

#[derive(Debug)]
pub struct Figures {
    /// The share of queries that found anything.
    pub success: f64,
    /// The resources that a query finds.
    pub results: f64,
    /// The queries and hits that a node receives each second.
    pub load: f64,
    /// The hits' share of those.
    pub hit_ratio: f64,
}

impl Flood {
    pub fn run(self, setting: &Setting) -> Figures {
        let (mut world, mut settings) = (World::new(setting.seed), setting.settings.clone());
        stretch(&mut settings, 200);
        // With a short lease, a query is not passed on to neighbours that come later.
        settings.discovery.search_period = Duration::from_millis(200);
        (settings.discovery.directed, settings.discovery.evolution) = (self.directed, Evolution::None);
        let classes = self.classes.count(self.nodes);
        let specs: Vec<Spec> = (0..self.nodes)
            .map(|_| {
                let mut spec = Spec::new(&settings, 1);
                spec.listing.labels = resources(&mut world, classes);
                spec
            })
            .collect();
        let peers = world.join(specs);

        let (mut success, mut results) = (Mean::default(), Mean::default());
        let there_and_back = world.links.latency * (2 * u32::from(self.ttl) + 1);
        let gap = Duration::from_secs_f64(QUERY_PERIOD / f64::from(self.nodes));
        for query in 0..self.queries {
            let buyer = *peers.choose(&mut world.rng).expect("there are nodes");
            let class = class(world.rng.random_range(0..classes));
            let (id, requirement) = (FindId(query), class.parse().ok());
            let search =
                Search { requirement, method: Some(Method::Flood), ttl: Some(self.ttl), aim: Aim::Standing };
            world.input(buyer, Input::Find { id, search });
            let (mut found, end) = (BTreeMap::new(), world.now() + there_and_back);
            while let Some((_, notice)) = world.advance(end) {
                if let Notice::Found { offer, .. } = notice {
                    found.insert(offer.seller.id, offer.machines[0].labels[&class].parse().unwrap_or(0u32));
                }
            }
            world.input(buyer, Input::StopFind(id));
            success.add(!found.is_empty());
            results.add(found.values().sum::<u32>());
            world.run_for(gap.saturating_sub(there_and_back));
            (setting.progress)(f64::from(query + 1) / f64::from(self.queries));
        }
        let messages = world.traffic.of(&[Kind::Query, Kind::Hit]) as f64;
        Figures {
            success: success.get(),
            results: results.get(),
            load: messages / f64::from(self.queries) / QUERY_PERIOD,
            hit_ratio: ratio(world.traffic.of(&[Kind::Hit]) as f64, messages),
        }
    }
}

fn class(number: u32) -> String {
    format!("class{number}")
}

/// A label for each class, with the number of the node's resources that are in it.
fn resources(world: &mut World, classes: u32) -> BTreeMap<String, String> {
    let count = gamma(&mut world.rng, RESOURCES_SHAPE, RESOURCES_PER_NODE).round() as usize;
    let mut held: BTreeMap<u32, u32> = BTreeMap::new();
    for _ in 0..count.min(limits::LABELS_PER_NODE) {
        *held.entry(world.rng.random_range(0..classes)).or_default() += 1;
    }
    held.into_iter().map(|(number, count)| (class(number), count.to_string())).collect()
}
