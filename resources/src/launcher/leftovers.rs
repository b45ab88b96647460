//! The processes that outlive a task's first one: how long they may go on, and what is left unfinished
//! when they are ended.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};

use potluck_proto::{FileTime, limits, printable};

use super::tree;
use crate::sandbox::Identity;

/// They are ended once they have done nothing for this long.
const REST: Duration = Duration::from_millis(250);
const PIPE_READERS_REST: Duration = Duration::from_secs(5);
pub const LOOK_PERIOD: Duration = Duration::from_millis(20);
/// File times come from a coarse clock, so the first process's last writes may seem this much later than they were.
const TICK: Duration = Duration::from_millis(20);
const NAMES_SHOWN: usize = 3;

/// A device and an inode.
type FileId = (u64, u64);

#[derive(Default, PartialEq)]
struct Sighting {
    /// By process id.
    names: BTreeMap<i32, String>,
    /// The size of each file that one of them has open for writing.
    writing: BTreeMap<FileId, u64>,
    /// Those of a `>(...)` do. One that `&` started reads `/dev/null`, and may never end.
    all_read_pipes: bool,
}

impl Sighting {
    fn take() -> Self {
        let mut seen = Self { all_read_pipes: true, ..Self::default() };
        for process in tree::descendants() {
            let name = fs::read(format!("/proc/{process}/comm")).unwrap_or_default();
            seen.names.insert(process.as_raw_pid(), printable(String::from_utf8_lossy(&name).trim_end()));
            // One that has just ended has no descriptors, and says nothing of the others.
            if let Ok(stdin) = fs::metadata(format!("/proc/{process}/fd/0")) {
                seen.all_read_pipes &= stdin.file_type().is_fifo();
            }
            for open in fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten() {
                // The link's own mode is how the file was opened.
                if open.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
                    && let Some(file) = fs::metadata(open.path()).ok().filter(Metadata::is_file)
                {
                    seen.writing.insert((file.dev(), file.ino()), file.len());
                }
            }
        }
        seen
    }
}

pub struct Leftovers {
    identity: Identity,
    first_ended: Instant,
    /// These two are on the task's own stopwatch, which stands still while it is suspended.
    since: Duration,
    last_active: Duration,
    reading_pipes: bool,
    seen: Sighting,
}

impl Leftovers {
    pub fn new(identity: Identity, now: Duration) -> Self {
        let (first_ended, seen) = (Instant::now(), Sighting::default());
        Self { identity, first_ended, since: now, last_active: now, reading_pipes: false, seen }
    }

    /// Whether they have had their time. `are_held` while the launcher itself keeps them stopped.
    pub fn are_overdue(&mut self, now: Duration, are_held: bool) -> bool {
        let seen = self.identity.reading(Sighting::take);
        if are_held || seen != self.seen || tree::is_busy() {
            self.last_active = now;
        }
        // A reader may well start a program with another stdin.
        self.reading_pipes |= seen.all_read_pipes;
        self.seen = seen;
        let (rest, most) = match self.reading_pipes {
            true => (PIPE_READERS_REST, limits::PIPE_READERS_LINGER),
            false => (REST, limits::TASK_LINGER),
        };
        now >= self.last_active + rest || now >= self.since + most
    }

    /// A line for the task's stderr, once they have been ended.
    pub fn farewell(&self) -> String {
        let names: BTreeSet<&str> = self.seen.names.values().map(String::as_str).collect();
        let names = Vec::from_iter(names.into_iter().take(NAMES_SHOWN)).join(", ");
        format!(
            "potluck: ended what the command left running ({names}); end the command with `wait` to let it finish\n"
        )
    }

    /// Whether they had the file open, or changed it after the first process ended. `now` is by the files' clock.
    pub fn were_writing(&self, file: &Metadata, now: i64) -> bool {
        let alone_for = self.first_ended.elapsed().saturating_sub(TICK).as_nanos();
        let changed = FileTime::nanoseconds(file.ctime(), file.ctime_nsec());
        self.seen.writing.contains_key(&(file.dev(), file.ino()))
            || changed
                .is_some_and(|changed| now.saturating_sub(changed).max(0).unsigned_abs() < alone_for as u64)
    }
}
