//! Each release as buyer, seller, site peer and worker for the other.

use std::fs;

use super::releases::both_ways;
use crate::harness::*;
use crate::network::noise;
use crate::trade::*;

/// Has the buyer run three tasks, each of which must go to `host`. The sizes of their files, and of their
/// output, cover every way that bytes travel: among the messages, on a short stream, and in slices.
#[track_caller]
fn copy_files_on(host: &Node, buyer: &Node) {
    let folder = Folder::new();
    let files = [100, 40 << 10, 1 << 20].map(|size| (format!("file{size}"), noise("file", size)));
    for (name, content) in &files {
        folder.write(name, content);
    }
    let script = "cp {} {}.copy; cat {}; echo $POTLUCK_NODE >> hosts";
    let run = buyer.potluck(["run", "-k", "--probe", "true", script, ":::"]);
    let output = run.args(files.iter().map(|(name, _)| name)).dir(&folder).ok();
    assert!(output.bytes.iter().eq(files.iter().flat_map(|(_, content)| content)));
    for (name, content) in &files {
        assert!(&fs::read(folder.join(format!("{name}.copy"))).unwrap() == content, "{name}");
    }
    assert_eq!(folder.read("hosts"), format!("{}\n", host.name).repeat(3));
}

/// The task is held until its first line has arrived, so that line cannot have come with its result.
#[track_caller]
fn follow_output_on(host: &Node, buyer: &Node, market: &Market) {
    let [no_copies, env, gate, rest] = market.gated("followed", "echo end");
    let script = format!("echo $POTLUCK_NODE; {rest}");
    let job = job_id(buyer.potluck(["submit", "--once", &no_copies, &env, &gate, &script]));
    let follower = buyer.potluck(["logs", "--follow", &job, "1"]).spawn();
    eventually("the first line", || follower.stdout() == format!("{}\n", host.name));
    market.open("followed");
    assert_eq!(follower.wait().exits(0).lines(), [&host.name, "end"]);
}

#[track_caller]
fn assert_paid(seller: &Node, buyer: &Node) {
    eventually("the seller to bank a receipt", || ledger(seller, buyer, "given") > 0);
    wait_until_ledgers_agree(&[buyer, seller]);
    wait_until_nothing_is_reserved(&[seller]);
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn each_release_buys_from_the_other() {
    both_ways(|one, other| {
        let market = Market::new();
        let buyer = one.start(market.node("buyer", 0));
        let seller = other.start(market.node("seller", 2).contact(&buyer));
        copy_files_on(&seller, &buyer);
        follow_output_on(&seller, &buyer, &market);
        buyer
            .potluck(["run", "--once", "--retries", "2", "echo oops >&2; exit 3"])
            .run()
            .exits(1)
            .says("oops");
        let cancelled = market.hold(&buyer, "never", 2, &[]);
        wait_until_running(&buyer, &cancelled, 2);
        buyer.potluck(["cancel", &cancelled]).ok();
        assert_paid(&seller, &buyer);
    });
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn each_release_is_the_site_peer_between_a_buyer_and_a_worker_of_the_other() {
    both_ways(|one, other| {
        let market = Market::new();
        let buyer = one.start(market.node("buyer", 0));
        let site = other.start(market.node("site", 0).config("node.workers = 'any'").contact(&buyer));
        let worker = one.start(market.node("worker", 2).worker_of(&site));
        copy_files_on(&worker, &buyer);
        follow_output_on(&worker, &buyer, &market);
        assert_paid(&site, &buyer);
        copy_files_on(&worker, &site);
    });
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn sellers_of_each_release_pass_an_input_on_to_the_other() {
    const SIZE: usize = 1 << 20;
    let sent = |node: &Node| node.json(["status"])["bytes_sent"].as_u64().unwrap() as usize;
    both_ways(|one, other| {
        let (market, folder) = (Market::new(), Folder::new());
        folder.write("shared", noise("shared", SIZE));
        let buyer = one.start(market.node("buyer", 0));
        let first = ["s1", "s2"].map(|name| other.start(market.node(name, 1).contact(&buyer)));
        let command = market.gated("gate", "wc -c < shared # {}");
        let job = job_id(buyer.potluck(["submit", "--array", "1-3"]).args(command).dir(&folder));
        wait_until_running(&buyer, &job, 2);
        let _late = one.start(market.node("late", 1).contact(&buyer));
        wait_until_running(&buyer, &job, 3);
        assert_eq!((sent(&buyer), sent(&first[0]) + sent(&first[1])), (2 * SIZE, SIZE));
        market.open("gate");
        buyer.potluck(["wait", &job]).ok();
        assert_eq!(buyer.potluck(["logs", &job]).ok().stdout, format!("{SIZE}\n").repeat(3));
    });
}

/// Each rank tells the next where it runs, over the message channel and over PMI, and prints what it hears.
const RING: &str = r#"ask() { echo "$*" >&$POTLUCK_CHANNEL; read -r answer <&$POTLUCK_CHANNEL; }
    before=$(((RANK + WORLD_SIZE - 1) % WORLD_SIZE))
    ask cmd=init pmi_version=1 pmi_subversion=1
    ask cmd=put kvsname=potluck key=node$RANK value=$POTLUCK_NODE
    ask cmd=barrier_in
    ask cmd=get kvsname=potluck key=node$before
    by_pmi=${answer#*value=}
    ask send $(((RANK + 1) % WORLD_SIZE)) $POTLUCK_NODE
    ask recv $before
    echo "$by_pmi ${answer#* }"
    ask cmd=finalize"#;

#[test]
#[ignore = "needs git history, to build the released commit"]
fn ranks_on_both_releases_talk_to_each_other() {
    both_ways(|one, other| {
        let (grid, folder) = (Grid::new(), Folder::new());
        folder.script("ring", RING);
        let node = |name| grid.node(name).config("lend.network = true\nnode.workers = 'any'");
        let home = one.start(node("home").cpus(0));
        let site = other.start(node("site").contact(&home));
        let _worker = one.start(node("worker").worker_of(&site));
        let output = home.potluck(["run", "-k", "--ranks", "3", "./ring"]).dir(&folder).ok();
        let mut hosts = column(&home.json(["tasks", "1"]), "node");
        hosts.rotate_right(1);
        assert_eq!(output.lines(), hosts.iter().map(|host| format!("{host} {host}")).collect::<Vec<_>>());
        hosts.sort();
        assert_eq!(hosts, ["home", "site", "worker"]);
    });
}
