//! An interpreter's processes, which outlast a turn.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use potluck_proto::Outcome;
use potluck_proto::calls::{Inbox, Outbox};
use rustix::event::{PollFd, PollFlags};

use crate::launcher::measure;
use crate::launcher::run::{Ends, Launcher, Start};
use crate::launcher::supervise::output_pipe;
use crate::launcher::tree::Reaper;

/// A socket that carries frames, and never blocks.
pub struct Link {
    pub socket: UnixStream,
    pub inbox: Inbox,
    pub outbox: Outbox,
}

impl Link {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, inbox: Inbox::default(), outbox: Outbox::default() })
    }

    pub fn wait(&self, reads: bool, writes: bool) -> PollFd<'_> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, reads);
        flags.set(PollFlags::OUT, writes);
        PollFd::new(&self.socket, flags)
    }
}

pub struct Interpreter {
    /// Nothing once either side has closed it.
    pub link: Option<Link>,
    /// Its stdout and its stderr.
    pub output: [OwnedFd; 2],
    pub reaper: Reaper,
    pub is_ready: bool,
    pub is_prepared: bool,
    /// Its preparation wrote to the project, and may count on that being there.
    pub has_prepared_files: bool,
    /// What earlier turns have reported.
    cpu_reported: Duration,
    _ends: Ends,
}

impl Interpreter {
    /// The inner error is the outcome of a turn whose command cannot be started.
    pub fn start(launcher: &mut Launcher, start: &Start, folder: &Path) -> io::Result<Result<Self, Outcome>> {
        let ((stdout, stdout_end), (stderr, stderr_end)) =
            (output_pipe(launcher.identity())?, output_pipe(launcher.identity())?);
        let (ours, theirs) = UnixStream::pair()?;
        let link = Some(Link::new(ours)?);
        let ends = Ends { stdin: None, stdout: stdout_end, stderr: stderr_end, channel: Some(theirs.into()) };
        Ok(launcher.start_process(start.launch, start.limits, folder, ends)?.map(|(main, ends)| Self {
            link,
            output: [stdout, stderr],
            reaper: Reaper::of(main),
            is_ready: false,
            is_prepared: false,
            has_prepared_files: false,
            cpu_reported: Duration::ZERO,
            _ends: ends,
        }))
    }

    pub fn is_alive(&mut self) -> bool {
        self.reaper.reap() && self.reaper.status.is_none() && self.link.is_some()
    }

    /// The CPU time that it has used since the last call.
    pub fn take_cpu(&mut self, most_processes: u64) -> Duration {
        let total = self.reaper.cpu + measure::sample_processes(most_processes as usize).cpu;
        total.saturating_sub(std::mem::replace(&mut self.cpu_reported, total))
    }
}
