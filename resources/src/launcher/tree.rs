//! A task's processes. The launcher adopts every orphan, so whatever a task starts stays its
//! descendant, in any group or session, and having no child means that the task is gone.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, getpid, kill_process};

pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

/// Calls `visit` on each descendant, before it looks for that one's children.
pub fn walk(mut visit: impl FnMut(Pid)) {
    let mut pending = children(getpid());
    while let Some(process) = pending.pop() {
        visit(process);
        pending.extend(children(process));
    }
}

fn children(process: Pid) -> Vec<Pid> {
    let mut children = Vec::new();
    for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
        let list = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        children.extend(list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)));
    }
    children
}

/// Sends a signal that cannot be caught to every descendant, even those forked meanwhile.
pub fn signal_all(signal: Signal) {
    let mut signalled = HashSet::new();
    loop {
        let mut found_more = false;
        walk(|process| found_more |= signalled.insert(process) && kill_process(process, signal).is_ok());
        if !found_more {
            return;
        }
    }
}

pub fn resume_all() {
    walk(|process| {
        let _ = kill_process(process, Signal::CONT);
    });
}

/// Whether any descendant is computing or waiting for the disk.
pub fn is_busy() -> bool {
    let mut busy = false;
    walk(|process| {
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let stat = fs::read(thread.path().join("stat")).unwrap_or_default();
            let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
            busy |= after_name.starts_with(b" R") || after_name.starts_with(b" D");
        }
    });
    busy
}

pub fn kill_all() {
    Reaper::default().kill_all();
}

/// Collects ended processes, and adds up what they used.
#[derive(Default)]
pub struct Reaper {
    main: Option<Pid>,
    /// Of the task's first process, once it has ended.
    pub status: Option<ExitStatus>,
    pub cpu: Duration,
    /// The peak of the largest single process.
    pub peak_memory: u64,
}

impl Reaper {
    pub fn of(main: Pid) -> Self {
        Self { main: Some(main), ..Self::default() }
    }

    /// Tells whether any process is left.
    pub fn reap(&mut self) -> bool {
        loop {
            let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
            // SAFETY: both pointers are to live values, and all zeros are a valid `rusage`.
            let (pid, usage) = unsafe {
                let pid = libc::wait4(-1, &raw mut status, libc::WNOHANG | libc::__WALL, usage.as_mut_ptr());
                (pid, usage.assume_init())
            };
            if pid <= 0 {
                return pid == 0;
            }
            if Pid::from_raw(pid) == self.main {
                self.status.get_or_insert(ExitStatus::from_raw(status));
            }
            for time in [usage.ru_utime, usage.ru_stime] {
                self.cpu +=
                    Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64);
            }
            self.peak_memory = self.peak_memory.max(usage.ru_maxrss as u64 * 1024);
        }
    }

    pub fn kill_all(&mut self) {
        let mut pause = Duration::from_micros(100);
        while self.reap() {
            signal_all(Signal::KILL);
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }
}
