//! Each way of searching, on real nodes with real Kademlia and gossipsub.

use crate::harness::{Grid, Node, Signal, crowd, eventually, names};

pub const BIG: &str = "32 <= cpus <= 64";

/// The last node is the only big one.
fn start(size: usize, config: &str) -> Vec<Node> {
    let grid = Grid::new();
    let mut nodes = vec![grid.node("n0").config(config).start()];
    for number in 1..size {
        let cpus = if number == size - 1 { 48 } else { 1 };
        let node = grid.node(&format!("n{number}")).config(config).cpus(cpus).contact(&nodes[0]).start();
        nodes.push(node);
    }
    nodes
}

/// Waits until that very method, with no flood standing in, lists this many nodes.
#[track_caller]
pub fn wait_until_found(node: &Node, method: &str, requirement: &str, count: usize) {
    eventually(&format!("{} to find {count} by {method}", node.name), || {
        let found = node.potluck(["find", "--method", method, requirement]).run();
        found.stderr.contains(&format!("found {count} (method {method},"))
    });
}

/// Includes the contact.
fn kill_a_fifth(nodes: Vec<Node>) -> Vec<Node> {
    let outlive = |(number, mut node): (usize, Node)| {
        if number % 5 == 0 {
            node.kill();
        }
        (number % 5 != 0).then_some(node)
    };
    nodes.into_iter().enumerate().filter_map(outlive).collect()
}

#[test]
fn each_method_finds_the_one_match_from_every_node_of_thirty() {
    let _turn = crowd();
    let nodes = start(30, "");
    for method in ["flood", "gossip", "index"] {
        nodes.iter().for_each(|node| wait_until_found(node, method, BIG, 1));
    }
    let nodes = kill_a_fifth(nodes);
    for node in &nodes {
        wait_until_found(node, "index", BIG, 1);
    }
    for method in ["flood", "gossip", "index"] {
        wait_until_found(&nodes[0], method, "cpus >= 1", 24);
    }
}

#[test]
fn the_index_splits_and_mends_on_kademlia_alone() {
    let _turn = crowd();
    let nodes = start(12, "discovery = { gossip_limit = 0, cell_capacity = 4 }");
    nodes.iter().for_each(|node| wait_until_found(node, "index", BIG, 1));
    wait_until_found(&nodes[1], "index", "cpus >= 1", 12);
    let nodes = kill_a_fifth(nodes);
    nodes.iter().for_each(|node| wait_until_found(node, "index", "cpus >= 1", 9));
}

#[test]
fn gossip_carries_a_change_to_a_listing() {
    let mut nodes = start(6, "");
    wait_until_found(&nodes[1], "gossip", "cpus >= 1", 6);
    nodes[4].configure("node.labels = { gpu = 'a100' }");
    nodes[4].potluck(["reload"]).ok();
    nodes.iter().for_each(|node| wait_until_found(node, "gossip", "gpu = a100", 1));
}

#[test]
fn a_node_whose_index_settings_differ_is_told_so() {
    let grid = Grid::new();
    let first = grid.node("first").start();
    let odd = grid.node("odd").config("grid.f_min = 2").contact(&first).start();
    odd.wait_for_log("but the grid has f_min = 3");
    wait_until_found(&first, "index", "name = odd", 1);
}

#[test]
fn a_watch_shows_each_node_that_comes_to_match_and_a_waiting_job_wakes() {
    let grid = Grid::new();
    let gpu = "node.labels = { gpu = 'a100' }";
    let ada = grid.node("ada").start();
    let _early = grid.node("early").config(gpu).contact(&ada).start();
    let mut changed = grid.node("changed").contact(&ada).start();
    ada.wait_to_find(&["early", "changed"]);
    let mut watch = ada.potluck(["--json", "find", "--watch", "gpu"]).spawn();
    let job = ada.potluck(["run", "--require", "gpu && name = late", "--once", "echo $POTLUCK_NODE"]).spawn();
    eventually("the first match", || watch.stdout().contains("early"));
    let _late = grid.node("late").config(gpu).contact(&ada).start();
    changed.configure(gpu);
    changed.potluck(["reload"]).ok();
    eventually("the other two", || ["late", "changed"].iter().all(|name| watch.stdout().contains(name)));
    assert_eq!(job.wait().exits(0).stdout, "late\n");
    watch.signal(Signal::INT);
    assert_eq!(names(&watch.wait().exits(130).json()), ["changed", "early", "late"]);
}

#[test]
fn every_lender_has_a_score_to_match_on() {
    let nodes = start(2, "");
    wait_until_found(&nodes[0], "flood", "score > 0", 2);
    nodes[0].potluck(["find", "score > 1000000"]).run().exits(1);
}
