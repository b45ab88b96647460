//! Gives a launcher's guests their own processes, network and view of the files.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::Mode;
use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind, mount_bind_recursive, mount_change,
};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::umask;
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::errors::{checked, failed};
use super::identity::Identity;
use super::readable::Readable;
use super::terms::{Folders, Terms};

/// Where a guest finds its folders. It is short, so that a socket's path in them fits.
pub const SLOT: &str = "/potluck";

/// Makes the caller's next child the first process of new namespaces.
pub fn unshare(terms: &Terms, identity: Identity) -> io::Result<()> {
    let (user, group) = Identity::Unchanged.ids();
    let mut flags = UnshareFlags::NEWPID;
    flags.set(UnshareFlags::NEWUSER, identity == Identity::Unchanged);
    flags.set(UnshareFlags::NEWNET, !terms.network);
    unshare_now(flags)?;
    if identity == Identity::Unchanged {
        keep_ids(user, group)?;
    }
    if terms.network { Ok(()) } else { raise_loopback().map_err(failed("raise a private loopback")) }
}

/// Lets the caller's children mount, for tasks that have no sandbox.
pub fn unshare_to_mount() -> io::Result<()> {
    // Root may be allowed to as it is, and then keeps its power over other users' files.
    if unshare_now(UnshareFlags::NEWNS).is_ok() {
        return Ok(());
    }
    let (user, group) = Identity::Unchanged.ids();
    unshare_now(UnshareFlags::NEWUSER).and_then(|()| keep_ids(user, group))
}

fn keep_ids(user: u32, group: u32) -> io::Result<()> {
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// From here on, no other process sees what the caller mounts. With `own_processes`, its `/proc` shows only its own.
pub fn own_mounts(own_processes: bool) -> io::Result<()> {
    unshare_now(UnshareFlags::NEWNS)?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .map_err(failed("change mounts"))?;
    if own_processes {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("proc", "/proc", "proc", flags, None).map_err(failed("mount a private /proc"))?;
    }
    Ok(())
}

/// Moves every process whose root is the mount `old` to `new`, which lies on top of it, and unmounts `old`.
pub fn swap_root(old: &OwnedFd, new: &OwnedFd) -> io::Result<()> {
    // The kernel swaps the caller's own root, so a thread with a root of its own asks for it.
    let swap = || {
        unshare_now(UnshareFlags::FS)?;
        rustix::process::fchdir(old)?;
        rustix::process::chroot(c".")?;
        rustix::process::fchdir(new)?;
        rustix::process::pivot_root(c".", c".")?;
        Ok(rustix::mount::unmount(c".", rustix::mount::UnmountFlags::DETACH)?)
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, swap)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Makes `fd`, `stdin` and their like in a guest's `dev`.
pub fn link_descriptors(dev: &Path) -> io::Result<()> {
    let links = [("fd", "fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")];
    links
        .into_iter()
        .try_for_each(|(name, target)| symlink(Path::new("/proc/self").join(target), dev.join(name)))
}

fn unshare_now(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { rustix::thread::unshare_unsafe(flags) }.map_err(failed("make namespaces"))
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros are a valid `ifreq`, which is what this request reads.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request))?;
    }
    Ok(())
}

/// Makes the mount namespace for guests, and runs `inside` there. The launcher keeps the host's
/// files, and never has the guests' mounts below a folder that it will remove.
pub fn build_view<T>(
    readable: &Readable,
    folders: &Folders,
    inside: impl FnOnce() -> io::Result<T>,
) -> io::Result<(OwnedFd, T)> {
    own_mounts(true)?;
    let current = || File::open("/proc/self/ns/mnt").map(OwnedFd::from);
    let own = current()?;
    unshare_now(UnshareFlags::NEWNS)?;

    let mask = umask(Mode::WGRP | Mode::WOTH);
    let built = current().and_then(|view| {
        // Any folder will do to build on: the new root moves off it at once.
        furnish(folders.scripts, readable, folders).map_err(failed("mount a guest's files"))?;
        switch_to(&view)?;
        Ok((view, inside()?))
    });
    umask(mask);
    if switch_to(&own).is_err() {
        // Going on could remove the host's files through a mount. The keeper cleans up.
        std::process::exit(1);
    }
    built
}

fn switch_to(namespace: &OwnedFd) -> io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?)
}

fn furnish(root: &Path, readable: &Readable, folders: &Folders) -> io::Result<()> {
    let within = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    mount_empty(root)?;
    mount_change(root, MountPropagationFlags::UNBINDABLE)?;
    for folder in [SLOT, "/tmp", "/dev/shm"] {
        fs::create_dir_all(within(folder.as_ref()))?;
    }
    link_descriptors(&root.join("dev"))?;
    // Links come first, while all of the view is still this one file system.
    for (named, real) in &readable.roots {
        let link = within(named);
        if named != real && !link.ancestors().take_while(|above| *above != root).any(Path::is_symlink) {
            link.parent().map_or(Ok(()), fs::create_dir_all)?;
            // It may be a folder by now, which leads to another root.
            let _ = symlink(real, link);
        }
    }

    // In order, so that a private folder in a shown one is covered, and a shown one in that is shown.
    let shown = readable.roots.iter().map(|(_, real)| real).chain(&readable.devices);
    let layers: BTreeMap<_, _> =
        shown.map(|path| (path, true)).chain(readable.private.iter().map(|path| (path, false))).collect();
    for (path, show) in &layers {
        let enclosing = path.ancestors().skip(1).find_map(|above| layers.get(&above.to_path_buf()));
        let target = within(path);
        match (enclosing.copied().unwrap_or(false), show) {
            (false, true) => bind(path, &target)?,
            (true, false) if path.is_dir() => mount_empty(&target)?,
            // Landlock keeps a private file from being read.
            _ => {}
        }
    }
    for (name, content) in folders.settings {
        let (own, hosts) =
            (root.join(format!(".{name}")), within(&Path::new("/etc").join(name).canonicalize()?));
        fs::write(&own, content)?;
        mount_bind(&own, hosts)?;
    }
    make_read_only(root)?;

    let slot = within(SLOT.as_ref());
    mount_bind(folders.root, &slot)?;
    let scripts = slot.join(folders.scripts.file_name().unwrap_or_default());
    mount_bind(&scripts, &scripts)?;
    make_read_only(&scripts)?;
    if readable.leaves_free("/tmp") {
        mount_bind(folders.temporary, within("/tmp".as_ref()))?;
    }
    Ok(rustix::mount::mount_move(root, "/")?)
}

pub fn mount_empty(target: &Path) -> io::Result<()> {
    Ok(mount("tmpfs", target, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?)
}

pub fn bind(source: &Path, target: &Path) -> io::Result<()> {
    if source.is_dir() {
        fs::create_dir_all(target)?;
    } else {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(target)?;
    }
    Ok(mount_bind_recursive(source, target)?)
}

pub fn make_read_only(tree: &Path) -> io::Result<()> {
    let tree = CString::new(tree.as_os_str().as_bytes())?;
    let attr_set = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID;
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the path and the attributes outlive the call, and the size is theirs.
    checked(unsafe {
        let (at, flags) = (libc::AT_FDCWD, libc::AT_RECURSIVE);
        libc::syscall(
            libc::SYS_mount_setattr,
            at,
            tree.as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    })?;
    Ok(())
}
