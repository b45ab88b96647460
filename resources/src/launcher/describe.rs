//! Gives each of a task's files its details: its mode, its time, and whether it was finished.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::BString;
use potluck_proto::{Attributes, CARRIED_MODE, FileDetails, FileKind, Flaw, RelativePath};

use super::leftovers::Leftovers;
use super::times::Times;

pub struct Describer<'a> {
    pub times: &'a Times,
    /// When the task ended, by the files' clock.
    pub end: i64,
    pub umask: u32,
    /// Those that had to be ended.
    pub leftovers: Option<&'a Leftovers>,
    /// The task's folder, as the task knew it.
    pub seen_folder: PathBuf,
}

impl Describer<'_> {
    /// A new file's usual mode is left out, so that one which replaces a private file is private too.
    pub fn describe(&self, kind: FileKind, metadata: &Metadata, was_input: bool) -> FileDetails {
        let mode = metadata.mode() & CARRIED_MODE;
        let is_usual = mode == 0o777 & !self.umask || metadata.is_file() && mode == 0o666 & !self.umask;
        let attributes = Attributes {
            mode: (!metadata.is_symlink() && (was_input || !is_usual)).then_some(mode),
            modified: self.times.of_output(metadata, self.end),
        };
        let is_unfinished =
            metadata.is_file() && self.leftovers.is_some_and(|ended| ended.were_writing(metadata, self.end));
        FileDetails { kind, attributes, flaw: is_unfinished.then_some(Flaw::Unfinished) }
    }

    /// A target such as `$PWD/a` would mean nothing at the submitter, so it becomes a relative one.
    pub fn link_target(&self, link: &RelativePath, target: &Path) -> BString {
        match target.strip_prefix(&self.seen_folder) {
            Ok(inner) if inner != Path::new("") => {
                let climb = "../".repeat(link.as_path().iter().count() - 1);
                [climb.as_bytes(), inner.as_os_str().as_bytes()].concat().into()
            }
            _ => target.as_os_str().as_bytes().into(),
        }
    }
}
