//! Thirty real nodes and thirty simulated ones, with the same machines, are asked the same things once each.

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
/// A listing that is published while the nodes are starved of CPU can miss its cell's owners until it is renewed.
const EARLY_RENEWAL: &str = "discovery.lease = '80s'";
/// The node that waits for the real grid to form. It is no asker, so that no asker has had an earlier try.
const WATCHER: usize = 1;

fn cpus(node: usize) -> u32 {
    [1, 4, 16][node % 3]
}

fn askers() -> impl Iterator<Item = usize> {
    (0..NODES).step_by(2)
}

/// What came of one search.
#[derive(Debug, Default)]
struct Answer {
    /// To each node that it found.
    hops: BTreeMap<String, u64>,
    messages: u64,
    /// The messages of each walk of Kademlia that the asker ended meanwhile.
    walks: Vec<u64>,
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

fn real_grid(grid: &Grid) -> Vec<Node> {
    let mut nodes: Vec<Node> = Vec::new();
    for node in 0..NODES {
        let builder =
            grid.node(&format!("n{node}")).config(WITHOUT_GOSSIP).config(EARLY_RENEWAL).cpus(cpus(node));
        let builder = builder.env("POTLUCK_LOG", "info,potluck_node::network::services=debug");
        nodes.push(if node == 0 { builder } else { builder.contact(&nodes[0]) }.start());
        // A flood ends when every node has answered, so this paces the joins.
        if let Some(watcher) = nodes.get(WATCHER) {
            ask_real(watcher, "flood");
        }
    }
    for method in ["flood", "index"] {
        eventually("the grid to form", || {
            let (answer, by_method) = ask_real(&nodes[WATCHER], method);
            by_method && answer.hops.len() == NODES / 3
        });
    }
    nodes
}

fn ask_simulated(world: &mut World, asker: usize, method: Method) -> Answer {
    let requirement = REQUIREMENT.parse().ok();
    let search = Search { requirement, method: Some(method), ttl: None, aim: Aim::Everyone };
    world.input(world::Node(asker), Input::Find { id: FindId(0), search });
    let (mut answer, end) = (Answer::default(), world.now() + Duration::from_millis(500));
    while let Some((node, notice)) = world.advance(end) {
        match notice {
            Notice::Found { offer, .. } => _ = answer.hops.insert(offer.seller.name, offer.hops.into()),
            Notice::FindEnded { report, .. } => {
                assert_eq!(report.method, method);
                answer.messages = report.messages;
            }
            Notice::Located { messages, .. } if node.0 == asker => answer.walks.push(messages),
            _ => {}
        }
    }
    answer
}

/// Also says whether the method itself answered, with no flood standing in for it.
fn ask_real(asker: &Node, method: &str) -> (Answer, bool) {
    let logged_before = asker.log().len();
    let found = asker.potluck(["find", "--method", method, REQUIREMENT]).run();
    let hops = found.lines().into_iter().skip(1).map(|row| {
        let mut cells = row.split_whitespace();
        (cells.next().unwrap().to_string(), cells.next().unwrap().parse().unwrap())
    });
    let answer = Answer {
        hops: hops.collect(),
        messages: numbers_after(", messages ", &found.stderr).next().expect("find ends with its cost"),
        walks: numbers_after("requests=", &asker.log()[logged_before..]).map(|asked| 2 * asked).collect(),
    };
    (answer, found.stderr.contains(&format!("(method {method},")))
}

fn numbers_after<'a>(label: &'a str, text: &'a str) -> impl Iterator<Item = u64> + 'a {
    text.split(label).skip(1).filter_map(|rest| rest.split([',', ' ', '\n']).next()?.parse().ok())
}

/// One figure, from equally many values on each side.
struct Comparison {
    real: f64,
    simulated: f64,
}

impl Comparison {
    fn of_means(name: &str, answers: &[(Answer, Answer)], values: fn(&Answer) -> Vec<u64>) -> Self {
        let pairs =
            answers.iter().flat_map(|(real, simulated)| values(real).into_iter().zip(values(simulated)));
        let (real, simulated): (Vec<u64>, Vec<u64>) = pairs.unzip();
        assert!(!real.is_empty(), "nothing to compare for {name}");
        let mean = |values: &[u64]| values.iter().sum::<u64>() as f64 / values.len() as f64;
        let comparison = Self { real: mean(&real), simulated: mean(&simulated) };
        println!("| {name} | {:.2} | {:.2} | {} |", comparison.real, comparison.simulated, real.len());
        comparison
    }

    fn ratio(&self) -> f64 {
        self.simulated / self.real
    }
}

#[test]
fn thirty_simulated_nodes_answer_as_thirty_real_ones_do() {
    let _turn = crowd();
    let (grid, mut world) = (Grid::new(), simulated_grid());
    let nodes = real_grid(&grid);
    let methods = [(Method::Flood, "flood"), (Method::Index, "index")];
    let [floods, lookups] = methods.map(|(method, name)| {
        let ask = |asker: usize| (ask_real(&nodes[asker], name).0, ask_simulated(&mut world, asker, method));
        askers().map(ask).collect::<Vec<_>>()
    });

    println!("| Mean of | Real | Simulated | Values |\n|---|---|---|---|");
    let hops = |answer: &Answer| answer.hops.values().copied().collect();
    let flood = Comparison::of_means("Messages in a flood", &floods, |answer| vec![answer.messages]);
    let flood_hops = Comparison::of_means("Hops to a node that a flood finds", &floods, hops);
    let lookup =
        Comparison::of_means("Messages in an index lookup", &lookups, |answer| vec![answer.messages]);
    let walk =
        Comparison::of_means("Messages in a walk of Kademlia", &lookups, |answer| answer.walks.clone());
    // Load only adds to what real nodes spend, so a limit holds in this direction alone.
    for comparison in [&flood, &flood_hops, &lookup, &walk] {
        assert!(comparison.ratio() < 1.25, "the simulator overstates a figure of the table above");
    }

    // A search on an overloaded machine may time out, so here an asker may try again.
    for ((_, name), answers) in methods.into_iter().zip([floods, lookups]) {
        for (asker, (_, simulated)) in askers().zip(answers) {
            eventually(&format!("n{asker} to find by {name} what it does in the simulator"), || {
                let (real, by_method) = ask_real(&nodes[asker], name);
                by_method && real.hops.keys().eq(simulated.hops.keys())
            });
        }
    }
}
