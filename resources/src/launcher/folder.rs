//! A launcher's folders on disk, and their removal whatever a task did to them.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, openat, unlinkat};
use rustix::io::Errno;

use super::cannot;

const OWNER_ONLY: u32 = 0o700;
/// The file for a script that is too long to be an argument.
pub const LONG_SCRIPT: &str = "script";

/// Holds a task's folder, its home and its temporary folder. They are emptied between tasks rather
/// than made anew, which would cost a tenth of a short task.
pub struct Slot {
    root: PathBuf,
    tasks_run: u64,
    ready: bool,
}

impl Slot {
    pub fn at(root: PathBuf) -> Self {
        Self { root, tasks_run: 0, ready: false }
    }

    pub fn task(&self) -> PathBuf {
        self.root.join(format!("task-{}", self.tasks_run))
    }

    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn temporary(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// What the launcher writes for bash to read.
    pub fn scripts(&self) -> PathBuf {
        self.root.join("scripts")
    }

    /// The folders that a task may write in.
    pub fn writable(&self) -> [PathBuf; 3] {
        [self.task(), self.home(), self.temporary()]
    }

    pub fn prepare(&mut self) -> io::Result<()> {
        if !self.ready {
            remove(&self.root)?;
            self.writable().iter().try_for_each(|folder| make(folder))?;
            make(&self.scripts())?;
            self.ready = true;
        }
        Ok(())
    }

    /// Removes every trace of a task. If that fails, the next `prepare` starts from nothing.
    pub fn clear(&mut self) {
        let used = self.task();
        let emptied = self.writable().iter().try_for_each(|folder| empty(folder));
        let _ = fs::remove_file(self.scripts().join(LONG_SCRIPT));
        self.tasks_run += 1;
        // An owner's task is free to write in `..` too.
        let no_strays = || {
            let mut names = fs::read_dir(&self.root).into_iter().flatten();
            names.nth(self.writable().len() + 1).is_none()
        };
        self.ready = emptied.is_ok() && fs::rename(used, self.task()).is_ok() && no_strays();
        if !self.ready {
            let _ = remove(&self.root);
        }
    }
}

fn make(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(folder).map_err(cannot("make", folder))
}

/// Makes the folder of all slots, and removes what a crash left there.
pub fn prepare_work(work: &Path) -> io::Result<()> {
    make(work)?;
    for leftover in fs::read_dir(work).map_err(cannot("read", work))? {
        // The launchers of a node that was just killed may be at the same job.
        if let Err(error) = remove(&leftover?.path()) {
            tracing::warn!("{error}");
        }
    }
    Ok(())
}

pub fn remove(path: &Path) -> io::Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => empty(path).and_then(|()| fs::remove_dir(path)),
        _ => fs::remove_file(path),
    };
    match removed {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot("remove", path)(error)),
        _ => Ok(()),
    }
}

/// Unlike `fs::remove_dir_all`, this copes with folders that are locked, or nested without end: it
/// holds one descriptor, and climbs back by `..`.
fn empty(folder: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(folder)?;
    if metadata.is_dir() && metadata.permissions().mode() & 0o7777 != OWNER_ONLY {
        fs::set_permissions(folder, Permissions::from_mode(OWNER_ONLY))?;
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut current = Dir::new(openat(CWD, folder, flags, Mode::empty())?)?;
    let mut depth = 0u64;
    loop {
        let next = match remove_entries(&mut current, flags)? {
            Some(inner) => {
                depth += 1;
                inner
            }
            None if depth == 0 => return Ok(()),
            None => {
                depth -= 1;
                openat(current.fd()?, c"..", flags, Mode::empty())?
            }
        };
        current = Dir::new(next)?;
    }
}

/// Removes entries up to the first folder that is not empty, and opens that one.
fn remove_entries(folder: &mut Dir, flags: OFlags) -> io::Result<Option<OwnedFd>> {
    while let Some(entry) = folder.read().transpose()? {
        let (parent, name) = (folder.fd()?, entry.file_name());
        if name == c"." || name == c".." {
            continue;
        }
        let removed = match unlinkat(parent, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => unlinkat(parent, name, AtFlags::REMOVEDIR),
            other => other,
        };
        match removed {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(Errno::NOTEMPTY | Errno::EXIST) => {
                chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
                return Ok(Some(openat(parent, name, flags, Mode::empty())?));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}
