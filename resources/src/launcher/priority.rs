//! Makes guests give way to the owner's programs, for the CPU and when memory runs out.
//!
//! Linux shares the CPU between sessions first, and applies a process's `nice` only within its
//! session. So guests get a session of their own, and that is made nice too.

use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, Resource, Rlimit, getpid, getrlimit, setpriority_process};

use super::tree;

/// A tenth of an ordinary program's share, so that a short task gets through on a busy machine.
const AT_FIRST: i32 = 10;
const LOWEST: i32 = 19;
/// A task that has computed for this long drops to the lowest priority.
const SHORT_TASK: Duration = Duration::from_secs(1);
const COUNT_LIFE: Duration = Duration::from_millis(50);

pub struct Priority {
    /// Of the launcher's session.
    nice: Option<i32>,
}

impl Priority {
    pub fn lower() -> io::Result<Self> {
        rustix::process::setsid()?;
        // Where /proc is read-only, the limits on memory still hold.
        let _ = fs::write("/proc/self/oom_score_adj", "1000");
        Ok(Self { nice: None })
    }

    /// Gives the `nice` for the task's first process.
    pub fn begin_task(&mut self) -> i32 {
        if self.nice != Some(AT_FIRST) {
            self.nice = renice_session(getpid(), AT_FIRST).then_some(AT_FIRST);
        }
        AT_FIRST
    }

    /// Catches up with a task that has run on, or has started sessions of its own.
    pub fn hold_down(&mut self, processes: &[Pid], cpu: Duration) {
        if cpu < SHORT_TASK {
            return;
        }
        self.nice = None;
        for process in processes {
            let session = fs::read_to_string(format!("/proc/{process}/autogroup")).unwrap_or_default();
            if !session.trim_end().ends_with(&format!(" {LOWEST}")) {
                renice_session(*process, LOWEST);
            }
            for thread in tree::threads(*process) {
                let _ = setpriority_process(Some(thread), LOWEST);
            }
        }
    }
}

/// False if it is worth trying again: the kernel takes only ten of these a second.
fn renice_session(member: Pid, nice: i32) -> bool {
    let written = fs::write(format!("/proc/{member}/autogroup"), nice.to_string());
    !written.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// How many threads the machine has, as of a moment ago.
#[derive(Default)]
pub struct ThreadCount(Option<(Option<u64>, Instant)>);

impl ThreadCount {
    /// A limit that stops a fork bomb between two counts of a task's processes. The kernel counts all of
    /// the user's threads against it, so it starts from how many the machine has.
    pub fn limit(&mut self, allowed: u64) -> Rlimit {
        self.0.take_if(|(_, counted)| counted.elapsed() > COUNT_LIFE);
        let (present, _) = self.0.get_or_insert_with(|| {
            let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
            (load.split(['/', ' ']).nth(4).and_then(|count| count.parse().ok()), Instant::now())
        });
        let wanted = present.map(|present| present + allowed + allowed / 4);
        let limit = [wanted, getrlimit(Resource::Nproc).current].into_iter().flatten().min();
        Rlimit { current: limit, maximum: limit }
    }
}
