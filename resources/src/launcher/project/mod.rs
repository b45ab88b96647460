//! The root of a task in a shared project: the view, which the node serves, under an overlay that takes the
//! task's writes. The buyer chooses all that is there, so the launcher stays outside, and resolves each of its
//! paths within it.

mod effects;
mod furniture;
mod handover;

use std::cell::Cell;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use potluck_proto::OutputFile;
use potluck_proto::message::view::ViewTerms;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, XattrFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::time::{ClockId, clock_gettime};

use self::effects::Effects;
use self::furniture::Furniture;
pub use self::handover::{Handover, receive_mount};
use super::command::Environment;
use super::folder::{self, Slot};
use super::gather::{CollectError, Gathering};
use super::leftovers::Leftovers;
use super::untouched::HeldFolder;
use crate::sandbox::{self, Identity, Opens, SLOT, Sandbox, Terms, failed};

/// These are in the slot, which is the launcher's working folder. Mount options cannot hold every path.
const LOWER: &str = "lower";
const STAGE: &str = "stage";
const ROOT: &str = "stage/root";
const UPPER: &str = "layers/upper";
const WORK: &str = "layers/work";
const ROOT_MODE: u32 = 0o755;

pub struct ProjectRoot {
    slot: PathBuf,
    layers: PathBuf,
    identity: Identity,
    lower: OwnedFd,
    furniture: Furniture,
    opens: Opens,
    /// It serves task after task, until one writes.
    overlay: Option<Overlay>,
    /// When the present task began, by the files' clock.
    started: i64,
    umask: u32,
}

struct Overlay {
    root: OwnedFd,
    upper: HeldFolder,
    is_written: Cell<bool>,
}

fn clock(id: ClockId) -> i64 {
    let time = clock_gettime(id);
    time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec)
}

fn reach(folder: &str) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Call it before the launcher removes its slot.
pub fn unmount_all(slot: &Path) {
    [ROOT, furniture::FOLDER, LOWER]
        .into_iter()
        .for_each(|folder| _ = unmount(slot.join(folder), UnmountFlags::DETACH));
}

impl ProjectRoot {
    /// Binds the calling process for good. With `terms`, its tasks get the sandbox that it returns.
    pub fn build(
        slot: &Slot,
        terms: Option<&Terms>,
        identity: Identity,
        handover: &mut Handover,
    ) -> io::Result<(Self, Option<Sandbox>)> {
        sandbox::own_mounts(terms.is_some_and(|terms| terms.namespaces))?;
        rustix::process::chdir(slot.root())?;
        [LOWER.as_ref(), ROOT.as_ref(), &*slot.layers()]
            .into_iter()
            .try_for_each(fs::create_dir_all::<&Path>)?;
        // An overlay mounts without them, and then cannot remove a folder.
        rustix::fs::setxattr(slot.layers(), "user.potluck", b"", XattrFlags::empty())
            .map_err(failed("set extended attributes on the disk that holds the Potluck home"))?;

        let device =
            File::options().read(true).write(true).open("/dev/fuse").map_err(failed("open /dev/fuse"))?;
        let (user, group) = identity.ids();
        let options =
            format!("fd={},rootmode=40000,user_id={user},group_id={group},allow_other", device.as_raw_fd());
        let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOATIME;
        mount("potluck", LOWER, "fuse", flags, &*std::ffi::CString::new(options)?)
            .map_err(failed("mount a FUSE file system"))?;
        handover.send(device.into(), (user, group))?;

        let opens = Opens::under(fs::canonicalize(ROOT)?);
        let sandbox = match terms {
            Some(terms) => {
                Some(Sandbox::around_project(terms, identity, &slot.root().join(STAGE), opens.clone())?)
            }
            None => opens.clone().watch().map(|()| None)?,
        };
        let furniture = Furniture::build(slot, sandbox.as_ref(), terms.is_some_and(|terms| terms.gpus));
        let root = Self {
            furniture: furniture.map_err(failed("mount a task's devices and folders"))?,
            opens,
            lower: reach(LOWER)?,
            slot: slot.root().into(),
            layers: slot.layers(),
            identity,
            overlay: None,
            started: 0,
            umask: 0,
        };
        Ok((root, sandbox))
    }

    /// Call it before each task.
    pub fn prepare(&mut self, umask: u32) -> io::Result<()> {
        if self.overlay.is_none() {
            [UPPER, WORK].into_iter().try_for_each(fs::create_dir)?;
            fs::set_permissions(UPPER, Permissions::from_mode(ROOT_MODE))?;
            self.identity.give(UPPER.as_ref())?;
            let options = std::ffi::CString::new(format!(
                "lowerdir={LOWER},upperdir={UPPER},workdir={WORK},userxattr,volatile"
            ))?;
            mount(
                "potluck",
                ROOT,
                "overlay",
                MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOATIME,
                &*options,
            )
            .map_err(failed("mount an overlay on the disk that holds the Potluck home"))?;
            self.furniture.mount_in(ROOT.as_ref()).map_err(failed("mount a task's devices and folders"))?;
            let upper = HeldFolder::open(UPPER.as_ref(), ROOT_MODE, 0)?;
            self.overlay = Some(Overlay { root: reach(ROOT)?, upper, is_written: Cell::default() });
        }
        self.opens.take();
        (self.started, self.umask) = (clock(ClockId::RealtimeCoarse), umask);
        Ok(())
    }

    /// Makes it the calling process's root, between its `vfork` and its `exec`.
    pub fn enter(&self) -> Result<(), Errno> {
        rustix::process::fchdir(&self.overlay.as_ref().ok_or(Errno::NOENT)?.root)?;
        rustix::process::chroot(c".")
    }

    pub fn add_gpu_driver(&self, env: &mut Environment) {
        self.furniture.add_gpu_driver(env);
    }

    pub fn name_in_slot(&self, path: &Path) -> PathBuf {
        Path::new(SLOT).join(path.strip_prefix(&self.slot).unwrap_or(path))
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let root = &self.overlay.as_ref().ok_or(Errno::NOENT)?.root;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS | ResolveFlags::NO_XDEV;
        loop {
            // A path with `..` is refused while anything on the machine is mounted or renamed.
            match rustix::fs::openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), within) {
                Err(Errno::AGAIN) => {}
                opened => return Ok(opened?.into()),
            }
        }
    }

    /// Of what a task finds at `path`.
    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.resolve(path, OFlags::PATH)?.metadata()
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.resolve(path, OFlags::RDONLY | OFlags::NONBLOCK)
    }

    fn is_written(&self) -> bool {
        let Some(Overlay { upper, is_written, .. }) = &self.overlay else { return false };
        is_written.set(is_written.get() || !upper.is_untouched(CWD, UPPER.as_ref()));
        is_written.get()
    }

    /// All that the task did. Call it once its processes are gone.
    pub fn effects(
        &self,
        terms: &ViewTerms,
        leftovers: Option<&Leftovers>,
        gathering: Gathering,
    ) -> Result<Vec<OutputFile>, CollectError> {
        if self.is_written() {
            Effects::new(self, terms, leftovers, gathering).collect()
        } else {
            Ok(Vec::new())
        }
    }

    /// Removes what the task wrote.
    pub fn clear(&mut self) -> io::Result<()> {
        if self.is_written() {
            self.overlay = None;
            unmount(ROOT, UnmountFlags::DETACH)?;
            folder::empty(&self.layers)?;
        }
        Ok(())
    }
}
