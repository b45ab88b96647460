//! What a task is doing to its checkpoint folder at one moment, by which a copy is known to be whole.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use bstr::BString;
use rustix::process::{Pid, Signal};

use super::folder::{Folder, Survey};
use crate::launcher::tree;
use crate::sandbox::Identity;

pub struct Moment {
    pub survey: Survey,
    /// A file there that is open for writing.
    pub open_file: Option<BString>,
    /// Whether SIGTERM would end a process that has such a file.
    pub is_writer_defenceless: bool,
    /// Whether any process would outlive SIGTERM.
    pub is_signal_heard: bool,
    unchanged_for: Duration,
}

impl Moment {
    pub fn now(folder: &Folder, identity: Identity) -> io::Result<Self> {
        let survey = folder.survey()?;
        let unchanged_for = survey.unchanged_for();
        let mut moment = Self {
            survey,
            open_file: None,
            is_writer_defenceless: false,
            is_signal_heard: false,
            unchanged_for,
        };
        identity.reading(|| {
            for process in tree::descendants() {
                let hears = outlives_sigterm(process);
                moment.is_signal_heard |= hears;
                if let Some(file) =
                    written_inodes(process).into_iter().find_map(|inode| moment.survey.file_with(inode))
                {
                    moment.open_file = Some(file.clone());
                    moment.is_writer_defenceless |= !hears;
                }
            }
        });
        Ok(moment)
    }

    /// Several files could be of two different saves, so they must have lain still. One that is closed is whole.
    pub fn unfinished(&self, stillness: Duration, trusts_one_file: bool) -> Option<String> {
        match &self.open_file {
            Some(file) => Some(format!("{file:?} was open for writing")),
            None if self.unchanged_for >= stillness || trusts_one_file && self.survey.is_one_file() => None,
            None => Some("its files were still changing".into()),
        }
    }
}

fn outlives_sigterm(process: Pid) -> bool {
    let status = fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    String::from_utf8_lossy(&status).lines().filter_map(|line| line.split_once(":\t")).any(|(name, mask)| {
        matches!(name, "SigCgt" | "SigIgn" | "SigBlk")
            && u64::from_str_radix(mask, 16).is_ok_and(|mask| mask >> (Signal::TERM.as_raw() - 1) & 1 == 1)
    })
}

/// Through a descriptor or a shared mapping. An overlay shows other devices for one file, so those are left out.
fn written_inodes(process: Pid) -> Vec<u64> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    // The link's own mode is how the file was opened.
    let writing = descriptors.filter(|open| open.metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    let files = writing.filter_map(|open| fs::metadata(open.path()).ok()).filter(fs::Metadata::is_file);
    let maps = fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    let mapped = |line: &str| match Vec::from_iter(line.split_whitespace().take(5))[..] {
        [_, "rw-s" | "rwxs", _, _, inode] => inode.parse().ok(),
        _ => None,
    };
    files.map(|file| file.ino()).chain(String::from_utf8_lossy(&maps).lines().filter_map(mapped)).collect()
}
