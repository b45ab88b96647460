//! Padala and Frank's claim: a network that learns from its sales finds more, in fewer hops.
//!
//! A few nodes sell each of some kinds of resource. Each buyer mostly wants one kind, and half-way through
//! comes to want another. The demand has a generator of its own, so that every kind of evolution meets the same.

use std::time::Duration;

use potluck_engine::discovery::{Aim, Search};
use potluck_engine::{FindId, Input};
use potluck_proto::Offer;
use potluck_proto::settings::Method;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Setting;
use crate::mean::{Mean, ratio};
use crate::world::{Kind, Node, Notice, Spec, World, stretch};

const KINDS: usize = 6;
/// One node in this many sells each kind.
const RARITY: usize = 100;
const BUYERS: usize = 24;
/// How often a buyer wants its usual kind.
const LOYALTY: f64 = 0.9;
/// Each buyer searches once in a round.
const ROUND: Duration = Duration::from_secs(20);
/// The rounds before the shift, and after it, that are counted by themselves.
const WINDOW: u32 = 5;

#[derive(Clone, Copy)]
pub struct Evolve {
    pub nodes: u32,
    pub ttl: u8,
    pub rounds: u32,
}

#[derive(Debug)]
pub struct Figures {
    /// The share of searches that found a seller.
    pub success: f64,
    /// To the nearest seller that a search found.
    pub hops: f64,
    /// Queries, hits and all that evolution itself sends.
    pub messages_per_query: f64,
    /// The last of those alone.
    pub upkeep_per_query: f64,
    pub success_before_shift: f64,
    pub success_after_shift: f64,
    pub success_at_end: f64,
}

impl Evolve {
    pub fn run(self, setting: &Setting) -> Figures {
        let (mut world, mut settings) = (World::new(setting.seed), setting.settings.clone());
        // The links stay as they are, so that only evolution changes where queries go.
        stretch(&mut settings, 200);
        (settings.discovery.directed, settings.discovery.search_period) = (true, Duration::from_secs(1));
        settings.discovery.register_period = ROUND * (self.rounds + 100) * 2;
        let mut peers = world.join(vec![Spec::new(&settings, 1); self.nodes as usize]);
        let mut demand = ChaCha8Rng::seed_from_u64(!setting.seed);
        peers.shuffle(&mut demand);
        for (index, seller) in
            peers.iter().rev().cycle().take(KINDS * peers.len().div_ceil(RARITY)).enumerate()
        {
            world.describe(*seller, |listing| _ = listing.labels.insert(kind(index), "yes".into()));
        }

        let [mut success, mut hops, mut before, mut after, mut last] = [Mean::default(); 5];
        let (shift, buyers) = (self.rounds / 2, &peers[..BUYERS.min(peers.len() / 2)]);
        for round in 0..self.rounds {
            for (index, buyer) in buyers.iter().enumerate() {
                let usual = index + if round < shift { 0 } else { KINDS / 2 };
                let wanted = if demand.random_bool(LOYALTY) { usual } else { demand.random_range(0..KINDS) };
                let nearest = self.buy(&mut world, *buyer, &kind(wanted));
                nearest.into_iter().for_each(|distance| hops.add(distance));
                success.add(nearest.is_some());
                for (mean, end) in
                    [(&mut before, shift), (&mut after, shift + WINDOW), (&mut last, self.rounds)]
                {
                    if (end.saturating_sub(WINDOW)..end).contains(&round) {
                        mean.add(nearest.is_some());
                    }
                }
                world.run_for(ROUND / buyers.len() as u32);
            }
            (setting.progress)(f64::from(round + 1) / f64::from(self.rounds));
        }
        let per_query =
            |kinds| ratio(world.traffic.of(kinds) as f64, buyers.len() as f64 * f64::from(self.rounds));
        Figures {
            success: success.get(),
            hops: hops.get(),
            messages_per_query: per_query(&[Kind::Query, Kind::Hit, Kind::Evolution]),
            upkeep_per_query: per_query(&[Kind::Evolution]),
            success_before_shift: before.get(),
            success_after_shift: after.get(),
            success_at_end: last.get(),
        }
    }

    /// One flood, and a sale to its nearest seller. Returns the hops to that.
    fn buy(self, world: &mut World, buyer: Node, kind: &str) -> Option<u8> {
        let (id, requirement) = (FindId(0), kind.parse().ok());
        let search =
            Search { requirement, method: Some(Method::Flood), ttl: Some(self.ttl), aim: Aim::Standing };
        world.input(buyer, Input::Find { id, search });
        let end = world.now() + world.links.latency * (2 * u32::from(self.ttl) + 1);
        let mut nearest: Option<Box<Offer>> = None;
        while let Some((_, notice)) = world.advance(end) {
            if let Notice::Found { offer, .. } = notice {
                nearest.get_or_insert(offer);
            }
        }
        world.input(buyer, Input::StopFind(id));
        let hops = nearest.as_ref()?.hops;
        world.input(buyer, Input::Bought(nearest?));
        Some(hops)
    }
}

fn kind(number: usize) -> String {
    format!("kind{}", number % KINDS)
}
