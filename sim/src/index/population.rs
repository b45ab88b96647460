//! The grid's peers: what each has been like, and their coming and going.

use std::collections::BTreeMap;

use potluck_engine::Settings;
use potluck_proto::{Listing, Requirement, Time};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::top500::Top500;
use super::usage::{drift, usage};
use crate::chance::gap;
use crate::world::{Node, Spec, World};

pub(super) struct Population<'a> {
    list: &'a Top500,
    /// For a newcomer.
    settings: Settings,
    pub live: Vec<Node>,
    /// The live peers of each architecture, with their descriptions and when each began.
    histories: BTreeMap<String, BTreeMap<Node, Vec<(Time, Listing)>>>,
    /// How many leave in a second. As many join.
    turnover: f64,
    pub next_turnover: Option<Time>,
}

impl<'a> Population<'a> {
    /// `churn` is the share of them that is replaced in a minute, once they are in the index.
    pub fn join(world: &mut World, settings: &Settings, list: &'a Top500, nodes: u32, churn: f64) -> Self {
        let specs: Vec<Spec> = (0..nodes).map(|_| draw(list, settings, &mut world.rng)).collect();
        let peers = world.join(specs);
        let mut population = Self {
            list,
            settings: world.spec(peers[0]).settings.clone(),
            live: peers.clone(),
            histories: BTreeMap::new(),
            turnover: churn * f64::from(nodes) / 60.0,
            next_turnover: None,
        };
        peers.into_iter().for_each(|peer| population.note(world, peer));
        population
    }

    pub fn schedule_turnover(&mut self, world: &mut World) {
        self.next_turnover = (self.turnover > 0.0).then(|| world.now() + gap(&mut world.rng, self.turnover));
    }

    /// One peer crashes, and a new one starts.
    pub fn turn_over(&mut self, world: &mut World) {
        let spec = draw(self.list, &self.settings, &mut world.rng);
        let (newcomer, place) = (world.add(spec), world.rng.random_range(0..self.live.len()));
        let leaver = std::mem::replace(&mut self.live[place], newcomer);
        world.kill(leaver);
        self.histories.entry(world.spec(leaver).listing.arch.clone()).or_default().remove(&leaver);
        world.start(newcomer);
        self.note(world, newcomer);
        self.schedule_turnover(world);
    }

    pub fn update(&mut self, world: &mut World, node: Node) {
        let (load, price) = drift(&world.spec(node).listing.clone(), &mut world.rng);
        world.describe(node, |listing| (listing.load, listing.price) = (load, price));
        world.reconfigure(node, |settings| settings.barter.price = price);
        self.note(world, node);
    }

    fn note(&mut self, world: &World, node: Node) {
        let listing = world.spec(node).listing.clone();
        let of_arch = self.histories.entry(listing.arch.clone()).or_default();
        of_arch.entry(node).or_default().push((world.now(), listing));
    }

    /// The live peers of this architecture that have matched ever since that time.
    pub fn matching_since(
        &self,
        arch: &str,
        requirement: &Requirement,
        time: Time,
    ) -> impl Iterator<Item = Node> {
        self.histories.get(arch).into_iter().flatten().filter_map(move |(node, history)| {
            let first = history.partition_point(|(since, _)| *since <= time).checked_sub(1)?;
            history[first..].iter().all(|(_, listing)| requirement.matches(listing)).then_some(*node)
        })
    }
}

fn draw(list: &Top500, settings: &Settings, rng: &mut ChaCha8Rng) -> Spec {
    let ((arch, computer), (load, price)) = (list.draw(rng), usage(rng));
    let mut spec = Spec::new(settings, computer.cpus);
    let (arch, os, speed_mhz) = (arch.into(), computer.os.clone(), computer.speed_mhz);
    spec.listing = Listing { arch, os, speed_mhz, load, price, ..spec.listing };
    spec.settings.barter.price = price;
    spec
}
