//! `--after-each`.

use super::*;

fn a_slow_task_holds_only_its_own_follower(lab: Lab) {
    let first =
        lab.says("potluck submit --no-copies '[ {} = quick ] || sleep 600; echo {} > {}.1' ::: slow quick");
    let second = lab.says(&format!("potluck submit --after-each {first} 'tr a-z A-Z < {{}}.1 > {{}}.2'"));
    let third = lab.says(&format!("potluck submit --after-each {second} 'cat {{}}.1 {{}}.2'"));
    let states = |job: &str| column(&lab.ada.json(["tasks", job]), "state");
    eventually("the quick one to pass all stages", || states(&third) == ["queued", "succeeded"]);
    assert_eq!(lab.says(&format!("potluck logs {third} 2")), "quick\nQUICK");

    lab.shell(&format!("potluck cancel {first}; potluck wait {third}")).run().exits(1);
    assert_eq!(states(&third)[1], "succeeded");
}

#[test]
fn a_slow_task_of_a_plain_job_holds_only_its_own_follower() {
    a_slow_task_holds_only_its_own_follower(Lab::plain());
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_slow_task_in_a_shared_project_holds_only_its_own_follower() {
    a_slow_task_holds_only_its_own_follower(Lab::new());
}

#[test]
fn a_failure_fails_only_its_follower_and_both_can_be_retried_across_a_restart() {
    let mut lab = Lab::plain();
    let first = lab.says("potluck submit '[ {}$POTLUCK_ATTEMPT != b1 ] && echo {} > {}.1' ::: a b c");
    lab.shell(&format!("potluck submit --after-each {first} echo ::: 1 2")).fails("3");
    let second = lab.says(&format!("potluck submit --after-each {first} cat {{}}.1"));
    lab.shell(&format!("potluck wait {second}")).run().exits(1).says("task 2");
    assert_eq!(lab.says(&format!("potluck logs {second}")), "a\nc");
    lab.ada.restart();
    let retry = format!("potluck retry {first}; potluck retry {second}; potluck wait {second}");
    assert_eq!(lab.says(&format!("{retry}; potluck logs {second}")), "a\nb\nc");
}

fn a_follower_runs_where_its_input_was_made(lab: Lab) {
    let _cy = lab.grid.node("cy").cpus(2).contact(&lab.ada).start();
    lab.ada.wait_to_find(&["bob", "cy"]);
    for host in ["bob", "cy"] {
        let make = "'head -c 20M /dev/urandom > {}.bin; cksum < {}.bin'";
        let first = lab.says(&format!("potluck submit --require 'name = {host}' {make} ::: {host}"));
        let sent = || lab.ada.json(["status"])["bytes_sent"].as_u64().unwrap();
        let before = sent();
        let second = lab.says(&format!("potluck submit --after-each {first} 'cksum < {{}}.bin'"));
        let sums = lab.says(&format!("potluck wait {second}; potluck logs {first}; potluck logs {second}"));
        assert!(sums.split_once('\n').is_some_and(|(made, read)| made == read), "{sums}");
        assert_eq!(column(&lab.ada.json(["tasks", &second]), "node"), [host]);
        assert!(sent() - before < 10 << 20, "{} bytes went to {host}", sent() - before);
    }
}

#[test]
fn a_plain_follower_runs_where_its_input_was_made() {
    a_follower_runs_where_its_input_was_made(Lab::plain());
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_shared_follower_runs_where_its_input_was_made() {
    a_follower_runs_where_its_input_was_made(Lab::new());
}
