//! Checkpoints, jobs on another member's node, and the ways to find a fault.

mod checkpoints;
mod faults;
mod via;

use crate::harness::*;
use crate::projects::Lab;

impl Lab {
    /// The job's first task, as `tasks --json` shows it.
    fn first_task(&self, job: &str) -> Value {
        self.shell(&format!("potluck tasks {job} --json")).ok().json()[0].take()
    }

    /// Returns once a running task has printed that.
    #[track_caller]
    fn await_output(&self, job: &str, text: &str) {
        let mut logs = self.shell(&format!("exec $POTLUCK logs -f {job} 1")).spawn();
        eventually(text, || {
            logs.stdout().contains(text) || logs.stderr().contains(text) || !logs.is_running()
        });
        assert!(logs.stdout().contains(text) || logs.stderr().contains(text), "{}", logs.stderr());
    }

    /// Another host, which has just started.
    fn add_cy(&self) -> Node {
        let cy = self.grid.node("cy").cpus(1).contact(&self.ada).start();
        self.ada.wait_to_find(&["bob", "cy"]);
        cy
    }
}
