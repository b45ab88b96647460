//! `--after`: jobs that follow others, and take their outputs.

use super::User;
use crate::harness::{column, eventually};

fn states(user: &User) -> Vec<String> {
    column(&user.node.json(["jobs"]), "state")
}

/// A job that ends with `status` once the file `gate` is there.
fn gated(user: &User, status: &str) -> String {
    let gate = user.folder.join("gate");
    user.submit(&format!("--once 'until [ -e {} ]; do sleep 0.05; done; {status}'", gate.display()))
}

#[test]
fn a_pipeline_passes_its_files_on_across_a_restart_with_nobody_waiting() {
    let mut user = User::borrowing();
    user.folder.write("parts/1.txt", "stale\n");
    user.folder.write("title", "sums\n");
    user.node.configure("resources.cpus = 1");
    user.potluck(["reload"]).ok();
    let gate = gated(&user, "true");
    let split = user.submit(&format!("--after {gate} --array 1-3 'seq {{}}0000 > parts/{{}}.txt'"));
    let tool = user.submit(r"--once --out tool 'printf \%s\\n \#\!/bin/sh wc\ -l > tool; chmod +x tool'");
    let count =
        user.submit(&format!("--after {split},{tool} --array 1-3 './tool < parts/{{}}.txt > {{}}.n'"));
    let report =
        "--require name=bob --once --in '*.n' 'cat title $(ls | grep n$) > report; ls parts >> report'";
    let report = user.submit(&format!("--after {count} {report}"));
    assert!(user.potluck(["why", &report]).ok().stdout.contains("waiting for jobs"));
    user.potluck(["wait", &tool]).ok();
    std::fs::remove_file(user.folder.join("tool")).unwrap();
    user.potluck(["forget", &tool]).fails(&format!("job {count} is waiting"));

    user.node.restart();
    assert_eq!([1, 3, 4].map(|index| states(&user)[index].clone()), ["queued"; 3]);
    user.folder.write("gate", "");
    user.potluck(["wait", &report]).ok();
    assert_eq!(user.folder.read("report"), "sums\n10000\n20000\n30000\n1.txt\n2.txt\n3.txt\n");
    assert_eq!(user.folder.list(), ["gate", "parts", "report", "title"]);

    let from_below = format!("cd parts && potluck run --after {split} --once 'wc -l < 2.txt'");
    assert_eq!(user.shell(&from_below).ok().stdout, "20000\n");
}

#[test]
fn nothing_follows_a_failure_until_it_is_mended() {
    let user = User::at_home();
    let first = gated(&user, &format!("test -e {}", user.folder.join("mended").display()));
    let second = user.submit(&format!("--after {first} --once 'echo second > a'"));
    let third = user.submit(&format!("--after {second} --once 'cat a > b'"));
    let unwanted = user.submit(&format!("--after {first} --once true"));
    user.potluck(["cancel", &unwanted]).ok();
    assert_eq!(states(&user)[1..], ["queued", "queued", "cancelled"]);

    user.folder.write("gate", "");
    user.potluck(["wait", &third]).run().exits(1).says(&format!("follow job {first}, which failed"));
    eventually("the chain to end", || states(&user) == ["failed", "cancelled", "cancelled", "cancelled"]);
    assert_eq!(user.node.json(["tasks", &second])[0]["attempts"], 0);
    user.potluck(["retry", &second]).fails(&format!("job {first}, which failed"));
    user.potluck(["run", "--after", &first, "--once", "true"]).fails(&format!("job {first} has failed"));
    user.potluck(["submit", "--after", "99", "--once", "true"]).fails("there is no job 99");
    assert_eq!(states(&user).len(), 4);

    user.folder.write("mended", "");
    for job in [&first, &second, &third] {
        user.potluck(["retry", job]).ok();
    }
    user.potluck(["wait", &third]).ok();
    assert_eq!(user.folder.read("b"), "second\n");
}

#[test]
fn an_input_that_cannot_be_passed_on_fails_the_job_before_it_runs() {
    let user = User::at_home();
    let first = user.submit("'echo {} >> log' ::: a b");
    let run = |arguments: &str| user.shell(&format!("potluck run --after {first} --once {arguments}")).run();
    assert_eq!(run("--in lost.txt echo ran").exits(1).says("--in lost.txt matches no file").stdout, "");
    assert_eq!(run("'echo ran; cat log'").exits(1).says("log is written with >>").stdout, "");
    run("'echo c >> log'").exits(0);
    User::without_node().potluck(["run", "--after", "1", "--once", "true"]).fails("no node is running");
}

#[test]
fn a_run_that_is_refused_leaves_its_joblog_alone() {
    let user = User::at_home();
    user.folder.write("log", "earlier\n");
    user.shell("potluck run --after 999 --joblog log --once true").fails("999");
    assert_eq!(user.folder.read("log"), "earlier\n");
}

#[test]
fn followers_that_are_released_together_each_see_only_their_own_line() {
    let user = User::at_home();
    let gate = gated(&user, "true");
    let parts = user.submit(&format!("--after {gate} --array 1-4 'echo part {{}} > {{}}.part'"));
    let last: Vec<String> = (1..=4)
        .map(|line| {
            let middle = user.submit(&format!("--after {parts} --once 'cat {line}.part > shared.txt'"));
            user.submit(&format!("--after {middle} --once 'cat shared.txt 1.part'"))
        })
        .collect();
    user.folder.write("gate", "");
    for (line, job) in (1..).zip(&last) {
        user.potluck(["wait", job]).ok();
        assert_eq!(user.potluck(["logs", job]).ok().stdout, format!("part {line}\npart 1\n"));
    }
}

#[test]
fn a_forgotten_job_takes_its_own_outputs_with_it_but_not_those_of_the_jobs_before_it() {
    let mut user = User::at_home();
    let first = user.submit("--once 'echo first > a.txt'");
    let second = user.submit(&format!("--after {first} --once 'echo second > b.txt'"));
    let third = user.submit(&format!("--after {second} --once 'echo third > c.txt'"));
    eventually("the chain to end", || states(&user) == ["succeeded"; 3]);
    let all = format!("potluck run --after {third} --once 'cat *.txt'");
    assert_eq!(user.shell(&all).ok().stdout, "first\nsecond\nthird\n");
    user.potluck(["forget", &second]).ok();
    assert_eq!(user.shell(&all).ok().stdout, "first\nthird\n");

    let gate = gated(&user, "true");
    let held = user.submit(&format!("--after {third},{gate} --once cat a.txt"));
    user.node.restart();
    assert_eq!(user.shell(&all).ok().stdout, "first\nthird\n");
    user.potluck(["forget", &first]).fails(&format!("job {held} is waiting"));
    user.potluck(["cancel", &held]).ok();
    user.potluck(["forget", &first]).ok();
    user.node.restart();
    user.potluck(["retry", &held]).fails(&format!("job {first}, which has been forgotten"));
}
