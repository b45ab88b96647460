//! Tells whether a file stayed the same while it was read, so that no task gets a mix of two versions.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use potluck_proto::{Blob, Hash};

/// A write sets a file's times as it begins, by a coarse clock, and one through a mapping may not at all.
/// So the times of a file that changed more recently than this prove nothing, and it is read twice.
const SETTLED: Duration = Duration::from_secs(60);

pub struct Before(Metadata);

impl Before {
    pub fn reading(file: &File, size: u64) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if metadata.len() < size { Err(changed()) } else { Ok(Self(metadata)) }
    }

    pub fn check_times(&self, file: &File) -> io::Result<()> {
        let stamp = |of: &Metadata| (of.len(), of.mtime(), of.mtime_nsec(), of.ctime(), of.ctime_nsec());
        if stamp(&file.metadata()?) == stamp(&self.0) { Ok(()) } else { Err(changed()) }
    }

    /// `read` is what has just been read from the file.
    pub fn check(&self, file: &mut File, read: Blob) -> io::Result<()> {
        let changed_at = SystemTime::UNIX_EPOCH + Duration::from_secs(self.0.ctime().max(0).unsigned_abs());
        if !changed_at.elapsed().is_ok_and(|age| age > SETTLED) {
            file.seek_relative(-i64::try_from(read.size).map_err(io::Error::other)?)?;
            let again = blake3::Hasher::new().update_reader((&*file).take(read.size))?.finalize();
            if Hash::from(again) != read.hash {
                return Err(changed());
            }
        }
        self.check_times(file)
    }
}

fn changed() -> io::Error {
    io::Error::other(
        "it changed while it was being read; submit again once nothing writes to it, or send a copy",
    )
}
