//! Starts a task's first process. Like `posix_spawn`, it borrows the launcher's memory until the
//! `exec` instead of copying it; unlike it, it can do more than set descriptors in between.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};

use super::project::ProjectRoot;
use crate::sandbox::{Sandbox, checked};

const STACK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum SpawnError {
    /// The machine could not make the process.
    Setup(Errno),
    /// The kernel refused the program.
    Exec(Errno),
}

/// What the new process is given.
pub struct Spawner<'a> {
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub channel: Option<OwnedFd>,
    pub sandbox: Option<&'a Sandbox>,
    /// It becomes the process's root.
    pub project: Option<&'a ProjectRoot>,
    pub nice: Option<i32>,
    pub umask: Option<u32>,
    /// If its stdin is a terminal, that becomes its own, so that a shell has job control.
    pub takes_terminal: bool,
    /// The kernel's limit on all the threads of the task's user.
    pub user_threads: Option<Rlimit>,
}

struct Child<'a> {
    spawner: &'a Spawner<'a>,
    program: &'a CStr,
    words: Vec<*const c_char>,
    env: Vec<*const c_char>,
    folder: &'a CStr,
    failure: Option<SpawnError>,
}

impl Spawner<'_> {
    pub fn spawn(
        &self,
        program: &CStr,
        words: &[CString],
        env: &[CString],
        folder: &CStr,
    ) -> Result<Pid, SpawnError> {
        let pointers =
            |of: &[CString]| of.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
        let mut child = Child {
            spawner: self,
            program,
            words: pointers(words),
            env: pointers(env),
            folder,
            failure: None,
        };
        // Words of 16 bytes give the alignment that a stack needs.
        let mut stack = [MaybeUninit::<u128>::uninit(); STACK_BYTES / size_of::<u128>()];
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread is held until the child has exec'd or exited, so the child has `child`
        // and `stack` to itself. The child takes no lock, and there are no signal handlers.
        let pid = unsafe {
            libc::clone(enter, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut child).cast())
        };
        let pid =
            checked(pid).and_then(|pid| Pid::from_raw(pid).ok_or(Errno::SRCH)).map_err(SpawnError::Setup)?;
        let Some(failure) = child.failure else { return Ok(pid) };
        let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        Err(failure)
    }
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Child`, and does not run until this process is done with it.
    let child = unsafe { &mut *child.cast::<Child>() };
    let Err(failure) = child.exec();
    child.failure = Some(failure);
    1
}

impl Child<'_> {
    fn exec(&self) -> Result<Infallible, SpawnError> {
        self.prepare().map_err(SpawnError::Setup)?;
        let mut none = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set; both arrays end in a null pointer, and their
        // strings outlive the call.
        let refused = unsafe {
            libc::sigemptyset(none.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
            libc::execve(self.program.as_ptr(), self.words.as_ptr(), self.env.as_ptr())
        };
        Err(SpawnError::Exec(checked(refused).err().unwrap_or(Errno::IO)))
    }

    fn prepare(&self) -> Result<(), Errno> {
        // In a group of its own, the task's `kill 0` spares the launcher.
        if let Some(stdin) = self.spawner.stdin.as_ref().filter(|_| self.spawner.takes_terminal) {
            rustix::process::setsid()?;
            let _ = rustix::process::ioctl_tiocsctty(stdin);
        } else {
            rustix::process::setpgid(None, None)?;
        }
        self.spawner.stdin.as_ref().map_or(Ok(()), rustix::stdio::dup2_stdin)?;
        rustix::stdio::dup2_stdout(&self.spawner.stdout)?;
        rustix::stdio::dup2_stderr(&self.spawner.stderr)?;
        if let Some(nice) = self.spawner.nice {
            // This fails, harmlessly, under a node that is nicer still.
            let _ = rustix::process::setpriority_process(None, nice);
        }
        if let Some(limit) = self.spawner.user_threads {
            rustix::process::setrlimit(Resource::Nproc, limit)?;
        }
        if let Some(mask) = self.spawner.umask {
            rustix::process::umask(Mode::from_raw_mode(mask));
        }
        self.spawner.project.map_or(Ok(()), ProjectRoot::enter)?;
        self.spawner.sandbox.map_or(Ok(()), Sandbox::enter)?;
        if let Some(channel) = &self.spawner.channel {
            // SAFETY: this process has its own descriptors, and is done with whichever had that number.
            checked(unsafe { libc::dup2(channel.as_raw_fd(), super::CHANNEL_DESCRIPTOR) })?;
        }
        rustix::process::chdir(self.folder)?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
    }
}
