//! Our stdin, which is a list of arguments or nothing, unless `--pipe` gives it to tasks.

use std::io::{self, IsTerminal};

use crate::output;

pub fn is_terminal() -> bool {
    io::stdin().is_terminal()
}

pub fn is_no_list() -> bool {
    let device = |stat: rustix::fs::Stat| (stat.st_mode, stat.st_rdev);
    io::stdin().is_terminal()
        || rustix::fs::fstat(io::stdin()).map(device) == rustix::fs::stat("/dev/null").map(device)
}

/// Warns of data in stdin, and leaves it there for whoever reads next. An idle pipe, as under ssh or a
/// build server, is no mistake; so it looks again when it is dropped, for a writer that was slow.
pub struct UnreadStdin {
    has_warned: bool,
}

impl UnreadStdin {
    /// Call it once any list has been read from stdin.
    pub fn watch() -> Self {
        let mut stdin = Self { has_warned: false };
        stdin.look();
        stdin
    }

    fn look(&mut self) {
        if !self.has_warned
            && !is_no_list()
            && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
        {
            self.has_warned = true;
            output::notice(
                "warning: stdin holds data that no task reads; save it to a file that the command names, \
                 take its lines as arguments with `:::: -`, or add `< /dev/null`",
            );
        }
    }
}

impl Drop for UnreadStdin {
    fn drop(&mut self) {
        self.look();
    }
}
