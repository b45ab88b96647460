//! `forget`: what it drops, what it waits for, and what it must leave alone.

use std::sync::atomic::{AtomicBool, Ordering};

use potluck_client::Node as Library;

use super::{User, job_to_fetch};
use crate::harness::*;

fn wait_until_all_succeed(user: &User) {
    eventually("the jobs to end", || {
        column(&user.node.json(["jobs"]), "state").iter().all(|it| it == "succeeded")
    });
}

#[test]
fn no_removal_takes_the_files_that_a_rerun_is_storing() {
    for mut user in [User::at_home(), User::borrowing()] {
        for node in user._lender.iter_mut().chain([&mut user.node]) {
            node.configure("storage.cache = 0");
        }
        let job = "--once --out out 'mkdir out; for i in {1..100}; do seq $i 9000 > out/$i; done'";
        let old = user.submit(job);
        wait_until_all_succeed(&user);
        let new = user.submit(job);
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for home in user._lender.iter().chain([&user.node]).map(Node::home) {
                let (mut client, is_over) = (potluck_client::Client::connect(home).unwrap(), &is_over);
                // A reload ends with a sweep.
                scope.spawn(move || while !is_over.load(Ordering::Relaxed) && client.reload().is_ok() {});
            }
            let ends = [["forget", &old], ["wait", &new]].map(|command| user.potluck(command).run());
            is_over.store(true, Ordering::Relaxed);
            ends.into_iter().for_each(|end| _ = end.exits(0));
        });
        assert_eq!(std::fs::read_dir(user.folder.join("out")).unwrap().count(), 100);
    }
}

#[test]
fn it_says_which_files_it_drops() {
    let user = User::at_home();
    let job = user.submit("'echo {} > {}.out; touch $((1 + 1))x' ::: a b c d");
    wait_until_all_succeed(&user);
    let forget = user.potluck(["forget", &job]).ok();
    forget
        .says("dropped 4 undelivered outputs of job 1: a.out, b.out, c.out and 1 more")
        .says("4 kept files");
    user.shell("potluck run --once 'echo a > a.out'").ok();
    assert_eq!(user.potluck(["forget", "2"]).ok().stderr, "");

    let user = User::without_node();
    let run = user.shell("potluck run --once 'touch $((1 + 1))x'").ok();
    let forget =
        user.potluck(["--json", "forget", job_to_fetch(&run.stderr)]).ok().says("dropped 1 kept file");
    assert_eq!(forget.json()["dropped"][0]["kept"], json!(["2x"]));
}

#[test]
fn it_waits_for_a_delivery_that_is_under_way() {
    let user = User::at_home();
    let job = user.submit("--array 1-6 'echo {} > {}.out'");
    wait_until_all_succeed(&user);
    let mut updates = Library::at(user.node.home()).job(job.parse().unwrap()).follow();
    updates.next().unwrap().unwrap();
    let forget = user.potluck(["forget", &job]).spawn();
    eventually("`forget` to wait", || forget.stderr().contains("is still reading its results; waiting"));
    assert!(updates.all(|update| update.unwrap().undelivered.is_empty()));
    drop(updates);
    assert!(!forget.wait().exits(0).stderr.contains("dropped"));
    assert_eq!(user.folder.list().len(), 6);
}

#[test]
fn a_later_follower_is_told_of_outputs_that_were_forgotten() {
    let mut user = User::at_home();
    user.folder.write("b.txt", "stale\n");
    let first = user.submit("--once 'echo first > a.txt'");
    let second = user.submit(&format!("--after {first} --once 'echo second > a.txt'"));
    let third = user.submit(&format!("--after {second} --once 'echo third > b.txt'"));
    let fourth = user.submit(&format!("--after {third} --once 'echo fourth > c.txt'"));
    let last = user.submit(&format!("--after {fourth} --once true"));
    wait_until_all_succeed(&user);
    for job in [&second, &fourth] {
        user.potluck(["wait", job]).ok();
    }
    user.potluck(["forget", &second, &third, &fourth]).ok();
    user.node.restart();
    assert!(!user.potluck(["wait", &last]).ok().stderr.contains("forgotten"));
    let run = user.shell(&format!("potluck run --after {last} --once cat a.txt b.txt c.txt")).ok();
    let run = run.says("job 2, which has been forgotten with its outputs (a.txt)").says("(b.txt)");
    assert!(!run.stderr.contains("c.txt"), "{run:?}");
}
