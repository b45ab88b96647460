//! Notes which files a task opens to append, and which to truncate. The files alone cannot tell a task that adds
//! to a log from one that writes it anew, and only the first may be joined with other tasks' pieces.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libc::{c_long, seccomp_notif};
use parking_lot::Mutex;
use potluck_proto::limits;
use rustix::process::getpid;

use super::filter;
use super::identity::Identity;
use super::notifications::{self, Verdict, folder_of, read_name};

pub struct Opens(Arc<Mutex<Opened>>);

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
    /// For all later children of the calling thread, whose root is the real path `root`.
    pub fn watch(identity: Option<Identity>, root: PathBuf) -> io::Result<Self> {
        let (opened, launcher) = (Arc::<Mutex<Opened>>::default(), getpid().as_raw_pid());
        let noted = opened.clone();
        notifications::start(identity, filter::report_opens, move |call| {
            if call.pid as i32 != launcher
                && let Some((path, flags)) = opening(call, &root)
                && let mut noted = noted.lock()
                && !noted.is_full()
            {
                let length = path.as_os_str().len();
                let paths =
                    if flags & libc::O_TRUNC == 0 { &mut noted.appended } else { &mut noted.truncated };
                noted.name_bytes += if paths.insert(path) { length } else { 0 };
            }
            Ok(Verdict::Proceed)
        })?;
        Ok(Self(opened))
    }

    /// Those since the last call. If some went unnoted, no file counts as appended to.
    pub fn take(&self) -> Opened {
        Some(std::mem::take(&mut *self.0.lock())).filter(|opened| !opened.is_full()).unwrap_or_default()
    }
}

fn opening(call: &seccomp_notif, root: &Path) -> Option<(PathBuf, i32)> {
    let (caller, [a, b, c, ..]) = (call.pid as i32, call.data.args);
    let (folder, name, flags) = match c_long::from(call.data.nr) {
        libc::SYS_openat => (a as i32, b, c as i32),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_creat => (libc::AT_FDCWD, a, libc::O_TRUNC),
        _ => (libc::AT_FDCWD, a, b as i32),
    };
    let name = read_name(&File::open(format!("/proc/{caller}/mem")).ok()?, name).ok()?;
    if name.is_absolute() {
        return Some((name, flags));
    }
    let folder = fs::read_link(folder_of(caller, folder)).ok()?;
    Some((Path::new("/").join(folder.strip_prefix(root).ok()?).join(name), flags))
}
