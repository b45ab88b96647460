//! Which of the caller's variables go with a job.

use super::{User, dry_run};
use crate::harness::{Folder, potluck};

#[test]
fn a_variable_that_the_command_names_goes_with_it_and_no_other() {
    let line = "echo $OUT/{} ${A} ${B:-no} $((N + 1)) $(sh -c 'echo $C') $(printenv | grep -c ^OTHER)";
    for user in User::here_and_there() {
        let output = user
            .shell("export OUT=res A=a B=b C=c N=1 OTHER=x; potluck run \"$LINE\" ::: a")
            .env("LINE", line)
            .ok();
        assert_eq!(output.says("your $A, $B, $C, $N and $OUT go with the job").stdout, "res/a a b 2 c 0\n");
    }
}

#[test]
fn lines_and_functions_name_variables_too() {
    let user = User::without_node();
    let script =
        "export A=a B=b; f() { echo $B$1; }; export -f f; printf '%s\\n' 'echo $A' 'f 1' | potluck run -k";
    assert_eq!(user.shell(script).ok().stdout, "a\nb1\n");
    assert_eq!(user.shell("A=a potluck run sh -c ::: 'echo $A'").ok().stdout, "a\n");
}

#[test]
fn the_files_that_such_a_variable_names_travel_both_ways() {
    let user = User::borrowing();
    for (path, text) in [("a.txt", "a\n"), ("b.txt", "b\n"), ("my res/1.out", "old\n")] {
        user.folder.write(path, text);
    }
    user.shell("IN='a.txt b*' OUT='my res' potluck run 'cat $IN > \"${OUT:-x}/{}.out\"' ::: 1").ok();
    assert_eq!(user.folder.read("my res/1.out"), "a\nb\n");

    let plan =
        |line: &str| dry_run(&[line]).dir(&user.folder).env("IN", "a.txt").env("FAR", &*user.folder).ok();
    plan("cat $IN").says("your $IN goes with the job").says("1 file would travel");
    plan("cat $FAR/a.txt").says("the job stays on this node");
    assert!(!plan("IN=c; cat $IN").says("no file would travel").stderr.contains("$IN"));
}

#[test]
fn a_secret_stays_unset_unless_it_is_asked_for() {
    let run = |options: &[&str]| {
        let run = potluck(["run"]).args(options).args(["echo ${API_TOKEN-unset} ${DB-unset}"]);
        run.env("API_TOKEN", "hunter2").env("DB", "postgres://ada:hunter2@db/x").ok()
    };
    let output = run(&[]).says("add --env API_TOKEN --env DB");
    assert!(output.stdout == "unset unset\n" && !output.stderr.contains("hunter2"), "{output:?}");
    let output = run(&["--env", "API_TOKEN,DB"]);
    assert!(output.stdout == "hunter2 postgres://ada:hunter2@db/x\n" && !output.stderr.contains("secret"));
}

#[test]
fn what_potluck_sets_never_travels_and_the_locale_and_time_zone_do() {
    let (user, mine) = (User::borrowing(), Folder::new());
    let run =
        user.potluck(["run", "echo $HOME $TMPDIR $POTLUCK_HOME $PWD $POTLUCK_TASK; date -d @0 +%H; env"]);
    let run = run.env("HOME", &*mine).env("TMPDIR", &*mine).env("POTLUCK_TASK", "9");
    let output = run.env("TZ", "XYZ-9").env("LC_COLLATE", "POSIX").ok();
    assert!(!output.stdout.contains(mine.to_str().unwrap()) && !output.stderr.contains("your"), "{output:?}");
    let lines = output.lines();
    assert!(
        lines[0].ends_with(" 1") && lines[1] == "09" && lines.contains(&"LC_COLLATE=POSIX"),
        "{output:?}"
    );

    let run = user.potluck(["run", "-j1", "printf é | wc -m; echo $LANG #", ":::", "1", "2"]);
    let output =
        run.env("LC_ALL", "").env("LC_CTYPE", "").env("LANG", "xx_XX.UTF-8").env("TZ", "No/Where").ok();
    let output = output.says("bob lacks the locale xx_XX.UTF-8").says("bob lacks the time zone No/Where");
    assert_eq!(output.stdout, "1\nxx_XX.UTF-8\n".repeat(2));
}

#[test]
fn gnu_parallels_own_variables_work_or_get_a_notice() {
    let (user, home) = (User::without_node(), Folder::new());
    let shell = |line: &str| user.shell(line).env("PARALLEL_HOME", home.join("parallel"));
    shell("potluck run --env _ true").fails("--record-env");
    let all = "export OLD=1; potluck run --record-env; NEW=2 MY_KEY=3 potluck run --env _ env";
    let output = shell(all).ok().says("add --env MY_KEY");
    let has = |variable| output.lines().contains(&variable);
    assert_eq!(["OLD=1", "NEW=2", "MY_KEY=3"].map(has), [false, true, false]);

    user.folder.script("show", "echo $PARALLEL_SEQ");
    let resumed = "export PARALLEL_SEQ=7; potluck run --joblog log ./show ::: a; \
        potluck run -k --joblog log --resume ./show ::: a b c";
    assert_eq!(shell(resumed).ok().stdout, "1\n2\n3\n");
    dry_run(&["x"]).env("PARALLEL", "-j4").ok().says("does not read $PARALLEL");
}
