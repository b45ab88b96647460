//! Partitions, loss, blocked protocols, changing addresses and IPv6.

use std::time::{Duration, Instant};

use super::lab::Host;
use super::*;

const CONTACT: &str = "198.51.100.1:7450";
/// What the docs promise. It takes a few seconds.
const HEALING: Duration = Duration::from_secs(30);

fn hosts<const N: usize>(switch: &Host) -> [Host; N] {
    std::array::from_fn(|index| switch.plug(&format!("198.51.100.{}/24", index + 1)))
}

#[test]
#[ignore = "needs root and nftables"]
fn a_grid_that_was_split_both_ways_and_one_way_heals_and_finishes_its_job() {
    let (grid, switch) = (Grid::new(), Host::switch());
    let hosts = hosts::<5>(&switch);
    let nodes: [Node; 5] =
        std::array::from_fn(|at| hosts[at].node(&grid, &format!("n{at}"), CONTACT).start());
    wait_until_one_grid(&nodes);
    let job = nodes[1].potluck(["run", "-k", "--array", "1-20", "sleep 3; echo {}"]).spawn();
    eventually("all to have a task", || nodes.iter().all(|node| node.json(["status"])["cpus"]["free"] == 0));

    // The last host hears everyone, and nobody hears it.
    hosts[..2].iter().for_each(|host| host.filter("ip saddr 198.51.100.3-198.51.100.5 drop"));
    hosts[2..4]
        .iter()
        .for_each(|host| host.filter("ip saddr { 198.51.100.1, 198.51.100.2, 198.51.100.5 } drop"));
    for side in [&nodes[..2], &nodes[2..4], &nodes[4..]] {
        for node in side {
            eventually("the connections across the cut to end", || {
                let rows = node.json(["peers"]);
                let mut connected = rows.as_array().unwrap().iter().filter(|row| row["connected"] == true);
                connected.all(|row| side.iter().any(|near| row["name"] == near.name))
            });
        }
    }
    wait_until_one_grid(&nodes[2..4]);

    hosts.iter().for_each(|host| host.filter(""));
    let healed = Instant::now();
    wait_until_one_grid(&nodes);
    assert!(healed.elapsed() < HEALING, "{:?}", healed.elapsed());
    assert_eq!(job.wait().exits(0).lines(), (1..=20).map(|task| task.to_string()).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs root and nftables"]
fn jobs_cross_a_link_that_loses_a_twentieth_and_blocks_udp_or_tcp() {
    for blocked in ["udp", "tcp"] {
        let (grid, switch) = (Grid::new(), Host::switch());
        let hosts = hosts::<2>(&switch);
        for host in &hosts {
            host.filter(&format!("meta l4proto {blocked} drop\nnumgen random mod 20 0 drop"));
        }
        let ada = hosts[0].node(&grid, "ada", CONTACT).cpus(0).start();
        let bob = hosts[1].node(&grid, "bob", CONTACT).start();
        wait_until_one_grid([&ada, &bob]);
        trade(&ada, &bob, 1 << 20);
        assert_eq!(ada.potluck(["run", "--array", "1-50", "echo"]).ok().lines().len(), 50);
    }
}

#[test]
#[ignore = "needs root"]
fn a_node_whose_address_changes_is_soon_back_and_gives_out_only_the_new_one() {
    let (grid, switch) = (Grid::new(), Host::switch());
    let hosts = hosts::<3>(&switch);
    let nodes: [Node; 3] =
        std::array::from_fn(|at| hosts[at].node(&grid, &format!("n{at}"), CONTACT).start());
    wait_until_one_grid(&nodes);

    hosts[2].shell("ip address flush dev eth0; ip address add 198.51.100.9/24 dev eth0");
    let moved = Instant::now();
    let expected = ["tcp/7450", "udp/7450/quic-v1"]
        .map(|port| format!("/ip4/198.51.100.9/{port}/p2p/{}", nodes[2].id()));
    eventually("the new address", || addresses(&nodes[2]) == expected);
    wait_until_one_grid(&nodes);
    assert!(moved.elapsed() < HEALING, "{:?}", moved.elapsed());
    trade(&nodes[1], &nodes[2], 100);
}

#[test]
#[ignore = "needs root"]
fn a_grid_runs_on_ipv6_alone() {
    let (grid, switch) = (Grid::new(), Host::switch());
    let hosts = [1, 2, 3].map(|last| switch.plug(&format!("2001:db8::{last}/64")));
    let listen = ["[::]:7450", "/ip6/::/tcp/7450", "/ip6/::/udp/7450/quic-v1"];
    let nodes = [0, 1, 2].map(|at| {
        let node = hosts[at].node(&grid, &format!("n{at}"), "[2001:db8::1]:7450");
        node.config(&format!("node.listen = ['{}']", listen[at])).start()
    });
    wait_until_one_grid(&nodes);
    assert_eq!(addresses(&nodes[1]), [format!("/ip6/2001:db8::2/tcp/7450/p2p/{}", nodes[1].id())]);
    trade(&nodes[1], &nodes[2], 1 << 20);
}

#[test]
#[ignore = "needs root"]
fn localhost_works_whichever_family_it_resolves_to() {
    for (ips, listen) in [
        (&["::1"][..], "localhost:7450"),
        (&["127.0.0.1"], "localhost:7450"),
        (&["::1", "127.0.0.1"], "0.0.0.0:7450"),
        (&["127.0.0.1", "::1"], "[::]:7450"),
    ] {
        let (grid, host, folder) = (Grid::new(), Host::new(), Folder::new());
        let names =
            folder.write("hosts", ips.iter().map(|ip| format!("{ip} localhost\n")).collect::<String>());
        host.shell(&format!("mount --bind {} /etc/hosts", names.display()));
        let node = |name, listen| {
            host.node(&grid, name, "localhost:7450").config(&format!("node.listen = ['{listen}']"))
        };
        wait_until_one_grid(&[node("ada", listen).start(), node("bob", "localhost:0").start()]);
    }
}
