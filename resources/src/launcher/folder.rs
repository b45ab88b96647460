//! A launcher's folders on disk, and their removal whatever a task did to them.

use std::cell::Cell;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use potluck_proto::Hash;
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, openat, renameat, unlinkat};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::paths::{bytes, cannot};
use super::untouched::HeldFolder;
use crate::sandbox::{Identity, SharedMemory};

const OWNER_ONLY: u32 = 0o700;
const PASSABLE: u32 = 0o711;
/// The task's folder lies in one that it may write in too, so that what it puts in `..` can be kept.
const JOB: &str = "job";
const HOME: &str = "home";
const TEMPORARY: &str = "tmp";
/// The writable ones, that of the scripts and that of spare inputs.
const FOLDERS: usize = 5;
const PUBLIC: &str = "/var/tmp";
/// The file for a script that is too long to be an argument.
pub const LONG_SCRIPT: &str = "script";
/// A link in a slot to its task's folder, while that is among the user's own files.
const VISIT: &str = "visit";
const VISIT_PREFIX: &str = ".potluck-task-";

/// Holds a task's folder, its home and its temporary folder. They are emptied between tasks rather
/// than made anew, which would cost a tenth of a short task.
pub struct Slot {
    root: PathBuf,
    /// How often the task's folder has been emptied, which gives it a new name.
    generation: u64,
    visit: Option<PathBuf>,
    held_root: HeldFolder,
    /// In the order of [`Slot::writable`].
    held: Vec<HeldFolder>,
    held_job: Option<HeldFolder>,
    identity: Identity,
    is_clean: Cell<bool>,
    pub has_long_script: Cell<bool>,
    /// For a job of calls: the folder that all its launchers here keep objects in.
    pub objects: Option<PathBuf>,
    pub shared_memory: Option<SharedMemory>,
}

impl Slot {
    /// `identity` is that of the tasks.
    pub fn create(root: &Path, identity: Identity) -> io::Result<Self> {
        root.parent().map_or(Ok(()), make_all)?;
        make(root, PASSABLE)?;
        let held_root = HeldFolder::open(root, PASSABLE, FOLDERS).map_err(cannot("open", root))?;
        let (held, is_clean, has_long_script) = Default::default();
        let mut slot = Self {
            root: root.into(),
            generation: 0,
            visit: None,
            held_root,
            held,
            held_job: None,
            identity,
            is_clean,
            has_long_script,
            objects: None,
            shared_memory: None,
        };
        make(&slot.scripts(), PASSABLE)?;
        make(&slot.spares(), OWNER_ONLY)?;
        for (folder, entries) in slot.writable().into_iter().zip([1, 0, 0]) {
            make(&folder, OWNER_ONLY)?;
            slot.held.push(HeldFolder::open(&folder, OWNER_ONLY, entries).map_err(cannot("open", &folder))?);
            identity.give(&folder).map_err(cannot("give a guest", &folder))?;
        }
        slot.make_job_folder()?;
        Ok(slot)
    }

    fn make_job_folder(&mut self) -> io::Result<()> {
        let folder = self.task();
        make(&folder, OWNER_ONLY)?;
        self.held_job = Some(HeldFolder::open(&folder, OWNER_ONLY, 0).map_err(cannot("open", &folder))?);
        self.identity.give(&folder).map_err(cannot("give a guest", &folder))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn task(&self) -> PathBuf {
        self.visit.clone().unwrap_or_else(|| self.around_task().join(JOB))
    }

    /// The outermost folder of the task's own, which no guest can move.
    pub fn around_task(&self) -> PathBuf {
        self.visit.clone().unwrap_or_else(|| self.root.join(&self.writable_names()[0]))
    }

    /// Whether all in `folder` goes when the task has ended.
    pub fn holds(&self, folder: &Path) -> bool {
        folder.starts_with(self.visit.as_ref().unwrap_or(&self.root))
    }

    /// Whether the launcher made it, and no task.
    pub fn is_furniture(&self, path: &Path) -> bool {
        [self.home(), self.temporary(), self.scripts(), self.spares()].iter().any(|own| own == path)
    }

    /// Gives the next task a hidden folder in `parent`, so that its `..` is the real one. The link is
    /// made first, so that whoever removes the slot after a crash finds the folder.
    pub fn visit(&mut self, parent: &Path) -> io::Result<()> {
        let unique = Hash::of(format!("{:?} {:?}", self.task(), std::time::Instant::now()).as_bytes());
        let (folder, link) = (parent.join(format!("{VISIT_PREFIX}{unique:?}")), self.root.join(VISIT));
        symlink(&folder, &link)?;
        make(&folder, OWNER_ONLY).inspect_err(|_| drop(fs::remove_file(&link)))?;
        self.visit = Some(folder);
        Ok(())
    }

    pub fn home(&self) -> PathBuf {
        self.root.join(HOME)
    }

    pub fn temporary(&self) -> PathBuf {
        self.root.join(TEMPORARY)
    }

    /// What the launcher writes for bash to read.
    pub fn scripts(&self) -> PathBuf {
        self.root.join("scripts")
    }

    /// Large inputs that wait for the next task.
    pub fn spares(&self) -> PathBuf {
        self.root.join("spares")
    }

    /// What a task in a shared project has written. Other slots have no such folder.
    pub fn layers(&self) -> PathBuf {
        self.root.join("layers")
    }

    /// The folders that count against a task's disk.
    pub fn measured(&self) -> Vec<PathBuf> {
        self.writable().into_iter().chain([self.layers()]).chain(self.objects.clone()).collect()
    }

    /// The folders that a task may write in.
    pub fn writable(&self) -> [PathBuf; 3] {
        [self.around_task(), self.home(), self.temporary()]
    }

    fn writable_names(&self) -> [String; 3] {
        [format!("task-{}", self.generation), HOME.into(), TEMPORARY.into()]
    }

    /// Whether the task's folders are all empty, and as they were made. Ask once its processes are gone.
    pub fn is_untouched(&self, was_confined: bool) -> bool {
        let names = self.writable_names();
        let mut folders = self.held.iter().zip(&names);
        self.is_clean.set(
            self.visit.is_none()
                && folders
                    .all(|(folder, name)| folder.is_untouched(self.held_root.descriptor(), name.as_ref()))
                && self
                    .held_job
                    .as_ref()
                    .is_some_and(|job| job.is_untouched(self.held[0].descriptor(), JOB.as_ref())),
        );
        self.is_clean.get() && (was_confined || self.held_root.is_untouched(CWD, &self.root))
    }

    /// Removes every trace of a task, or else tells that the slot is no longer fit for use.
    pub fn clear(&mut self, was_confined: bool) -> bool {
        if self.visit.take().is_some() && end_visit(&self.root).is_err() {
            return false;
        }
        if self.shared_memory.as_ref().and_then(SharedMemory::to_empty).is_some_and(|it| empty(&it).is_err())
        {
            return false;
        }
        if self.has_long_script.take() {
            let _ = fs::remove_file(self.scripts().join(LONG_SCRIPT));
        }
        // An owner's task is free to write in `../..` too.
        (self.is_clean.take() || self.renew().is_ok())
            && (was_confined || self.held_root.is_untouched(CWD, &self.root))
    }

    fn renew(&mut self) -> io::Result<()> {
        self.writable().iter().try_for_each(|folder| empty(folder))?;
        let [used, ..] = self.writable_names();
        self.generation += 1;
        let ([next, ..], root) = (self.writable_names(), self.held_root.descriptor());
        renameat(root, used, root, next)?;
        self.make_job_folder()
    }
}

/// Fails if it exists, since the folder may be in a place that other users can write to.
pub fn make(folder: &Path, mode: u32) -> io::Result<()> {
    let made = DirBuilder::new().mode(mode).create(folder);
    made.and_then(|()| fs::set_permissions(folder, Permissions::from_mode(mode)))
        .map_err(cannot("make", folder))
}

fn make_all(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(folder).map_err(cannot("make", folder))
}

/// A slot's place for a guest that runs as another user and sees the host's own files, and so could
/// not get through the node's home to `work`.
pub fn public_slot(work: &Path, name: &str) -> PathBuf {
    let owner = Hash::of(work.as_os_str().as_encoded_bytes());
    Path::new(PUBLIC).join(format!("potluck-{owner:?}-{name}"))
}

/// Makes the folder of all slots, and removes the slots that a crash left.
pub fn prepare_work(work: &Path) -> io::Result<()> {
    make_all(work)?;
    let prefix = bytes(public_slot(work, ""));
    let public = fs::read_dir(PUBLIC).into_iter().flatten().flatten().filter(|entry| {
        bytes(entry.path()).starts_with(&prefix)
            && entry.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw())
    });
    for leftover in fs::read_dir(work).map_err(cannot("read", work))?.flatten().chain(public) {
        // The launchers of a node that was just killed may be at the same job.
        if let Err(error) = remove(&leftover.path()) {
            tracing::warn!("{error}");
        }
    }
    Ok(())
}

/// Removes a slot.
pub fn remove(slot: &Path) -> io::Result<()> {
    end_visit(slot).and(remove_tree(slot))
}

fn end_visit(slot: &Path) -> io::Result<()> {
    let link = slot.join(VISIT);
    let Ok(folder) = fs::read_link(&link) else { return Ok(()) };
    // A task without a sandbox could have made such a link by chance.
    if folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(VISIT_PREFIX.as_bytes())) {
        remove_tree(&folder)?;
    }
    remove_tree(&link)
}

fn remove_tree(path: &Path) -> io::Result<()> {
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
pub fn empty(folder: &Path) -> io::Result<()> {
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
