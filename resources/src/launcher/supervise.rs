//! Watches a running task: takes its output, obeys the node, keeps its time, and ends what is left.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use potluck_proto::units::show_duration;
use potluck_proto::{Ending, Outcome, Usage, codec, limits};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal};

use super::capture::Capture;
use super::orders::{Launch, Order};
use super::signals::Signals;
use super::tree::{self, Reaper};
use crate::blobs::BlobStore;

/// Processes that outlive the main one are ended once they have been at rest this long.
const REST: Duration = Duration::from_millis(30);

/// A task's stdout or stderr.
pub struct Stream<'a> {
    pipe: OwnedFd,
    capture: Capture<'a>,
}

impl<'a> Stream<'a> {
    /// Also gives the end that the task writes to.
    pub fn open(blobs: &'a BlobStore) -> io::Result<(Self, OwnedFd)> {
        let (pipe, task_end) = pipe_with(PipeFlags::CLOEXEC)?;
        rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        Ok((Self { pipe, capture: Capture::new(blobs, limits::INLINE_BYTES) }, task_end))
    }

    /// Takes some of what is waiting, and tells how much.
    fn take(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match rustix::io::read(&self.pipe, &mut *buffer) {
            Ok(length) => self.capture.push(&buffer[..length]).map(|()| length),
            Err(Errno::AGAIN) => Ok(0),
            Err(error) => Err(error.into()),
        }
    }
}

/// A task's wall time, which stands still while the task is suspended.
struct Stopwatch {
    before: Duration,
    running_since: Option<Instant>,
}

impl Stopwatch {
    fn elapsed(&self) -> Duration {
        self.before + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

pub struct Supervisor<'a> {
    launch: &'a Launch,
    streams: [Stream<'a>; 2],
    buffer: &'a mut [u8],
    reaper: Reaper,
    stopwatch: Stopwatch,
    /// When the main process ended, and when one of those that it left was last seen busy.
    lingering: Option<(Duration, Duration)>,
}

impl<'a> Supervisor<'a> {
    pub fn new(main: Pid, launch: &'a Launch, streams: [Stream<'a>; 2], buffer: &'a mut [u8]) -> Self {
        let stopwatch = Stopwatch { before: Duration::ZERO, running_since: Some(Instant::now()) };
        Self { launch, streams, buffer, reaper: Reaper::of(main), stopwatch, lingering: None }
    }

    /// Returns once every process is gone: with no outcome if the launcher must quit.
    pub fn see_through(mut self, node: &mut UnixStream, signals: &Signals) -> io::Result<Option<Outcome>> {
        let ending = self.watch(node, signals);
        let wall = self.stopwatch.elapsed();
        self.reaper.kill_all();
        let Some(ending) = ending? else { return Ok(None) };
        for stream in &mut self.streams {
            while stream.take(self.buffer)? > 0 {}
        }
        let [stdout, stderr] = self.streams.map(|stream| stream.capture.finish());
        let usage = Usage { wall, cpu: self.reaper.cpu, peak_memory: self.reaper.peak_memory };
        Ok(Some(Outcome { usage, stdout: stdout?, stderr: stderr?, ..Outcome::bare(ending) }))
    }

    fn watch(&mut self, node: &mut UnixStream, signals: &Signals) -> io::Result<Option<Ending>> {
        loop {
            let [ordered, signalled, printed @ ..] = self.wait(node, signals)?;
            for (stream, _) in self.streams.iter_mut().zip(printed).filter(|(_, printed)| *printed) {
                stream.take(self.buffer)?;
            }
            if signalled {
                if signals.ask_to_quit() {
                    return Ok(None);
                }
                if !self.reaper.reap() {
                    return Ok(self.reaper.status.map(ending_of));
                }
            }
            if ordered {
                match codec::read_frame(node) {
                    Ok(Order::Stop) => return Ok(Some(Ending::Stopped)),
                    Ok(Order::Suspend) => self.suspend(),
                    Ok(Order::Resume) => self.resume(),
                    Ok(Order::Start(_)) | Err(_) => return Ok(None),
                }
            }
            if let Some(ending) = self.verdict() {
                return Ok(Some(ending));
            }
        }
    }

    /// Which of the node, the signals, stdout and stderr have something to read.
    fn wait(&self, node: &UnixStream, signals: &Signals) -> io::Result<[bool; 4]> {
        let timeout = self.next_check().and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut waits = [
            PollFd::new(node, PollFlags::IN),
            PollFd::new(signals, PollFlags::IN),
            PollFd::new(&self.streams[0].pipe, PollFlags::IN),
            PollFd::new(&self.streams[1].pipe, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut waits, timeout.as_ref()))?;
        Ok(waits.map(|wait| !wait.revents().is_empty()))
    }

    fn next_check(&self) -> Option<Duration> {
        self.stopwatch.running_since?;
        if self.lingering.is_some() {
            return Some(REST / 3);
        }
        Some(self.launch.time?.saturating_sub(self.stopwatch.elapsed()))
    }

    fn verdict(&mut self) -> Option<Ending> {
        let now = self.stopwatch.elapsed();
        if let Some(status) = self.reaper.status {
            let (since, last_busy) = self.lingering.get_or_insert((now, now));
            if tree::is_busy() {
                *last_busy = now;
            }
            return (now >= *last_busy + REST || now >= *since + limits::TASK_LINGER)
                .then(|| ending_of(status));
        }
        let limit = self.launch.time.filter(|limit| now >= *limit)?;
        Some(Ending::OverLimit(format!(
            "ran for its whole time limit of {}; raise --time",
            show_duration(limit)
        )))
    }

    fn suspend(&mut self) {
        tree::signal_all(Signal::STOP);
        self.stopwatch = Stopwatch { before: self.stopwatch.elapsed(), running_since: None };
    }

    fn resume(&mut self) {
        if self.stopwatch.running_since.is_none() {
            self.stopwatch.running_since = Some(Instant::now());
            tree::resume_all();
        }
    }
}

fn ending_of(status: ExitStatus) -> Ending {
    status.code().map_or_else(|| Ending::Signalled(status.signal().unwrap_or_default()), Ending::Exited)
}
