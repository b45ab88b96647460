//! The same command lines through GNU parallel and through Potluck.

use crate::harness::{Command, Folder};

/// `P` stands for either program. A line that looks at files prints them.
const LINES: &str = include_str!("gnu_parallel.txt");

fn outcome(program: &str, line: &str) -> (Option<i32>, String) {
    let folder = Folder::new();
    folder.write("abc", "a\nb\nc\n");
    folder.write("numbers", "1\n2\n3\n");
    folder.write("table", "name\tsize\nx y\t1\nz.c\t2\n");
    folder.write("d/a.tar.gz", "packed\n");
    let script = format!("P() {{ {program} -k \"$@\"; }}; {line}");
    let output = Command::bash(&script).dir(&folder).env("HOME", folder.join("d")).run();
    (output.code, output.stdout)
}

#[test]
#[ignore = "needs GNU parallel"]
fn stdout_and_exit_status_are_gnu_parallels() {
    Command::new("parallel").args(["--version"]).ok();
    let mut differences = Vec::new();
    for line in LINES.lines() {
        let (theirs, ours) = (outcome("parallel --will-cite", line), outcome("\"$POTLUCK\" run", line));
        if theirs != ours {
            differences.push(format!("{line}\n  GNU parallel: {theirs:?}\n  Potluck:      {ours:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
