//! Tells cheaply that a task left a folder as it found it, as most short tasks do. Going through a
//! slot's folders by their paths costs a twentieth of such a task.

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RawDir, SeekFrom, fstat, openat, seek, statat};

/// A change shows in a folder's time only if the one before is older than the file system's tick,
/// which is a second or two where times have no fraction.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(3);

/// It is only ever read through, so a task that moves the folder gains nothing.
pub struct HeldFolder {
    descriptor: OwnedFd,
    inode: u64,
    mode: u32,
    entries: usize,
    /// Its change time when its entries were last counted and right. No program can set that time back.
    sound_as_of: Cell<Option<Duration>>,
}

impl HeldFolder {
    /// The folder is to keep that `mode` and number of `entries`.
    pub fn open(path: &Path, mode: u32, entries: usize) -> io::Result<Self> {
        let descriptor =
            openat(CWD, path, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self {
            inode: fstat(&descriptor)?.st_ino,
            descriptor,
            mode,
            entries,
            sound_as_of: Cell::default(),
        })
    }

    pub fn descriptor(&self) -> &OwnedFd {
        &self.descriptor
    }

    /// Whether it still has that name in `parent`, its mode, and its number of entries.
    pub fn is_untouched(&self, parent: impl AsFd, name: &Path) -> bool {
        let Ok(stat) = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) else { return false };
        let changed = Duration::new(stat.st_ctime as u64, stat.st_ctime_nsec as u32);
        if stat.st_ino != self.inode || stat.st_mode & 0o7777 != self.mode {
            return false;
        } else if self.sound_as_of.get() == Some(changed) {
            return true;
        }
        let tick = if changed.subsec_nanos() == 0 { COARSE_TICK } else { FINE_TICK };
        let is_settled = (SystemTime::UNIX_EPOCH + changed).elapsed().is_ok_and(|age| age > tick);
        let is_sound = self.count_entries(self.entries + 1) == Some(self.entries);
        self.sound_as_of.set((is_sound && is_settled).then_some(changed));
        is_sound
    }

    /// Counts no further than `most`.
    fn count_entries(&self, most: usize) -> Option<usize> {
        seek(&self.descriptor, SeekFrom::Start(0)).ok()?;
        let mut buffer = [MaybeUninit::uninit(); 2048];
        let (mut listing, mut count) = (RawDir::new(&self.descriptor, &mut buffer), 0);
        while count < most
            && let Some(entry) = listing.next()
        {
            count += usize::from(![c".", c".."].contains(&entry.ok()?.file_name()));
        }
        Some(count)
    }
}
