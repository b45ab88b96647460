//! `potluck-client` against the built binary.

mod errors;
mod growing;
mod programs;
mod restarts;
mod templates;

use std::sync::mpsc::{self, Receiver};

use potluck_client::views::TaskView;
use potluck_client::{Job, JobOptions, Node, NodeOptions, Notice, OpenJob, Task};

use crate::harness::{self, Command, Folder, Grid};

const PROGRAM: &str = env!("CARGO_BIN_EXE_potluck");

/// A program's folder, and a node to submit to.
struct Caller {
    folder: Folder,
    daemon: harness::Node,
    _lender: Option<harness::Node>,
}

impl Caller {
    fn without_node() -> Self {
        Self { folder: Folder::new(), daemon: Grid::new().node("ada").cpus(2).create(), _lender: None }
    }

    fn with_node() -> Self {
        let mut caller = Self::without_node();
        caller.daemon.start();
        caller
    }

    /// Every task runs on `bob`.
    fn borrowing() -> Self {
        let grid = Grid::new();
        let bob = grid.node("bob").cpus(2).start();
        let daemon = grid.node("ada").cpus(0).contact(&bob).start();
        Self { folder: Folder::new(), daemon, _lender: Some(bob) }
    }

    fn node_options(&self) -> NodeOptions {
        Node::options().home(self.daemon.home()).program(PROGRAM)
    }

    fn node(&self) -> Node {
        self.node_options().connect_or_start().unwrap()
    }

    fn node_with_notices(&self) -> (Node, Receiver<Notice>) {
        let (sender, notices) = mpsc::channel();
        let options = self.node_options().on_notice(move |notice| drop(sender.send(notice)));
        (options.connect_or_start().unwrap(), notices)
    }

    fn job_options(&self) -> JobOptions {
        JobOptions::new().folder(self.folder.to_path_buf())
    }

    fn open(&self) -> OpenJob {
        self.node().open(self.job_options()).unwrap()
    }

    /// Shell text that waits until the test calls [`Self::open_gate`]. It works only on the caller's node.
    fn gate(&self) -> String {
        format!("until [ -e {} ]; do sleep 0.05; done", self.folder.join("gate").display())
    }

    fn open_gate(&self) {
        self.folder.write("gate", "");
    }

    fn command(&self, name: &str, job: &Job) -> Command {
        self.daemon.potluck([name, &job.id().to_string()])
    }
}

fn echo(number: u64) -> Task {
    Task::words(["echo", &number.to_string()])
}

#[track_caller]
fn tasks(job: &Job) -> Vec<TaskView> {
    job.tasks().map(Result::unwrap).collect()
}

#[track_caller]
fn stdouts(job: &Job) -> Vec<String> {
    let stdouts = job.results(1).map(|result| job.read(&result.unwrap().stdout).unwrap());
    stdouts.map(|bytes| String::from_utf8(bytes).unwrap()).collect()
}

/// Waits for a job of `count` tasks, each of which prints its own number.
#[track_caller]
fn assert_each_prints_its_number(job: &Job, count: u64) {
    let outcome = job.wait().unwrap();
    assert!(outcome.succeeded(), "{outcome:?}");
    assert_eq!(outcome.job.tasks.total, count);
    assert_eq!(stdouts(job), Vec::from_iter((1..=count).map(|number| format!("{number}\n"))));
}
