//! The job commands: syntax, files in and out, output, and steering a job.

mod after;
mod appending;
mod arguments;
mod dead_ends;
mod details;
mod extremes;
mod files_in;
mod files_out;
mod following;
mod forgetting;
mod full_disk;
mod gnu_parallel;
mod output;
mod replacing;
mod steering;
mod storage;
mod tables;
mod variables;

use std::ffi::OsStr;

use crate::harness::{Command, Folder, Grid, Node, potluck};

/// A user's folder, and a node to submit to, which need not be running.
struct User {
    folder: Folder,
    node: Node,
    _lender: Option<Node>,
}

impl User {
    /// `run` starts a node inside itself.
    fn without_node() -> Self {
        Self { folder: Folder::new(), node: Grid::new().node("ada").cpus(2).create(), _lender: None }
    }

    fn at_home() -> Self {
        let mut user = Self::without_node();
        user.node.start();
        user
    }

    /// The node `ada` has no CPUs, so every task runs on `bob`.
    fn borrowing() -> Self {
        Self::with_lender(0)
    }

    fn with_lender(own_cpus: u32) -> Self {
        let grid = Grid::new();
        let bob = grid.node("bob").cpus(2).start();
        let node = grid.node("ada").cpus(own_cpus).contact(&bob).start();
        node.wait_to_find(&["bob"]);
        Self { folder: Folder::new(), node, _lender: Some(bob) }
    }

    fn here_and_there() -> [Self; 2] {
        [Self::without_node(), Self::borrowing()]
    }

    fn potluck(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        self.node.potluck(args).dir(&self.folder)
    }

    /// A line as typed at a shell.
    fn shell(&self, line: &str) -> Command {
        Command::bash(&format!("potluck() {{ \"$POTLUCK\" \"$@\"; }}; {line}"))
            .home(self.node.home())
            .dir(&self.folder)
    }

    /// Returns the job's id.
    #[track_caller]
    fn submit(&self, arguments: &str) -> String {
        self.shell(&format!("potluck submit {arguments}")).ok().stdout.trim().into()
    }
}

/// The commands that `run` would start, which takes no node.
fn dry_run(args: &[&str]) -> Command {
    potluck(["run", "--dry-run"]).args(args)
}

/// The job id in a notice about kept files.
#[track_caller]
fn job_to_fetch(stderr: &str) -> &str {
    stderr.split("potluck fetch ").nth(1).expect("a notice of kept files").split(' ').next().unwrap()
}
