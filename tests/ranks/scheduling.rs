//! Ranks start together, know their places, and end together.

use super::grid_of;
use crate::harness::*;

#[test]
fn ranks_know_their_places_and_the_lowest_delivers_a_shared_file() {
    let (home, _sellers) = grid_of(&[1, 2], "");
    let folder = Folder::new();
    let script = "echo {} $POTLUCK_RANK $RANK $POTLUCK_RANKS $WORLD_SIZE $MASTER_ADDR; echo $MASTER_PORT > port{}; \
                  echo $POTLUCK_NODE > shared; if ((RANK == 0)); then touch answer; fi";
    let run =
        home.potluck(["run", "-k", "--ranks", "4", "--out", "answer", script]).dir(&folder).stdin("a\nb\n");
    assert_eq!(run.ok().lines(), [0, 1, 2, 3].map(|rank| format!("{rank} {rank} {rank} 4 4 127.0.0.1")));
    assert_eq!(folder.list(), ["answer", "port0", "port1", "port2", "port3", "shared"]);
    assert_eq!((folder.read("shared"), folder.read("port3")), ("home\n".into(), folder.read("port0")));
    let mut nodes = column(&home.json(["tasks", "1"]), "node");
    nodes.sort();
    assert_eq!(nodes, ["home", "s1", "s2", "s2"]);
}

#[test]
fn a_failing_rank_stops_the_rest_and_retry_runs_them_all() {
    let (home, _sellers) = grid_of(&[2], "");
    let script =
        "if ((POTLUCK_ATTEMPT < 3)); then if ((RANK == 1)); then exit 7; else sleep 600; fi; fi; echo $RANK";
    let run = home.potluck(["run", "--ranks", "3", "--retries", "2", script]).run();
    run.exits(3).says("rank 1 failed on s1 with exit status 7");
    home.potluck(["retry", "1"]).ok();
    home.potluck(["wait", "1"]).ok();
    assert_eq!(home.potluck(["logs", "1"]).ok().lines(), ["0", "1", "2"]);
}

#[test]
fn the_owner_preempts_a_rank_and_the_whole_job_starts_again() {
    let (home, sellers) = grid_of(&[1, 1], "");
    home.potluck(["submit", "--ranks", "3", "((POTLUCK_ATTEMPT > 1)) || sleep 600"]).ok();
    eventually("the ranks to run", || home.json(["jobs"])[0]["tasks"]["running"] == 3);
    sellers[0].potluck(["run", "--local", "true"]).ok();
    home.potluck(["wait", "1"]).ok();
    assert!(home.json(["tasks", "1"]).as_array().unwrap().iter().all(|task| task["attempts"] != 1));
}

#[test]
fn what_cannot_run_as_ranks_is_refused_or_explained() {
    let run = |args: &str| potluck(["run"]).args(args.split(' ')).env("POTLUCK_RESOURCES__CPUS", "2");
    run("--ranks 0 true").fails("1..=1024");
    run("--ranks 2").fails("nothing to run");
    run("--ranks 2 echo ::: a b").fails("takes no ::: list");
    run("--ranks 2 -j 1 true").fails("cannot be used with");
    run("--agree true").fails("--replicas");
    run("--replicas 2 --local true").fails("cannot be used with");
    run("--ranks 4 true").fails("its ranks need 3 slots at once, and this node has 2");
    run("--replicas 2 --agree true").fails("--agree needs 2 nodes");
    assert_eq!(run("-k --ranks 3 echo {}").ok().lines(), ["0", "1", "2"]);
}

#[test]
fn eight_nodes_each_submit_five_jobs_of_four_ranks_at_once() {
    let grid = Grid::new();
    let mut nodes = vec![grid.node("n0").start()];
    for number in 1..8 {
        let node = grid.node(&format!("n{number}")).contact(&nodes[0]).start();
        nodes.push(node);
    }
    let script = "start=$EPOCHREALTIME; sleep 0.1; ((RANK == 0)) || echo $POTLUCK_NODE $start $EPOCHREALTIME";
    let submitters = nodes.iter().flat_map(|node| [node; 5]);
    let runs: Vec<_> = submitters
        .map(|node| node.potluck(["run", "--ranks", "4", script]).timeout(PATIENCE * 3).spawn())
        .collect();
    let printed: String = runs.into_iter().map(|run| run.wait().exits(0).stdout).collect();
    // The times have one width, so they sort as text.
    let mut spans: Vec<Vec<&str>> = printed.lines().map(|line| line.split(' ').collect()).collect();
    spans.sort();
    assert_eq!(spans.len(), 8 * 5 * 3);
    for pair in spans.windows(2) {
        assert!(pair[0][0] != pair[1][0] || pair[0][2] < pair[1][1], "two ranks shared one CPU: {pair:?}");
    }
}
