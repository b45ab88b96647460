//! `doctor` on the faults that a newcomer meets, and `config`.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::time::{Duration, SystemTime};

use potluck_config::Config;

use crate::harness::*;

/// The details of one check's findings with this verdict.
fn found(findings: &Value, check: &str, verdict: &str) -> String {
    let rows =
        findings.as_array().unwrap().iter().filter(|row| row["check"] == check && row["verdict"] == verdict);
    column(&rows.cloned().collect(), "detail").join("\n")
}

#[track_caller]
fn assert_finds(node: &Node, check: &str, verdict: &str, text: &str) {
    let findings = node.potluck(["--json", "doctor"]).run().exits((verdict == "problem").into()).json();
    assert!(found(&findings, check, verdict).contains(text), "{findings:#}");
}

#[test]
fn a_sound_node_passes_whether_or_not_it_runs() {
    let grid = Grid::new();
    let mut bob = grid.node("bob").create();
    // Both admit only each other, and so refuse the key that the checks dial with.
    let ada = grid.node("ada").config(&format!("grid.allow = ['{}']", bob.id())).start();
    bob.configure(&format!(
        "grid = {{ contacts = ['{}'], allow = ['{}'] }}\nnode.advertise = ['{}']",
        ada.address(),
        ada.id(),
        bob.address()
    ));
    let stopped = bob.json(["doctor"]);
    assert!(found(&stopped, "node", "warning").contains("potluck node"));
    bob.start();
    bob.wait_to_find(&["ada"]);
    for findings in [stopped, bob.json(["doctor"])] {
        for check in ["config", "contact", "reachability", "sandbox", "disk", "clock"] {
            assert!(!found(&findings, check, "ok").is_empty(), "{check}: {findings:#}");
        }
        assert!(found(&findings, "contact", "ok").contains("answers"));
        assert!(found(&findings, "reachability", "ok").contains("leads to this node"));
    }
    assert!(bob.potluck(["doctor"]).ok().stdout.contains("ok       database"));
    assert_finds(&grid.node("cy").contact(&ada).create(), "contact", "problem", "grid.allow");
    assert!(potluck(["doctor"]).ok().stdout.contains("potluck init"));
}

#[test]
fn a_wrong_secret_a_contact_that_is_down_and_a_closed_transport_are_told_apart() {
    let grid = Grid::new();
    let mut ada = grid.node("ada").create();
    let bob = grid.node("bob").contact(&ada).create();
    assert_finds(&bob, "contact", "problem", "check that a node is running there");
    ada.configure(&format!("node.listen = ['/ip4/{}']", ada.address().replace(':', "/tcp/")));
    ada.start();
    assert_finds(&bob, "contact", "warning", "does not answer on UDP");
    assert_finds(&Grid::new().node("eve").contact(&ada).start(), "contact", "problem", "wrong grid secret");
}

#[test]
fn a_port_that_swallows_everything_is_blamed_on_a_firewall() {
    let port = Port::free();
    let _silent = (TcpListener::bind(port.address()).unwrap(), UdpSocket::bind(port.address()).unwrap());
    let bob = Grid::new().node("bob").config(&format!("grid.contacts = ['{}']", port.address())).create();
    assert_finds(&bob, "contact", "problem", "firewall");
}

#[test]
fn a_taken_port_and_an_advertised_address_that_leads_elsewhere_are_problems() {
    let grid = Grid::new();
    let (ada, mut bob, closed) = (grid.node("ada").start(), grid.node("bob").create(), Port::free());
    for (address, cause) in
        [(closed.address(), "does not lead to this node"), (ada.address(), "another node")]
    {
        bob.configure(&format!("node.advertise = ['{address}']"));
        assert_finds(&bob, "reachability", "problem", cause);
    }
    bob.configure(&format!("node.listen = ['{}']", ada.address()));
    assert_finds(&bob, "reachability", "problem", "is in use");
}

#[test]
fn faults_of_the_home_and_the_machine_are_named() {
    let mut ada = Grid::new().node("ada").config("lend.isolate = false").start();
    assert_finds(&ada, "sandbox", "warning", "guests can do all that you can");
    ada.configure("barter.price = 3");
    assert_finds(&ada, "node", "warning", "barter.price changed in the file");
    ada.stop();
    let key = fs::File::open(ada.home().join("node.key")).unwrap();
    key.set_modified(SystemTime::now() + Duration::from_secs(86_400)).unwrap();
    assert_finds(&ada, "clock", "warning", "before this home was last written");
    let no_temporary =
        ada.potluck(["--json", "doctor"]).env("TMPDIR", ada.home().join("gone")).run().exits(1);
    assert!(found(&no_temporary.json(), "disk", "problem").contains("gone: No such file"));
    fs::write(ada.home().join("potluck.db"), "").unwrap();
    ada.configure("lend.cpu = 1");
    assert_finds(&ada, "database", "problem", "damaged");
    assert_finds(&ada, "config", "problem", "did you mean [lend] cpus");
}

#[test]
fn config_shows_what_the_running_node_goes_by_and_never_the_secret() {
    let mut ada = Grid::new().node("ada").cpus(3).env("POTLUCK_BARTER__PRICE", "1.5").start();
    let setting = |node: &Node, key: &str| {
        let rows = node.json(["config"]);
        let row = rows.as_array().unwrap().iter().find(|row| row["key"] == key).unwrap();
        (row["value"].clone(), row["source"].as_str().unwrap().to_string())
    };
    let file = ada.home().join("config.toml");
    let line = fs::read_to_string(&file).unwrap().lines().position(|line| line == "cpus = 3").unwrap() + 1;
    ada.configure("resources.cpus = 5");
    assert_eq!(setting(&ada, "resources.cpus"), (json!(3), format!("{}, line {line}", file.display())));
    assert_eq!(setting(&ada, "barter.price"), (json!(1.5), "POTLUCK_BARTER__PRICE".into()));
    assert_eq!(setting(&ada, "lend.memory"), (json!("50%"), "default".into()));
    assert_eq!(setting(&ada, "resources.memory").1, "this machine");
    assert_eq!(setting(&ada, "grid.secret").0, "(hidden)");
    ada.stop();
    assert_eq!((setting(&ada, "resources.cpus").0, setting(&ada, "barter.price").0), (json!(5), json!(1.0)));
}

#[test]
fn what_config_prints_reads_back_as_the_same_settings() {
    let (home, copy) = (Folder::new(), Folder::new());
    let id = Grid::new().node("ada").create().id();
    home.write(
        "config.toml",
        format!(
            "node = {{ name = 'a \"b', labels = {{ 'x y' = '2.10' }}, workers = 'any' }}
            grid.deny = ['{id}']
            resources = {{ cpus = 2, memory = '1.5GiB', disk = 1000001, gpus = 1, counted = {{ matlab = 3 }} }}
            lend = {{ cpus = 1, memory = '2gb', when = 'Mon 9:00-17:00', software = ['/opt/bio'] }}
            storage = {{ cache = 0, keep_jobs = '36h' }}
            barter.accountants = {{ bob = 'time' }}
            discovery.ttl = 3"
        ),
    );
    copy.write("config.toml", potluck(["config"]).home(&home).ok().stdout);
    assert_eq!(Config::load_with(&copy, []).unwrap(), Config::load_with(&home, []).unwrap());
}
