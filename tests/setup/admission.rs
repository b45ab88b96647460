//! Who gets in: the secret, `allow` and `deny`, over TCP and QUIC.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use crate::harness::{Grid, Node, json, names, wait_for};

fn tcp(node: &Node) -> String {
    format!("/ip4/{}", node.address().replace(':', "/tcp/"))
}

fn quic(node: &Node) -> String {
    format!("/ip4/{}/quic-v1", node.address().replace(':', "/udp/"))
}

/// Why the node cannot reach its first contact.
#[track_caller]
fn contact_error(node: &Node) -> String {
    wait_for("a contact's error", || node.json(["status"])["contacts"][0]["error"].as_str().map(String::from))
}

#[test]
fn a_wrong_secret_is_refused_by_name_on_each_transport() {
    let ada = Grid::new().node("ada").start();
    for address in [tcp(&ada), quic(&ada)] {
        let eve = Grid::new().node("eve").config(&format!("grid.contacts = [{address:?}]")).start();
        let error = contact_error(&eve);
        assert!(error.contains("secret"), "{address}: {error}");
        eve.wait_for_log("secret");
        assert_eq!((ada.json(["peers"]), eve.json(["peers"])), (json!([]), json!([])));
        assert_eq!(eve.find(&[]), ["eve"]);
    }
}

#[test]
fn either_transport_alone_carries_a_job() {
    for address in [tcp, quic] {
        let grid = Grid::new();
        let (mut ada, mut bob) = (grid.node("ada").cpus(0).create(), grid.node("bob").create());
        ada.configure(&format!("node.listen = [{:?}]", address(&ada)));
        bob.configure(&format!("node.listen = [{:?}]\ngrid.contacts = [{:?}]", address(&bob), address(&ada)));
        ada.start();
        bob.start();
        assert_eq!(ada.json(["status"])["addresses"], json!([format!("{}/p2p/{}", address(&ada), ada.id())]));
        assert_eq!(ada.potluck(["run", "--once", "printenv", "POTLUCK_NODE"]).ok().stdout, "bob\n");
    }
}

#[test]
fn allow_and_deny_keep_out_a_holder_of_the_secret() {
    for list in ["allow", "deny"] {
        let grid = Grid::new();
        let mut ada = grid.node("ada").create();
        let mut bob = grid.node("bob").contact(&ada).config("grid.serve_contacts = false").create();
        let mut eve = grid.node("eve").contact(&ada).create();
        let listed = if list == "allow" { bob.id() } else { eve.id() };
        ada.configure(&format!("grid.{list} = [{listed:?}]"));
        for node in [&mut ada, &mut eve, &mut bob] {
            node.start();
        }
        ada.wait_to_find(&["bob"]);
        contact_error(&eve);
        assert_eq!(names(&ada.json(["peers"])), ["bob"], "{list}");
        assert_eq!(eve.find(&[]), ["eve"], "{list}");
    }
}

#[test]
fn a_node_does_not_join_through_a_contact_that_it_denies() {
    let grid = Grid::new();
    let eve = grid.node("eve").start();
    let ada = grid.node("ada").contact(&eve).config(&format!("grid.deny = [{:?}]", eve.id())).start();
    let error = contact_error(&ada);
    assert!(error.contains("deny") || error.contains("denied"), "{error}");
    assert_eq!(eve.find(&[]), ["eve"]);
}

#[test]
fn an_unreachable_contact_is_reported_and_tried_again() {
    let grid = Grid::new();
    let mut ada = grid.node("ada").create();
    let bob = grid.node("bob").contact(&ada).start();
    let error = contact_error(&bob);
    assert!(error.contains("refused"), "{error}");
    bob.wait_for_log(&ada.address());
    assert!(bob.potluck(["status"]).ok().stdout.contains(&format!("{}: ", ada.address())));

    ada.start();
    bob.wait_to_find(&["ada"]);
    assert_eq!(
        bob.json(["status"])["contacts"][0],
        json!({ "address": ada.address(), "id": ada.id(), "error": null })
    );
}

#[test]
fn noise_on_the_peer_port_does_no_harm() {
    let grid = Grid::new();
    let ada = grid.node("ada").start();
    let _silent = TcpStream::connect(ada.address()).unwrap();
    // The node may hang up before all of it is written.
    let _ = TcpStream::connect(ada.address()).unwrap().write_all(&[0xff; 50_000]);
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&[0xff; 1300], ada.address()).unwrap();
    grid.node("bob").contact(&ada).start().wait_to_find(&["ada"]);
}
