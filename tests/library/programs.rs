//! Whole programs that use the library. Each is a test that runs itself again, as a process of its own.

use std::path::Path;

use potluck_client::{JobOptions, Node, Template};

use super::{Caller, PROGRAM};
use crate::harness::{Command, Folder, Signal, eventually};

mod word_count {
    include!("../../client/examples/word_count.rs");

    pub fn run() {
        main().unwrap();
    }
}

const AS_PROGRAM: &str = "LIBRARY_TEST_AS_PROGRAM";

fn is_program() -> bool {
    std::env::var_os(AS_PROGRAM).is_some()
}

/// The test of this name in the caller's folder, with the built binary on its `PATH`.
fn as_program(test: &str, caller: &Caller) -> Command {
    let path =
        format!("{}:{}", Path::new(PROGRAM).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let arguments = ["--exact", &format!("library::programs::{test}"), "--nocapture"];
    let program = Command::new(std::env::current_exe().unwrap()).args(arguments);
    program.env(AS_PROGRAM, "1").env("PATH", path).home(caller.daemon.home()).dir(&caller.folder)
}

#[test]
fn the_example_counts_words() {
    if is_program() {
        return word_count::run();
    }
    for caller in [Caller::without_node(), Caller::borrowing()] {
        caller.folder.write("a.txt", "one two three\n");
        caller.folder.write("b.txt", "four five\n");
        let output = as_program("the_example_counts_words", &caller).ok();
        assert!(output.stdout.contains("words: 5\n"), "{output:?}");
        assert_eq!(caller.folder.read("a.txt.count"), "3\n");
    }
}

#[test]
fn a_killed_program_leaves_no_node_and_no_task() {
    if is_program() {
        let node = Node::options().connect_or_start().unwrap();
        let template = Template::shell("echo $$ > $RECORD; exec sleep 600");
        let template = template.env("RECORD", std::path::absolute("process").unwrap());
        let outcome = node.submit(template, JobOptions::new()).unwrap().wait();
        panic!("the job ended: {outcome:?}");
    }
    let (caller, temporary) = (Caller::without_node(), Folder::new());
    caller.folder.write("process", "");
    let program = as_program("a_killed_program_leaves_no_node_and_no_task", &caller);
    let mut program = program.env("TMPDIR", &*temporary).spawn();
    eventually("the task to start", || caller.folder.read("process").ends_with('\n'));
    let task = Path::new("/proc").join(caller.folder.read("process").trim());
    assert!(task.exists() && !temporary.list().is_empty());

    program.signal(Signal::KILL);
    eventually("the task and the node's home to go", || !task.exists() && temporary.list().is_empty());
}
