//! Who a guest runs as: the node's own user, or `nobody` under a node that is root.
#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Gid, Uid, getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets};
use walkdir::WalkDir;

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Unchanged,
    Nobody,
}

impl Identity {
    pub fn of_guests() -> Self {
        // The root of a user namespace with one id is an ordinary user outside, with no other to become.
        let knows_nobody = fs::read_to_string("/proc/self/uid_map").map_or(true, |map| {
            map.lines().any(|line| {
                let range: Vec<u64> = line.split_whitespace().filter_map(|id| id.parse().ok()).collect();
                matches!(range[..], [first, _, count] if (first..first + count).contains(&NOBODY.into()))
            })
        });
        if geteuid().is_root() && knows_nobody { Self::Nobody } else { Self::Unchanged }
    }

    /// A task's user and group.
    pub fn ids(self) -> (u32, u32) {
        if self == Self::Nobody { (NOBODY, NOBODY) } else { (geteuid().as_raw(), getegid().as_raw()) }
    }

    /// It keeps those that its `devices` are closed to others for, as ROCm's are.
    pub(super) fn leave_groups(self, devices: &[PathBuf]) -> Result<(), Errno> {
        if self == Self::Unchanged {
            return Ok(());
        }
        let files = devices.iter().flat_map(WalkDir::new).filter_map(|entry| entry.ok()?.metadata().ok());
        let closed = files.filter(|file| !file.is_dir() && file.mode() & 0o006 != 0o006 && file.gid() != 0);
        rustix::thread::set_thread_groups(&Vec::from_iter(closed.map(|file| Gid::from_raw(file.gid()))))
    }

    /// Takes the guest's ids and drops every capability, for good, in the calling thread alone.
    pub(super) fn assume(self) -> Result<(), Errno> {
        if self == Self::Nobody {
            let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
            rustix::thread::set_thread_res_gid(group, group, group)?;
            rustix::thread::set_thread_res_uid(user, user, user)?;
        }
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )
    }

    pub fn give(self, path: &Path) -> io::Result<()> {
        if self == Self::Nobody {
            std::os::unix::fs::lchown(path, Some(NOBODY), Some(NOBODY))
        } else {
            Ok(())
        }
    }

    /// A pipe needs this, or the guest could not open it again as `/dev/stdout`.
    pub fn give_open(self, file: impl AsFd) -> io::Result<()> {
        if self == Self::Nobody {
            std::os::unix::fs::fchown(file, Some(NOBODY), Some(NOBODY))
        } else {
            Ok(())
        }
    }

    /// Reads files as the guest. A container's root may not look into other users' processes.
    pub fn reading<T>(self, read: impl FnOnce() -> T) -> T {
        if self == Self::Unchanged {
            return read();
        }
        // A change of ids clears this.
        let death_signal = rustix::process::parent_process_death_signal().ok().flatten();
        // SAFETY: these calls take and return plain numbers.
        let set = |user, group| unsafe { (libc::setfsuid(user) as u32, libc::setfsgid(group) as u32) };
        let (user, group) = set(NOBODY, NOBODY);
        let result = read();
        set(user, group);
        let _ = rustix::process::set_parent_process_death_signal(death_signal);
        result
    }
}
