//! What a sandbox is built from.

use std::path::{Path, PathBuf};

use bstr::BString;
use serde::{Deserialize, Serialize};

/// What one launcher's guests may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub namespaces: bool,
    pub network: bool,
    /// Those of the GPUs that they hold.
    pub gpu_devices: Vec<BString>,
    /// Readable, beside the system's software.
    pub software: Vec<BString>,
    /// Unreadable, even below a readable folder.
    pub private: Vec<BString>,
}

/// The launcher's folders, as the sandbox needs to know them.
pub(crate) struct Folders<'a> {
    /// Holds the others.
    pub root: &'a Path,
    pub writable: &'a [PathBuf],
    pub temporary: &'a Path,
    pub scripts: &'a Path,
    /// Files of `/etc` that guests see in place of the host's.
    pub settings: &'a [(&'a str, BString)],
}
