//! `--after`: jobs that follow others, and take their outputs.

use super::Desk;
use crate::harness::{column, eventually};

fn states(desk: &Desk) -> Vec<String> {
    column(&desk.node.json(["jobs"]), "state")
}

/// A job that ends with `status` once the file `gate` is there.
fn gated(desk: &Desk, status: &str) -> String {
    let gate = desk.folder.join("gate");
    desk.submit(&format!("--once 'until [ -e {} ]; do sleep 0.05; done; {status}'", gate.display()))
}

#[test]
fn a_pipeline_passes_its_files_on_across_a_restart_with_nobody_waiting() {
    let mut desk = Desk::borrowing();
    desk.folder.write("parts/1.txt", "stale\n");
    desk.folder.write("title", "sums\n");
    desk.node.configure("resources.cpus = 1");
    desk.potluck(["reload"]).ok();
    let gate = gated(&desk, "true");
    let split = desk.submit(&format!("--after {gate} --array 1-3 'seq {{}}0000 > parts/{{}}.txt'"));
    let tool = desk.submit(r"--once --out tool 'printf \%s\\n \#\!/bin/sh wc\ -l > tool; chmod +x tool'");
    let count =
        desk.submit(&format!("--after {split},{tool} --array 1-3 './tool < parts/{{}}.txt > {{}}.n'"));
    let report =
        "--require name=bob --once --in '*.n' 'cat title $(ls | grep n$) > report; ls parts >> report'";
    let report = desk.submit(&format!("--after {count} {report}"));
    assert!(desk.potluck(["why", &report]).ok().stdout.contains("waiting for jobs"));
    desk.potluck(["wait", &tool]).ok();
    std::fs::remove_file(desk.folder.join("tool")).unwrap();
    desk.potluck(["forget", &tool]).fails(&format!("job {count} is waiting"));

    desk.node.restart();
    assert_eq!([1, 3, 4].map(|index| states(&desk)[index].clone()), ["queued"; 3]);
    desk.folder.write("gate", "");
    desk.potluck(["wait", &report]).ok();
    assert_eq!(desk.folder.read("report"), "sums\n10000\n20000\n30000\n1.txt\n2.txt\n3.txt\n");
    assert_eq!(desk.folder.list(), ["gate", "parts", "report", "title"]);

    let from_below = format!("cd parts && potluck run --after {split} --once 'wc -l < 2.txt'");
    assert_eq!(desk.shell(&from_below).ok().stdout, "20000\n");
}

#[test]
fn nothing_follows_a_failure_until_it_is_mended() {
    let desk = Desk::at_home();
    let first = gated(&desk, &format!("test -e {}", desk.folder.join("mended").display()));
    let second = desk.submit(&format!("--after {first} --once 'echo second > a'"));
    let third = desk.submit(&format!("--after {second} --once 'cat a > b'"));
    let unwanted = desk.submit(&format!("--after {first} --once true"));
    desk.potluck(["cancel", &unwanted]).ok();
    assert_eq!(states(&desk)[1..], ["queued", "queued", "cancelled"]);

    desk.folder.write("gate", "");
    desk.potluck(["wait", &third]).run().exits(1).says(&format!("follow job {first}, which failed"));
    eventually("the chain to end", || states(&desk) == ["failed", "cancelled", "cancelled", "cancelled"]);
    assert_eq!(desk.node.json(["tasks", &second])[0]["attempts"], 0);
    desk.potluck(["retry", &second]).fails(&format!("job {first}, which failed"));
    desk.potluck(["run", "--after", &first, "--once", "true"]).fails(&format!("job {first} has failed"));
    desk.potluck(["submit", "--after", "99", "--once", "true"]).fails("there is no job 99");
    assert_eq!(states(&desk).len(), 4);

    desk.folder.write("mended", "");
    for job in [&first, &second, &third] {
        desk.potluck(["retry", job]).ok();
    }
    desk.potluck(["wait", &third]).ok();
    assert_eq!(desk.folder.read("b"), "second\n");
}

#[test]
fn an_input_that_cannot_be_passed_on_fails_the_job_before_it_runs() {
    let desk = Desk::at_home();
    let first = desk.submit("'echo {} >> log' ::: a b");
    let run = |arguments: &str| desk.shell(&format!("potluck run --after {first} --once {arguments}")).run();
    assert_eq!(run("--in lost.txt echo ran").exits(1).says("--in lost.txt matches no file").stdout, "");
    assert_eq!(run("'echo ran; cat log'").exits(1).says("log is written with >>").stdout, "");
    run("'echo c >> log'").exits(0);
    Desk::without_node().potluck(["run", "--after", "1", "--once", "true"]).fails("no node is running");
}

#[test]
fn a_run_that_is_refused_leaves_its_joblog_alone() {
    let desk = Desk::at_home();
    desk.folder.write("log", "earlier\n");
    desk.shell("potluck run --after 999 --joblog log --once true").fails("999");
    assert_eq!(desk.folder.read("log"), "earlier\n");
}

#[test]
fn followers_that_are_released_together_each_see_only_their_own_line() {
    let desk = Desk::at_home();
    let gate = gated(&desk, "true");
    let parts = desk.submit(&format!("--after {gate} --array 1-4 'echo part {{}} > {{}}.part'"));
    let last: Vec<String> = (1..=4)
        .map(|line| {
            let middle = desk.submit(&format!("--after {parts} --once 'cat {line}.part > shared.txt'"));
            desk.submit(&format!("--after {middle} --once 'cat shared.txt 1.part'"))
        })
        .collect();
    desk.folder.write("gate", "");
    for (line, job) in (1..).zip(&last) {
        desk.potluck(["wait", job]).ok();
        assert_eq!(desk.potluck(["logs", job]).ok().stdout, format!("part {line}\npart 1\n"));
    }
}

#[test]
fn a_forgotten_job_takes_its_own_outputs_with_it_but_not_those_of_the_jobs_before_it() {
    let mut desk = Desk::at_home();
    let first = desk.submit("--once 'echo first > a.txt'");
    let second = desk.submit(&format!("--after {first} --once 'echo second > b.txt'"));
    let third = desk.submit(&format!("--after {second} --once 'echo third > c.txt'"));
    eventually("the chain to end", || states(&desk) == ["succeeded"; 3]);
    let all = format!("potluck run --after {third} --once 'cat *.txt'");
    assert_eq!(desk.shell(&all).ok().stdout, "first\nsecond\nthird\n");
    desk.potluck(["forget", &second]).ok();
    assert_eq!(desk.shell(&all).ok().stdout, "first\nthird\n");

    let gate = gated(&desk, "true");
    let held = desk.submit(&format!("--after {third},{gate} --once cat a.txt"));
    desk.node.restart();
    assert_eq!(desk.shell(&all).ok().stdout, "first\nthird\n");
    desk.potluck(["forget", &first]).fails(&format!("job {held} is waiting"));
    desk.potluck(["cancel", &held]).ok();
    desk.potluck(["forget", &first]).ok();
    desk.node.restart();
    desk.potluck(["retry", &held]).fails(&format!("job {first}, which has been forgotten"));
}
