//! A program that is missing deep in a task is noted, and one that is only asked after is not.

use potluck_resources::launcher::Launch;

use super::bench::{Bench, direct, guest, with};
use super::hosts::on_each_host;

fn with_script(bench: &Bench, launch: Launch, shell: &str, body: &str) -> Launch {
    let input = bench.input("job", format!("#!/bin/{shell}\n{body}\n").as_bytes(), true);
    with(launch, |task| task.inputs.push(input))
}

#[test]
fn a_missing_program_is_noted_however_deep_it_is_called() {
    let mut bench = Bench::new();
    for (shell, body) in [
        ("bash", "no-tool a | sort"),
        ("bash -eu", "no-tool a 2>/dev/null | sort"),
        ("sh", "bash -c 'x=$(no-tool 2>&1)'; true"),
        ("sh", "no-tool a | sort"),
        ("sh", "no-tool a 2>&1 | sort"),
        ("sh", "exec 2>log; no-tool a | sort"),
        ("sh", "seq 100000 >&2; no-tool a; seq 100000 >&2"),
        ("sh", "echo a | xargs no-tool | sort"),
        ("sh", "env -i bash -c no-tool | sort"),
        ("sh", "timeout 60 no-tool | sort"),
        ("sh", "perl -e 'system(\"no-tool | sort\")'"),
    ] {
        let outcome = bench.run(with_script(&bench, direct(&["./job"]), shell, body));
        assert!(outcome.succeeded(), "{body}: {outcome:?}");
        assert_eq!(outcome.missing_program.as_deref(), Some("no-tool"), "{body}");
    }
}

#[test]
fn it_is_noted_in_a_sandbox_too() {
    on_each_host(|bench, _| {
        for (shell, body) in [("bash", "no-tool 2>/dev/null | sort"), ("sh", "no-tool | sort")] {
            let outcome = bench.run(with_script(bench, guest("./job | cat"), shell, body));
            assert_eq!(outcome.missing_program.as_deref(), Some("no-tool"), "{shell}");
        }
    });
}

#[test]
fn a_script_that_only_asks_or_quotes_is_left_alone() {
    let mut bench = Bench::new();
    for shell in ["bash", "sh"] {
        for body in [
            "command -v no-tool || true",
            "type no-tool; hash no-tool; which no-tool; true",
            "no-tool --version >/dev/null 2>&1 || true",
            "echo 'sh: 1: no-tool: not found' | tee log",
            "PATH=/nowhere /bin/sh -c cat; true",
        ] {
            let outcome = bench.run(with_script(&bench, direct(&["./job"]), shell, body));
            assert_eq!(outcome.missing_program, None, "{shell}: {body}");
        }
    }
}

#[test]
fn a_bash_script_prints_what_it_would_have_in_a_shell() {
    let mut bench = Bench::new();
    let outcome = bench.run(with_script(&bench, direct(&["./job"]), "bash -ux", "no-tool a"));
    assert_eq!(bench.text(&outcome.stderr), "+ no-tool a\n./job: line 2: no-tool: command not found\n");
}
