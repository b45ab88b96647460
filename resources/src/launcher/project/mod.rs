//! The root of a task in a shared project: the view, which the node serves, under an overlay that takes the
//! task's writes. The buyer chooses all that is there, so the launcher stays outside, and resolves each of its
//! paths within it.

mod changes;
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
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_remount, unmount};
use rustix::time::{ClockId, clock_gettime};

use self::effects::Effects;
use self::furniture::Furniture;
pub use self::furniture::OBJECTS;
pub use self::handover::{Handover, receive_mount};
use super::command::Environment;
use super::folder::{self, Slot};
use super::gather::{CollectError, Gathering};
use super::leftovers::Leftovers;
use super::orders::Role;
use super::untouched::HeldFolder;
use crate::sandbox::{self, Identity, Opens, SLOT, Sandbox, SharedMemory, Tracer, failed};

/// These are in the slot, which is the launcher's working folder. Mount options cannot hold every path.
const LOWER: &str = "lower";
const STAGE: &str = "stage";
const ROOT: &str = "stage/root";
const LAYERS: &str = "layers";
const ROOT_MODE: u32 = 0o755;
const OVERLAY_FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOATIME);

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
    /// How many overlays it has mounted. Two can be there at once, so each has folders of its own.
    mounted: u64,
}

struct Overlay {
    root: OwnedFd,
    /// Holds its upper and its work folder.
    layers: PathBuf,
    upper_path: PathBuf,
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

fn mount_view(identity: Identity, handover: &mut Handover) -> io::Result<OwnedFd> {
    let device =
        File::options().read(true).write(true).open("/dev/fuse").map_err(failed("open /dev/fuse"))?;
    let (user, group) = identity.ids();
    let options =
        format!("fd={},rootmode=40000,user_id={user},group_id={group},allow_other", device.as_raw_fd());
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOATIME;
    mount("potluck", LOWER, "fuse", flags, &*std::ffi::CString::new(options)?)
        .map_err(failed("mount a FUSE file system"))?;
    handover.send(device.into(), (user, group))?;
    reach(LOWER)
}

/// Call it before the launcher removes its slot.
pub fn unmount_all(slot: &Path) {
    [ROOT, furniture::FOLDER, LOWER]
        .into_iter()
        .for_each(|folder| _ = unmount(slot.join(folder), UnmountFlags::DETACH));
}

impl ProjectRoot {
    /// Binds the calling process for good. If their role has one, its tasks get the sandbox that it returns.
    pub fn build(
        slot: &Slot,
        role: &Role,
        identity: Identity,
        handover: &mut Handover,
        tracer: Option<Tracer>,
    ) -> io::Result<(Self, Option<Sandbox>)> {
        let terms = role.sandbox.as_ref();
        sandbox::own_mounts(terms.is_some_and(|terms| terms.namespaces))?;
        rustix::process::chdir(slot.root())?;
        [LOWER.as_ref(), ROOT.as_ref(), &*slot.layers()]
            .into_iter()
            .try_for_each(fs::create_dir_all::<&Path>)?;
        // An overlay mounts without them, and then cannot remove a folder.
        rustix::fs::setxattr(slot.layers(), "user.potluck", b"", XattrFlags::empty())
            .map_err(failed("set extended attributes on the disk that holds the Potluck home"))?;

        let lower = mount_view(identity, handover)?;
        let opens = Opens::under(fs::canonicalize(ROOT)?);
        let sandbox = match terms {
            Some(terms) => Some(Sandbox::around_project(
                terms,
                identity,
                &slot.root().join(STAGE),
                opens.clone(),
                tracer,
            )?),
            None => opens.clone().watch(tracer).map(|()| None)?,
        };
        let furniture = Furniture::build(slot, sandbox.as_ref(), role.uses_gpus);
        let root = Self {
            furniture: furniture.map_err(failed("mount a task's devices and folders"))?,
            opens,
            lower,
            slot: slot.root().into(),
            layers: slot.layers(),
            identity,
            overlay: None,
            started: 0,
            umask: 0,
            mounted: 0,
        };
        Ok((root, sandbox))
    }

    /// Call it before each task.
    pub fn prepare(&mut self, umask: u32) -> io::Result<()> {
        if self.overlay.is_none() {
            self.overlay = Some(self.mount_overlay()?);
        }
        self.opens.take();
        (self.started, self.umask) = (clock(ClockId::RealtimeCoarse), umask);
        Ok(())
    }

    fn mount_overlay(&mut self) -> io::Result<Overlay> {
        self.mounted += 1;
        let layers = Path::new(LAYERS).join(self.mounted.to_string());
        let [upper_path, work] = ["upper", "work"].map(|name| layers.join(name));
        [&layers, &upper_path, &work].into_iter().try_for_each(fs::create_dir)?;
        fs::set_permissions(&upper_path, Permissions::from_mode(ROOT_MODE))?;
        self.identity.give(&upper_path)?;
        let options = std::ffi::CString::new(format!(
            "lowerdir={LOWER},upperdir={},workdir={},userxattr,volatile",
            upper_path.display(),
            work.display()
        ))?;
        mount("potluck", ROOT, "overlay", OVERLAY_FLAGS, &*options)
            .map_err(failed("mount an overlay on the disk that holds the Potluck home"))?;
        self.furniture.mount_in(ROOT.as_ref()).map_err(failed("mount a task's devices and folders"))?;
        let upper = HeldFolder::open(&upper_path, ROOT_MODE, 0)?;
        Ok(Overlay { root: reach(ROOT)?, layers, upper_path, upper, is_written: Cell::default() })
    }

    /// Later overlays lie on another view, which the node serves.
    pub fn change_view(&mut self, handover: &mut Handover) -> io::Result<()> {
        unmount(LOWER, UnmountFlags::DETACH)?;
        self.lower = mount_view(self.identity, handover)?;
        Ok(())
    }

    /// Makes the root read-only, so that its upper folder can be read while processes live. It tells whether that
    /// could be done: the kernel refuses while any of them has a file there open for writing.
    pub fn freeze(&self) -> io::Result<bool> {
        match mount_remount(ROOT, MountFlags::BIND | MountFlags::RDONLY | OVERLAY_FLAGS, "") {
            Err(Errno::BUSY) => Ok(false),
            frozen => Ok(frozen.map(|()| true)?),
        }
    }

    pub fn thaw(&self) -> io::Result<()> {
        Ok(mount_remount(ROOT, MountFlags::BIND | OVERLAY_FLAGS, "")?)
    }

    /// Gives the live processes a fresh overlay in place of a frozen one. They must find their working folder anew.
    pub fn renew_beneath_processes(&mut self) -> io::Result<()> {
        let (old, new) = (self.overlay.take().ok_or(Errno::NOENT)?, self.mount_overlay()?);
        sandbox::swap_root(&old.root, &new.root).map_err(failed("give an interpreter a fresh overlay"))?;
        self.overlay = Some(new);
        folder::remove(&old.layers)?;
        self.prepare(self.umask)
    }

    /// Makes it the calling process's root, between its `vfork` and its `exec`.
    pub fn enter(&self) -> Result<(), Errno> {
        rustix::process::fchdir(&self.overlay.as_ref().ok_or(Errno::NOENT)?.root)?;
        rustix::process::chroot(c".")
    }

    pub fn take_shared_memory(&mut self) -> Option<SharedMemory> {
        self.furniture.shared_memory.take()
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
        let Some(Overlay { upper, upper_path, is_written, .. }) = &self.overlay else { return false };
        is_written.set(is_written.get() || !upper.is_untouched(CWD, upper_path));
        is_written.get()
    }

    /// Whether anything has been done to the project itself, its caches aside. Processes may be running.
    pub fn has_changes(&self, terms: &ViewTerms) -> bool {
        let upper = self.overlay.as_ref().filter(|_| self.is_written()).map(|it| it.upper.descriptor());
        upper.is_some_and(|upper| changes::are_in_project(upper, &self.lower, terms))
    }

    /// All that the task did. Call it once its processes are gone, or the root is frozen.
    pub fn effects(
        &self,
        terms: &ViewTerms,
        leftovers: Option<&Leftovers>,
        gathering: Gathering,
    ) -> Result<Vec<OutputFile>, CollectError> {
        match self.overlay.as_ref().filter(|_| self.is_written()) {
            Some(overlay) => Effects::new(self, terms, leftovers, gathering).collect(&overlay.upper_path),
            None => Ok(Vec::new()),
        }
    }

    /// Removes what the task wrote.
    pub fn clear(&mut self) -> io::Result<()> {
        if self.is_written() { self.discard() } else { Ok(()) }
    }

    /// The next task gets a new overlay.
    pub fn discard(&mut self) -> io::Result<()> {
        if self.overlay.take().is_some() {
            unmount(ROOT, UnmountFlags::DETACH)?;
            folder::empty(&self.layers)?;
        }
        Ok(())
    }
}
