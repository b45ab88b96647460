//! What `run` prints and logs, and its exit status.

use super::User;
use crate::harness::{Command, column, eventually, potluck};

#[test]
fn output_is_whole_and_exact_at_any_size() {
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for (user, node) in User::here_and_there().into_iter().zip(["ada", "bob"]) {
        user.folder.write("big", &bytes);
        user.folder.write("small", b"\0\xff");
        let output = user.shell("potluck run -k 'cat {}; printf {} >&2' ::: big small big").ok();
        assert!(output.bytes == [&bytes[..], b"\0\xff", &bytes].concat());
        assert!(
            output.stderr.starts_with("bigsmallbig\npotluck: 3 tasks succeeded in "),
            "{}",
            output.stderr
        );
        assert!(output.stderr.ends_with(&format!(": {node} ran 3\n")), "{}", output.stderr);
    }
}

#[test]
fn keep_order_holds_output_back_for_a_slow_task() {
    let user = User::without_node();
    let first_is_last = "if [ {} = 1 ]; then until [ -e $GATE ]; do sleep 0.01; done; fi; echo {}; [ {} != 30 ] || touch $GATE";
    let run = user.potluck(["run", "-k", "--array", "1-30", "--env", "GATE", first_is_last]);
    assert_eq!(run.env("GATE", user.folder.join("gate")).ok().stdout, user.shell("seq 30").ok().stdout);
}

#[test]
fn the_exit_status_counts_failures() {
    potluck(["run", "exit", ":::", "0", "7", "9"]).run().exits(2).says("1 of 3 tasks succeeded, 2 failed");
    potluck(["run", "--array", "1-120", "false"]).run().exits(101);
}

#[test]
fn a_failure_says_why() {
    for user in User::here_and_there() {
        user.shell("potluck run no-such-program-here")
            .run()
            .exits(1)
            .says("no-such-program-here")
            .says("not found");
        user.shell("potluck run --time 0.2 sleep 60").run().exits(1).says("--time");
        user.shell("potluck run 'kill -SEGV $$'").run().exits(1).says("SIGSEGV");
        let output = user.shell("potluck run 'seq 9 >&2; exit {}' ::: 0 3").run().exits(1);
        output.says("with exit status 3\n  $ seq 9 >&2; exit 3\n  | 7\n  | 8\n  | 9\n");
    }
}

#[test]
fn retries_count_attempts_in_all() {
    for user in User::here_and_there() {
        let run = |retries| user.potluck(["run", "--retries", retries, "[ $POTLUCK_ATTEMPT = 3 ]"]).run();
        run("2").exits(1);
        run("3").exits(0);
    }
}

#[test]
fn json_holds_the_job_and_each_tasks_output() {
    let report = potluck(["run", "--json", "-k", "echo {} | grep a", ":::", "a", "b"]).run().exits(1).json();
    assert_eq!((&report["state"], &report["tasks"]["failed"]), (&"failed".into(), &1.into()));
    assert_eq!(column(&report["results"], "stdout"), ["a\n", ""]);
}

#[test]
fn tags_begin_every_line() {
    let output = potluck(["run", "--tag", "echo 1; echo 2; echo 3 >&2; : {}", ":::", "a", ":::", "b"]).ok();
    assert_eq!(output.says("a b\t3\n").stdout, "a b\t1\na b\t2\n");
}

#[test]
fn only_a_terminal_gets_a_progress_bar() {
    let line = "\"$POTLUCK\" run -j1 sleep ::: 0.1 1";
    let on_terminal = Command::new("script").args(["-qec", &format!("stty cols 100; {line}"), "/dev/null"]);
    assert!(on_terminal.env("TERM", "xterm").ok().stdout.contains("1/2, "));
    assert_eq!(Command::bash(line).ok().stderr.lines().count(), 1);
}

#[test]
fn halt_starts_no_more_tasks_and_gives_the_failed_tasks_status() {
    for user in User::here_and_there() {
        user.shell("potluck run -j1 --halt now,fail=1 'echo > {#}; exit {}' ::: 0 0 3 0").run().exits(3);
        assert_eq!(user.folder.list(), ["1", "2"]);
        user.shell("potluck run --halt now,success=1 sleep ::: 600 0 600").ok().says("2 cancelled");
    }
}

#[test]
fn halting_soon_lets_running_tasks_finish() {
    let user = User::without_node();
    let task = "[ {} != 3 ] || exit 3; until [ -e $GATE ]; do sleep 0.01; done; echo {}";
    let run = user.potluck([
        "run",
        "--halt",
        "soon,fail=1",
        "--joblog",
        "log",
        "--env",
        "GATE",
        task,
        ":::",
        "a",
        "3",
        "b",
    ]);
    let run = run.env("GATE", user.folder.join("gate")).spawn();
    eventually("the failure", || user.shell("grep -q ^2 log").run().code == Some(0));
    user.folder.write("gate", "");
    assert_eq!(run.wait().exits(3).stdout, "a\n");
}

#[test]
fn a_joblog_lets_a_job_resume() {
    let user = User::without_node();
    let run = |options: &str, arguments: &str| {
        user.shell(&format!("potluck run -k --joblog log {options} 'echo {{#}}; exit {{}}' ::: {arguments}"))
            .run()
    };
    run("", "0 5").exits(1);
    let logged = user.shell("cut -f 1,2,7- log | sort -n").ok();
    assert_eq!(
        logged.lines(),
        [
            "Seq\tHost\tExitval\tSignal\tCommand",
            "1\tada\t0\t0\techo 1; exit 0",
            "2\tada\t5\t0\techo 2; exit 5"
        ]
    );
    assert_eq!(run("--resume", "0 5 0").exits(0).stdout, "3\n");
    assert_eq!(run("--resume", "0 5 0").exits(0).stdout, "");
    assert_eq!(run("--resume-failed", "0 5 0 0").exits(1).stdout, "2\n4\n");
    assert_eq!(run("--resume", "1 5 0 0 0").exits(255).says("is from another command").stdout, "");
}

#[test]
fn results_are_saved_by_argument() {
    let user = User::without_node();
    user.shell("potluck run --results saved echo ::: a/b ::: ..").ok();
    user.shell("potluck run --results 'saved/{}.txt' echo ::: c").ok();
    assert_eq!(
        ["saved/1/a\\_b/2/\\../stdout", "saved/c.txt"].map(|path| user.folder.read(path)),
        ["a/b ..\n", "c\n"]
    );
}
