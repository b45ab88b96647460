//! The times and modes of a job's inputs, and the submitter's umask.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;

use bstr::{BString, ByteSlice};
use potluck_proto::{Attributes, CARRIED_MODE, FileTime, Input, TaskDetails};
use serde::{Deserialize, Serialize};

const USUAL_UMASK: u32 = 0o022;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputDetails {
    pub(crate) umask: u32,
    pub(crate) by_path: BTreeMap<BString, Attributes>,
}

impl InputDetails {
    /// With this process's umask, and no inputs yet.
    pub fn of_caller() -> Self {
        // The system call can read the umask only by changing it, which other threads would feel.
        let status = fs::read("/proc/self/status").unwrap_or_default();
        let digits = status.lines().find_map(|line| line.strip_prefix(b"Umask:")?.trim_ascii().to_str().ok());
        let umask = digits.and_then(|digits| u32::from_str_radix(digits, 8).ok()).unwrap_or(USUAL_UMASK);
        Self { umask, by_path: BTreeMap::new() }
    }

    pub fn umask(&self) -> u32 {
        self.umask
    }

    pub fn insert(&mut self, path: &[u8], attributes: Attributes) {
        self.by_path.insert(path.into(), attributes);
    }

    pub fn get(&self, path: &[u8]) -> Attributes {
        self.by_path.get(path.as_bstr()).copied().unwrap_or_default()
    }

    pub(crate) fn for_task(&self, inputs: &[Input]) -> TaskDetails {
        let inputs = inputs.iter().map(|input| self.get(input.path.as_bytes())).collect();
        TaskDetails { umask: self.umask, inputs, ..TaskDetails::default() }
    }
}

/// Those of a file or folder on this machine.
pub fn attributes_of(metadata: &Metadata) -> Attributes {
    let modified = FileTime::nanoseconds(metadata.mtime(), metadata.mtime_nsec()).map(FileTime::At);
    Attributes { mode: Some(metadata.mode() & CARRIED_MODE), modified }
}
