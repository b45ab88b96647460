//! Starts real nodes on loopback and runs `potluck` commands against them.
//!
//! ```ignore
//! let grid = Grid::new();
//! let ada = grid.node("ada").cpus(0).start();
//! let bob = grid.node("bob").contact(&ada).config("lend.network = true").start();
//! ada.wait_to_find(&["ada", "bob"]);
//!
//! let folder = Folder::new();
//! folder.write("a.txt", "text");
//! ada.potluck(["run", "gzip", ":::", "a.txt"]).dir(&folder).ok();
//! eventually("bob's favour to be recorded", || names(&ada.json(["ledger"])) == ["bob"]);
//! ```
//!
//! Whatever a test starts ends with it, and a test that fails prints its nodes' logs.

mod command;
mod containers;
mod folder;
mod grid;
mod http;
mod node;
mod port;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use command::{BUILT_BINARY, Command, Output, Running, potluck};
pub use containers::{Container, Containers, base_image, docker, open_fuse_device};
pub use folder::Folder;
pub use grid::{Grid, NodeBuilder};
pub use http::Website;
pub use node::Node;
pub use port::Port;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};

/// Long enough for a machine that is badly overloaded. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// A test that starts a dozen nodes or more holds this, so that two such do not starve each other.
pub fn crowd() -> MutexGuard<'static, ()> {
    static CROWD: Mutex<()> = Mutex::new(());
    CROWD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until `condition` holds. `what` completes "gave up waiting for".
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, probe) {
        Some(value) => value,
        None => panic!("gave up waiting for {what}"),
    }
}

fn poll<T>(patience: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return Some(value);
        }
        if start.elapsed() > patience {
            return None;
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// One text field of each JSON row, in order. A null is empty.
#[track_caller]
pub fn column(rows: &Value, field: &str) -> Vec<String> {
    let rows = rows.as_array().expect("JSON rows");
    rows.iter().map(|row| row[field].as_str().unwrap_or_default().into()).collect()
}

/// The rows' names, sorted.
#[track_caller]
pub fn names(rows: &Value) -> Vec<String> {
    let mut names = column(rows, "name");
    names.sort();
    names
}
