//! Watches one turn: obeys the node, holds the interpreter to its limits and each call to its time, and decides
//! how the turn ends.

use std::io;
use std::time::{Duration, Instant};

use potluck_proto::calls::{Kind, PREPARATION, turn_heading};
use potluck_proto::units::{count, show_duration};
use potluck_proto::{Content, Ending, Outcome, Usage, codec, limits};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::exchange::Exchange;
use crate::launcher::ended::Ended;
use crate::launcher::enforce::Enforcer;
use crate::launcher::orders::{Order, Update};
use crate::launcher::pace::Pace;
use crate::launcher::run::Start;
use crate::launcher::supervise::ending_of;
use crate::launcher::tree;

/// Answers wait this long for those of the next calls, so that short calls share their packets.
const BATCH_TIME: Duration = Duration::from_millis(1);
const BATCH_BYTES: usize = 32 << 10;
/// For an interpreter to close its files and exit.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
const OPEN_FILES: &str = "a call left a file open for writing, so its interpreter had to exit for the file to come back; \
    that is slow if every call does it, as with a log file";

/// Why a turn cannot go on as it was.
enum Break {
    /// The launcher must quit.
    Quit,
    /// The interpreter has exited.
    Exit(Ending),
    OverLimit(String),
    /// It is not the running call's doing, which is to run again.
    Stop(Ending),
}

type Step = io::Result<Result<(), Break>>;

pub struct Watch<'a> {
    exchange: Exchange<'a>,
    enforcer: Enforcer<'a>,
    start: Start<'a>,
    pace: Pace,
    /// When the oldest unsent answer came.
    batch_began: Option<Instant>,
    /// It has no more calls to run, and only its last frames to send.
    is_closing: bool,
}

impl<'a> Watch<'a> {
    pub fn new(exchange: Exchange<'a>, enforcer: Enforcer<'a>, start: Start<'a>) -> Self {
        Self { exchange, enforcer, start, pace: Pace::start(), batch_began: None, is_closing: false }
    }

    /// Leaves the interpreter stopped or gone, and its root frozen. Also tells whether the caller has
    /// been told of the end. With nothing, the launcher must quit.
    pub fn run(mut self) -> io::Result<Option<(Ended, bool)>> {
        let mut served = self.until(|watch| watch.exchange.is_over(watch.pace.elapsed()))?;
        if served.is_ok() {
            served = self.set_aside()?;
        }
        let mut ending = match served {
            Ok(()) if self.exchange.last_call.is_some_and(|call| call.has_raised) => {
                Ending::BadOutput("a call raised an exception".into())
            }
            Ok(()) => Ending::Exited(0),
            Err(cause) => match self.end_interpreter(cause) {
                Some(ending) => ending,
                None => return Ok(None),
            },
        };
        let mut is_in_step =
            !matches!(ending, Ending::Stopped | Ending::HostFault(_)) && !ending.is_crowded_out();
        if is_in_step {
            self.is_closing = true;
            self.exchange.caller.outbox.push(Kind::Ended, 0, &[]);
            if let Err(cause) = self.until(|watch| watch.exchange.caller.outbox.is_empty())? {
                let Some(stopped) = self.end_interpreter(cause) else { return Ok(None) };
                (ending, is_in_step) = (stopped, false);
            }
        }
        Ok(Some((self.into_ended(ending, is_in_step), is_in_step)))
    }

    fn into_ended(self, ending: Ending, is_in_step: bool) -> Ended {
        let Self { exchange, enforcer, start: Start { limits, .. }, pace, .. } = self;
        let cpu = exchange.interpreter.take_cpu(limits.processes);
        let peak_memory = exchange.interpreter.reaper.peak_memory.max(enforcer.peak_memory());
        let summary = exchange
            .token
            .map(|token| format!("{}{}\n", turn_heading(token), count(exchange.answered, "call")));
        let outcome = Outcome {
            usage: Usage { wall: pace.elapsed(), cpu, peak_memory },
            stdout: Content::Inline(summary.unwrap_or_default().into()),
            stderr: Content::Inline(exchange.early_output.into()),
            ..Outcome::bare(ending)
        };
        let has_files_worth_keeping = is_in_step && !enforcer.is_out_of_disk();
        Ended { outcome, leftovers: None, had_process: true, has_files_worth_keeping, limits, printed: 0 }
    }

    /// Stops the interpreter until its next turn. One that keeps the root from being frozen has to exit.
    fn set_aside(&mut self) -> Step {
        tree::signal_all(Signal::STOP);
        if self.exchange.project.map_or(Ok(true), |(project, _)| project.freeze())? {
            return Ok(Ok(()));
        }
        self.exchange.caller.outbox.push(Kind::Remark, 0, OPEN_FILES.as_bytes());
        self.exchange.interpreter.link = None;
        tree::resume_all();
        let deadline = self.pace.elapsed() + EXIT_PATIENCE;
        Ok(match self.until(|watch| watch.pace.elapsed() > deadline)? {
            Err(Break::Exit(Ending::Exited(0))) => {
                self.kill_all();
                Ok(())
            }
            Ok(()) => {
                Err(Break::OverLimit("left a file open for writing, and its interpreter did not exit".into()))
            }
            broken => broken,
        })
    }

    fn kill_all(&mut self) {
        let node = &mut *self.start.node;
        self.exchange.interpreter.link = None;
        self.exchange.interpreter.reaper.kill_all(|| _ = codec::write_frame(node, &Update::Stuck));
    }

    /// Returns the turn's ending, and tells the caller if it is a call's doing.
    fn end_interpreter(&mut self, cause: Break) -> Option<Ending> {
        self.kill_all();
        self.exchange.pass_on_output();
        let ending = match cause {
            Break::Quit => return None,
            Break::Stop(ending) => return Some(ending),
            Break::OverLimit(reason) => Ending::OverLimit(reason),
            Break::Exit(ending) => self.enforcer.final_word(ending),
        };
        let reason = match &ending {
            Ending::OverLimit(reason) => reason.clone(),
            Ending::Signalled(libc::SIGILL) => {
                return Some(Ending::HostFault(
                    "its processor lacks an instruction that the program uses".into(),
                ));
            }
            // As with any program that fails at once, it may be the machine's fault.
            Ending::Exited(0) if !self.exchange.interpreter.is_ready => return Some(Ending::Exited(1)),
            _ if !self.exchange.interpreter.is_ready => return Some(ending),
            Ending::Signalled(signal) => format!("ended its interpreter, which got signal {signal}"),
            Ending::Exited(status) => format!("ended its interpreter, which exited with status {status}"),
            _ => return Some(ending),
        };
        // With no call running, only the objects of the next can have passed a limit.
        if self.exchange.running.is_some() || self.enforcer.is_out_of_disk() {
            self.exchange.caller.outbox.push(Kind::Failed, 0, reason.as_bytes());
        }
        Some(if let Ending::OverLimit(_) = ending { ending } else { Ending::BadOutput(reason) })
    }

    fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> Step {
        loop {
            if !self.pace.is_suspended() && !self.is_closing {
                self.exchange.start_next(self.pace.elapsed());
            }
            if self.send_due().is_err() {
                return Ok(Err(self.caller_gone()));
            } else if is_done(self) {
                return Ok(Ok(()));
            } else if let Err(cause) = self.step()? {
                return Ok(Err(cause));
            }
        }
    }

    fn send_due(&mut self) -> io::Result<()> {
        let caller = &mut *self.exchange.caller;
        let may_wait = self.exchange.running.is_some() && !self.is_closing && !self.pace.is_suspended();
        if may_wait
            && (1..BATCH_BYTES).contains(&caller.outbox.len())
            && self.batch_began.get_or_insert_with(Instant::now).elapsed() < BATCH_TIME
        {
            return Ok(());
        }
        self.batch_began = None;
        caller.outbox.flush(&caller.socket)
    }

    fn caller_gone(&self) -> Break {
        Break::Stop(match self.exchange.token {
            Some(_) => Ending::Stopped,
            None => Ending::HostFault("it cannot reach the program that makes the calls".into()),
        })
    }

    fn step(&mut self) -> Step {
        let [ordered, signalled, called, answered, printed] = self.wait()?;
        let now = self.pace.elapsed();
        if answered {
            self.exchange.hear_interpreter(now)?;
        } else if printed {
            self.exchange.pass_on_output();
        }
        if called && !self.exchange.hear_caller(now)? {
            return Ok(Err(self.caller_gone()));
        }
        if signalled && self.start.signals.ask_to_quit() {
            return Ok(Err(Break::Quit));
        } else if ordered && let Err(cause) = self.obey()? {
            return Ok(Err(cause));
        } else if self.is_closing {
            tree::signal_all(Signal::STOP);
            return Ok(Ok(()));
        }
        let reaper = &mut self.exchange.interpreter.reaper;
        if signalled {
            reaper.reap();
        }
        if let Some(status) = reaper.status.filter(|_| !answered) {
            return Ok(Err(Break::Exit(ending_of(status))));
        } else if let Err(reason) = self.enforcer.check(reaper.cpu) {
            return Ok(Err(Break::OverLimit(reason)));
        }
        self.enforcer.tell_news(self.start.node)?;
        self.pace.keep(&mut self.enforcer);
        Ok(match self.start.launch.time.filter(|_| self.time_left().is_zero()) {
            Some(limit) => Err(Break::OverLimit(format!(
                "ran for its whole time limit of {}; raise --time",
                show_duration(limit)
            ))),
            None => Ok(()),
        })
    }

    fn obey(&mut self) -> Step {
        match codec::read_frame(self.start.node) {
            Ok(Order::Stop | Order::Save) => return Ok(Err(Break::Stop(Ending::Stopped))),
            Ok(Order::Evict(eviction)) => return Ok(Err(Break::Stop(self.enforcer.evict(eviction)))),
            Ok(Order::Suspend) => {
                self.pace.suspend();
                self.exchange.return_waiting();
                self.exchange.caller.outbox.push(Kind::Suspended, 0, &[]);
            }
            Ok(Order::Resume) => self.pace.resume(),
            // What calls print goes to their caller.
            Ok(Order::Peek(_)) => codec::write_frame(self.start.node, &Update::Printed(Default::default()))?,
            Ok(Order::Start { .. } | Order::LineUp { .. } | Order::Acknowledge) | Err(_) => {
                return Ok(Err(Break::Quit));
            }
        }
        Ok(Ok(()))
    }

    /// Of the running call.
    fn time_left(&self) -> Duration {
        match self.start.launch.time.zip(self.exchange.running.filter(|(id, _)| *id != PREPARATION)) {
            Some((limit, (_, began))) => limit.saturating_sub(self.pace.elapsed() - began),
            None => Duration::MAX,
        }
    }

    /// Which of the node, the signals, the caller, the interpreter and its output have something to read.
    fn wait(&self) -> io::Result<[bool; 5]> {
        let Exchange { caller, interpreter, .. } = &self.exchange;
        let batch_left =
            self.batch_began.map_or(Duration::MAX, |began| BATCH_TIME.saturating_sub(began.elapsed()));
        let timeout = match interpreter.reaper.status {
            _ if self.is_closing => limits::TURN_LINGER,
            Some(_) => Duration::ZERO,
            None => self.pace.next_check(&self.enforcer, self.time_left().min(batch_left)),
        };
        let mut waits = vec![
            PollFd::new(self.start.node, PollFlags::IN),
            PollFd::new(self.start.signals, PollFlags::IN),
            caller.wait(
                self.exchange.has_room_for_calls(),
                !caller.outbox.is_empty() && self.batch_began.is_none(),
            ),
        ];
        if self.exchange.has_room_for_answers() && !self.is_closing {
            waits.extend(interpreter.output.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
            waits.extend(interpreter.link.iter().map(|link| link.wait(true, !link.outbox.is_empty())));
        }
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| poll(&mut waits, Some(&timeout)))?;
        let has_news =
            |index: usize| waits.get(index).is_some_and(|wait| !(wait.revents() - PollFlags::OUT).is_empty());
        Ok([has_news(0), has_news(1), has_news(2), has_news(5), has_news(3) || has_news(4)])
    }
}
