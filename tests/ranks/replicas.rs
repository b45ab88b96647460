//! Bags whose tasks run on several nodes.

use super::grid_of;
use crate::harness::*;

#[test]
fn the_first_replica_to_end_gives_the_result() {
    let (home, _sellers) = grid_of(&[2, 2], "");
    let script = "[[ $POTLUCK_NODE == s2 ]] || sleep 600; echo {} $POTLUCK_NODE";
    let run = home.potluck(["run", "-k", "--replicas", "2", script, ":::", "a", "b"]).ok();
    assert_eq!(run.lines(), ["a s2", "b s2"]);
}

#[test]
fn a_result_is_delivered_only_if_the_replicas_agree() {
    let (home, _sellers) = grid_of(&[1, 1], "");
    let folder = Folder::new();
    let script = "echo $POTLUCK_NODE >&2; { seq 100000; [[ {} == same ]] || echo $POTLUCK_NODE; } > {}.txt";
    let run = home.potluck(["run", "--replicas", "2", "--agree", script, ":::", "same", "own"]).dir(&folder);
    run.run().exits(1).says("disagree on own.txt");
    assert_eq!(folder.list(), ["same.txt"]);
    assert_eq!(folder.read("same.txt").lines().count(), 100_000);
}
