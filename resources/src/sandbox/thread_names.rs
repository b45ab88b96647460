//! Lets a guest with a GPU name its threads. From driver 570, CUDA does that through `/proc`, and does not start if it
//! cannot. A writable `/proc` would also open every other setting of the user's processes, so the launcher opens
//! just that file for it.

use std::fs::File;

use libc::seccomp_notif;

use super::notifications::{Opening, Verdict, read_name};

/// Nothing unless the call opens the name of one of the caller's own threads.
pub fn open(call: &seccomp_notif) -> Option<Verdict> {
    let (caller, opening) = (call.pid, Opening::of(call)?);
    let name = read_name(&File::open(format!("/proc/{caller}/mem")).ok()?, opening.name).ok()?;
    let thread: u32 = match name.to_str()?.strip_prefix("/proc/")?.strip_suffix("/comm")? {
        "thread-self" => caller,
        folder => folder.strip_prefix("self/task/")?.parse().ok()?,
    };
    let file =
        File::options().read(true).write(true).open(format!("/proc/{caller}/task/{thread}/comm")).ok()?;
    Some(Verdict::Opened { file: file.into(), closes_on_exec: opening.flags & libc::O_CLOEXEC != 0 })
}
