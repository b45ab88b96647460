//! Notes all that a task reads, so that its buyer can tell when it need not run again. A view cannot, as the kernel
//! serves a warm task without it. So a seccomp filter hands over each call that names a path, before it is made.
//!
//! It guards nothing: a task that hides a read only spoils its own user's cache.

mod calls;
mod trace;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use libc::seccomp_notif;
use parking_lot::Mutex;
use potluck_proto::place::{as_bytes, join};
use potluck_proto::reads::Reads;
use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

use self::calls::{Call, Intent, Operand};
pub(super) use self::calls::{TRACED, TRACED_TOO};
pub use self::trace::Setting;
use self::trace::{Place, Trace};
use super::filter::ARCHITECTURE;
use super::notifications::{folder_of, read_name};

/// The C library asks these for the user's name, which is no input of a task.
const USER_LOOKUPS: [&str; 4] = ["/var/run/nscd/", "/run/nscd/", "/run/systemd/userdb/", "/var/lib/sss/"];

#[derive(Clone)]
pub struct Tracer {
    launcher: u32,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    trace: Option<Trace>,
    /// Until its `exec`, the first process is still the launcher's, and its memory cannot be read.
    awaits_program: bool,
    /// What the launcher did for the task. It is resolved at the task's first call.
    unresolved: Vec<(BString, Intent)>,
}

impl Tracer {
    pub fn new() -> Self {
        Self { launcher: std::process::id(), state: Arc::default() }
    }

    pub fn begin(&self, setting: Setting) {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        let began = now.tv_sec.saturating_mul(1_000_000_000).saturating_add(now.tv_nsec);
        *self.state.lock() = State { trace: Some(Trace::new(setting, began)), ..State::default() };
    }

    /// The launcher has looked for the task's program here.
    pub fn note_search(&self, path: BString) {
        self.state.lock().unresolved.push((path, Intent::Probe));
    }

    /// The launcher is about to start it.
    pub fn note_program(&self, path: BString) {
        let mut state = self.state.lock();
        state.unresolved.push((path, Intent::Run));
        state.awaits_program = true;
    }

    pub fn finish(&self) -> Option<Reads> {
        self.state.lock().trace.take().map(Trace::finish)
    }

    pub(super) fn note(&self, call: &seccomp_notif) {
        if call.pid == self.launcher {
            return;
        }
        let State { trace: Some(trace), awaits_program, unresolved } = &mut *self.state.lock() else {
            return;
        };
        let number = libc::c_long::from(call.data.nr);
        if Some(call.data.arch) != ARCHITECTURE {
            trace.give_up("ran a program for another kind of processor");
        } else if *awaits_program {
            *awaits_program = number != libc::SYS_execve;
        } else if let Some(asked) = Call::of(number, call.data.args).filter(|_| !trace.is_given_up())
            && let Err(error) = Caller::open(call.pid as i32).and_then(|it| it.note(trace, asked, unresolved))
            // The others are of a caller that has died, or of a call that fails for its own bad arguments.
            && !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH | libc::EFAULT | libc::ENAMETOOLONG))
            // One of the launcher's own threads feeds the task's stdin.
            && !Path::new(&format!("/proc/self/task/{}", call.pid)).exists()
        {
            trace.give_up(&format!("had a process that could not be watched ({error})"));
        }
    }
}

struct Caller {
    id: i32,
    memory: File,
}

impl Caller {
    fn open(id: i32) -> io::Result<Self> {
        Ok(Self { id, memory: File::open(format!("/proc/{id}/mem"))? })
    }

    fn note(&self, trace: &mut Trace, call: Call, unresolved: &mut Vec<(BString, Intent)>) -> io::Result<()> {
        for (path, intent) in unresolved.drain(..) {
            trace.note(&self.place(intent)?, &path, true, intent);
        }
        let operands = match call {
            Call::OnPaths(operands) => operands,
            Call::OpenHow { folder, name, how } => {
                let mut words = [[0; 8]; 3];
                self.read(words.as_flattened_mut(), how)?;
                let [flags, _, resolve] = words.map(u64::from_ne_bytes);
                if resolve & libc::RESOLVE_IN_ROOT != 0 {
                    trace.give_up("opened files beneath a root of its own");
                }
                calls::opening(folder, name, flags as i32)
            }
            Call::Reach { address, length } => return self.note_address(trace, address, length),
            Call::Untraceable => {
                trace.give_up("changed its mounts or its root");
                Vec::new()
            }
        };
        operands.into_iter().try_for_each(|operand| self.note_operand(trace, operand))
    }

    fn note_operand(
        &self,
        trace: &mut Trace,
        Operand { folder, name, follows, intent }: Operand,
    ) -> io::Result<()> {
        let name = name.map(|address| read_name(&self.memory, address)).transpose()?;
        let path = match name.as_deref().map(as_bytes) {
            // It is about a file that is open already.
            Some([]) if intent != Intent::Run => None,
            Some(name @ [b'/', ..]) => Some(name.into()),
            name => self
                .path_of(folder)?
                .map(|start| name.filter(|it| !it.is_empty()).map_or(start.clone(), |it| join(&start, it))),
        };
        path.into_iter()
            .try_for_each(|path| self.place(intent).map(|place| trace.note(&place, &path, follows, intent)))
    }

    fn note_address(&self, trace: &mut Trace, address: u64, length: u64) -> io::Result<()> {
        let mut bytes = vec![0; (length as u32 as usize).min(size_of::<libc::sockaddr_un>())];
        self.read(&mut bytes, address)?;
        let Some((family, rest)) = bytes.split_first_chunk() else { return Ok(()) };
        let name = rest.split_str("\0").next().unwrap_or_default();
        match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_UNIX if USER_LOOKUPS.iter().any(|service| name.starts_with(service.as_bytes())) => {}
            libc::AF_UNIX if name.starts_with(b"/") && !trace.is_private(name) => {
                let place = self.place(Intent::Read)?;
                trace.note(&place, name, true, Intent::Read);
            }
            libc::AF_INET | libc::AF_INET6 if trace.setting.has_network => trace.give_up("used the network"),
            libc::AF_UNIX if name.is_empty() && trace.setting.has_network => {
                trace.give_up("talked to a program through an abstract socket");
            }
            _ => {}
        }
        Ok(())
    }

    fn read(&self, into: &mut [u8], address: u64) -> io::Result<()> {
        self.memory.read_exact_at(into, address).map_err(|_| io::Error::from_raw_os_error(libc::EFAULT))
    }

    fn place(&self, intent: Intent) -> io::Result<Place> {
        let root = rustix::fs::open(
            format!("/proc/{}/root", self.id),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        Ok(Place { root, folder: if intent == Intent::Run { self.path_of(libc::AT_FDCWD)? } else { None } })
    }

    /// As the caller knows it. Nothing for a descriptor that has no path.
    fn path_of(&self, descriptor: i32) -> io::Result<Option<BString>> {
        let (root, path) = (
            fs::read_link(format!("/proc/{}/root", self.id))?,
            fs::read_link(folder_of(self.id, descriptor))?,
        );
        let inner = path.strip_prefix(root).ok();
        Ok(inner.map(
            |inner| if inner == Path::new("") { BString::default() } else { join(b"", as_bytes(inner)) },
        ))
    }
}
