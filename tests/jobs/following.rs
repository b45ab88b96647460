//! `logs --follow` while tasks run.

use super::User;
use crate::harness::{Folder, Grid, Node, Running, eventually};

/// Tasks can read this folder, so a test lets them go on by making a file in it.
struct Gates(Folder);

impl Gates {
    fn new() -> Self {
        let folder = Folder::new();
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        Self(folder)
    }

    fn config(&self) -> String {
        format!("lend.software = [{:?}]", self.0.display())
    }

    /// `script` may call `gate NAME`.
    fn submit(&self, node: &Node, options: &[&str], script: &str) -> String {
        let script = format!(r#"gate() {{ until [ -e "$GATES/$1" ]; do sleep 0.05; done; }}; {script}"#);
        let gates = format!("GATES={}", self.0.display());
        node.potluck(["submit", "--env", &gates]).args(options).args([script]).ok().stdout.trim().into()
    }

    fn open(&self, name: &str) {
        self.0.write(name, "");
    }
}

#[track_caller]
fn wait_for_stdout(follower: &Running, text: &str) {
    eventually(&format!("{text:.80?} on stdout"), || follower.stdout() == text);
}

#[test]
fn a_task_on_another_sites_worker_is_awaited_and_streamed_byte_for_byte() {
    let (grid, gates) = (Grid::new(), Gates::new());
    let bob = grid.node("bob").cpus(0).config("node.workers = 'any'").start();
    let ada = grid.node("ada").cpus(0).contact(&bob).start();
    let script = "printf half; echo oops >&2; gate a; seq 30000; gate b; printf end";
    let job = gates.submit(&ada, &["--once"], script);
    let follower = ada.potluck(["logs", "--follow", &job, "1"]).spawn();

    let _worker = grid.node("box").config(&gates.config()).worker_of(&bob).start();
    wait_for_stdout(&follower, "half");
    eventually("stderr", || follower.stderr() == "oops\n");
    gates.open("a");
    let so_far = format!("half{}", (1..=30000).map(|number| format!("{number}\n")).collect::<String>());
    wait_for_stdout(&follower, &so_far);
    let latecomer = ada.potluck(["logs", "--follow", &job, "1"]).spawn();
    wait_for_stdout(&latecomer, &so_far);
    gates.open("b");
    for output in [follower.wait().exits(0), latecomer.wait().exits(0)] {
        assert!(output.stdout == format!("{so_far}end") && output.stderr == "oops\n", "{output:?}");
    }
}

#[test]
fn lines_of_local_and_remote_tasks_are_tagged_and_kept_whole() {
    let (grid, gates) = (Grid::new(), Gates::new());
    let bob = grid.node("bob").config(&gates.config()).start();
    let ada = grid.node("ada").contact(&bob).start();
    let job =
        gates.submit(&ada, &["--array", "1-2", "--no-copies"], r"printf 'first\nsec'; gate a; printf ond{}");
    let follower = ada.potluck(["logs", "--follow", &job]).spawn();
    eventually("a line of each", || follower.stdout().lines().count() == 2);
    gates.open("a");
    let output = follower.wait().exits(0);
    let mut lines = output.lines();
    lines.sort();
    assert_eq!(lines, ["1\tfirst", "1\tsecond1", "2\tfirst", "2\tsecond2"]);
}

#[test]
fn the_output_of_another_attempt_starts_over() {
    let (user, gates) = (User::at_home(), Gates::new());
    let script = "echo try $POTLUCK_ATTEMPT; gate $POTLUCK_ATTEMPT; [ $POTLUCK_ATTEMPT = 3 ]";
    let job = gates.submit(&user.node, &["--once", "--retries", "3"], script);
    let follower = user.potluck(["logs", "--follow", &job, "1"]).spawn();
    wait_for_stdout(&follower, "try 1\n");
    gates.open("1");
    wait_for_stdout(&follower, "try 1\ntry 2\n");
    gates.open("3");
    gates.open("2");
    let output = follower.wait().exits(0);
    assert_eq!(output.stdout, "try 1\ntry 2\ntry 3\n");
    assert_eq!(output.stderr.matches("task 1's output starts over").count(), 2);
}
