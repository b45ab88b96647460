//! Sources, replacement strings and the environment.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::{User, dry_run};
use crate::harness::{Folder, potluck};

#[test]
fn replacement_strings_and_sources_expand_as_documented() {
    let cases: &[(&[&str], &[&str])] = &[
        (&["x {.} {/} {//} {/.} {#}", ":::", "d/a.tar.gz"], &["x d/a.tar a.tar.gz d a.tar 1"]),
        (&["x", ":::", "a", "b", ":::", "1", "2"], &["x a 1", "x a 2", "x b 1", "x b 2"]),
        (&["x {-1} {1/.}", ":::", "d/a.c", "e.c", ":::+", "1", "2"], &["x 1 a", "x 2 e"]),
        (&["--link", "x", ":::", "a", "b", "c", ":::", "1", "2"], &["x a 1", "x b 2", "x c 1"]),
        (&["--array", "08-12:2,20", "x"], &["x 08", "x 10", "x 12", "x 20"]),
        (&["--header", ":", "x {b} {a.}", ":::", "a", "f.c", ":::", "b", "2"], &["x 2 f"]),
        (&["--colsep", ",", "x {2} {1}", ":::", "a b , c"], &["x c 'a b'"]),
        (&["-N2", "x {2} {1}", ":::", "a", "b", "c"], &["x b a", "x  c"]),
        (&["-n0", "x", ":::", "a", "b"], &["x", "x"]),
        (&["-q", "x", "a b;", "{}", ":::", "c"], &["x 'a b;' c"]),
        (&["--once", "find -exec x {} +"], &["find -exec x {} +"]),
        (&["x", "--json", "-k", "--", "--help", ":::", "-a"], &["x --json -k -- --help -a"]),
        (&[":::", "x a; y"], &["x a; y"]),
        (&["x", ":::"], &[]),
    ];
    for (args, commands) in cases {
        assert_eq!(dry_run(args).ok().lines(), *commands, "{args:?}");
    }
}

#[test]
fn lists_from_files_and_stdin_are_cleaned_unless_nul_parts_them() {
    let folder = Folder::new();
    let messy = "\u{feff}a b\r\n\r\nc";
    folder.write("list", messy);
    for command in
        [dry_run(&["x"]).stdin(messy), dry_run(&["x", "::::", "list"]), dry_run(&["-a", "list", "x"])]
    {
        assert_eq!(command.dir(&folder).ok().lines(), ["x 'a b'", "x c"]);
    }
    assert_eq!(
        dry_run(&["x"]).stdin("a\nb \n").ok().says("row 2 of stdin has spaces").lines(),
        ["x a", "x 'b '"]
    );
    assert_eq!(dry_run(&["-0", "x"]).stdin("a\r\n\0\0").ok().stdout, "x 'a\r\n'\nx ''\n");
    let table = "\u{feff}name,n\r\n\"Doe, J\",1\r\n,\r\n";
    assert_eq!(
        dry_run(&["--csv", "--header", ":", "x {n} {name}"]).stdin(table).ok().lines(),
        ["x 1 'Doe, J'"]
    );
}

#[test]
fn linked_lists_of_unequal_length_get_a_warning() {
    let output = dry_run(&["x", ":::", "a", "b", ":::+", "1"]).ok().says("linked lists have 2 and 1 rows");
    assert_eq!(output.lines(), ["x a 1"]);
}

#[test]
fn with_no_source_the_command_runs_once_but_an_empty_pipe_runs_nothing() {
    assert_eq!(potluck(["run", "echo", "hi"]).ok().stdout, "hi\n");
    assert_eq!(potluck(["run", "--once", "echo", "hi"]).stdin("a\nb\n").ok().stdout, "hi\n");
    assert_eq!(potluck(["run", "echo", "hi"]).stdin("").ok().stdout, "");
    assert_eq!(potluck(["run", "-k"]).stdin("echo a | tr a b\necho 'c  d'\n").ok().stdout, "b\nc  d\n");
}

#[test]
fn bad_input_names_its_cause() {
    let cases: &[(&[&str], &str)] = &[
        (&[], "nothing to run"),
        (&["x", "::::", "missing.txt"], "missing.txt: No such file"),
        (&["--in", "missing.txt", "x"], "--in missing.txt matches no file"),
        (&["--out", "../x", "x"], "--out ../x is outside the current folder"),
        (&["--array", "9-1", "x"], "rising range"),
        (&["--array", "1-99999999999", "x"], "over 1000000000 tasks"),
        (&["--memory", "lots", "x"], "not a size"),
        (&["--require", "cpus >=", "x"], "--require"),
        (&["--once", "x", ":::", "a"], "--once takes no arguments"),
        (&["--colsep", ",", "x {2}", ":::", "a,b", "c"], "the row of task 2 has only 1"),
        (&["--header", ":", "x {Name}", ":::", "name", "a"], "{Name} is not a column; the header has: name"),
        (&["--halt", "later", "x"], "now,fail=1"),
        (&["--shard", "1", "x"], "lacks GNU parallel's --shard"),
        (&["--block", "1M", "x"], "--pipe"),
        (&["--pipe", "--block", "much", "x"], "write a size"),
        (&["--pipe", "x", ":::", "a"], "add --tee"),
        (&["-S", "host", "x"], "lacks GNU parallel's -S"),
        (&["--no-such-option", "x"], "--no-such-option"),
    ];
    for (args, cause) in cases {
        potluck(["run"]).args(*args).fails(cause);
    }
    potluck(["run", "x"]).stdin(*b"\xff\xfea\0").fails("UTF-16");
    potluck(["submit", "true"]).fails("no node is running");
}

#[test]
fn awkward_arguments_arrive_intact() {
    let long = "x".repeat(20_000);
    let awkward: [&[u8]; 10] = [
        b"a  b",
        b"it's \"q\"",
        b"$(echo no); `echo no`",
        b"two\nlines",
        b"-n",
        "日本".as_bytes(),
        b"\xff\xfe",
        b"*",
        b"",
        long.as_bytes(),
    ];
    let expected: Vec<u8> = awkward.iter().flat_map(|argument| [b"<", *argument, b">"].concat()).collect();
    for user in User::here_and_there() {
        for command in
            ["env printf '<%s>'", "printf %s \"$(printf '<%s>' '{}')\"", "sh -c 'printf \"<%s>\" {}'"]
        {
            let output =
                user.potluck(["run", "-k", command, ":::"]).args(awkward.map(OsStr::from_bytes)).ok();
            assert!(output.bytes == expected, "{output:?}");
        }
    }
}

#[test]
fn a_task_gets_a_clean_environment_and_what_it_asks_for() {
    for (user, node) in User::here_and_there().into_iter().zip(["ada", "bob"]) {
        let show = "echo $A $B ${SECRET:-unset} $POTLUCK_TASK $POTLUCK_ATTEMPT $POTLUCK_CPUS $POTLUCK_NODE ${POTLUCK_JOB:+job} {}";
        let run =
            user.potluck(["run", "-k", "--cpus", "2", "--env", "A", "--env", "B=b=c", show, ":::", "x", "y"]);
        let output = run.env("A", "a").env("SECRET", "s").ok();
        assert_eq!(
            output.lines(),
            [format!("a b=c unset 1 1 2 {node} job x"), format!("a b=c unset 2 1 2 {node} job y")]
        );
    }
}

#[test]
fn an_exported_function_goes_with_the_job() {
    for user in User::here_and_there() {
        assert_eq!(
            user.shell("twice() { echo $1$1; }; export -f twice; potluck run twice ::: a").ok().stdout,
            "aa\n"
        );
    }
}

#[test]
fn slots_stay_within_the_limit_of_tasks_at_once() {
    for user in User::here_and_there() {
        assert_eq!(user.shell("potluck run -j1 --array 1-4 echo {%}").ok().lines(), ["1"; 4]);
    }
}
