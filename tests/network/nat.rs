//! Nodes that nobody can dial.

use super::lab::{FIREWALL, Host};
use super::*;

const CONTACT: &str = "198.51.100.1:7450";

fn relayed_address(node: &Node) -> Option<String> {
    addresses(node).into_iter().find(|address| address.contains("/p2p-circuit/"))
}

#[test]
#[ignore = "needs root and nftables"]
fn nodes_behind_separate_nats_punch_through_and_outlast_their_relay() {
    let (grid, internet) = (Grid::new(), Host::switch());
    let public = internet.plug("198.51.100.1/24");
    let homes = ["198.51.100.2/24", "198.51.100.3/24"].map(|address| internet.plug_behind_nat(address, ""));
    let mut contact = public.node(&grid, "contact", CONTACT).config("node.role = 'contact'").start();
    let ada = homes[0].1.node(&grid, "ada", CONTACT).start();
    let bob = homes[1].1.node(&grid, "bob", CONTACT).start();
    wait_until_one_grid([&ada, &bob]);
    eventually("a direct connection", || {
        [peer(&ada, &bob), peer(&bob, &ada)]
            .iter()
            .all(|row| row["connected"] == true && row["relayed"] == false)
    });

    contact.kill();
    eventually("the dead relay's address to be withdrawn", || relayed_address(&ada).is_none());
    trade(&ada, &bob, 1 << 20);
    trade(&bob, &ada, 1 << 20);
    contact.start();
    wait_for("the relay to be taken again", || relayed_address(&ada));
}

#[test]
#[ignore = "needs root, nftables and /dev/fuse"]
fn where_no_hole_can_be_punched_any_reachable_peer_carries_whole_jobs_behind_the_gate() {
    let (grid, internet) = (Grid::new(), Host::switch());
    let public = ["198.51.100.1/24", "198.51.100.4/24"].map(|address| internet.plug(address));
    let homes = ["198.51.100.2/24", "198.51.100.3/24"].map(|at| internet.plug_behind_nat(at, "fully-random"));
    let mut contact = public[0].node(&grid, "contact", CONTACT).start();
    let cy = public[1].node(&grid, "cy", CONTACT).start();
    let ada = homes[0].1.node(&grid, "ada", CONTACT).start();
    let mut bob = homes[1].1.node(&grid, "bob", CONTACT).start();
    eventually("cy to relay too", || {
        [&ada, &bob].iter().all(|node| addresses(node).iter().any(|address| address.contains(&cy.id())))
    });
    contact.kill();
    wait_until_one_grid([&ada, &bob, &cy]);
    trade(&ada, &bob, 8 << 20);
    trade(&bob, &ada, 100);
    let (project, content) = (Folder::new(), noise("project", 3 << 20));
    project.write("unnamed", &content);
    ada.potluck(["run", "--share", "--once", "--require", "name = bob", "cat un* > copy"]).dir(&project).ok();
    assert!(std::fs::read(project.join("copy")).unwrap() == content);
    assert_eq!((&peer(&ada, &bob)["relayed"], &peer(&ada, &cy)["relayed"]), (&json!(true), &json!(false)));
    assert_eq!(relayed_address(&cy), None);
    assert!(!addresses(&bob).concat().contains("127.0.0.1"));

    // The relay admits this node, so only bob's own gate can say this.
    let address = relayed_address(&bob).unwrap();
    let mut eve = homes[0].1.node(&grid, "eve", &address).config("node.listen = ['0.0.0.0:0']").create();
    bob.configure(&format!("grid.deny = [{:?}]", eve.id()));
    bob.potluck(["reload"]).ok();
    eve.start();
    eve.wait_for_log(&format!("`grid.deny` of node {}", bob.id()));
}

#[test]
#[ignore = "needs root and nftables"]
fn autonat_finds_a_firewall_and_a_forwarded_port() {
    let (grid, internet) = (Grid::new(), Host::switch());
    let [public, walled] = ["198.51.100.1/24", "198.51.100.2/24"].map(|address| internet.plug(address));
    let (router, home) = internet.plug_behind_nat("198.51.100.3/24", "");
    walled.filter(FIREWALL);
    router.shell(
        "nft 'add chain nat in { type nat hook prerouting priority dstnat; }'
        nft add rule nat in iifname eth0 tcp dport 7450 dnat to 192.168.1.2",
    );
    let tcp = "node.listen = ['/ip4/0.0.0.0/tcp/7450']";
    let _contact = public.node(&grid, "contact", CONTACT).config("node.role = 'contact'").start();
    let ada = walled.node(&grid, "ada", CONTACT).config(tcp).start();
    let bob = home.node(&grid, "bob", CONTACT).config(tcp).start();
    let forwarded = format!("/ip4/198.51.100.3/tcp/7450/p2p/{}", bob.id());
    eventually("the forwarded port to be found", || addresses(&bob).contains(&forwarded));
    let address = wait_for("a relay", || relayed_address(&ada));

    let cy = public.node(&grid, "cy", &address).config("node.listen = ['0.0.0.0:0']").start();
    trade(&cy, &ada, 100);
}

#[test]
#[ignore = "needs root and nftables"]
fn a_closed_grids_list_holds_through_a_relay_that_does_not_enforce_it() {
    let (grid, internet) = (Grid::new(), Host::switch());
    let public = internet.plug("198.51.100.1/24");
    let homes = ["198.51.100.2/24", "198.51.100.3/24"].map(|at| internet.plug_behind_nat(at, "fully-random"));
    let _relay = public.node(&grid, "relay", CONTACT).start();
    let ada = homes[0].1.node(&grid, "ada", CONTACT).start();
    let mut eve = homes[1].1.node(&grid, "eve", CONTACT).start();
    let through_relay = wait_for("ada to take the relay", || relayed_address(&ada));
    ada.wait_to_find(&["eve"]);
    ada.potluck(["members", "close"]).ok();
    trade(&eve, &ada, 1000);
    assert_eq!(peer(&ada, &eve)["relayed"], true);

    ada.potluck(["expel", "eve"]).ok().says("do not enforce this list");
    eve.configure(&format!("grid.contacts = ['{through_relay}']"));
    eve.potluck(["reload"]).ok();
    crate::members::wait_for_refusal(&eve, "expelled");
}
