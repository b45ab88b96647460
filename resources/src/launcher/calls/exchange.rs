//! Carries one turn's frames between the caller and the interpreter. The interpreter gets one call at a time, so
//! the launcher knows which call did what, and can give the others back.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::Duration;

use potluck_proto::calls::{Done, Frame, Kind, PREPARATION};
use potluck_proto::message::view::ViewTerms;
use potluck_proto::{codec, limits};

use super::interpreter::{Interpreter, Link};
use super::objects::{self, ObjectWriter};
use crate::launcher::project::ProjectRoot;

/// With more on its way to the caller, the interpreter has to wait.
const OUTBOX_BYTES: usize = 2 * limits::CALL_FRAME_BYTES;
/// What a waiting call counts for, beside its body.
const CALL_OVERHEAD: usize = 64;
/// A pipe's capacity, so that one read empties it.
const PRINTED_BYTES: usize = 64 << 10;

pub struct Exchange<'a> {
    pub caller: &'a mut Link,
    pub interpreter: &'a mut Interpreter,
    objects: (&'a Path, ObjectWriter<'a>),
    pub project: Option<(&'a ProjectRoot, &'a ViewTerms)>,
    waiting: VecDeque<(u64, Vec<u8>)>,
    waiting_bytes: usize,
    /// With the turn's wall time at its start.
    pub running: Option<(u64, Duration)>,
    /// The caller's, once it has spoken.
    pub token: Option<u64>,
    pub answered: u64,
    /// Of the call that changed the project, which is the turn's last.
    pub last_call: Option<Done>,
    is_asked_to_end: bool,
    /// The turn's wall time when the caller was last heard, or a call ended.
    last_active: Duration,
    /// What the interpreter printed before it was ready. It explains a failure to start.
    pub early_output: Vec<u8>,
    buffer: Vec<u8>,
}

impl<'a> Exchange<'a> {
    pub fn new(
        caller: &'a mut Link,
        interpreter: &'a mut Interpreter,
        objects: (&'a Path, ObjectWriter<'a>),
        project: Option<(&'a ProjectRoot, &'a ViewTerms)>,
    ) -> Self {
        Self {
            caller,
            interpreter,
            objects,
            project,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            running: None,
            token: None,
            answered: 0,
            last_call: None,
            is_asked_to_end: false,
            last_active: Duration::ZERO,
            early_output: Vec::new(),
            buffer: vec![0; PRINTED_BYTES],
        }
    }

    pub fn has_room_for_calls(&self) -> bool {
        self.waiting_bytes < 4 * limits::CALL_BYTES_AHEAD && self.caller.outbox.len() < 4 * OUTBOX_BYTES
    }

    pub fn has_room_for_answers(&self) -> bool {
        self.caller.outbox.len() < OUTBOX_BYTES
    }

    /// A caller that has been stopped must not go on paying for the slot.
    pub fn is_over(&self, now: Duration) -> bool {
        let is_idle = self.interpreter.is_ready && self.running.is_none() && self.waiting.is_empty();
        self.last_call.is_some()
            || is_idle && (self.is_asked_to_end || now > self.last_active + limits::TURN_TIME)
    }

    /// Returns whether the caller is still there, and makes sense.
    pub fn hear_caller(&mut self, now: Duration) -> io::Result<bool> {
        let is_open = self.caller.inbox.fill(&self.caller.socket).unwrap_or(false);
        self.last_active = now;
        loop {
            let Ok(frame) = self.caller.inbox.take() else { return Ok(false) };
            let Some(Frame { kind, id, body }) = frame else { return Ok(is_open) };
            match kind {
                Kind::Begin => self.token = Some(id),
                Kind::Call => {
                    self.waiting_bytes += body.len() + CALL_OVERHEAD;
                    self.waiting.push_back((id, body.into()));
                }
                Kind::Piece => self.objects.1.add(body)?,
                Kind::LastPiece => {
                    self.objects.1.add(body).and_then(|()| self.objects.1.finish(id))?;
                    self.caller.outbox.push(Kind::Stored, id, &[]);
                }
                Kind::Forget => objects::forget(self.objects.0, id),
                Kind::Recall => self.return_waiting(),
                Kind::End => self.is_asked_to_end = true,
                _ => return Ok(false),
            }
        }
    }

    pub fn return_waiting(&mut self) {
        self.waiting_bytes = 0;
        self.waiting.drain(..).for_each(|(id, _)| self.caller.outbox.push(Kind::Returned, id, &[]));
    }

    /// Hands the interpreter its next call, if it is free.
    pub fn start_next(&mut self, now: Duration) {
        let Some(link) = &mut self.interpreter.link else { return };
        if self.running.is_none()
            && self.last_call.is_none()
            && let Some((id, body)) = self.waiting.pop_front()
        {
            self.waiting_bytes -= body.len() + CALL_OVERHEAD;
            link.outbox.push(Kind::Call, id, &body);
            self.running = Some((id, now));
        }
        // If it has died, its exit says more.
        self.interpreter.link.take_if(|link| link.outbox.flush(&link.socket).is_err());
    }

    /// One that talks nonsense loses its socket, and then exits.
    pub fn hear_interpreter(&mut self, now: Duration) -> io::Result<()> {
        let Some(mut link) = self.interpreter.link.take() else { return Ok(()) };
        let is_open = link.inbox.fill(&link.socket).unwrap_or(false);
        loop {
            let Ok(frame) = link.inbox.take() else { return Ok(()) };
            let Some(Frame { kind, body, .. }) = frame else { break };
            match (kind, self.running) {
                (Kind::Ready, _) if !self.interpreter.is_ready => {
                    self.interpreter.is_ready = true;
                    self.last_active = now;
                    self.caller.outbox.push(Kind::Ready, 0, &[]);
                    self.caller.outbox.push(Kind::Printed, 2, &std::mem::take(&mut self.early_output));
                }
                (Kind::Piece | Kind::LastPiece, Some((id, _))) => self.caller.outbox.push(kind, id, body),
                (Kind::Done, Some((id, began))) => self.finish_call(id, body == [1], now - began, now)?,
                _ => return Ok(()),
            }
        }
        self.interpreter.link = is_open.then_some(link);
        Ok(())
    }

    fn finish_call(&mut self, id: u64, has_raised: bool, took: Duration, now: Duration) -> io::Result<()> {
        self.pass_on_output();
        let has_changes = self.project.is_some_and(|(project, terms)| project.has_changes(terms));
        // A turn that ended with the preparation would never get any further.
        let done = Done { has_raised, has_files: has_changes && id != PREPARATION, took };
        if id == PREPARATION {
            (self.interpreter.is_prepared, self.interpreter.has_prepared_files) = (!has_raised, has_changes);
        } else {
            self.answered += 1;
        }
        (self.running, self.last_active, self.last_call) = (None, now, done.has_files.then_some(done));
        self.caller.outbox.push(Kind::Done, id, &codec::encode_for_peer(&done).map_err(io::Error::other)?);
        Ok(())
    }

    pub fn pass_on_output(&mut self) {
        for (descriptor, pipe) in (1..).zip(&self.interpreter.output) {
            let Ok(length @ 1..) = rustix::io::read(pipe, &mut self.buffer[..]) else { continue };
            if self.interpreter.is_ready {
                self.caller.outbox.push(Kind::Printed, descriptor, &self.buffer[..length]);
            } else {
                let room = limits::INLINE_BYTES - self.early_output.len();
                self.early_output.extend(&self.buffer[..length.min(room)]);
            }
        }
    }
}
