//! The limit on open files. A node needs far more than the usual 1,024, but a task must keep that, since programs
//! that use `select` break above it.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static ORIGINAL: OnceLock<Option<u64>> = OnceLock::new();

/// Raises this process's soft limit to its hard one.
pub fn raise() {
    original();
    set(getrlimit(Resource::Nofile).maximum);
}

/// The soft limit that this process was started with.
pub(crate) fn original() -> Option<u64> {
    *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile).current)
}

/// If the kernel refuses, the limit stays as it is, and the node goes by that.
pub(crate) fn set(current: Option<u64>) {
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) });
}
