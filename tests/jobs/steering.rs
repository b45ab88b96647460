//! Submitting, inspecting, interrupting and retrying jobs.

use super::User;
use crate::harness::{Signal, column, eventually, json, potluck};

fn wait_until_running(user: &User) {
    eventually("a task to run", || user.node.json(["jobs"])[0]["tasks"]["running"].as_u64() > Some(0));
}

#[test]
fn a_submitted_job_can_be_inspected() {
    let user = User::borrowing();
    let job = user.submit("--name trial 'echo out {}; echo err {} >&2; exit {}' ::: 0 4");
    user.potluck(["wait", &job]).run().exits(1).says(&format!("potluck retry {job}"));

    let row = &user.node.json(["jobs"])[0];
    assert_eq!([&row["id"], &row["name"], &row["state"]], [&job[..], "trial", "failed"]);
    assert_eq!(
        row["tasks"],
        json!({"total": 2, "queued": 0, "running": 0, "succeeded": 1, "failed": 1, "cancelled": 0})
    );
    let tasks = user.node.json(["tasks", &job]);
    assert_eq!(
        (column(&tasks, "state"), column(&tasks, "node")),
        (vec!["succeeded".into(), "failed".into()], vec!["bob".into(); 2])
    );
    assert_eq!([&tasks[1]["task"], &tasks[1]["attempts"], &tasks[1]["exit_code"]], [2, 1, 4]);
    assert!(tasks[1]["ended"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    assert!(user.potluck(["tasks", &job]).ok().lines()[2].starts_with("2         failed     bob"));
    assert!(user.potluck(["jobs"]).ok().lines()[1].contains("trial"));

    let logs = user.potluck(["logs", &job]).ok();
    assert_eq!((&logs.stdout[..], &logs.stderr[..]), ("out 0\nout 4\n", "err 0\nerr 4\n"));
    assert_eq!(user.potluck(["logs", &job, "1"]).ok().stdout, "out 0\n");
    assert_eq!(
        user.shell(&format!("potluck logs --follow {job} | sort")).ok().stdout,
        "1\tout 0\n2\tout 4\n"
    );
    user.potluck(["logs", &job, "3"]).fails("has no task 3");

    user.potluck(["forget", &job]).ok();
    assert_eq!(user.node.json(["jobs"]), json!([]));
    for command in ["wait", "logs", "fetch", "tasks", "cancel", "retry", "forget", "why"] {
        user.potluck([command, &job]).fails(&format!("job {job}"));
    }
}

#[test]
fn retry_runs_only_the_failed_tasks_again() {
    let user = User::at_home();
    let job =
        user.submit(&format!("'test -e {}/{{}} && echo ok > {{}}.out' ::: . gate", user.folder.display()));
    user.potluck(["wait", &job]).run().exits(1);
    user.folder.write("gate", "");
    user.potluck(["retry", &job]).ok().says("queued 1 task again");
    user.potluck(["wait", &job]).ok();
    assert_eq!(user.folder.read("gate.out"), "ok\n");
    assert_eq!(user.node.json(["tasks", &job])[0]["attempts"], 1);
}

#[test]
fn retry_reaches_a_job_that_is_still_running_and_outlasts_a_kill() {
    let mut user = User::at_home();
    let task =
        "if [ {} = 1 ]; then test -e $GATES/mended; else until [ -e $GATES/end ]; do sleep 0.05; done; fi";
    let job = user.submit(&format!("--env GATES=$PWD --array 1-2 '{task}'"));
    let first = |user: &User| user.node.json(["tasks", &job])[0].clone();
    eventually("the first task to fail", || first(&user)["state"] == "failed");
    user.folder.write("mended", "");
    user.potluck(["retry", &job]).ok().says("queued 1 task again");
    user.node.restart();
    eventually("it to succeed", || first(&user)["state"] == "succeeded");
    user.potluck(["retry", &job]).ok().says("no failed task");
    user.folder.write("end", "");
    user.potluck(["wait", &job]).ok().says("2 tasks succeeded in");
    assert_eq!(first(&user)["attempts"], 2);
}

#[test]
fn a_job_that_cannot_run_says_why_and_can_be_cancelled() {
    let user = User::borrowing();
    let job = user.submit("--require 'memory > 900TiB' true ::: a b");
    eventually("`why` to name the requirement", || {
        user.potluck(["why", &job]).ok().stdout.contains("memory")
    });
    user.potluck(["forget", &job]).run().exits(255);
    user.potluck(["cancel", "999", &job]).fails("999");
    user.potluck(["wait", &job]).run().exits(2).says("2 cancelled");
}

#[test]
fn a_cancelled_job_still_shows_which_of_its_tasks_ran_and_where() {
    let user = User::borrowing();
    let job = user.submit("-j 1 sleep ::: 600 600");
    wait_until_running(&user);
    user.potluck(["cancel", &job]).ok();
    let tasks = user.node.json(["tasks", &job]);
    let shown = |task: usize| json!([tasks[task]["state"], tasks[task]["attempts"], tasks[task]["node"]]);
    assert_eq!([shown(0), shown(1)], [json!(["cancelled", 1, "bob"]), json!(["cancelled", 0, null])]);
    user.potluck(["logs", &job, "1"]).ok().says("has no result;");
    user.potluck(["retry", &job]).ok();
    wait_until_running(&user);
    assert_eq!(user.node.json(["tasks", &job])[0]["attempts"], 2);
}

#[test]
fn each_ranks_history_says_what_became_of_it_in_each_run_that_did_not_count() {
    let user = User::borrowing();
    let script = "case $POTLUCK_ATTEMPT.$RANK in *.0) ;; 1.2) sleep 1; exit 5;; *) sleep 600;; esac";
    let job = user.submit(&format!("--ranks 3 --retries 2 '{script}'"));
    let of_each = |field: &str| {
        let tasks = user.node.json(["tasks", &job]);
        Vec::from_iter(tasks.as_array().unwrap().iter().map(|task| task[field].clone()))
    };
    eventually("the second run", || of_each("attempts") == [2; 3] && of_each("state") == ["running"; 3]);
    user.potluck(["cancel", &job]).ok();
    assert_eq!(of_each("attempts"), [2; 3]);
    let histories = Vec::from_iter(of_each("history").iter().map(|history| column(history, "reason")));
    let cancelled = "it was stopped when its job was cancelled";
    assert_eq!(histories[1], ["it was stopped with the other ranks", cancelled]);
    assert_eq!(histories[2], ["it exited with status 5", cancelled]);
    assert_eq!(histories[0].len(), 2);
}

#[test]
fn with_no_node_and_no_grid_a_job_that_cannot_run_is_refused() {
    User::without_node().shell("potluck run --cpus 3 true").fails("it has 2 cpus, and a task needs 3");
}

#[test]
fn ctrl_c_cancels_a_run_but_only_ends_a_wait() {
    let user = User::borrowing();
    let mut run = user.potluck(["run", "sleep", ":::", "600", "600", "600"]).spawn();
    wait_until_running(&user);
    let job = column(&user.node.json(["jobs"]), "id").remove(0);
    run.signal(Signal::INT);
    run.wait().exits(130);
    assert_eq!(user.node.json(["jobs"])[0]["state"], "cancelled");
    user.potluck(["forget", &job]).ok();

    let job = user.submit("'sleep {}; echo > {}' ::: 0 600");
    let mut wait = user.potluck(["wait", &job]).spawn();
    eventually("the first file", || user.folder.join("0").exists());
    wait.signal(Signal::INT);
    wait.wait().exits(130);
    wait_until_running(&user);
}

#[test]
fn ctrl_c_without_a_node_keeps_what_was_finished() {
    let user = User::without_node();
    let mut run = user.potluck(["run", "sleep {}; echo > {}; echo done", ":::", "0", "600"]).spawn();
    eventually("the first task", || run.stdout() == "done\n");
    run.signal(Signal::INT);
    run.wait().exits(130);
    assert_eq!(user.folder.list(), ["0"]);
}

#[test]
fn a_closed_pipe_cancels_the_job_quietly() {
    let user = User::at_home();
    let output = user.shell("potluck run -k --array 1-10000000 echo | head -1").ok();
    assert_eq!((&output.stdout[..], &output.stderr[..]), ("1\n", ""));
    assert_eq!(user.node.json(["jobs"])[0]["state"], "cancelled");
}

#[test]
fn run_goes_on_across_a_restart_of_the_node() {
    let mut user = User::at_home();
    let gate = user.folder.join("gate");
    let task = format!(
        "[ {{}} -lt 4 ] || until [ -e {} ]; do sleep 0.01; done; echo {{}}; echo {{}} >> log",
        gate.display()
    );
    let run = user.potluck(["run", "-k", "--array", "1-6", &task]).spawn();
    eventually("the first tasks", || run.stdout() == "1\n2\n3\n");
    user.node.kill();
    eventually("the run to notice", || run.stderr().contains("the node has stopped"));
    user.folder.write("gate", "");
    user.node.start();
    let output = run.wait().exits(0);
    assert_eq!(output.stdout, "1\n2\n3\n4\n5\n6\n");
    assert_eq!(user.shell("sort log").ok().stdout, output.stdout);
}

#[test]
fn several_runs_without_a_node_do_not_disturb_each_other() {
    let user = User::without_node();
    let runs = ["a", "b", "c"]
        .map(|word| (word, user.potluck(["run", "-k", "echo", word, ":::", "1", "2"]).spawn()));
    for (word, run) in runs {
        assert_eq!(run.wait().exits(0).stdout, format!("{word} 1\n{word} 2\n"));
    }
}

#[test]
fn every_job_command_shows_an_example() {
    for command in
        ["run", "submit", "wait", "logs", "fetch", "jobs", "tasks", "cancel", "retry", "forget", "why"]
    {
        let help = potluck([command, "--help"]).ok().stdout;
        assert!(help.split("Example").nth(1).is_some_and(|example| example.contains(command)), "{help}");
    }
}

#[test]
fn alone_it_runs_as_many_at_once_as_asked_whatever_the_cpus() {
    let (meeting, count) =
        (crate::harness::Folder::new(), std::thread::available_parallelism().unwrap().get() + 3);
    let all_meet =
        format!("touch $MEETING/{{}}; until [ $(ls $MEETING | wc -l) = {count} ]; do sleep 0.1; done");
    let place = format!("MEETING={}", meeting.display());
    potluck(["run", "-j", &count.to_string(), "--env", &place, "--array", &format!("1-{count}"), &all_meet])
        .ok();
}

#[test]
fn a_mistyped_name_in_a_requirement_gets_a_suggestion_and_the_job_waits() {
    let user = User::at_home();
    let job = ["--require", "memroy > 1G", "--once", "true"];
    user.potluck(["submit"]).args(job).ok().says("did you mean");
    let mut run = user.potluck(["run"]).args(job).spawn();
    eventually("the suggestion", || run.stderr().contains("did you mean"));
    assert!(run.is_running());
}
