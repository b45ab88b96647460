//! A front end that links this crate must not get a node with it.

use std::process::Command;

const PARTS_OF_A_NODE: [&str; 7] = [
    "libp2p",
    "rusqlite",
    "libsqlite3-sys",
    "tokio",
    "potluck-engine",
    "potluck-barter",
    "potluck-discovery",
];

/// Those that `package` depends on, directly or not.
fn parts_of_a_node_in(package: &str) -> Vec<&'static str> {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--frozen", "--all-features", "--edges", "normal,build", "--prefix", "none"]);
    let output = tree.args(["--package", package]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let crates = String::from_utf8(output.stdout).unwrap();
    PARTS_OF_A_NODE.into_iter().filter(|part| crates.lines().any(|line| line.starts_with(part))).collect()
}

#[test]
fn the_library_holds_no_network_database_runtime_or_engine() {
    assert_eq!(
        parts_of_a_node_in("potluck-node"),
        PARTS_OF_A_NODE,
        "the check must find them where they are"
    );
    assert_eq!(parts_of_a_node_in("potluck-client"), [""; 0]);
}
