//! What a sandbox is built from.

use std::path::{Path, PathBuf};

use bstr::BString;
use serde::{Deserialize, Serialize};

/// What one launcher's guests may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub namespaces: bool,
    pub network: bool,
    pub gpus: bool,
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
}
