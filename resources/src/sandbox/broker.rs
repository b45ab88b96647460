//! Stands in for namespaces: a thread of the launcher that decides the calls with which a guest could
//! change a file's mode or times, or act on a process. Its own files and processes are allowed.
//!
//! A guest can rewrite a path after it was checked, so the broker makes a file call itself, on the
//! very file that it checked. A process is named in a register, which the guest cannot change.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bstr::ByteSlice;
use libc::{c_long, seccomp_notif};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;
use rustix::process::{Pid, getpgid, getpid};

use super::identity::Identity;
use super::notifications::{self, Opening, Verdict, folder_of, read_name};
use super::terms::{Folders, Terms};
use super::thread_names;
use super::tracer::Tracer;

const FCHMODAT2: c_long = 452;

pub const FILE_CALLS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_utimensat,
];
/// Each with the argument that names a process.
pub const PROCESS_CALLS: &[(c_long, usize)] = &[
    (libc::SYS_prlimit64, 0),
    (libc::SYS_sched_setaffinity, 0),
    (libc::SYS_sched_setattr, 0),
    (libc::SYS_sched_setparam, 0),
    (libc::SYS_sched_setscheduler, 0),
    (libc::SYS_setpriority, 1),
    (libc::SYS_ioprio_set, 1),
];
/// The first argument of each names a process.
pub const SIGNAL_CALLS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

pub fn start(
    identity: Identity,
    folders: &Folders,
    terms: &Terms,
    tracer: Option<Tracer>,
    install: impl FnOnce() -> io::Result<Option<OwnedFd>>,
) -> io::Result<()> {
    let root = folders.root.canonicalize()?;
    let scripts = folders.scripts.canonicalize()?;
    let (guards_files, has_gpus) = (!terms.namespaces, !terms.gpu_devices.is_empty());
    let broker = Broker { launcher: getpid().as_raw_pid(), root, scripts, guards_files, has_gpus };
    notifications::start(Some(identity), tracer, install, move |call| broker.decide(call))
}

struct Broker {
    launcher: i32,
    root: PathBuf,
    scripts: PathBuf,
    /// With namespaces it need not, and hears of such calls only for a tracer.
    guards_files: bool,
    has_gpus: bool,
}

impl Broker {
    fn decide(&self, call: &seccomp_notif) -> io::Result<Verdict> {
        let (caller, number, arguments) = (call.pid as i32, c_long::from(call.data.nr), call.data.args);
        if Opening::of(call).is_some() {
            return Ok(self.has_gpus.then(|| thread_names::open(call)).flatten().unwrap_or(Verdict::Proceed));
        } else if self.guards_files && caller != self.launcher && FILE_CALLS.contains(&number) {
            return self.change_file(caller, number, arguments).map(|()| Verdict::Done);
        }
        judge_process_call(self.launcher, call)
    }

    fn change_file(&self, caller: i32, number: c_long, [a, b, c, d, ..]: [u64; 6]) -> io::Result<()> {
        let (folder, name, value, flags) = match number {
            libc::SYS_fchmod => (a as i32, 0, b, 0),
            libc::SYS_fchmodat => (a as i32, b, c, 0),
            FCHMODAT2 | libc::SYS_utimensat => (a as i32, b, c, d as i32),
            _ => (libc::AT_FDCWD, a, b, 0),
        };
        let memory = File::open(format!("/proc/{caller}/mem"))?;
        let follow = if flags & libc::AT_SYMLINK_NOFOLLOW == 0 || name == 0 {
            OFlags::empty()
        } else {
            OFlags::NOFOLLOW
        };
        let path = locate(caller, &memory, folder, name)?;
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC | follow, Mode::empty())?;
        let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
        let real = fs::read_link(&handle)?;
        if !real.starts_with(&self.root) || real == self.root || real.starts_with(&self.scripts) {
            return Err(Errno::PERM.into());
        }
        if number == libc::SYS_utimensat {
            Ok(rustix::fs::utimensat(CWD, handle, &read_times(&memory, value)?, AtFlags::empty())?)
        } else {
            Ok(rustix::fs::chmod(handle, Mode::from_raw_mode(value as u32) - Mode::SUID - Mode::SGID)?)
        }
    }
}

/// Any but [`PROCESS_CALLS`] and [`SIGNAL_CALLS`] may proceed.
pub fn judge_process_call(launcher: i32, call: &seccomp_notif) -> io::Result<Verdict> {
    let (caller, number, arguments) = (call.pid as i32, c_long::from(call.data.nr), call.data.args);
    let argument = PROCESS_CALLS.iter().find(|(call, _)| *call == number).map(|(_, at)| *at);
    let Some(argument) =
        argument.or(SIGNAL_CALLS.contains(&number).then_some(0)).filter(|_| caller != launcher)
    else {
        return Ok(Verdict::Proceed);
    };
    match arguments[argument] as i32 {
        target @ 1.. => check_process(launcher, target)?,
        -1 => return Err(Errno::PERM.into()),
        group => check_group(launcher, caller, group.saturating_neg())?,
    }
    Ok(Verdict::Proceed)
}

/// A guest's processes are the launcher's descendants.
fn check_process(launcher: i32, mut process: i32) -> io::Result<()> {
    while process > 1 {
        let status = fs::read(format!("/proc/{process}/status")).map_err(|_| Errno::SRCH)?;
        let parent = status.lines().find_map(|line| line.strip_prefix(b"PPid:"));
        process = parent.and_then(|parent| parent.to_str().ok()?.trim().parse().ok()).unwrap_or(0);
        if process == launcher {
            return Ok(());
        }
    }
    Err(Errno::PERM.into())
}

/// The launcher leads a session that holds only itself and the guest.
fn check_group(launcher: i32, caller: i32, group: i32) -> io::Result<()> {
    let own = getpgid(Pid::from_raw(caller))?.as_raw_pid();
    match if group == 0 { own } else { group } {
        group if group == launcher => Err(Errno::PERM.into()),
        group if group == own => Ok(()),
        group => check_process(launcher, group),
    }
}

/// The broker's path to what the caller named with a folder's descriptor and the address of a name.
fn locate(caller: i32, memory: &File, folder: i32, name: u64) -> io::Result<PathBuf> {
    let (process, folder) = (PathBuf::from(format!("/proc/{caller}")), folder_of(caller, folder));
    if name == 0 {
        return Ok(folder);
    }
    let name = read_name(memory, name)?;
    Ok(match name.strip_prefix("/proc/self") {
        Ok(own) => process.join(own),
        Err(_) if name.as_os_str().is_empty() => folder,
        Err(_) => folder.join(name),
    })
}

fn read_times(memory: &File, address: u64) -> io::Result<Timestamps> {
    let mut words = [0, rustix::fs::UTIME_NOW, 0, rustix::fs::UTIME_NOW].map(i64::to_ne_bytes);
    if address != 0 {
        memory.read_exact_at(words.as_flattened_mut(), address).map_err(|_| Errno::FAULT)?;
    }
    let [a, b, c, d] = words.map(i64::from_ne_bytes);
    Ok(Timestamps {
        last_access: Timespec { tv_sec: a, tv_nsec: b },
        last_modification: Timespec { tv_sec: c, tv_nsec: d },
    })
}
