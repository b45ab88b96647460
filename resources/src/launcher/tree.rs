//! A task's processes. The launcher adopts every orphan, so whatever a task starts stays its
//! descendant, in any group or session, and having no child means that the task is gone.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, kill_process_group, waitid};

const SIGNAL_ROUNDS: usize = 8;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub fn adopt_orphans() -> io::Result<()> {
    if !fs::exists("/proc/thread-self/children")? {
        return Err(io::Error::other("tasks need /proc, and a kernel built with CONFIG_PROC_CHILDREN"));
    }
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

/// Every descendant. A process is yielded before its children are looked up, so one that the caller
/// has stopped or killed adds none unseen.
pub fn descendants() -> impl Iterator<Item = Pid> {
    let mut pending = Vec::new();
    let mut last = Some(getpid());
    std::iter::from_fn(move || {
        for thread in threads(last?) {
            let list =
                fs::read_to_string(format!("/proc/{thread}/task/{thread}/children")).unwrap_or_default();
            pending.extend(list.split_whitespace().filter_map(parse_pid));
        }
        last = pending.pop();
        last
    })
}

pub fn threads(process: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    entries.filter_map(|thread| parse_pid(thread.file_name().to_str()?))
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

/// The fields of a thread's `stat` that follow its name. The first is its state.
pub fn stat(thread: Pid) -> Vec<String> {
    let stat = fs::read(format!("/proc/{thread}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    String::from_utf8_lossy(after_name).split_whitespace().map(String::from).collect()
}

/// Sends a signal that cannot be caught to every descendant, even those forked meanwhile.
pub fn signal_all(signal: Signal) {
    if getpid().is_init() {
        // This is a sandbox's own namespace, where one call reaches all the others at once.
        // SAFETY: the call takes plain numbers.
        unsafe { libc::kill(-1, signal.as_raw()) };
        return;
    }
    let mut signalled = HashSet::new();
    // A process that forks and exits without end must not keep the launcher here.
    for _ in 0..SIGNAL_ROUNDS {
        let reached = descendants().filter(|it| signalled.insert(*it) && kill_process(*it, signal).is_ok());
        if reached.count() == 0 {
            return;
        }
    }
}

pub fn resume_all() {
    for process in descendants() {
        let _ = kill_process(process, Signal::CONT);
    }
}

/// Whether any descendant is computing or waiting for the disk.
pub fn is_busy() -> bool {
    descendants()
        .flat_map(threads)
        .any(|thread| stat(thread).first().is_some_and(|state| state == "R" || state == "D"))
}

pub fn kill_all() {
    Reaper::default().kill_all(|| ());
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

    /// `when_slow` is called once, if they take long to go.
    pub fn kill_all(&mut self, when_slow: impl FnOnce()) {
        let (mut pause, mut when_slow) = (Duration::from_micros(100), Some(when_slow));
        while self.reap() {
            when_slow.take_if(|_| pause == LONGEST_PAUSE).into_iter().for_each(|tell| tell());
            // Quicker than a fork bomb. While a child is in the group, its id cannot be another's.
            let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            if let Some(group) = self.main.filter(|main| waitid(WaitId::Pgid(Some(*main)), look).is_ok()) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            signal_all(Signal::KILL);
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
