//! Jobs that waiting or retrying cannot help.

use super::User;
use crate::harness::{Output, eventually};

const STRANDED: &str = "must stay on this node, which cannot run them";

/// `retry --fresh` may be advised, since it reads the files again.
#[track_caller]
fn assert_no_retry(output: &Output) {
    let said = format!("{}{}", output.stdout, output.stderr);
    assert!(!said.replace("retry --fresh", "").contains("retry"), "{output:?}");
}

#[test]
fn tasks_that_must_stay_on_a_node_that_is_too_small_are_refused() {
    let mut user = User::borrowing();
    user.folder.write("a", "");
    for line in ["run --local true", "submit --local true", "run cat ::: a \"$PWD/a\""] {
        user.shell(&format!("potluck {line}")).fails(STRANDED).says("it has 0 cpus, and a task needs 1");
    }
    assert_eq!(user.node.json(["jobs"]).as_array().unwrap().len(), 0);
    user.node.stop();
    user.shell("potluck run cat ::: a \"$PWD/a\"").fails(STRANDED);
}

#[test]
fn a_wait_ends_if_the_node_has_become_too_small() {
    let mut user = User::at_home();
    user.shell("potluck submit --local --gpus 1 true").fails("it has 0 gpus, and a task needs 1");
    let job = user.submit("--local --cpus 2 sleep 600");
    user.node.configure("resources.cpus = 1");
    user.node.restart();
    user.potluck(["wait", &job]).fails(STRANDED).says("it has 1 cpus, and a task needs 2");
}

#[test]
fn retry_is_not_advised_for_an_input_that_is_missing_or_has_changed() {
    let user = User::at_home();
    assert_no_retry(&user.shell("LC_ALL=C potluck run cat ::: absent").run().exits(1).says("submit it anew"));
    user.shell("LC_ALL=C potluck run cat ::: \"$PWD/absent\"").run().exits(1).says("potluck retry");

    user.folder.script("work", "echo broken >&2; exit 3");
    let job = user.submit("./work");
    user.potluck(["wait", &job]).run().exits(1).says("potluck retry");
    let why = user.potluck(["why", &job]).ok().stdout;
    assert!(
        why.contains("task 1 failed on ada with exit status 3: broken") && why.contains("retry"),
        "{why}"
    );
    user.folder.script("work", "echo mended >&2; exit 0");
    assert_no_retry(&user.potluck(["wait", &job]).run().exits(1).says("work has changed"));
    assert_no_retry(&user.potluck(["why", &job]).ok());
}

#[test]
fn retry_is_not_advised_for_a_job_that_would_fail_the_same_way() {
    let user = User::borrowing();
    assert_no_retry(&user.shell("potluck run --budget 0 true").run().exits(1).says("higher --budget"));
    let first = user.submit("true");
    let follower = format!("potluck run --after {first} --in absent true");
    assert_no_retry(&user.shell(&follower).run().exits(1).says("--in absent matches no file"));

    let held = user.submit("--require absent true");
    let follower = user.submit(&format!("--after {held} true"));
    user.potluck(["cancel", &held]).ok();
    eventually("the earlier job to be forgotten", || user.potluck(["forget", &held]).run().code == Some(0));
    assert_no_retry(&user.potluck(["retry", &follower]).fails("submit both anew"));
}
