//! The message channel and PMI, spoken by scripts.

use super::{PRIMES, PRIMES_FOUND, grid_of, paused_search};
use crate::harness::*;

const ASK: &str = r#"ask() { echo "$*" >&$POTLUCK_CHANNEL; read -r answer <&$POTLUCK_CHANNEL; }"#;

fn with_script(body: &str) -> Folder {
    let folder = Folder::new();
    folder.script("rank", &format!("{ASK}\n{body}"));
    folder
}

#[test]
fn the_prime_search_outlasts_a_seller_that_is_killed_in_its_midst() {
    let (home, mut sellers) = grid_of(&[2, 2, 2], "");
    let folder = Folder::new();
    folder.script("primes.sh", PRIMES);
    folder.script("search", &paused_search(&folder.display().to_string()));
    let run = home.potluck(["run", "--ranks", "4", "--replicas", "2", "--in", "primes.sh", "./search"]);
    let run = run.dir(&folder).spawn();
    eventually("the search to be under way", || folder.join("paused").exists());
    eventually("all seven processes", || {
        sellers.iter().all(|node| node.json(["status"])["cpus"]["lent"] == 2)
    });
    sellers[0].kill();
    folder.write("resume", "");
    assert_eq!(run.wait().exits(0).stdout, PRIMES_FOUND);
    assert!(home.json(["tasks", "1"]).as_array().unwrap().iter().all(|task| task["attempts"] == 1));
}

#[test]
fn a_message_outlasts_its_sender_and_a_bad_request_gets_an_error() {
    let (home, _sellers) = grid_of(&[1], "");
    let folder = with_script(
        r#"if ((RANK == 1)); then
            { printf 'send 0 '; head -c 1048576 /dev/zero | tr '\0' x; echo; echo 'send 0  a\b '; } >&$POTLUCK_CHANNEL
            exit
        fi
        echo recv >&$POTLUCK_CHANNEL; head -c 1048579 <&$POTLUCK_CHANNEL | wc -c
        echo recv 1 >&$POTLUCK_CHANNEL; head -n 1 <&$POTLUCK_CHANNEL
        for request in 'send 2 x' 'recv me' '' "send 1 $(head -c 3000000 /dev/zero | tr '\0' x)" 'send 0' recv; do
            ask "$request"; echo "$answer"
        done"#,
    );
    let bad_rank = "error a rank is a number from 0 to 1";
    let answers = [
        "1048579",
        r"1  a\b ",
        bad_rank,
        bad_rank,
        "error write `send RANK TEXT`, `recv` or `recv RANK`",
        "error a message has at most 1048576 bytes",
        "ok",
        "0",
    ];
    assert_eq!(home.potluck(["run", "--ranks", "2", "./rank"]).dir(&folder).ok().lines(), answers);
}

/// Each rank publishes its node's name, and prints that of the next.
const EXCHANGE: &str = r#"[[ $PMI_FD == "$POTLUCK_CHANNEL" ]] || exit
    ask cmd=init pmi_version=1 pmi_subversion=1
    ask cmd=put kvsname=potluck key=node$PMI_RANK value=$POTLUCK_NODE
    ask cmd=barrier_in
    ask cmd=get kvsname=potluck key=node$(((PMI_RANK + 1) % PMI_SIZE))
    echo "${answer#*value=}"
    ask cmd=finalize"#;

#[test]
fn pmi_reaches_a_sites_worker_and_waits_for_an_owner_who_allows_the_network() {
    let grid = Grid::new();
    let home = grid.node("home").cpus(0).start();
    let mut site = grid.node("site").contact(&home).config("node.workers = 'any'").start();
    let _worker = grid.node("worker").config("lend.network = true").worker_of(&site).start();
    let folder = with_script(EXCHANGE);
    home.potluck(["submit", "--ranks", "3", "./rank"]).dir(&folder).ok();
    eventually("why to name the network", || {
        home.potluck(["why", "1"]).ok().stdout.contains("[lend] network")
    });

    site.configure("lend.network = true");
    site.potluck(["reload"]).ok();
    home.potluck(["wait", "1"]).ok();
    let mut nodes = column(&home.json(["tasks", "1"]), "node");
    nodes.rotate_left(1);
    assert_eq!(home.potluck(["logs", "1"]).ok().lines(), nodes);
    nodes.sort();
    assert_eq!(nodes, ["home", "site", "worker"]);
}

#[test]
#[ignore = "waits for the 20 seconds after which a notice is due"]
fn a_rank_that_leaves_its_mail_unread_is_named() {
    let (home, _sellers) = grid_of(&[1], "");
    let folder = with_script(
        r#"if ((RANK == 1)); then ask send 0 here; exec sleep 600; fi
        text=$(head -c 1000000 /dev/zero | tr '\0' x)
        while ask send 1 "$text"; do :; done"#,
    );
    home.potluck(["submit", "--ranks", "2", "./rank"]).dir(&folder).ok();
    eventually("the notice", || home.potluck(["why", "1"]).ok().stdout.contains("rank 1 has left 8"));
}

#[test]
#[ignore = "starts 600 processes"]
fn more_ranks_share_a_host_than_a_connection_has_streams_by_default() {
    let (home, _sellers) = grid_of(&[299], "");
    let folder = with_script(
        r#"if ((RANK > 0)); then ask send 0 "$RANK"; ask recv; exit; fi
        for ((n = 1; n < 300; n++)); do ask recv; ((sum += ${answer% *})); done
        for ((n = 1; n < 300; n++)); do ask send $n bye; done
        echo $sum"#,
    );
    assert_eq!(home.potluck(["run", "--ranks", "300", "./rank"]).dir(&folder).ok().stdout, "44850\n");
}
