//! Thirty real nodes and thirty simulated ones, with the same machines, are asked the same things.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_engine::discovery::{Aim, Search};
use potluck_engine::{FindId, Input};
use potluck_proto::settings::Method;
use potluck_sim::Settings;
use potluck_sim::world::{self, Notice, Spec, World};

use crate::harness::{Grid, Node, crowd, eventually};

const NODES: usize = 30;
const REQUIREMENT: &str = "cpus >= 8";
/// So that the index uses Kademlia, as it does in a large grid.
const WITHOUT_GOSSIP: &str = "discovery.gossip_limit = 0";

fn cpus(node: usize) -> u32 {
    [1, 4, 16][node % 3]
}

/// For every other node, what its search found, in how many hops, and at what cost.
#[derive(Debug, Default)]
struct Answers {
    hops: BTreeMap<(usize, String), u64>,
    messages: BTreeMap<usize, u64>,
}

fn askers() -> impl Iterator<Item = usize> {
    (0..NODES).step_by(2)
}

fn mean<'a>(values: impl ExactSizeIterator<Item = &'a u64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<u64>() as f64 / count
}

fn is_near(real: f64, simulated: f64) -> bool {
    (simulated - real).abs() <= 0.25 * real
}

fn simulated_grid() -> World {
    let (mut world, mut settings) = (World::new(1), Settings::default());
    (settings.discovery.contacts, settings.discovery.gossip_limit) = (vec![world::Node(0).address()], 0);
    world.has_services = true;
    for node in 0..NODES {
        let node = world.add(Spec::new(&settings, cpus(node)));
        world.start(node);
        world.run_for(Duration::from_millis(200));
    }
    world.run_for(Duration::from_secs(20));
    world
}

/// Also returns the messages of each of Kademlia's walks.
fn ask_simulated(world: &mut World, method: Method) -> (Answers, Vec<u64>) {
    let (mut answers, mut walks) = (Answers::default(), Vec::new());
    for asker in askers() {
        let search = Search {
            requirement: REQUIREMENT.parse().ok(),
            method: Some(method),
            ttl: None,
            aim: Aim::Everyone,
        };
        world.input(world::Node(asker), Input::Find { id: FindId(0), search });
        let end = world.now() + Duration::from_millis(500);
        while let Some((_, notice)) = world.advance(end) {
            match notice {
                Notice::Found { offer, .. } => {
                    _ = answers.hops.insert((asker, offer.seller.name), offer.hops.into())
                }
                Notice::FindEnded { report, .. } => _ = answers.messages.insert(asker, report.messages),
                Notice::Located { messages, .. } => walks.push(messages),
                _ => {}
            }
        }
    }
    (answers, walks)
}

/// On a busy machine a query may take a longer way than the shortest, or be repeated, so the least counts.
fn ask_real(nodes: &[Node], method: &str, answers: &mut Answers) {
    for asker in askers() {
        let found = nodes[asker].potluck(["find", "--method", method, REQUIREMENT]).run();
        let Some((_, report)) =
            found.stderr.split_once(&format!("found {} (method {method}, messages ", NODES / 3))
        else {
            continue;
        };
        let messages: u64 = report.split(',').next().unwrap().parse().unwrap();
        answers.messages.entry(asker).and_modify(|least| *least = messages.min(*least)).or_insert(messages);
        for row in &found.lines()[1..] {
            let mut cells = row.split_whitespace();
            let (name, hops) = (cells.next().unwrap(), cells.next().unwrap().parse::<u64>().unwrap());
            answers
                .hops
                .entry((asker, name.into()))
                .and_modify(|least| *least = hops.min(*least))
                .or_insert(hops);
        }
    }
}

#[test]
fn thirty_simulated_nodes_answer_as_thirty_real_ones_do() {
    let _turn = crowd();
    let (grid, mut world) = (Grid::new(), simulated_grid());
    let mut nodes: Vec<Node> = Vec::new();
    for node in 0..NODES {
        let builder = grid.node(&format!("n{node}")).config(WITHOUT_GOSSIP).cpus(cpus(node));
        let builder = builder.env("POTLUCK_LOG", "info,potluck_node::network::services=debug");
        nodes.push(if node == 0 { builder } else { builder.contact(&nodes[0]) }.start());
    }
    let mut walks = Vec::new();
    for (method, name) in [(Method::Flood, "flood"), (Method::Index, "index")] {
        let (mut real, (simulated, its_walks)) = (Answers::default(), ask_simulated(&mut world, method));
        walks.extend(its_walks);
        eventually(&format!("real and simulated searches by {name} to agree"), || {
            ask_real(&nodes, name, &mut real);
            let [hops, messages] = [
                [&real, &simulated].map(|of| mean(of.hops.values())),
                [&real, &simulated].map(|of| mean(of.messages.values())),
            ];
            println!("{name}, real and simulated: hops {hops:.2?}, messages {messages:.0?}");
            real.hops.keys().eq(simulated.hops.keys())
                && is_near(hops[0], hops[1])
                && is_near(messages[0], messages[1])
        });
    }

    // A walk goes on asking while it waits for a slow peer, so on a busy machine only the cheaper ones count.
    let last_walk = |asker: usize| -> Option<u64> {
        nodes[asker].log().rsplit_once("requests=")?.1.split_whitespace().next()?.parse().ok()
    };
    eventually("real and simulated walks of Kademlia to agree", || {
        ask_real(&nodes, "index", &mut Answers::default());
        let mut real: Vec<u64> = askers().filter_map(last_walk).map(|requests| 2 * requests).collect();
        real.sort();
        let simulated = mean(walks.iter());
        println!("messages in a walk: really {real:?}, and simulated {simulated:.1}");
        is_near(real[real.len() / 4] as f64, simulated)
    });
}
