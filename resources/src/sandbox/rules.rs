//! The Landlock ruleset: which files a guest may use, and that it reaches no process outside.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::io::Errno;

use super::errors::{checked, failed};
use super::readable::Readable;
use super::terms::Terms;

/// The first versions of Landlock that cover each of these.
pub const TRUNCATION: u32 = 3;
pub const SIGNALS_AND_ABSTRACT_SOCKETS: u32 = 6;
pub const NAMED_SOCKETS: u32 = 9;

/// The crate leaves out whatever the running kernel lacks.
const NEWEST: ABI = ABI::V9;

pub fn landlock_version() -> io::Result<u32> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no attributes.
    match checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) }) {
        Ok(version) => Ok(version as u32),
        Err(Errno::OPNOTSUPP) => {
            Err(io::Error::other("Landlock is turned off; add it to the kernel's lsm= option"))
        }
        Err(_) => Err(io::Error::other(
            "Landlock is missing; it needs Linux 5.13 or later and, in a container, a profile that allows it",
        )),
    }
}

pub fn ruleset(
    terms: &Terms,
    readable: &Readable,
    writable: &[PathBuf],
    scripts: &Path,
) -> io::Result<OwnedFd> {
    let build = || -> Result<Option<OwnedFd>, RulesetError> {
        let (all, read) = (AccessFs::from_all(NEWEST), AccessFs::from_read(NEWEST));
        let own = all & !(AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev);
        let use_file = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate;
        let ruleset = Ruleset::default()
            .handle_access(all)?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            .add_rules(path_beneath_rules(readable.pieces(), read))?
            .add_rules(path_beneath_rules([scripts], read))?
            .add_rules(path_beneath_rules(&readable.devices, use_file | AccessFs::IoctlDev))?
            .add_rules(path_beneath_rules(writable, own))?;
        let ruleset = if terms.namespaces {
            ruleset.add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
        } else {
            // Semaphores live here. The guest cannot list it, and so finds only names that it knows.
            let shared = use_file | AccessFs::MakeReg | AccessFs::RemoveFile;
            ruleset.add_rules(path_beneath_rules(["/dev/shm"], shared))?
        };
        Ok(ruleset.into())
    };
    let ruleset = build().map_err(io::Error::other).and_then(|built| built.ok_or(Errno::NOSYS.into()));
    ruleset.map_err(failed("make a Landlock ruleset"))
}

/// The crate's own call would use the ruleset up, and this one serves task after task.
pub fn restrict_self(ruleset: &OwnedFd) -> Result<(), Errno> {
    // SAFETY: the call takes a descriptor and flags, and touches no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}
