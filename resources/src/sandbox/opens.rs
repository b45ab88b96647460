//! Notes which files a task opens to append, and which to truncate. The files alone cannot tell a task that adds
//! to a log from one that writes it anew, and only the first may be joined with other tasks' pieces.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libc::seccomp_notif;
use parking_lot::Mutex;
use potluck_proto::limits;
use rustix::process::getpid;

use super::filter;
use super::notifications::{self, Opening, Verdict, folder_of, read_name};
use super::tracer::Tracer;

#[derive(Clone)]
pub struct Opens {
    root: PathBuf,
    launcher: i32,
    opened: Arc<Mutex<Opened>>,
}

/// Absolute paths as the task spelled them.
#[derive(Default)]
pub struct Opened {
    pub appended: HashSet<PathBuf>,
    pub truncated: HashSet<PathBuf>,
    name_bytes: usize,
}

impl Opened {
    fn is_full(&self) -> bool {
        self.name_bytes > 4 * limits::OUTPUT_NAME_BYTES
    }
}

impl Opens {
    /// For tasks whose root is the real path `root`.
    pub fn under(root: PathBuf) -> Self {
        Self { root, launcher: getpid().as_raw_pid(), opened: Arc::default() }
    }

    /// For all later children of the calling thread, if they have no sandbox to do it.
    pub fn watch(self, tracer: Option<Tracer>) -> io::Result<()> {
        let traces = tracer.is_some();
        notifications::start(
            None,
            tracer,
            || filter::report_opens(traces),
            move |call| {
                self.note(call);
                Ok(Verdict::Proceed)
            },
        )
    }

    /// Returns whether the call is an opening.
    pub(super) fn note(&self, call: &seccomp_notif) -> bool {
        let Some(Opening { folder, name, flags }) = Opening::of(call) else { return false };
        let caller = call.pid as i32;
        if caller != self.launcher
            && flags & (libc::O_APPEND | libc::O_TRUNC) != 0
            && let Some(path) = self.spelled(caller, folder, name)
            && let mut noted = self.opened.lock()
            && !noted.is_full()
        {
            let length = path.as_os_str().len();
            let paths = if flags & libc::O_TRUNC == 0 { &mut noted.appended } else { &mut noted.truncated };
            noted.name_bytes += if paths.insert(path) { length } else { 0 };
        }
        true
    }

    fn spelled(&self, caller: i32, folder: i32, name: u64) -> Option<PathBuf> {
        let name = read_name(&File::open(format!("/proc/{caller}/mem")).ok()?, name).ok()?;
        if name.is_absolute() {
            return Some(name);
        }
        let folder = fs::read_link(folder_of(caller, folder)).ok()?;
        Some(Path::new("/").join(folder.strip_prefix(&self.root).ok()?).join(name))
    }

    /// Those since the last call. If some went unnoted, no file counts as appended to.
    pub fn take(&self) -> Opened {
        Some(std::mem::take(&mut *self.opened.lock())).filter(|opened| !opened.is_full()).unwrap_or_default()
    }
}
