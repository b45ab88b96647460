//! What owners do to a running grid: restart it, copy a node, change the secret and expel a member.

use super::*;

#[test]
fn restarting_every_contact_and_then_every_node_leaves_one_grid_and_no_ghost() {
    let grid = Grid::new();
    let mut contacts = ["c0", "c1"].map(|name| grid.node(name).config("node.role = 'contact'").start());
    let node = |name| {
        grid.node(name).contact(&contacts[0]).contact(&contacts[1]).config("grid.neighbours = 2").start()
    };
    let (mut nodes, mut gone) = (["n0", "n1", "n2", "n3"].map(node), node("gone"));
    wait_until_one_grid(nodes.iter().chain([&gone]));
    let job = nodes[0].potluck(["submit", "--array", "1-40", "sleep 0.2; echo {}"]).ok().stdout;

    contacts.iter_mut().for_each(Node::kill);
    gone.kill();
    contacts.iter_mut().for_each(Node::start);
    wait_until_one_grid(&nodes);
    for node in contacts.iter_mut().chain(&mut nodes) {
        node.stop();
        node.start();
    }
    wait_until_one_grid(&nodes);
    for node in &nodes {
        let has_ghost = || node.json(["status"])["neighbours"].as_array().unwrap().contains(&json!("gone"));
        eventually("the neighbour that left to be dropped", || !has_ghost());
    }
    nodes[0].potluck(["wait", job.trim()]).ok();
    let printed = nodes[0].potluck(["logs", job.trim()]).ok();
    assert_eq!(printed.lines(), (1..=40).map(|task| task.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_copied_key_is_reported_by_both_nodes_and_their_peer_and_the_first_keeps_working() {
    let grid = Grid::new();
    let ada = grid.node("ada").start();
    let bob = grid.node("bob").contact(&ada).start();
    ada.wait_to_find(&["bob"]);
    let mut copy = grid.node("copy").contact(&ada).create();
    std::fs::copy(bob.home().join("node.key"), copy.home().join("node.key")).unwrap();
    copy.start();
    let own = "this node's key";
    for (node, whose) in [(&ada, &*format!("the key of node {}", bob.id())), (&bob, own), (&copy, own)] {
        let warning = format!("two nodes have {whose}");
        eventually(&warning, || node.json(["status"])["warnings"].to_string().contains(&warning));
        node.wait_for_log(&warning);
    }
    trade(&ada, &bob, 100);
}

/// Three nodes, of which eve has borrowed from bob.
fn grid_with_eve(grid: &Grid) -> [Node; 3] {
    let ada = grid.node("ada").start();
    let [bob, eve] = ["bob", "eve"].map(|name| grid.node(name).contact(&ada).start());
    wait_until_one_grid([&ada, &bob, &eve]);
    trade(&eve, &bob, 100);
    [ada, bob, eve]
}

#[test]
fn a_new_secret_shuts_out_whoever_is_not_given_it_and_keeps_jobs_and_ledgers() {
    let [mut ada, mut bob, eve] = grid_with_eve(&Grid::new());
    trade(&ada, &bob, 100);
    let job = ada
        .potluck(["submit", "--array", "1-3", "--require", "name = bob", "sleep 0.5; echo {}"])
        .ok()
        .stdout;
    let before = ada.json(["ledger"]);

    let folder = Folder::new();
    Command::bash("od -An -N32 -tx1 /dev/urandom | tr -d ' \\n' >grid.secret").dir(&folder).ok();
    for node in [&mut ada, &mut bob] {
        node.configure(&format!("grid.secret = {:?}", folder.read("grid.secret")));
        node.stop();
        node.start();
    }
    wait_until_one_grid([&ada, &bob]);
    wait_until_one_grid([&eve]);
    eve.wait_for_log("wrong grid secret");
    ada.potluck(["wait", job.trim()]).ok();
    let received = |ledger: &Value| ledger[0]["received"].as_f64().unwrap();
    assert!(received(&ada.json(["ledger"])) > received(&before) && received(&before) > 0.0);
}

#[test]
fn allow_lists_expel_a_member_without_a_restart_even_under_a_new_key() {
    let [mut ada, mut bob, mut eve] = grid_with_eve(&Grid::new());
    let allow = format!("grid.allow = [{:?}, {:?}]", ada.id(), bob.id());
    for node in [&mut ada, &mut bob] {
        node.configure(&allow);
        node.potluck(["reload"]).ok();
    }
    wait_until_one_grid([&ada, &bob]);
    wait_until_one_grid([&eve]);

    eve.stop();
    std::fs::remove_file(eve.home().join("node.key")).unwrap();
    eve.start();
    ada.wait_for_log(&format!("node {} is refused", eve.id()));
    assert_eq!(eve.find(&[]), ["eve"]);
    trade(&ada, &bob, 100);
}
