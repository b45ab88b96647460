//! Runs tasks. The node holds a [`Pool`] of launchers: small processes, one for each slot in use,
//! that start a task far more cheaply than the node could, hold it to its limits, and clean up after
//! it even if the node is killed.

mod attendant;
mod capture;
mod cgroup;
mod collect;
mod command;
mod enforce;
mod folder;
mod measure;
mod orders;
mod policy;
mod pool;
mod pressure;
mod priority;
mod roster;
mod run;
mod serve;
mod signals;
mod spawn;
mod stage;
mod supervise;
mod tree;
mod untouched;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::BString;

pub use measure::cpu_with_tasks;
pub use orders::Launch;
pub use policy::{Hosting, Policy};
pub use pool::{Pool, PoolSettings};
pub use serve::serve;

/// The first argument with which the node's binary must call [`serve`].
pub const SUBCOMMAND: &str = "__launcher";

/// Where a rank finds the socket of [`Pool::start_rank`]. Plain `sh` knows no descriptor above 9.
pub const CHANNEL_DESCRIPTOR: i32 = 7;

/// Puts what failed, and on which path, in front of an error.
fn cannot<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> io::Error + 'a {
    move |error| {
        let path = potluck_proto::printable(&path.to_string_lossy());
        io::Error::new(error.kind(), format!("cannot {action} {path}: {error}"))
    }
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn bytes(path: impl AsRef<Path>) -> BString {
    path.as_ref().as_os_str().as_bytes().into()
}
