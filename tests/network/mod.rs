//! Real nodes on networks that hide, split and drop, and the files that cross them.

mod faults;
mod files;
pub mod lab;
mod nat;
mod upkeep;

use crate::harness::*;

/// Bytes that do not compress, and differ for each `seed`.
pub fn noise(seed: &str, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// Has `seller` copy a file of this size for `buyer`, so that it crosses the network both ways.
#[track_caller]
pub fn trade(buyer: &Node, seller: &Node, size: usize) {
    let folder = Folder::new();
    let content = noise(&folder.display().to_string(), size);
    folder.write("in", &content);
    let there = format!("name = {}", seller.name);
    let output = buyer.potluck(["run", "--once", "--require", &there, "cat in > out; echo $POTLUCK_NODE"]);
    assert_eq!(output.dir(&folder).ok().lines(), [&seller.name]);
    assert!(std::fs::read(folder.join("out")).unwrap() == content);
}

/// `node`'s row for `other` in `peers`, or null.
pub fn peer(node: &Node, other: &Node) -> Value {
    let rows = node.json(["peers"]);
    rows.as_array().unwrap().iter().find(|row| row["id"] == other.id()).cloned().unwrap_or_default()
}

fn addresses(node: &Node) -> Vec<String> {
    serde_json::from_value(node.json(["status"])["addresses"].take()).unwrap()
}

/// Waits until each node finds all of them, and no other.
#[track_caller]
fn wait_until_one_grid<'a>(nodes: impl IntoIterator<Item = &'a Node> + Clone) {
    let mut all: Vec<_> = nodes.clone().into_iter().map(|node| node.name.clone()).collect();
    all.sort();
    for node in nodes {
        eventually(&format!("{} to find just {all:?}", node.name), || node.find(&[]) == all);
    }
}
