//! Ranjan, Chan, Harwood, Buyya and Karunasekera's experiments: the range index under load, and as it grows.

mod costs;
mod lookups;
mod population;
mod top500;
mod usage;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use costs::{Costs, indexed};
use lookups::Lookups;
use population::Population;
use potluck_proto::Time;
use potluck_proto::message::index::IndexMessage;
use rand::seq::IndexedRandom;
pub use top500::{Computer, Top500};

use crate::Setting;
use crate::chance::gap;
use crate::mean::ratio;
use crate::world::{Node, Notice, SendQueue, World, stretch};

/// A node sends 500 messages a second.
const SERVICE_TIME: Duration = Duration::from_millis(2);
/// One lease by default, so that nodes are renewing at their steady rate and churn has had its full effect.
const WARM_UP: Duration = Duration::from_secs(600);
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
    /// How many sellers a lookup wants. Without it, a lookup lists them all.
    pub wanted: Option<u32>,
    /// The share of nodes that crash in a minute. As many join, and routing tables are then not full.
    pub churn: f64,
}

#[derive(Debug)]
pub struct Figures {
    /// The share of lookups that the index answered, with a match if there was one.
    pub success: f64,
    /// The share of all matches that were found, or of as many as were wanted.
    pub recall: f64,
    /// Kademlia's referrals to a cell's owner, and then the message to it.
    pub hops: f64,
    /// With the whole grid's upkeep of the index meanwhile.
    pub messages_per_update: f64,
    pub messages_per_lookup: f64,
    pub messages: u64,
    /// Of those, Kademlia's.
    pub routing_share: f64,
    /// Of all that was sent, membership's included, what met a full queue.
    pub dropped_share: f64,
    /// Until a lookup reaches its cell.
    pub latency_s: f64,
    /// Until every match has confirmed.
    pub response_s: f64,
    pub busiest_share: f64,
    /// What the busiest node received, in multiples of the mean.
    pub busiest_ratio: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Lookup(Node),
    Update(Node),
    /// The time in which brokers make their queries, on average, is over.
    EndOfUpkeep,
}

struct Run<'a> {
    world: World,
    population: Population<'a>,
    lookups: Lookups,
    costs: Rc<RefCell<Costs>>,
}

impl<'a> Index<'a> {
    pub fn run(self, setting: &Setting) -> Figures {
        let mut run = self.set_up(setting);
        let brokers: Vec<Node> =
            run.population.live.sample(&mut run.world.rng, self.brokers as usize).copied().collect();
        run.start_counting();
        let received_before: Vec<u64> = run.world.nodes().map(|node| run.world.received(node)).collect();
        let steps = self.schedule(&mut run.world, &brokers);
        for (done, &(at, step)) in steps.iter().enumerate() {
            run.until(at);
            run.take(step);
            (setting.progress)(0.5 + 0.5 * done as f64 / steps.len() as f64);
        }
        run.until(run.world.now() + WIND_DOWN + SERVICE_TIME * self.queue.min(100_000));
        run.figures(&received_before)
    }

    /// A grid whose every node is in the index, with nothing counted yet.
    fn set_up(self, setting: &Setting) -> Run<'a> {
        let (mut world, mut settings) = (World::new(setting.seed), setting.settings.clone());
        stretch(&mut settings, 200);
        // Renewals and new links cost the index messages, so they keep their pace.
        settings.discovery.lease = setting.settings.discovery.lease;
        settings.discovery.register_period = setting.settings.discovery.register_period;
        settings.discovery.gossip_limit = 0;
        let mut population = Population::join(&mut world, &settings, self.list, self.nodes, self.churn);
        (world.has_services, world.walks) = (true, self.churn > 0.0);
        if world.walks {
            world.keep_routing_tables(&population.live);
        }
        // An owner takes requests from only so many peers at once.
        world.start_all_services(&population.live, SERVICE_TIME / 2);
        population.schedule_turnover(&mut world);
        let mut run = Run { world, population, lookups: Lookups::default(), costs: Rc::default() };
        for step in 1..=50 {
            run.until(run.world.now() + WARM_UP / 50);
            (setting.progress)(f64::from(step) / 100.0);
        }
        run.lookups = Lookups::new(self.wanted.map(|wanted| wanted as usize));
        run.world.links.queue = Some(SendQueue { time_for_each: SERVICE_TIME, capacity: self.queue });
        run
    }

    fn schedule(self, world: &mut World, brokers: &[Node]) -> Vec<(Time, Step)> {
        let span = Duration::from_secs_f64(f64::from(self.queries) / self.rate);
        let mut steps = vec![(world.now() + span, Step::EndOfUpkeep)];
        for step in brokers.iter().flat_map(|broker| [Step::Lookup(*broker), Step::Update(*broker)]) {
            let mut at = world.now();
            for _ in 0..self.queries {
                at = at + gap(&mut world.rng, self.rate);
                steps.push((at, step));
            }
        }
        steps.sort();
        steps
    }
}

impl Run<'_> {
    fn start_counting(&mut self) {
        let (world, costs) = (&mut self.world, self.costs.clone());
        costs.replace(Costs::default());
        (world.walks, world.traffic) = (true, Default::default());
        world.watch = |message| matches!(indexed(message), Some(IndexMessage::Lookup(_)));
        world.observer = Some(Box::new(move |node, observed| costs.borrow_mut().observe(node, observed)));
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Lookup(broker) | Step::Update(broker) if self.world.engine(broker).is_none() => {}
            Step::Lookup(broker) => self.lookups.start(&mut self.world, &self.population.live, broker),
            Step::Update(broker) => {
                self.costs.borrow_mut().note_change(broker);
                self.population.update(&mut self.world, broker);
            }
            Step::EndOfUpkeep => self.costs.borrow_mut().is_upkeep_over = true,
        }
    }

    fn until(&mut self, end: Time) {
        while let Some(at) = self.population.next_turnover.filter(|at| *at <= end) {
            self.listen(at);
            self.population.turn_over(&mut self.world);
        }
        self.listen(end);
    }

    fn listen(&mut self, until: Time) {
        while let Some((node, notice)) = self.world.advance(until) {
            if let Notice::Located { key, messages, .. } = notice {
                self.costs.borrow_mut().note_walk(node, key, messages);
            }
            self.lookups.note(&self.world, &self.population, node, notice);
        }
    }

    fn figures(&self, received_before: &[u64]) -> Figures {
        let Self { world, population, lookups, .. } = self;
        let (costs, made) = (self.costs.borrow(), lookups.count(world) as f64);
        let messages = costs.for_lookups + costs.for_updates;
        let since = |peer: &Node| world.received(*peer) - received_before.get(peer.0).unwrap_or(&0);
        let received = population.live.iter().map(since);
        let busiest_share = ratio(received.clone().max().unwrap_or(0) as f64, received.sum::<u64>() as f64);
        Figures {
            success: ratio(lookups.succeeded as f64, made),
            recall: ratio(lookups.found as f64, lookups.expected as f64),
            hops: lookups.hops.get(),
            messages_per_update: ratio(costs.for_updates as f64, costs.updates as f64),
            messages_per_lookup: ratio(costs.for_lookups as f64, made),
            messages,
            routing_share: ratio(costs.routing as f64, messages as f64),
            dropped_share: ratio(world.traffic.dropped as f64, world.traffic.total() as f64),
            latency_s: lookups.latency.get(),
            response_s: lookups.response.get(),
            busiest_share,
            busiest_ratio: busiest_share * population.live.len() as f64,
        }
    }
}
