//! The machine's files as a task will see them, for finding its program.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::BString;
use rustix::fs::Access;

use super::paths::bytes;
use super::project::ProjectRoot;
use crate::sandbox::Sandbox;

#[derive(Clone, Copy)]
pub enum Sight<'a> {
    Everything,
    Sandbox(&'a Sandbox),
    /// Its paths are the task's own, and mean nothing to the launcher.
    Project(&'a ProjectRoot),
}

impl<'a> Sight<'a> {
    pub fn of(sandbox: Option<&'a Sandbox>, project: Option<&'a ProjectRoot>) -> Self {
        project.map(Self::Project).or(sandbox.map(Self::Sandbox)).unwrap_or(Self::Everything)
    }

    /// The name by which the task knows a program or a folder that was found by this sight.
    pub fn name(self, path: &Path) -> BString {
        if let Self::Sandbox(sandbox) = self { bytes(sandbox.seen(path)) } else { bytes(path) }
    }

    /// The same, for something in the launcher's slot.
    pub fn name_in_slot(self, path: &Path) -> BString {
        if let Self::Project(root) = self { bytes(root.name_in_slot(path)) } else { self.name(path) }
    }

    pub fn shows(self, path: &Path) -> bool {
        if let Self::Sandbox(sandbox) = self { sandbox.shows(path) } else { true }
    }

    pub fn exists(self, path: &Path) -> bool {
        if let Self::Project(root) = self {
            root.metadata(path).is_ok()
        } else {
            self.shows(path) && path.exists()
        }
    }

    pub fn is_file(self, path: &Path) -> bool {
        match self {
            Self::Project(root) => root.metadata(path).is_ok_and(|found| found.is_file()),
            _ => path.is_file() && self.shows(path),
        }
    }

    pub fn is_executable(self, file: &Path) -> bool {
        match self {
            Self::Project(root) => root.metadata(file).is_ok_and(|found| found.mode() & 0o100 != 0),
            _ => rustix::fs::access(file, Access::EXEC_OK).is_ok(),
        }
    }

    /// The first bytes, or none if it cannot be read.
    pub fn head(self, file: &Path, length: usize) -> Vec<u8> {
        let (opened, mut head) =
            (if let Self::Project(root) = self { root.open(file) } else { File::open(file) }, Vec::new());
        let _ = opened.and_then(|file| file.take(length as u64).read_to_end(&mut head));
        head
    }
}
