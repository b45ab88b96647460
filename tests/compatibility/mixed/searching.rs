//! The three searches, with queries, listings and answers that pass through the other release.

use super::releases::{Release, both_ways};
use crate::discovery::{BIG, wait_until_found};
use crate::harness::*;
use crate::trade::*;

/// The asker refuses the big node, so all that they learn of each other passes the middle one.
fn line_of_three(ends: Release, middle: Release) -> [Node; 3] {
    let grid = Grid::new();
    let middle = middle.start(grid.node("middle"));
    let big = ends.start(grid.node("big").cpus(48).contact(&middle));
    let asker = grid.node("asker").config(&format!("grid.deny = ['{}']", big.id())).contact(&middle);
    [ends.start(asker), middle, big]
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn a_flood_and_its_answers_pass_through_the_other_release() {
    both_ways(|one, other| {
        let [asker, _middle, _big] = line_of_three(one, other);
        wait_until_found(&asker, "flood", "cpus >= 1", 3);
        let found = asker.json(["find", "--method", "flood", BIG]);
        assert_eq!((names(&found), &found[0]["hops"]), (vec!["big".into()], &json!(2)));
    });
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn a_gossiped_listing_passes_through_the_other_release() {
    both_ways(|one, other| {
        let [mut asker, middle, mut big] = line_of_three(one, other);
        big.configure("node.labels = { tesseract = 'yes' }");
        big.potluck(["reload"]).ok();
        wait_until_found(&middle, "gossip", "tesseract", 1);
        // A search that sends no message knows the label only from a listing that the asker found genuine.
        eventually("the asker to suggest the label", || {
            let said = asker.potluck(["find", "--method", "gossip", "tesserac"]).run().stderr;
            said.contains("tesseract") && said.contains("method gossip, messages 0")
        });
        asker.configure("grid.deny = []");
        asker.potluck(["reload"]).ok();
        wait_until_found(&asker, "gossip", "cpus >= 1", 3);
    });
}

/// Each cell has one owner, which the keys decide. So in one of the three turns, the other release
/// holds the cell through which the two remaining nodes find each other.
#[test]
#[ignore = "needs git history, to build the released commit"]
fn each_release_holds_the_index_for_the_other() {
    both_ways(|one, other| {
        for turn in 0..3 {
            let (grid, mut nodes) = (Grid::new(), Vec::<Node>::new());
            for number in 0..3 {
                let node = grid.node(&format!("n{number}"));
                let node = node.config("discovery = { gossip_limit = 0, replicas = 1 }");
                let mut node = nodes.iter().fold(node, NodeBuilder::contact).create();
                std::fs::write(node.home().join("node.key"), format!("{number:064}")).unwrap();
                if number == turn { other } else { one }.start_in(&mut node);
                nodes.push(node);
            }
            nodes.iter().for_each(|node| wait_until_found(node, "index", "cpus >= 1", 3));
        }
    });
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn a_finder_of_the_other_release_is_paid_its_fee() {
    both_ways(|one, other| {
        let market = Market::new();
        let first = other.start(market.node("first", 1));
        let second = other.start(market.node("second", 1).contact(&first));
        let third = other.start(market.node("third", 1).contact(&first));
        first.wait_to_find(&["second", "third"]);
        // Nobody links to a leaf, so it keeps the one or two neighbours that it chose.
        let sparse = "discovery.method = 'flood'\ngrid.neighbours = 1\nnode.role = 'leaf'";
        let buyer = one.start(market.node("buyer", 0).config(sparse).contact(&first));
        buyer.wait_to_find(&["first", "second", "third"]);
        let neighbours = buyer.json(["status"])["neighbours"].as_array().unwrap().clone();
        let peers = [&third, &second, &first];
        let seller = peers.iter().find(|node| !neighbours.contains(&json!(node.name))).unwrap();
        buyer.potluck(["run", "--once", "--require", &format!("name = {}", seller.name), "sleep 0.1"]).ok();
        eventually("a fee", || peers.iter().any(|finder| ledger(finder, &buyer, "fees") > 0));
        wait_until_ledgers_agree(&[&buyer, &first, &second, &third]);
    });
}
