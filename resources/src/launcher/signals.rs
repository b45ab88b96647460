//! A launcher's signals, read from a descriptor like everything else that it waits for.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

pub struct Signals(OwnedFd);

impl Signals {
    /// Gives every signal its default action, for tasks to inherit, and blocks them all here.
    pub fn take_over() -> io::Result<Self> {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigfillset` and `sigemptyset` initialise the set before it is read, no handler is
        // installed, and the new descriptor has no other owner.
        unsafe {
            libc::sigfillset(set.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), std::ptr::null_mut());
            // The bare call reaches the two signals that the C library keeps for itself, which its
            // `posix_spawn` leaves ignored. An action that is all zeros is the default one.
            for signal in 1..=libc::SIGRTMAX() {
                libc::syscall(libc::SYS_rt_sigaction, signal, [0u64; 4].as_ptr(), 0usize, size_of::<u64>());
            }
            libc::sigemptyset(set.as_mut_ptr());
            for signal in [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            match libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// Takes the pending signals, and tells whether any asks the launcher to quit.
    pub fn ask_to_quit(&self) -> bool {
        const RECORD: usize = size_of::<libc::signalfd_siginfo>();
        let mut records = [0; 4 * RECORD];
        let length = rustix::io::read(&self.0, &mut records).unwrap_or(0);
        records[..length].chunks(RECORD).any(|record| !record.starts_with(&libc::SIGCHLD.to_ne_bytes()))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
