//! One node: how it starts, logs, is steered and stops.

use std::net::{TcpListener, UdpSocket};

use super::homes::mode;
use crate::harness::{Folder, Grid, Signal, Value, eventually, json, potluck, wait_for};

#[test]
fn a_config_is_all_that_a_node_needs_and_its_key_lasts() {
    let mut ada = Grid::new().node("ada").cpus(3).start();
    assert_eq!(mode(ada.home().join("node.key")), 0o600);
    assert_eq!(mode(ada.home().join("control.sock")) & 0o077, 0);
    let status = ada.json(["status"]);
    assert_eq!((&status["name"], &status["version"]), (&json!("ada"), &json!(env!("CARGO_PKG_VERSION"))));
    assert_eq!(status["cpus"], json!({ "total": 3, "own": 0, "lent": 0, "free": 3 }));
    let addresses = status["addresses"].to_string();
    assert!(addresses.contains("/tcp/") && addresses.contains("/quic-v1"), "{addresses}");

    ada.stop();
    ada.potluck(["status"]).fails("no node is running");
    ada.start();
    ada.restart();
    assert_eq!(ada.json(["status"])["id"], status["id"]);
    assert!(ada.potluck(["status"]).ok().stdout.contains(&ada.id()));
}

#[test]
fn without_a_secret_a_node_opens_no_peer_port() {
    let ada = Grid::new().node("ada").config("grid.secret = ''").start();
    assert_eq!(ada.json(["status"])["addresses"], json!([]));
    TcpListener::bind(ada.address()).unwrap();
    UdpSocket::bind(ada.address()).unwrap();
}

#[test]
fn a_port_in_use_is_an_error_even_when_another_node_has_it() {
    let grid = Grid::new();
    let (mut ada, bob) = (grid.node("ada").create(), grid.node("bob").create());
    let address = ada.address();
    let port = address.rsplit(':').next().unwrap();
    let refused = || bob.potluck(["node"]).env("POTLUCK_NODE__LISTEN", &address).fails("in use").says(port);
    let tcp = TcpListener::bind(&address).unwrap();
    refused();
    drop(tcp);
    let udp = UdpSocket::bind(&address).unwrap();
    refused();
    drop(udp);
    ada.start();
    refused();
}

#[test]
fn a_second_node_in_one_home_is_refused_and_the_first_serves_on() {
    let ada = Grid::new().node("ada").config("node.listen = ['127.0.0.1:0']").start();
    ada.potluck(["node"]).fails("already");
    assert_eq!(ada.json(["status"])["name"], "ada");
}

#[test]
fn a_mistyped_key_or_a_damaged_key_file_stops_the_start() {
    let home = Folder::new();
    home.write("config.toml", "[grid]\nneighbors = 3");
    potluck(["node"]).home(&home).fails("config.toml, line 2").says("neighbours");
    home.write("config.toml", "http.listen = ''");
    home.write("node.key", "half a k");
    potluck(["node"]).home(&home).fails("node.key is damaged");
    assert_eq!(home.read("node.key"), "half a k");
}

#[test]
fn a_home_may_be_relative_and_longer_than_a_socket_path() {
    let folder = Folder::new();
    let home = format!("{0}/{0}/a home", "deep".repeat(30));
    folder.write(format!("{home}/config.toml"), "node.name = 'deep'\nhttp.listen = ''");
    let mut node = potluck(["node", "--home", &home]).dir(&folder).spawn();
    let status = wait_for("the node to serve", || {
        Some(potluck(["status", "--json"]).home(folder.join(&home)).run())
            .filter(|status| status.code == Some(0))
    });
    assert_eq!(status.json()["name"], "deep");
    node.signal(Signal::INT);
    node.wait().exits(0);
}

#[test]
fn logs_are_plain_text_or_json_to_the_last_line() {
    let grid = Grid::new();
    let mut text = grid.node("text").start();
    text.stop();
    assert!(text.log().contains("INFO") && !text.log().contains('\x1b'));

    let mut ada = grid.node("ada").env("POTLUCK_LOG_FORMAT", "json").start();
    let second = ada.potluck(["node", "--log-format", "json"]).run().exits(255);
    ada.stop();
    let levels = |log: &str| -> Vec<Value> {
        log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)["level"].take()).collect()
    };
    assert!(levels(&ada.log()).contains(&json!("INFO")));
    assert_eq!(levels(&second.stderr).last(), Some(&json!("ERROR")));
}

#[test]
fn a_pause_outlasts_a_restart() {
    let mut ada = Grid::new().node("ada").start();
    assert_eq!(ada.json(["pause"]), json!({ "paused": true }));
    ada.restart();
    assert_eq!(ada.json(["status"])["paused"], true);
    ada.potluck(["resume"]).ok();
    assert_eq!(ada.json(["status"])["paused"], false);
}

#[test]
fn reload_and_sighup_apply_a_good_file_and_only_a_good_one() {
    let mut ada = Grid::new().node("ada").start();
    ada.configure("resources.cpus = 2");
    ada.potluck(["reload"]).ok();
    assert_eq!(ada.json(["status"])["cpus"]["total"], 2);

    ada.configure("resources.cpus = 5");
    ada.daemon().signal(Signal::HUP);
    eventually("the new CPU count", || ada.json(["status"])["cpus"]["total"] == 5);

    ada.configure("resources.cpus = 7\nbarter.scheduler = 'eager'");
    ada.potluck(["reload"]).fails("\"eager\" is not one of");
    assert_eq!(ada.json(["status"])["cpus"]["total"], 5);
}

#[test]
fn lending_shows_in_reservations_and_then_in_both_ledgers() {
    let grid = Grid::new();
    let ada = grid.node("ada").cpus(0).start();
    let bob = grid.node("bob").contact(&ada).start();
    let job = ada.potluck(["submit", "--once", "sleep", "600"]).ok().stdout;
    eventually("ada's task to run", || bob.json(["reservations"])[0]["running"] == 1);
    assert!(bob.potluck(["reservations"]).ok().lines()[1].starts_with("ada  bob"));
    ada.potluck(["cancel", job.trim()]).ok();

    ada.potluck(["run", "sleep", ":::", "0.2"]).ok();
    eventually("the ledgers to agree", || {
        let given = &bob.json(["ledger"])[0]["given"];
        given.as_f64() > Some(0.0) && *given == ada.json(["ledger"])[0]["received"]
    });
    assert!(bob.json(["ledger"])[0]["balance"].as_f64() > Some(0.0));
    eventually("the history", || bob.json(["ledger", "--history"])[0]["name"] == "ada");
    for table in [&["ledger"][..], &["ledger", "--history"], &["peers"]] {
        assert!(ada.potluck(table).ok().lines()[1].contains("bob"), "{table:?}");
    }
}
