//! Shared projects. Tests that run a task need `/dev/fuse`, and root or user namespaces.

mod delivery;
mod faults;
mod like_a_shell;
mod places;
mod records;
mod rogue_host;
mod seeing;
mod software;
mod undo;

use crate::harness::*;

/// A user's home with the project `work` in it, the node `ada` with no CPUs, and the host `bob`.
pub struct Lab {
    pub home: Folder,
    pub grid: Grid,
    pub ada: Node,
    pub bob: Node,
}

impl Lab {
    /// Neither node is running, and nothing is shared.
    pub fn stopped() -> Self {
        let (home, grid) = (Folder::new(), Grid::new());
        std::fs::create_dir(home.join("work")).unwrap();
        let bob = grid.node("bob").cpus(2).create();
        let ada = grid.node("ada").cpus(0).contact(&bob).create();
        Self { home, grid, ada, bob }
    }

    /// Both run, and nothing is shared.
    pub fn plain() -> Self {
        let mut lab = Self::stopped();
        lab.bob.start();
        lab.ada.start();
        lab.ada.wait_to_find(&["bob"]);
        lab
    }

    /// Both run, and the project is shared.
    pub fn new() -> Self {
        let lab = Self::plain();
        lab.shell("potluck share").ok();
        lab
    }

    /// A line as typed in the project. It ends at the first command that fails.
    pub fn shell(&self, line: &str) -> Command {
        shell_in(&self.home, &self.ada, line)
    }

    /// What the line prints, without the last newline.
    #[track_caller]
    pub fn says(&self, line: &str) -> String {
        self.shell(line).ok().stdout.trim_end().into()
    }

    /// The project's files and links, on one line.
    #[track_caller]
    pub fn files(&self) -> String {
        self.says("find . ! -type d -printf '%P\\n' | LC_ALL=C sort | xargs")
    }

    /// The id of the job that was submitted last.
    #[track_caller]
    pub fn last_job(&self) -> String {
        let ids = column(&self.ada.json(["jobs"]), "id");
        ids.into_iter().max_by_key(|id| id.parse::<u64>().unwrap()).unwrap()
    }
}

pub fn shell_in(home: &Folder, node: &Node, line: &str) -> Command {
    let script = format!("set -e; potluck() {{ \"$POTLUCK\" \"$@\"; }}; {line}");
    let command = Command::new("env").args(["-i", "PATH=/usr/bin:/bin"]);
    let variables = [
        ("HOME", home.to_str().unwrap()),
        ("POTLUCK", BUILT_BINARY),
        ("POTLUCK_HOME", node.home().to_str().unwrap()),
    ];
    command
        .args(variables.map(|(name, value)| format!("{name}={value}")))
        .args(["bash", "-c", &script])
        .dir(home.join("work"))
}
