//! The dashboard, its JSON routes and the metrics.

mod access;
mod browser;
mod content;

use crate::harness::{Grid, Node, NodeBuilder, Website, eventually, json};

/// A name that would be markup if it were not escaped.
const MARKUP: &str = "<b id=\"injected\">x</b>";

fn with_dashboard(node: NodeBuilder) -> (Node, Website) {
    let node = node.config("http.listen = '127.0.0.1:0'").start();
    let website = Website::of(&node.json(["status"]));
    (node, website)
}

/// `ada` has no CPUs. Of her job 1, one task has succeeded, one has failed, and two run on `bob`.
struct Scene {
    ada: Node,
    buyer: Website,
    _bob: Node,
    seller: Website,
}

impl Scene {
    fn new() -> Self {
        let grid = Grid::new();
        let (bob, seller) =
            with_dashboard(grid.node("bob").cpus(2).config(&format!("node.labels.tag = '{MARKUP}'")));
        let (ada, buyer) = with_dashboard(grid.node("ada").cpus(0).contact(&bob));
        ada.wait_to_find(&["bob"]);
        ada.potluck(["submit", "--name", MARKUP, ":::", "true", "exit 3", "sleep 600", "sleep 600"]).ok();
        let tasks =
            json!({ "total": 4, "queued": 0, "running": 2, "succeeded": 1, "failed": 1, "cancelled": 0 });
        eventually("two tasks to end, and two to run", || ada.json(["jobs"])[0]["tasks"] == tasks);
        Self { ada, buyer, _bob: bob, seller }
    }
}
