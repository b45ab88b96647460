//! How a command starts, what it inherits, and what is kept of what it prints.

use potluck_proto::{Content, Ending, HomeContext, limits};
use potluck_resources::launcher::Launch;

use super::bench::{Bench, direct, shell, with};

#[test]
fn arguments_reach_the_program_as_they_were() {
    let output = Bench::new().output(direct(&["printf", "[%s]", "a b", "$(date)", "", "x\ny", "*"]));
    assert_eq!(output, "[a b][$(date)][][x\ny][*]");
}

#[test]
fn statuses_and_signals_are_told_apart() {
    let mut bench = Bench::new();
    assert_eq!(bench.run(shell("exit 139")).ending, Ending::Exited(139));
    assert_eq!(bench.run(shell("kill -USR1 $$")).ending, Ending::Signalled(10));
    assert_eq!(bench.run(shell("kill 0")).ending, Ending::Signalled(15));
}

#[test]
fn a_task_inherits_no_variable_descriptor_or_signal_setting() {
    let mut bench = Bench::new();
    let launch = Launch { env: vec![("POTLUCK_TASK".into(), "7".into())], ..direct(&["env"]) };
    let env = bench.output(with(launch, |task| task.env.push(("ASKED".into(), "a=b".into()))));
    let mut names: Vec<_> = env.lines().map(|line| line.split_once('=').unwrap().0).collect();
    names.retain(|name| !potluck_proto::THREAD_VARIABLES.contains(name));
    assert_eq!(names, ["ASKED", "HOME", "LANG", "LOGNAME", "PATH", "POTLUCK_TASK", "TMPDIR", "USER"]);
    assert_eq!(bench.output(shell("env | grep -E 'BASH|POTLUCK'; cat")), "");
    // The fourth is the folder that `ls` is reading.
    assert_eq!(bench.output(direct(&["ls", "/proc/self/fd"])), "0\n1\n2\n3\n");
    let masks = bench.output(direct(&["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]));
    assert_eq!(masks, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

#[test]
fn at_home_the_callers_path_finds_the_program() {
    let mut bench = Bench::new();
    std::fs::create_dir(bench.path("bin")).unwrap();
    std::os::unix::fs::symlink("/usr/bin/printenv", bench.path("bin/mine")).unwrap();
    let path = bench.path("bin").to_str().unwrap().into();
    let env = vec![("PATH".into(), path), ("HOME".into(), "/home/ada".into())];
    let launch = Launch { home: Some(HomeContext { env, outside: Vec::new() }), ..direct(&["mine", "HOME"]) };
    assert_eq!(bench.output(launch), "/home/ada\n");
}

#[test]
fn a_missing_program_is_status_127_and_says_so() {
    let mut bench = Bench::new();
    for launch in [direct(&["no-such-tool", "x"]), shell("no-such-tool x")] {
        let outcome = bench.run(launch);
        assert_eq!(outcome.ending, Ending::Exited(127));
        assert_eq!(bench.text(&outcome.stderr), "no-such-tool: command not found\n");
        assert_eq!(outcome.missing_program.as_deref(), Some("no-such-tool"));
    }
}

#[test]
fn a_program_missing_anywhere_in_a_script_is_noted() {
    let mut bench = Bench::new();
    for (script, missing) in [
        ("no-such-tool 2>/dev/null | cat", Some("no-such-tool")),
        ("x=$(no-such-tool 2>&1); true", Some("no-such-tool")),
        ("echo | /opt/no/such/tool 2>/dev/null | cat", Some("/opt/no/such/tool")),
        ("echo /a/b | sed 's|/a/b|/c|' # command not found", None),
        ("cp /bin/true made; ./made | cat", None),
        ("command -v no-such-tool || true", None),
    ] {
        let outcome = bench.run(shell(script));
        assert!(outcome.succeeded() && outcome.files.len() <= 1, "{script}: {outcome:?}");
        assert_eq!(outcome.missing_program.as_deref(), missing, "{script}");
    }
}

#[test]
fn scripts_run_with_or_without_a_first_line_if_they_have_the_run_bit() {
    let mut bench = Bench::new();
    let mut run = |content: &str, executable| {
        let input = bench.input("tool", content.as_bytes(), executable);
        let outcome = bench.run(with(direct(&["./tool", "a b"]), |task| task.inputs.push(input)));
        (outcome.ending, bench.text(&outcome.stdout) + &bench.text(&outcome.stderr))
    };
    assert_eq!(run("#!/bin/sh\necho $0 \"$1\"", true), (Ending::Exited(0), "./tool a b\n".into()));
    assert_eq!(run("[[ $1 ]] && echo $0 \"$1\"", true), (Ending::Exited(0), "./tool a b\n".into()));
    let (ending, said) = run("#!/bin/sh\n", false);
    assert!(ending == Ending::Exited(126) && said.starts_with("./tool: Permission denied"), "{said}");
    let (ending, said) = run("#!/bin/sh\r\n", true);
    assert!(ending == Ending::Exited(127) && said.contains("line endings"), "{said}");
}

#[test]
fn a_script_may_be_longer_than_an_argument() {
    let mut bench = Bench::new();
    for length in [limits::EXEC_ARGUMENT_BYTES - 1, limits::EXEC_ARGUMENT_BYTES, 1 << 20] {
        let word = "x".repeat(length - "echo  | wc -c".len());
        assert_eq!(bench.output(shell(&format!("echo {word} | wc -c"))), format!("{}\n", word.len() + 1));
    }
}

#[test]
fn output_is_exact_on_both_sides_of_the_inline_limit() {
    let mut bench = Bench::new();
    for size in [0, limits::INLINE_BYTES, limits::INLINE_BYTES + 1, 3 << 20] {
        let bytes: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
        let input = bench.input("bytes", &bytes, false);
        let outcome = bench.run(with(shell("tee /dev/stderr <bytes"), |task| task.inputs.push(input)));
        for content in [&outcome.stdout, &outcome.stderr] {
            assert_eq!(matches!(content, Content::Inline(_)), size <= limits::INLINE_BYTES);
            assert!(bench.bytes(content) == bytes, "{size} bytes");
        }
    }
}
