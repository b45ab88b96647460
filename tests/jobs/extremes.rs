//! Input at and past the limits, and files with awkward names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use potluck_proto::limits;

use super::User;
use crate::harness::*;

/// A path of about 3,800 bytes.
fn deep_folder() -> String {
    vec!["d".repeat(250); 15].join("/")
}

#[test]
fn files_with_awkward_names_go_and_come_back() {
    let names: [&[u8]; 8] = [
        b"a  b",
        b"it's \"q\"",
        b"$(echo no); `x`",
        b"two\nlines",
        b"-n",
        "日本".as_bytes(),
        b"\xff\xfe",
        b"[a]*",
    ];
    for user in User::here_and_there() {
        for name in names {
            user.folder.write(OsStr::from_bytes(name), name);
        }
        user.potluck(["run", "cat ./{} > {}.out", ":::"]).args(names.map(OsStr::from_bytes)).ok();
        for name in names {
            let copy = user.folder.join(OsStr::from_bytes(&[name, b".out"].concat()));
            assert_eq!(std::fs::read(copy).unwrap(), name);
        }
        assert_eq!(user.folder.list().len(), 2 * names.len());
    }
}

#[test]
fn an_argument_too_long_for_linux_or_for_a_message_fails_only_its_own_task() {
    let lines =
        ["a".into(), "b".repeat(limits::EXEC_ARGUMENT_BYTES), "c".repeat(limits::MESSAGE_BYTES), "d".into()];
    let user = User::borrowing();
    let run = user.potluck(["run", "-k", "/bin/echo"]).stdin(lines.join("\n")).run().exits(2);
    assert_eq!(run.lines(), ["a", "d"]);
    let tasks = user.node.json(["tasks", "1"]);
    let reasons = column(&tasks, "reason");
    assert!(
        reasons[1].contains("128 KiB") && reasons[2].contains("over the limit of 15.0 MiB"),
        "{reasons:?}"
    );
    assert_eq!(tasks[2]["signal"], Value::Null);
}

#[test]
fn more_file_names_than_a_message_holds_fail_the_task_with_a_reason() {
    let user = User::borrowing();
    let make = format!("mkdir -p {0} && cd {0} && for n in {{1..4400}}; do : >$n; done", deep_folder());
    user.folder.script("make", &make);
    user.potluck(["run", "--once", "./make"])
        .run()
        .exits(1)
        .says("the names of the task's files come to over 8 MiB");
    user.shell(&format!("mkdir in && cd in && {make}")).ok();
    user.potluck(["run", "--once", "ls in"]).run().exits(1).says("pack many files in an archive");
}

#[test]
fn endless_and_absurd_input_is_refused_under_a_cap_on_memory() {
    let user = User::without_node();
    let capped = |line: &str| user.shell(&format!("ulimit -v 2000000; {line}"));
    capped("potluck run echo :::: /dev/zero").fails("it is over 512 MiB");
    capped("potluck run echo ::: {1..1001} ::: {1..1000} ::: {1..1000}").fails("over 1000000000 tasks");
    capped("potluck run --array 1-18446744073709551615 echo").fails("1000000000");
    capped(&format!("potluck run --once '{}'", "$(".repeat(50_000))).fails("nests over 32 levels");
    capped(&format!("potluck find '{}'", "(".repeat(4000))).fails("32");
    capped("mkdir h; ln -s /dev/zero h/config.toml; potluck --home h node").fails("over the limit");
}

#[test]
#[ignore = "needs 3 GiB of disk"]
fn many_long_arguments_and_a_flood_of_output_arrive_whole() {
    // An unoptimised build would take minutes over the full sizes.
    let (arguments, bytes) = if cfg!(debug_assertions) { (1000, "100M") } else { (10_000, "1G") };
    let user = User::borrowing();
    let same = |source: &str, run: &str| {
        let line = format!("cmp <({source}) <({run})");
        user.shell(&line).timeout(10 * PATIENCE).ok().says("succeeded in");
    };
    let list = format!("seq -f \"%.0f $(printf %20000s x)\" {arguments}");
    same(&list, &format!("{list} | potluck run -k /bin/echo"));
    let flood = format!("yes $(seq 9999) | head -c {bytes}");
    same(&flood, &format!("potluck run --once '{flood}'"));
}

/// Launchers are given such tasks ahead, and go on to them without a word from their node.
#[test]
fn very_short_tasks_each_keep_their_own_output_and_files_among_slow_and_large_ones() {
    let script =
        "case {} in *50) sleep 0.1;; *00) seq {}0 > {}.txt;; esac; echo {} $POTLUCK_TASK $POTLUCK_ATTEMPT";
    for user in User::here_and_there() {
        let printed = user.potluck(["run", "-k", "--array", "1-1500", script]).ok();
        assert_eq!(printed.lines(), Vec::from_iter((1..=1500).map(|task| format!("{task} {task} 1"))));
        assert_eq!(user.folder.list().len(), 15);
        for task in (100..=1500).step_by(100) {
            assert_eq!(user.folder.read(format!("{task}.txt")).lines().count(), 10 * task);
        }
    }
}
