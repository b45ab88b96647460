//! A thread of the launcher that hears of the system calls which a seccomp filter hands over.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::mpsc;

use bstr::ByteSlice;
use libc::{seccomp_notif, seccomp_notif_resp};
use potluck_proto::limits;
use rustix::io::Errno;

use super::errors::checked;
use super::identity::Identity;
use super::tracer::Tracer;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: the caller and the listener take turns, so they need only one CPU.
const WAKE_ON_THIS_CPU: libc::c_ulong = 1;

pub enum Verdict {
    Proceed,
    Done,
    /// The call returns this as a descriptor of the caller's.
    Opened {
        file: OwnedFd,
        closes_on_exec: bool,
    },
}

/// The arguments of a call that opens a file.
pub struct Opening {
    pub folder: i32,
    /// Its address in the caller's memory.
    pub name: u64,
    pub flags: i32,
}

impl Opening {
    pub fn of(call: &seccomp_notif) -> Option<Self> {
        let arguments = call.data.args;
        let (folder, name, flags) = match libc::c_long::from(call.data.nr) {
            libc::SYS_openat => (arguments[0] as i32, arguments[1], arguments[2] as i32),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => (libc::AT_FDCWD, arguments[0], arguments[1] as i32),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_creat => (libc::AT_FDCWD, arguments[0], libc::O_TRUNC),
            _ => return None,
        };
        Some(Self { folder, name, flags })
    }
}

/// Starts the thread, and then installs the filter, so that the thread is free of it. It takes on `identity`. A
/// `tracer` hears of each call first.
pub fn start(
    identity: Option<Identity>,
    tracer: Option<Tracer>,
    install: impl FnOnce() -> io::Result<Option<OwnedFd>>,
    decide: impl Fn(&seccomp_notif) -> io::Result<Verdict> + Send + 'static,
) -> io::Result<()> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        // If this thread ends, the listener closes, and every call that it would decide fails.
        if let (Ok(Some(listener)), Ok(())) = (receiver.recv(), identity.map_or(Ok(()), Identity::assume)) {
            serve(&listener, |call| {
                tracer.iter().for_each(|tracer| tracer.note(call));
                decide(call)
            });
        }
    })?;
    sender.send(install()?).map_err(io::Error::other)
}

fn serve(listener: &OwnedFd, decide: impl Fn(&seccomp_notif) -> io::Result<Verdict>) {
    // SAFETY: this request takes its flags by value. A kernel before 6.6 refuses it, and is only slower.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, WAKE_ON_THIS_CPU) };
    loop {
        // SAFETY: all zeros are a valid notification, and this request fills one in.
        let (received, call) = unsafe {
            let mut call: seccomp_notif = std::mem::zeroed();
            (libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call), call)
        };
        match checked(received) {
            Ok(_) => {}
            Err(Errno::INTR | Errno::NOENT) => continue,
            Err(_) => return,
        }
        let mut answer = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match decide(&call) {
            Ok(Verdict::Proceed) => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Verdict::Done) => {}
            Ok(Verdict::Opened { file, closes_on_exec }) => {
                match hand_over(listener, &call, &file, closes_on_exec) {
                    Ok(descriptor) => answer.val = descriptor.into(),
                    Err(error) => answer.error = -error.raw_os_error(),
                }
            }
            Err(error) => answer.error = -error.raw_os_error().unwrap_or(libc::EPERM),
        }
        // SAFETY: this request reads one response. It fails if the caller has died meanwhile.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }
}

/// Returns its number in the caller.
fn hand_over(
    listener: &OwnedFd,
    call: &seccomp_notif,
    file: &OwnedFd,
    closes_on_exec: bool,
) -> Result<i32, Errno> {
    let newfd_flags = if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
    let gift = libc::seccomp_notif_addfd {
        id: call.id,
        flags: 0,
        srcfd: file.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags,
    };
    // SAFETY: this request reads one such structure.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const gift) })
}

/// The link in `/proc` to the folder that the caller named by a descriptor.
pub fn folder_of(caller: i32, folder: i32) -> PathBuf {
    let name = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
    format!("/proc/{caller}/{name}").into()
}

/// The path at that address of the caller's `memory`.
pub fn read_name(memory: &File, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; limits::PATH_BYTES];
    let length = memory.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
    let end = bytes[..length].find_byte(0).ok_or(Errno::NAMETOOLONG)?;
    Ok(bytes[..end].to_path_lossy().into())
}
