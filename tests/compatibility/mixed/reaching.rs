//! Each release as the contact and the relay of the other.

use super::releases::both_ways;
use crate::harness::*;
use crate::network::lab::Host;
use crate::network::{peer, trade};

#[test]
#[ignore = "needs git history, to build the released commit"]
fn each_release_introduces_nodes_of_the_other() {
    both_ways(|one, other| {
        let grid = Grid::new();
        let contact = other.start(grid.node("contact").config("node.role = 'contact'"));
        let [ada, bob] = ["ada", "bob"].map(|name| one.start(grid.node(name).contact(&contact)));
        eventually("the two to be neighbours", || ada.json(["status"])["neighbours"] == json!(["bob"]));
        trade(&ada, &bob, 100);
    });
}

#[test]
#[ignore = "needs root, nftables and git history"]
fn each_release_relays_whole_jobs_for_the_other() {
    const RELAY: &str = "198.51.100.1:7450";
    both_ways(|one, other| {
        let (grid, internet) = (Grid::new(), Host::switch());
        let public = internet.plug("198.51.100.1/24");
        // No hole can be punched through these, and only one node can be dialled.
        let homes =
            ["198.51.100.2/24", "198.51.100.3/24"].map(|at| internet.plug_behind_nat(at, "fully-random"));
        let _relay = other.start(public.node(&grid, "relay", RELAY).config("node.role = 'contact'"));
        let ada = one.start(homes[0].1.node(&grid, "ada", RELAY));
        let bob = other.start(homes[1].1.node(&grid, "bob", RELAY));
        trade(&ada, &bob, 1 << 20);
        trade(&bob, &ada, 1 << 20);
        assert_eq!([&peer(&ada, &bob)["relayed"], &peer(&bob, &ada)["relayed"]], [true, true]);
    });
}
