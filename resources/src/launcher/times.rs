//! Carries files' times into a task's folder and out again, in their order, whatever this machine's clock says.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use potluck_proto::FileTime;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

const SECOND: i64 = 1_000_000_000;
/// The coarsest step of any file system's times.
const COARSE_TICK: i64 = 2 * SECOND;

pub fn modified(metadata: &Metadata) -> Option<i64> {
    FileTime::nanoseconds(metadata.mtime(), metadata.mtime_nsec())
}

pub fn set_modified(file: &File, date: i64) -> io::Result<()> {
    let distance = Duration::from_nanos(date.unsigned_abs());
    file.set_modified(if date < 0 {
        SystemTime::UNIX_EPOCH - distance
    } else {
        SystemTime::UNIX_EPOCH + distance
    })
}

/// The time that a file written in `folder` would get now. On NFS that is another machine's.
pub fn file_clock(folder: &Path) -> io::Result<i64> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    rustix::fs::utimensat(CWD, folder, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    modified(&fs::symlink_metadata(folder)?).ok_or_else(|| io::Error::other("the clock is centuries off"))
}

pub struct Times {
    started: Instant,
    /// What each input's time is here, by what it is at the submitter.
    staged: BTreeMap<i64, i64>,
    /// The other way, as the file system has rounded them.
    originals: HashMap<i64, i64>,
}

impl Times {
    /// An input keeps its time unless that is yet to come here. It then moves to just before `now`, since all
    /// that the task writes must be newer.
    pub fn new(inputs: BTreeSet<i64>, now: i64) -> Self {
        let (mut staged, mut later) = (BTreeMap::new(), now.saturating_add(1));
        for original in inputs.into_iter().rev() {
            later = if original < later { original } else { later.saturating_sub(SECOND) };
            staged.insert(original, later);
        }
        Self { started: Instant::now(), staged, originals: HashMap::new() }
    }

    /// Gives an input its time, and returns how it then stands.
    pub fn stage(&mut self, file: &File, original: i64) -> io::Result<Metadata> {
        set_modified(file, self.staged.get(&original).copied().unwrap_or(original))?;
        let metadata = file.metadata()?;
        self.originals.extend(modified(&metadata).map(|here| (here, original)));
        Ok(metadata)
    }

    /// For a task that ended at `end` by the [`file_clock`]. A time that it copied from an input is that
    /// input's again, and one that it chose, as `tar` does, stays as it is.
    pub fn of_output(&self, metadata: &Metadata, end: i64) -> Option<FileTime> {
        let here = modified(metadata)?;
        let age = end.saturating_sub(here);
        let running = i64::try_from(self.started.elapsed().as_nanos()).unwrap_or(i64::MAX);
        Some(match self.originals.get(&here) {
            Some(original) => FileTime::At(*original),
            None if (-COARSE_TICK..=running.saturating_add(COARSE_TICK)).contains(&age) => {
                FileTime::BeforeEnd(Duration::from_nanos(age.max(0).unsigned_abs()))
            }
            None => FileTime::At(here),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inputs_from_the_future_and_those_in_their_way_move() {
        let seconds = [10, 99, 150, 160].map(|second| second * SECOND);
        let staged = Times::new(seconds.into(), 100 * SECOND).staged;
        assert_eq!(
            Vec::from_iter(staged.into_values()),
            [10 * SECOND, 97 * SECOND + 1, 98 * SECOND + 1, 99 * SECOND + 1]
        );
    }
}
