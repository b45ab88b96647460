//! Closed grids: invitations, expulsions, and closing a grid that runs.

mod closing;
mod expelling;
mod inviting;

use crate::harness::*;
use crate::trade::Market;

/// The homes of a closed grid's nodes. They have its secret from the start, and so join as one that was left out does.
pub struct ClosedGrid {
    pub market: Market,
    pub admin: Node,
}

impl ClosedGrid {
    /// Its admin is `ada`, who has no CPUs.
    pub fn new() -> Self {
        let market = Market::new();
        let admin = market.node("ada", 0).start();
        admin.potluck(["members", "close"]).ok();
        Self { market, admin }
    }

    /// A stopped member, with the admin as a contact.
    #[track_caller]
    pub fn admit(&self, node: NodeBuilder) -> Node {
        let node = node.contact(&self.admin).create();
        node.potluck(["join", &token(&self.admin, &[])]).ok();
        node
    }

    #[track_caller]
    pub fn member(&self, name: &str, cpus: u32) -> Node {
        let mut node = self.admit(self.market.node(name, cpus));
        node.start();
        node
    }
}

#[track_caller]
pub fn token(admin: &Node, options: &[&str]) -> String {
    admin.potluck(["invite"]).args(options).ok().stdout.trim().into()
}

#[track_caller]
pub fn wait_for_members(nodes: &[&Node], members: &[&str]) {
    for node in nodes {
        eventually(&format!("{} to list {members:?}", node.name), || {
            names(&node.json(["members"])) == members
        });
    }
}

#[track_caller]
pub fn wait_for_warning(node: &Node, text: &str) {
    eventually(&format!("{} to warn of {text:?}", node.name), || {
        node.potluck(["status"]).ok().stderr.contains(text)
    });
}

/// Until the node's first contact has turned it away for this reason.
#[track_caller]
pub fn wait_for_refusal(node: &Node, reason: &str) {
    eventually(&format!("{} to be refused with {reason:?}", node.name), || {
        node.json(["status"])["contacts"][0]["error"].as_str().is_some_and(|error| error.contains(reason))
    });
}

#[track_caller]
fn host_of_a_task(buyer: &Node) -> String {
    buyer.potluck(["run", "--once", "printenv", "POTLUCK_NODE"]).ok().stdout.trim().into()
}
