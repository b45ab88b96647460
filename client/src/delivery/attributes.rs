//! Gives what has been delivered the mode and the time that its task left it with.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use potluck_proto::{Attributes, CARRIED_MODE, FileTime};
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, UTIME_OMIT};

const SECOND: i64 = 1_000_000_000;

/// Those of a file on this machine.
pub fn of(found: &Metadata) -> Attributes {
    let modified = FileTime::nanoseconds(found.mtime(), found.mtime_nsec()).map(FileTime::At);
    Attributes { mode: Some(found.mode() & CARRIED_MODE), modified }
}

/// A host may have sent any bits.
pub fn mode(attributes: Attributes) -> Option<u32> {
    attributes.mode.map(|mode| mode & CARRIED_MODE)
}

pub fn has_mode(found: &Metadata, attributes: Attributes) -> bool {
    mode(attributes).is_none_or(|mode| mode == found.mode() & CARRIED_MODE)
}

/// Only a file's owner may change its mode, so one that is right already is left alone. A folder keeps the
/// setgid bit that it has inherited.
pub fn set_mode(path: &Path, attributes: Attributes) -> io::Result<()> {
    let Some(mode) = mode(attributes) else { return Ok(()) };
    let found = path.metadata()?;
    if !has_mode(&found, attributes) {
        let inherited = if found.is_dir() { found.mode() & Mode::SGID.bits() } else { 0 };
        rustix::fs::chmod(path, Mode::from(mode | inherited))?;
    }
    Ok(())
}

pub fn times(attributes: Attributes) -> Option<Timestamps> {
    attributes.date().map(|date| Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: date.div_euclid(SECOND), tv_nsec: date.rem_euclid(SECOND) },
    })
}

/// Of a link itself, or of a folder. Another user's folder keeps its time, as it does under `tar`.
pub fn set_time(path: &Path, attributes: Attributes) {
    if let Some(times) = times(attributes) {
        let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW);
    }
}
