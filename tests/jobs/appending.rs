//! `>>`, whatever the task, a crash or another job does to the file.

use std::fs::File;

use super::User;
use crate::harness::{Signal, eventually};

#[test]
fn a_task_that_rewrites_the_file_that_it_appends_to_delivers_it_whole() {
    for user in User::here_and_there() {
        for (old, command, new) in [
            ("old1\nold2\n", "rm -f all; for i in 1 2 3; do echo row$i >> all; done", "row1\nrow2\nrow3\n"),
            ("a long old line\n", "rm all; echo row >> all", "row\n"),
            ("b\n", "echo a >> all; sort -o all all", "a\nb\n"),
            ("b\n", "wc all; echo a >> all", "b\na\n"),
        ] {
            user.folder.write("all", old);
            user.potluck(["run", "--once", command]).ok();
            assert_eq!(user.folder.read("all"), new, "{command}");
        }
        user.shell("potluck run -j1 'rm all; echo {} >> all' ::: x y").fails("another task of this job");
        assert_eq!(user.folder.read("all"), "x\n");
    }
}

#[test]
fn an_append_goes_after_whatever_the_file_has_become_and_a_rewrite_spares_it() {
    let user = User::at_home();
    user.folder.write("log", "old\n");
    let [adds, rewrites] =
        ["wc", "rm"].map(|first| user.submit(&format!("--once '{first} log; echo task >> log'")));
    user.folder.write("log", "x\n");
    user.shell("potluck run --once 'echo other >> log'").ok();
    user.potluck(["wait", &adds]).ok();
    user.potluck(["wait", &rewrites]).fails("a later job has written it");
    assert_eq!(user.folder.read("log"), "x\nother\ntask\n");
}

/// Leaves a log that ends in `one\ntw`, and returns its job. The kernel kills a process at its limit on
/// the size of files.
fn crash_while_appending(user: &User) -> String {
    user.folder.write("log", "#".repeat(4096 - 7) + "\n");
    let job = user.submit("-j1 'echo {} >> log' ::: one two three");
    eventually("the job to end", || user.node.json(["jobs"])[0]["state"] == "succeeded");
    user.shell(&format!("(ulimit -c 0 -f 4; potluck wait {job}) 2>&1 | cat")).run();
    assert!(user.folder.read("log").ends_with("#\none\ntw"));
    job
}

#[test]
fn a_crash_in_mid_line_and_another_job_with_the_same_lines_lose_and_repeat_nothing() {
    let user = User::at_home();
    let job = crash_while_appending(&user);
    user.shell("potluck run --once 'echo three >> log'").ok();
    user.potluck(["wait", &job]).ok();
    user.potluck(["wait", &job]).ok();
    assert_eq!(user.shell("tail -n +2 log").ok().lines(), ["one", "two", "three", "three"]);
}

#[test]
fn an_append_that_nobody_can_vouch_for_is_kept_and_named() {
    let user = User::at_home();
    let job = crash_while_appending(&user);
    user.folder.write("log", "one\n");
    for _ in 0..2 {
        user.potluck(["wait", &job]).fails("appending to it was cut short").says("kept 3 files");
    }
    assert_eq!(user.folder.read("log"), "one\n");
}

#[test]
fn the_users_own_locks_hold_nothing_up() {
    for user in [User::without_node(), User::at_home()] {
        user.shell("flock . flock log \"$POTLUCK\" run 'echo {} >> log' ::: 1").ok();
        assert_eq!((user.folder.list(), user.folder.read("log")), (vec!["log".into()], "1\n".into()));
    }
}

#[test]
fn a_wait_for_another_delivery_is_announced_and_ends_on_a_signal() {
    let user = User::at_home();
    let job = user.submit("--once 'echo 1 >> log'");
    let turn = File::open(user.node.home().join("delivered/lock")).unwrap();
    turn.lock().unwrap();
    let mut wait = user.potluck(["wait", &job]).spawn();
    eventually("the notice", || wait.stderr().contains("wait for another `run` or `wait`"));
    wait.signal(Signal::TERM);
    wait.wait().exits(143);
    turn.unlock().unwrap();
    user.potluck(["wait", &job]).ok();
    assert_eq!(user.folder.read("log"), "1\n");
}
