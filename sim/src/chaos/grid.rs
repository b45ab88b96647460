//! Draws a small grid: its machines, its disks and its bad network.

use std::time::Duration;

use potluck_engine::Settings;
use potluck_proto::settings::{NegotiatorKind, SchedulerKind, Workers};
use potluck_proto::{Amounts, Features, GPUS};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::admins::VISITORS;
use crate::world::{Links, Node, Spec, World};

/// Of every machine.
pub(super) const MEMORY: u64 = 100;

/// Starts some peers and then one worker, and returns how many the peers are.
pub(super) fn start_grid(world: &mut World, settings: &Settings) -> usize {
    world.has_services = world.rng.random();
    world.commit_time = Duration::from_millis(*[2, 20, 300].choose(&mut world.rng).expect("there are some"));
    let peer_count = world.rng.random_range(3..=5);
    let nodes: Vec<Node> = (0..=peer_count)
        .map(|index| {
            let spec = draw_spec(world, settings, index, (index == peer_count).then_some(Node(1)));
            world.add(spec)
        })
        .collect();
    nodes.iter().for_each(|node| world.start(*node));
    let mut fault = || world.rng.random_range(0.0..0.06);
    let (loss, repeat, hold_up) = (fault(), fault(), fault());
    world.links = Links { jitter: Duration::from_millis(5), loss, repeat, hold_up, ..Links::default() };
    world.read_failures = loss;
    peer_count
}

/// Like the first node, each can run any task, and so can finish its jobs once it has been expelled.
pub(super) fn start_visitors(world: &mut World, settings: &Settings) -> Vec<Node> {
    let start = |_| {
        let spec = draw_spec(world, settings, 0, None);
        let node = world.add(spec);
        world.start(node);
        node
    };
    (0..VISITORS).map(start).collect()
}

/// Whether every job that the node is given can run somewhere.
pub(super) fn can_submit(world: &World, node: Node) -> bool {
    let Spec { settings: Settings { barter, .. }, site, .. } = world.spec(node);
    let trades = barter.scheduler != SchedulerKind::None && barter.negotiator != NegotiatorKind::None;
    node == Node(0) || (site.is_none() && trades)
}

/// The first node can run any task, and the second has a worker.
fn draw_spec(world: &mut World, settings: &Settings, index: usize, site: Option<Node>) -> Spec {
    let rng = &mut world.rng;
    let cpus = rng.random_range(if index == 0 || site.is_some() { 2 } else { 0 }..=3);
    let gpus = (index == 0 || rng.random()).then(|| (GPUS.into(), 2));
    let mut spec = Spec { site, ..Spec::new(settings, cpus) };
    spec.set_resources(Amounts { cpus, memory: MEMORY, disk: 0, counted: gpus.into_iter().collect() });
    spec.listing.lendable.cpus -= u32::from(cpus == 3 && rng.random());
    // The others stand for nodes of release 0.1.0.
    if index % 3 != 2 {
        spec.listing.set_features(&Features::built_in());
    }
    (spec.speed, spec.clock_rate) = (rng.random_range(0.5..2.0), rng.random_range(0.9..1.1));
    let Settings { barter, discovery } = &mut spec.settings;
    (barter.workers, discovery.contacts) = (Workers::Any, vec![Node(0).address(), Node(1).address()]);
    if barter.scheduler == SchedulerKind::Preemptive && rng.random_bool(0.25) {
        barter.scheduler = SchedulerKind::NonPreemptive;
    }
    discovery.gossip_limit *= usize::from(rng.random_bool(0.75));
    spec
}
