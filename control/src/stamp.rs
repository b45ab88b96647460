//! Tells that a file is unchanged, without reading it.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Up to this size, sending a file costs no more than asking about it.
const SMALL_BYTES: u64 = 16 << 10;
/// A second write within one tick of the file system's clock leaves the times as they are, so a file
/// that changed more recently than this has no stamp. Some file systems count in steps of 2 s.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
    /// Unlike the other time, no program can set this one back.
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(file: &File, size: u64) -> Option<Self> {
        if size <= SMALL_BYTES {
            return None;
        }
        let metadata = file.metadata().ok().filter(|metadata| metadata.len() == size)?;
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        let tick = if changed.1 == 0 { COARSE_TICK } else { FINE_TICK };
        let age = Timestamp::now().duration_since(Timestamp::new(changed.0, changed.1 as i32).ok()?);
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        let stamp = Self { device: metadata.dev(), inode: metadata.ino(), size, modified, changed };
        Duration::try_from(age).is_ok_and(|age| age > tick).then_some(stamp)
    }
}
