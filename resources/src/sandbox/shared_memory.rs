//! A launcher's own `/dev/shm`. It lies in memory, as programs expect, and counts as its task's memory.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, fstat, fstatvfs};
use rustix::mount::{MountFlags, mount};

use super::identity::Identity;

pub const SHARED_MEMORY: &str = "/dev/shm";
const MODE: u32 = 0o700;
/// About what the kernel keeps for a file, beside its content.
const INODE_BYTES: u64 = 1024;

pub struct SharedMemory(OwnedFd);

impl SharedMemory {
    pub fn mount(target: &Path, identity: Identity) -> io::Result<Self> {
        mount("tmpfs", target, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=700")?;
        let folder = rustix::fs::open(target, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        identity.give_open(&folder).map(|()| Self(folder))
    }

    pub fn used(&self) -> u64 {
        fstatvfs(&self.0).map_or(0, |it| {
            (it.f_blocks - it.f_bfree) * it.f_frsize
                + (it.f_files - it.f_ffree).saturating_sub(1) * INODE_BYTES
        })
    }

    /// The launcher's path to it, unless it is still as it was made.
    pub fn to_empty(&self) -> Option<PathBuf> {
        let is_untouched = self.used() == 0 && fstat(&self.0).is_ok_and(|it| it.st_mode & 0o7777 == MODE);
        // With the slash, the kernel follows this link even for a call that follows none.
        (!is_untouched).then(|| format!("/proc/self/fd/{}/", self.0.as_raw_fd()).into())
    }
}
