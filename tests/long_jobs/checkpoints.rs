//! What an interrupted task keeps, and what is never taken for a checkpoint.

use super::*;

/// Each attempt adds its host to a list, which it saves when it is told to. The second one ends by itself.
const SAVER: &str = r#"seen="$(cat state/seen 2>/dev/null) $POTLUCK_NODE"
test -e state/seen && { echo $seen | tee result; exit; }
trap 'sleep 0.2; echo $seen > state/seen; exit 0' TERM
echo ready $POTLUCK_GRACE; sleep 600 & wait"#;

fn submit_saver(lab: &Lab, options: &str) -> String {
    lab.home.script("work/saver", SAVER);
    let job = lab.says(&format!("potluck submit --once --checkpoint state --out result {options} ./saver"));
    lab.await_output(&job, "ready");
    job
}

fn a_paused_host_passes_the_folder_on(lab: Lab) {
    let job = submit_saver(&lab, "");
    let _cy = lab.add_cy();
    lab.bob.potluck(["pause"]).ok();
    lab.shell(&format!("potluck wait {job}")).ok().says("went on from a checkpoint");
    assert_eq!(lab.home.read("work/result"), "bob cy\n");
    let task = lab.first_task(&job);
    assert_eq!((&task["node"], &task["attempts"]), (&json!("cy"), &json!(2)));
    assert_eq!(
        task["history"],
        json!([{ "node": "bob", "reason": "its host stopped, or its owner needed it" }])
    );
}

#[test]
fn a_paused_host_passes_the_folder_on_and_an_exit_with_0_is_no_success() {
    a_paused_host_passes_the_folder_on(Lab::plain());
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_paused_host_passes_the_folder_on_in_a_shared_project() {
    a_paused_host_passes_the_folder_on(Lab::new());
}

#[test]
fn a_host_that_stops_waits_for_the_save_and_the_buyer_keeps_it_across_a_restart() {
    let mut lab = Lab::plain();
    let job = submit_saver(&lab, "");
    lab.bob.stop();
    lab.ada.restart();
    assert_eq!(lab.says(&format!("potluck debug {job} 1 cat state/seen")), "bob");
    lab.bob.start();
    lab.shell(&format!("potluck wait {job}")).ok();
    assert_eq!(lab.home.read("work/result"), "bob bob\n");
}

#[test]
fn a_task_saves_at_its_time_limit_and_a_retry_goes_on() {
    let lab = Lab::plain();
    let job = submit_saver(&lab, "--time 2s");
    lab.shell(&format!("potluck wait {job}")).run().exits(1).says("a retry goes on from its checkpoint");
    assert_eq!(lab.first_task(&job)["history"], json!([]));
    lab.shell(&format!("potluck retry {job}; potluck wait {job}")).ok();
    assert_eq!(lab.home.read("work/result"), "bob bob\n");
    assert_eq!(column(&lab.first_task(&job)["history"], "node"), ["bob"]);
}

#[test]
fn a_copy_outlasts_its_host_and_a_torn_folder_never_replaces_it() {
    let mut lab = Lab::plain();
    lab.home.script(
        "work/tearer",
        "test -e state/a && exec cat state/a state/b
        echo 1 | tee state/a > state/b; echo saved; sleep 4
        exec 3> state/a; echo 2 > state/b; echo torn; sleep 600",
    );
    for is_killed in [true, false] {
        let job = lab.says("potluck submit --once --checkpoint state --checkpoint-every 1s ./tearer");
        lab.await_output(&job, "no copy of the checkpoint could be taken lately: \"a\" was open for writing");
        if is_killed {
            lab.bob.kill();
        } else {
            lab.bob.stop();
        }
        lab.bob.start();
        assert_eq!(lab.says(&format!("potluck wait {job}; potluck logs {job}")), "1\n1");
        let history = column(&lab.first_task(&job)["history"], "reason");
        assert!(is_killed || history[0].contains("SIGTERM ended it while \"a\" was open"), "{history:?}");
    }
}

#[test]
fn the_owner_caps_the_grace() {
    let mut lab = Lab::stopped();
    lab.bob.configure("lend.max_grace = '1s'");
    lab.bob.start();
    lab.ada.start();
    let deaf = "trap '' TERM; exec 3> state/f; echo grace $POTLUCK_GRACE; sleep 600";
    let job = lab.says(&format!(
        "potluck submit --once --checkpoint state --grace 1h '{}'",
        deaf.replace("''", "\"\"")
    ));
    lab.await_output(&job, "grace 1\n");
    lab.bob.potluck(["pause"]).ok();
    eventually("the task to be killed", || {
        lab.first_task(&job)["history"].to_string().contains("with at most 1s to save")
    });
}

#[test]
fn another_hosts_checkpoint_is_opened_at_home_only_in_the_sandbox() {
    let mut lab = Lab::plain();
    let secret = lab.home.write("secret", "mine");
    let peek = format!("cat {} 2>/dev/null || echo hidden", secret.display());
    lab.home.script("work/saver", &SAVER.replace("echo $seen | tee result", &format!("({peek}) > result")));
    let job = lab.says("potluck submit --once --checkpoint state --out result ./saver");
    lab.await_output(&job, "ready");
    assert_eq!(lab.says(&format!("potluck debug {job} 1 sh -c '{peek}'")), "mine");
    lab.bob.stop();
    assert_eq!(lab.says(&format!("potluck debug {job} 1 sh -c '{peek}'")), "hidden");

    lab.ada.configure("resources.cpus = 1");
    lab.ada.restart();
    lab.shell(&format!("potluck wait {job}")).ok();
    assert_eq!(
        (lab.home.read("work/result").as_str(), &lab.first_task(&job)["node"]),
        ("hidden\n", &json!("ada"))
    );
}

#[test]
fn tasks_may_all_use_one_folder_and_one_outside_their_own_is_refused() {
    let lab = Lab::plain();
    lab.shell("potluck run --checkpoint state 'echo {} > state/n; true state' ::: 1 2; potluck run --checkpoint state true ::: 1").ok();
    assert_eq!(lab.files(), "");
    for folder in ["../state", "/tmp/state", "."] {
        lab.shell(&format!("potluck run --once --checkpoint {folder} true"))
            .fails("must name a folder within");
    }
}

#[test]
fn a_task_that_fails_passes_on_only_what_was_seen_whole() {
    let lab = Lab::plain();
    for (work, second) in
        [("echo 1 > state/n; sleep 10", "1"), ("exec 3> state/n; echo 1 >&3; sleep 10", "none")]
    {
        lab.home.script(
            "work/crash",
            &format!("test $POTLUCK_ATTEMPT = 1 && {{ {work}; exit 1; }}; cat state/n || echo none"),
        );
        let output = lab.says("potluck run --once --retries 2 --checkpoint state ./crash");
        assert_eq!(output, second);
    }
    let old = "mkdir state; touch state/n; potluck run --once --checkpoint state ls state";
    lab.shell(old).ok().says("state already holds files, and task 1 starts from them");
}
