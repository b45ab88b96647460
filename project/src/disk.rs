//! Looks at the submitter's disk through no link, so that one swapped in later leads nowhere.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use bstr::BString;
use potluck_proto::message::view::EntryTimes;
use potluck_proto::place::as_path;
use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags, StatxTimestamp,
};

fn open(path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
    // A pipe in a file's place must not hold up the opening.
    let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    Ok(rustix::fs::openat2(CWD, as_path(path), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

pub fn open_file(path: &[u8]) -> io::Result<File> {
    open(path, OFlags::RDONLY).map(File::from)
}

/// It can be asked for names that are known, even if it cannot be listed.
pub fn reach_folder(path: &[u8]) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, as_path(path), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// Sorted.
pub fn names(folder: &OwnedFd) -> io::Result<Vec<BString>> {
    let listed = rustix::fs::openat(
        folder,
        c".",
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let mut names = Vec::new();
    for entry in Dir::new(listed)? {
        let entry = entry?;
        names.extend(
            Some(entry.file_name().to_bytes())
                .filter(|name| !matches!(*name, b"." | b".."))
                .map(BString::from),
        );
    }
    names.sort_unstable();
    Ok(names)
}

/// With an empty `name`, of `at` itself.
pub fn stat(at: impl AsFd, name: &[u8]) -> io::Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
    Ok(rustix::fs::statx(at, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?)
}

pub fn link_target(folder: &OwnedFd, name: &[u8]) -> io::Result<BString> {
    Ok(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes().into())
}

pub fn file_type(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

pub fn is_folder(stat: &Statx) -> bool {
    file_type(stat) == FileType::Directory
}

pub fn times(stat: &Statx) -> EntryTimes {
    let date =
        |time: StatxTimestamp| time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec.into());
    let has_birth = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
    EntryTimes {
        modified: date(stat.stx_mtime),
        changed: date(stat.stx_ctime),
        created: has_birth.then(|| date(stat.stx_btime)),
    }
}
