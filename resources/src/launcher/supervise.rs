//! Watches a running task: takes its output, obeys the node, holds it to its limits, and ends what is left.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use potluck_proto::checkpoint::{GOES_ON, NOT_SAVED};
use potluck_proto::units::show_duration;
use potluck_proto::{Ending, Outcome, Usage, codec, limits};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;

use super::capture::Capture;
use super::checkpoint::{Checkpointer, News};
use super::enforce::Enforcer;
use super::leftovers::{self, Leftovers};
use super::next_task::NextTask;
use super::orders::{Order, Update};
use super::pace::Pace;
use super::signals::Signals;
use super::tree::Reaper;
use crate::blobs::BlobStore;
use crate::sandbox::Identity;

/// The launcher's end, which does not block, and the task's.
pub fn output_pipe(identity: Identity) -> io::Result<(OwnedFd, OwnedFd)> {
    let (pipe, task_end) = pipe_with(PipeFlags::CLOEXEC)?;
    identity.give_open(&task_end)?;
    rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
    Ok((pipe, task_end))
}

/// A task's stdout or stderr.
pub struct Stream<'a> {
    pipe: OwnedFd,
    capture: Capture<'a>,
}

impl<'a> Stream<'a> {
    /// Also gives the end that the task writes to.
    pub fn open(blobs: &'a BlobStore, identity: Identity) -> io::Result<(Self, OwnedFd)> {
        let (pipe, task_end) = output_pipe(identity)?;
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

pub struct Supervisor<'a, 'b> {
    time: Option<Duration>,
    enforcer: &'a mut Enforcer<'b>,
    streams: [Stream<'a>; 2],
    buffer: &'a mut [u8],
    reaper: Reaper,
    pace: Pace,
    identity: Identity,
    /// Once the main process has ended, and for as long as others have not.
    leftovers: Option<Leftovers>,
    checkpointer: Option<Checkpointer>,
}

impl<'a, 'b> Supervisor<'a, 'b> {
    pub fn new(
        main: Pid,
        identity: Identity,
        time: Option<Duration>,
        enforcer: &'a mut Enforcer<'b>,
        streams: [Stream<'a>; 2],
        buffer: &'a mut [u8],
    ) -> Self {
        let reaper = Reaper::of(main);
        Self {
            time,
            enforcer,
            streams,
            buffer,
            reaper,
            pace: Pace::start(),
            identity,
            leftovers: None,
            checkpointer: None,
        }
    }

    pub fn with_checkpoints(self, checkpointer: Option<Checkpointer>) -> Self {
        Self { checkpointer, ..self }
    }

    /// Returns once every process is gone: with no outcome if the launcher must quit. With it come the
    /// processes that outlived the main one and had to be ended.
    pub fn run_launcher(
        mut self,
        node: &mut UnixStream,
        signals: &Signals,
        next: &mut NextTask,
    ) -> io::Result<Option<(Outcome, Option<Leftovers>)>> {
        let ending = self.watch(node, signals, next);
        let wall = self.pace.elapsed();
        if let Some(checkpointer) = self.checkpointer.as_mut().filter(|_| self.reaper.reap()) {
            checkpointer.note_kill();
        }
        self.reaper.kill_all(|| _ = codec::write_frame(node, &Update::Stuck));
        let Some(ending) = ending? else { return Ok(None) };
        for stream in &mut self.streams {
            while let length @ 1.. = stream.take(self.buffer)? {
                self.enforcer.count_printed(length);
            }
        }
        if let Some(leftovers) = self.leftovers.as_ref().filter(|_| ending != Ending::Stopped) {
            self.streams[1].capture.push(leftovers.farewell().as_bytes())?;
        }
        let ending = self.enforcer.final_word(ending);
        let (ending, saved) = match self.checkpointer.take() {
            Some(checkpointer) => checkpointer.finish(ending, self.reaper.status),
            None => (ending, None),
        };
        if ending == Ending::Stopped || self.enforcer.is_out_of_disk() {
            self.streams.iter_mut().for_each(|stream| stream.capture.cut_short());
        }
        if let Some(Err(cause)) = &saved {
            if ending == Ending::Stopped {
                self.streams[1].capture.clear();
            }
            self.streams[1].capture.push(format!("{NOT_SAVED}{cause}\n").as_bytes())?;
        }
        let [stdout, stderr] = self.streams.map(|stream| stream.capture.finish());
        let peak_memory = self.reaper.peak_memory.max(self.enforcer.peak_memory());
        let usage = Usage { wall, cpu: self.reaper.cpu, peak_memory };
        Ok(Some((
            Outcome {
                usage,
                stdout: stdout?,
                stderr: stderr?,
                checkpoint: saved.and_then(Result::ok),
                ..Outcome::bare(ending)
            },
            self.leftovers,
        )))
    }

    fn watch(
        &mut self,
        node: &mut UnixStream,
        signals: &Signals,
        next: &mut NextTask,
    ) -> io::Result<Option<Ending>> {
        loop {
            let [ordered, signalled, printed @ ..] = self.wait(node, signals, next)?;
            for (stream, _) in self.streams.iter_mut().zip(printed).filter(|(_, printed)| *printed) {
                self.enforcer.count_printed(stream.take(self.buffer)?);
            }
            if signalled {
                if signals.ask_to_quit() {
                    return Ok(None);
                }
                if !self.reaper.reap() {
                    self.leftovers = None;
                    return Ok(self.reaper.status.map(ending_of));
                }
            }
            let order = ordered.then(|| codec::read_frame(node).map(|order| next.screen(order)).transpose());
            if let Some(order) = order.flatten() {
                match order {
                    Ok(Order::Save) if self.checkpointer.is_some() => self.interrupt(Ending::Stopped),
                    Ok(Order::Stop | Order::Save) => return Ok(Some(Ending::Stopped)),
                    Ok(Order::Evict(eviction)) => {
                        let ending = self.enforcer.evict(eviction);
                        if let Some(checkpointer) =
                            self.checkpointer.as_mut().filter(|_| !self.enforcer.is_out_of_disk())
                        {
                            checkpointer.cut_short(ending.clone());
                        }
                        return Ok(Some(ending));
                    }
                    Ok(Order::Suspend) if self.is_saving() => {}
                    Ok(Order::Suspend) => self.pace.suspend(),
                    Ok(Order::Resume) => self.pace.resume(),
                    Ok(Order::Peek(from)) => {
                        let printed = [0, 1].map(|index| self.streams[index].capture.peek(from[index]));
                        codec::write_frame(node, &Update::Printed(printed))?;
                    }
                    Ok(Order::Start { .. } | Order::LineUp { .. } | Order::Acknowledge) | Err(_) => {
                        return Ok(None);
                    }
                }
            }
            next.decline_if_late(node, self.pace.elapsed())?;
            if let Err(reason) = self.enforcer.check(self.reaper.cpu) {
                return Ok(Some(Ending::OverLimit(reason)));
            }
            self.enforcer.tell_news(node)?;
            match self.checkpointer.as_mut().map(Checkpointer::keep_copying).transpose()?.flatten() {
                Some(News::Saved(blob)) => codec::write_frame(node, &Update::Saved(blob))?,
                Some(News::Complaint(line)) => self.streams[1].capture.push(line.as_bytes())?,
                None => {}
            }
            self.pace.keep(self.enforcer);
            if let Some(ending) = self.out_of_time() {
                return Ok(Some(ending));
            }
        }
    }

    fn is_saving(&self) -> bool {
        self.checkpointer.as_ref().is_some_and(Checkpointer::is_interrupted)
    }

    /// A task whose command has ended has its result, once what it left running is gone.
    fn interrupt(&mut self, ending: Ending) {
        self.pace.resume();
        if let Some(checkpointer) = self.checkpointer.as_mut().filter(|_| self.reaper.status.is_none()) {
            checkpointer.interrupt(ending);
        }
    }

    /// Which of the node, the signals, stdout and stderr have something to read.
    fn wait(&self, node: &UnixStream, signals: &Signals, next: &NextTask) -> io::Result<[bool; 4]> {
        let timeout = Timespec::try_from(self.next_check().min(next.next_check(self.pace.elapsed())))
            .map_err(io::Error::other)?;
        let mut waits = [
            PollFd::new(node, PollFlags::IN),
            PollFd::new(signals, PollFlags::IN),
            PollFd::new(&self.streams[0].pipe, PollFlags::IN),
            PollFd::new(&self.streams[1].pipe, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut waits, Some(&timeout)))?;
        Ok(waits.map(|wait| !wait.revents().is_empty()))
    }

    fn next_check(&self) -> Duration {
        let time_left = match (&self.leftovers, self.time) {
            _ if self.is_saving() => Duration::MAX,
            (Some(_), _) => leftovers::LOOK_PERIOD,
            (None, Some(limit)) => limit.saturating_sub(self.pace.elapsed()),
            (None, None) => Duration::MAX,
        };
        let next_copy = self.checkpointer.as_ref().map_or(Duration::MAX, Checkpointer::next_check);
        self.pace.next_check(self.enforcer, time_left.min(next_copy))
    }

    fn out_of_time(&mut self) -> Option<Ending> {
        let now = self.pace.elapsed();
        if self.is_saving() {
            return self.checkpointer.as_ref()?.overdue();
        }
        if let Some(status) = self.reaper.status {
            let leftovers = self.leftovers.get_or_insert_with(|| Leftovers::new(self.identity, now));
            let is_over = leftovers.are_overdue(now, self.pace.is_throttled())
                || self.time.is_some_and(|limit| now >= limit);
            return is_over.then(|| ending_of(status));
        }
        let limit = self.time.filter(|limit| now >= *limit)?;
        let reason = format!("ran for its whole time limit of {}", show_duration(limit));
        if self.checkpointer.is_none() {
            return Some(Ending::OverLimit(format!("{reason}; raise --time")));
        }
        self.interrupt(Ending::OverLimit(format!("{reason}; {GOES_ON}")));
        None
    }
}

pub fn ending_of(status: ExitStatus) -> Ending {
    status.code().map_or_else(|| Ending::Signalled(status.signal().unwrap_or_default()), Ending::Exited)
}
