//! Nodes meet through contacts, find each other, and keep doing so when contacts go.

use std::net::{TcpListener, UdpSocket};

use crate::harness::{Grid, Node, eventually, json};

#[test]
fn nodes_that_start_together_and_before_their_contact_all_find_each_other() {
    let grid = Grid::new();
    let names = ["a", "b", "c", "d", "e", "f", "first"];
    let first = grid.node("first").create();
    let mut nodes: Vec<Node> =
        names[..6].iter().map(|name| grid.node(name).contact(&first).create()).collect();
    nodes.push(first);
    nodes.iter_mut().for_each(Node::launch);
    for node in &nodes {
        eventually("the node to serve", || node.potluck(["status"]).run().code == Some(0));
    }
    for node in &nodes {
        node.wait_to_find(&names);
    }
}

#[test]
fn one_config_serves_every_node_even_the_contact_that_it_names() {
    let grid = Grid::new();
    let mut ada = grid.node("ada").create();
    let contacts = format!("grid.contacts = [{:?}]", ada.address().replace("127.0.0.1", "localhost"));
    ada.configure(&contacts);
    ada.start();
    let bob = grid.node("bob").config(&contacts).start();
    ada.wait_to_find(&["bob"]);
    bob.wait_to_find(&["ada"]);
    assert_eq!(ada.json(["status"])["neighbours"], json!(["bob"]));
}

#[test]
fn a_contact_node_introduces_and_is_never_found() {
    let grid = Grid::new();
    let hub = grid.node("hub").config("node.role = 'contact'").start();
    let [ada, bob] = ["ada", "bob"].map(|name| grid.node(name).contact(&hub).start());
    for (node, other) in [(&ada, "bob"), (&bob, "ada")] {
        node.wait_to_find(&[other]);
        assert_eq!(node.find(&[]), ["ada", "bob"]);
        assert_eq!(node.json(["status"])["neighbours"], json!([other]));
    }
}

#[test]
fn with_every_contact_down_the_grid_lives_on_and_a_node_rejoins() {
    let grid = Grid::new();
    let mut hub = grid.node("hub").config("node.role = 'contact'").start();
    let [mut ada, bob, cyd] = ["ada", "bob", "cyd"].map(|name| grid.node(name).contact(&hub).start());
    ada.wait_to_find(&["bob", "cyd"]);
    hub.kill();
    ada.stop();
    eventually("bob to miss only ada", || bob.find(&[]) == ["bob", "cyd"]);

    // On a new port, so that it is ada's memory that does the work.
    ada.configure("node.listen = ['127.0.0.1:0']");
    ada.start();
    ada.wait_to_find(&["bob", "cyd"]);
    cyd.wait_to_find(&["ada", "bob"]);
}

#[test]
fn a_grid_that_comes_back_at_new_addresses_meets_again() {
    let grid = Grid::new();
    let mut hub = grid.node("hub").config("node.role = 'contact'").start();
    let names = ["ada", "bob", "cyd", "dan"];
    let mut nodes = names.map(|name| grid.node(name).contact(&hub).start());
    nodes.iter().for_each(|node| node.wait_to_find(&names));
    nodes.iter_mut().for_each(Node::stop);
    hub.restart();

    // The old addresses swallow what is sent to them, as those on a network that is gone do.
    let silence =
        |node: &Node| (TcpListener::bind(node.address()).unwrap(), UdpSocket::bind(node.address()).unwrap());
    let _silent = nodes.each_ref().map(silence);
    for node in &mut nodes {
        node.configure("node.listen = ['127.0.0.1:0']");
        node.start();
    }
    nodes.iter().for_each(|node| node.wait_to_find(&names));
}

#[test]
fn find_lists_the_live_nodes_that_match() {
    let grid = Grid::new();
    let ada = grid.node("ada").cpus(2).start();
    let config = "node.labels = { gpu = 'a100', link = 10 }\nresources.memory = '16GiB'\nbarter.price = 1.5";
    let mut bob = grid.node("bob").cpus(8).config(config).contact(&ada).start();
    ada.wait_to_find(&["bob"]);

    assert_eq!(ada.find(&["cpus < 8"]), ["ada"]);
    assert_eq!(ada.find(&["gpu = A100 && link > 9", "--method", "flood", "--ttl", "1"]), ["bob"]);
    let row = &ada.json(["find", "memory = 16GiB && gpu"])[0];
    let fields = ["id", "hops", "cpus", "memory", "price", "os"].map(|field| &row[field]);
    assert_eq!(json!(fields), json!([bob.id(), 1, 8, 16u64 << 30, 1.5, "linux"]));
    assert!(ada.potluck(["find", "gpu"]).ok().lines()[1].ends_with("gpu=a100 link=10"));
    let peer = &ada.json(["peers"])[0];
    assert_eq!(json!([peer["name"], peer["connected"], peer["neighbour"]]), json!(["bob", true, true]));

    bob.kill();
    assert_eq!(ada.potluck(["find", "gpu", "--json"]).run().exits(1).json(), json!([]));
    assert_eq!(ada.potluck(["find", "gpu"]).run().exits(1).says("no node matches").stdout, "");
}
