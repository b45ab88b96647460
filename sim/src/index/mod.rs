//! Ranjan, Chan, Harwood, Buyya and Karunasekera's experiments: the range index under load, and as it grows.

mod lookups;
mod top500;
mod usage;

use std::collections::BTreeSet;
use std::time::Duration;

use lookups::{Lookups, indexed};
use potluck_proto::message::index::IndexMessage;
use potluck_proto::{Listing, Time};
use rand::seq::IndexedRandom;
pub use top500::{Computer, Top500};
use usage::{drift, usage};

use crate::Setting;
use crate::chance::gap;
use crate::mean::ratio;
use crate::world::{Kind, Node, Notice, SendQueue, Spec, World, stretch};

/// A node sends 500 messages a second.
const SERVICE_TIME: Duration = Duration::from_millis(2);
/// Long enough for young nodes to stop checking their cells' owners, and for what they learned to lapse.
const WARM_UP: Duration = Duration::from_secs(150);
/// After the last query, long enough for every queue to empty and every search to end.
const WIND_DOWN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Index<'a> {
    pub nodes: u32,
    pub list: &'a Top500,
    /// The nodes that make lookups and updates, and how many of each they make, and how often.
    pub brokers: u32,
    pub queries: u32,
    pub rate: f64,
    pub queue: u32,
}

#[derive(Debug)]
pub struct Figures {
    /// The share of lookups that the index answered, with a match if there was one.
    pub success: f64,
    /// The share of all matches that were found.
    pub recall: f64,
    /// Kademlia's referrals to a cell's owner, and then the message to it.
    pub hops: f64,
    pub messages_per_update: f64,
    pub messages_per_lookup: f64,
    pub messages: u64,
    /// Of those, Kademlia's, and those that met a full queue.
    pub routing_share: f64,
    pub dropped_share: f64,
    /// Until a lookup reaches its cell.
    pub latency_s: f64,
    /// Until every match has confirmed.
    pub response_s: f64,
    pub busiest_share: f64,
}

impl Index<'_> {
    pub fn run(self, setting: &Setting) -> Figures {
        let (mut world, peers) = self.set_up(setting);
        let received_before: Vec<u64> = peers.iter().map(|peer| world.received(*peer)).collect();
        let mut lookups = Lookups::new(&world, &peers);
        let mut updates = BTreeSet::new();
        let mut listen = |world: &mut World, lookups: &mut Lookups, until| {
            while let Some((node, notice)) = world.advance(until) {
                if let Notice::Sent { message, .. } = &notice
                    && let Some(IndexMessage::Store { update, .. }) = indexed(message)
                {
                    updates.insert((node, update.listing.site.site.serial));
                }
                lookups.note(world, node, notice);
            }
        };
        let queries = self.schedule(&mut world, &peers);
        for (done, &(at, broker, is_update)) in queries.iter().enumerate() {
            listen(&mut world, &mut lookups, at);
            if is_update {
                let (load, price) = drift(&world.spec(broker).listing.clone(), &mut world.rng);
                world.describe(broker, |listing| (listing.load, listing.price) = (load, price));
                world.reconfigure(broker, |settings| settings.barter.price = price);
                lookups.note_update(&world, broker);
            } else {
                lookups.start(&mut world, broker);
            }
            (setting.progress)(0.5 + 0.5 * done as f64 / queries.len() as f64);
        }
        let end = world.now() + WIND_DOWN + SERVICE_TIME * self.queue.min(100_000);
        listen(&mut world, &mut lookups, end);

        let traffic = &world.traffic;
        let for_lookups = traffic.of(&[Kind::Lookup, Kind::Query, Kind::Hit, Kind::Echo]) + lookups.routing;
        let for_updates = traffic.of(&[Kind::Update, Kind::Routing]) - lookups.routing;
        let messages = for_lookups + for_updates;
        let received = peers.iter().zip(received_before).map(|(peer, before)| world.received(*peer) - before);
        Figures {
            success: ratio(lookups.succeeded as f64, lookups.count() as f64),
            recall: ratio(lookups.found as f64, lookups.expected as f64),
            hops: lookups.hops.get(),
            messages_per_update: ratio(for_updates as f64, updates.len() as f64),
            messages_per_lookup: ratio(for_lookups as f64, lookups.count() as f64),
            messages,
            routing_share: ratio(traffic.of(&[Kind::Routing]) as f64, messages as f64),
            dropped_share: ratio(traffic.dropped as f64, messages as f64),
            latency_s: lookups.latency.get(),
            response_s: lookups.response.get(),
            busiest_share: ratio(received.clone().max().unwrap_or(0) as f64, received.sum::<u64>() as f64),
        }
    }

    /// A grid whose every node is in the index, with nothing counted yet.
    fn set_up(self, setting: &Setting) -> (World, Vec<Node>) {
        let (mut world, mut settings) = (World::new(setting.seed), setting.settings.clone());
        stretch(&mut settings, 200);
        settings.discovery.gossip_limit = 0;
        let specs: Vec<Spec> = (0..self.nodes)
            .map(|_| {
                let ((arch, computer), (load, price)) =
                    (self.list.draw(&mut world.rng), usage(&mut world.rng));
                let mut spec = Spec::new(&settings, computer.cpus);
                let (arch, os, speed_mhz) = (arch.into(), computer.os.clone(), computer.speed_mhz);
                spec.listing = Listing { arch, os, speed_mhz, load, price, ..spec.listing };
                spec.settings.barter.price = price;
                spec
            })
            .collect();
        let peers = world.join(specs);
        world.walks = false;
        // An owner takes requests from only so many peers at once.
        world.start_all_services(&peers, SERVICE_TIME / 2);
        for step in 1..=50 {
            world.run_for(WARM_UP / 50);
            (setting.progress)(f64::from(step) / 100.0);
        }
        (world.walks, world.traffic) = (true, Default::default());
        world.links.queue = Some(SendQueue { time_for_each: SERVICE_TIME, capacity: self.queue });
        world.watch =
            |message| matches!(indexed(message), Some(IndexMessage::Store { .. } | IndexMessage::Lookup(_)));
        (world, peers)
    }

    /// When each broker makes each query, and whether it is an update.
    fn schedule(self, world: &mut World, peers: &[Node]) -> Vec<(Time, Node, bool)> {
        let mut queries = Vec::new();
        for &broker in peers.sample(&mut world.rng, self.brokers as usize).collect::<Vec<_>>() {
            for is_update in [false, true] {
                let mut at = world.now();
                for _ in 0..self.queries {
                    at = at + gap(&mut world.rng, self.rate);
                    queries.push((at, broker, is_update));
                }
            }
        }
        queries.sort();
        queries
    }
}
