//! One turn, as the caller sees it: it feeds the interpreter calls, short ones many ahead, and takes their answers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use potluck_proto::calls::{Done, Frame, Hello, Kind, PREPARATION};
use potluck_proto::{TaskNumber, codec, limits, printable};

use super::backlog::Backlog;
use super::call::{Answer, CallEvent};
use super::link::Link;
use super::object::Holdings;
use super::supply::Generation;

/// An interpreter should have calls for this long beside the round trip, since its caller may be busy.
const AHEAD: Duration = Duration::from_millis(10);
/// Calls that wait behind one which has taken this long are asked back.
const SLOW_CALL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Starting,
    Serving,
    /// It gets no more calls.
    Ending,
    /// Its interpreter waits for another turn, if its link is still open.
    Over,
}

pub struct Turn {
    pub task: TaskNumber,
    pub token: u64,
    pub generation: Arc<Generation>,
    pub stage: Stage,
    pub link: Option<Link>,
    pub host: Arc<str>,
    /// The number of its machine's folder of objects.
    pub machine: Option<u64>,
    is_prepared: bool,
    /// The unanswered calls in their order, each with its bytes.
    sent: VecDeque<(u64, usize)>,
    sent_bytes: usize,
    /// The answer that is coming in. Its last part is not whole yet.
    parts: Vec<Vec<u8>>,
    /// The beginning of a character, for each of its two streams.
    unprinted: [Vec<u8>; 2],
    flow: Flow,
    pub aftermath: Aftermath,
}

struct Flow {
    /// How many calls it may have. It grows while answers come fast, so slow calls stay free to be cancelled.
    depth: usize,
    round_trip: Duration,
    serving_since: Instant,
    /// When its last answer came, or an idle one was last sent a call.
    last_moved: Instant,
    is_recalling: bool,
}

/// What its result has to settle.
#[derive(Default)]
pub struct Aftermath {
    pub was_ready: bool,
    pub has_raised: bool,
    /// The answer that waits for its files.
    pub held: Option<(u64, Answer)>,
    /// Its files are those of an attempt at a call that does not count.
    pub is_void: bool,
    /// The call that was running when the link broke.
    pub cut_off: Option<u64>,
}

impl Turn {
    pub fn new(
        task: TaskNumber,
        token: u64,
        generation: Arc<Generation>,
        mut link: Link,
        now: Instant,
    ) -> Self {
        link.send(Kind::Begin, token, &[]);
        Self {
            task,
            token,
            generation,
            stage: Stage::Starting,
            link: Some(link),
            host: "".into(),
            machine: None,
            is_prepared: false,
            sent: VecDeque::new(),
            sent_bytes: 0,
            parts: vec![Vec::new()],
            unprinted: Default::default(),
            flow: Flow {
                depth: 1,
                round_trip: Duration::MAX,
                serving_since: now,
                last_moved: now,
                is_recalling: false,
            },
            aftermath: Aftermath::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.stage == Stage::Serving && self.sent.is_empty()
    }

    /// Whether it will soon take its first call.
    pub fn is_coming(&self) -> bool {
        self.stage == Stage::Starting || self.stage == Stage::Serving && !self.is_prepared
    }

    /// Gives an idle turn something to do, if it can.
    pub fn wake(&mut self, backlog: &mut Backlog, holdings: &mut Holdings, now: Instant) {
        if now - self.flow.last_moved > AHEAD {
            self.flow.depth = 1;
        }
        self.feed(backlog, holdings);
        if !self.sent.is_empty() {
            self.flow.last_moved = now;
        }
    }

    fn feed(&mut self, backlog: &mut Backlog, holdings: &mut Holdings) {
        let (Stage::Serving, Some(link), Some(machine)) = (self.stage, &mut self.link, self.machine) else {
            return;
        };
        while self.sent.len() < self.flow.depth
            && self.sent_bytes < limits::CALL_BYTES_AHEAD
            && !link.is_sending_objects()
        {
            let Some((id, pending)) =
                backlog.first().filter(|(_, it)| it.generation <= self.generation.number)
            else {
                break;
            };
            let (id, call) = match self.is_prepared {
                true => (id, &pending.call),
                false => (PREPARATION, &self.generation.interpreter.preparation),
            };
            let Some(objects) = holdings.claim(machine, self.token, &call.objects) else { break };
            objects.into_iter().for_each(|object| link.send_object(object));
            link.send(Kind::Call, id, &call.body);
            self.sent.push_back((id, call.body.len()));
            self.sent_bytes += call.body.len();
            backlog.note_sent(id);
        }
    }

    /// Ends a turn that has had its time or is not needed, and asks for calls that are stuck behind a slow one.
    pub fn review(&mut self, now: Instant, is_unwanted: bool, backlog: &Backlog) {
        let Flow { serving_since, last_moved, round_trip, .. } = self.flow;
        let has_lingered =
            self.sent.is_empty() && backlog.waiting() == 0 && now - last_moved >= limits::TURN_LINGER;
        if is_unwanted
            || self.stage == Stage::Serving
                && (has_lingered || self.is_prepared && now - serving_since >= limits::TURN_TIME)
        {
            self.end();
        }
        if let Some(link) =
            self.link.as_mut().filter(|link| self.sent.len() > 1 && !link.is_sending_objects())
            && now - last_moved > round_trip.saturating_add(SLOW_CALL)
            && !std::mem::replace(&mut self.flow.is_recalling, true)
        {
            link.send(Kind::Recall, 0, &[]);
            self.flow.depth = 1;
        }
    }

    fn end(&mut self) {
        if let (Stage::Starting | Stage::Serving, Some(link)) = (self.stage, &mut self.link) {
            link.send(Kind::End, 0, &[]);
            self.stage = Stage::Ending;
        }
    }

    /// Takes what its launcher has sent.
    pub fn hear(&mut self, backlog: &mut Backlog, holdings: &mut Holdings, now: Instant) {
        let Some(mut link) = self.link.take() else { return };
        let (mut is_sound, sent_before) = (link.fill(), self.sent.len());
        let mut must_end = false;
        while let Some(frame) = link.inbox.take().inspect_err(|_| is_sound = false).unwrap_or(None) {
            let Some(ends) = self.take_frame(frame, backlog, holdings, now) else {
                is_sound = false;
                break;
            };
            must_end |= ends;
        }
        if self.stage == Stage::Over {
            link.drop_unsent_objects();
        }
        self.link = Some(link);
        if !is_sound {
            self.lose(backlog, holdings);
        } else if must_end {
            self.end();
        } else if self.sent.len() < sent_before
            && self.sent.len() <= self.flow.depth / 2
            && backlog.waiting() > 0
        {
            let fitting = backlog.calls_in(self.flow.round_trip.saturating_mul(2).saturating_add(AHEAD));
            self.flow.depth = (2 * self.flow.depth).min(fitting).clamp(1, limits::CALLS_AHEAD);
            self.feed(backlog, holdings);
        }
    }

    /// Nothing if it makes no sense. Otherwise, whether the turn must now be ended.
    fn take_frame(
        &mut self,
        frame: Frame,
        backlog: &mut Backlog,
        holdings: &mut Holdings,
        now: Instant,
    ) -> Option<bool> {
        let Frame { kind, id, body } = frame;
        let text = || printable(&body[..body.len().min(limits::REASON_BYTES)].to_str_lossy());
        let is_oldest = self.sent.front().is_some_and(|(oldest, _)| *oldest == id);
        match kind {
            Kind::Hello if self.machine.is_none() => {
                let hello: Hello = codec::decode_from_peer(body)
                    .ok()
                    .filter(|it: &Hello| it.host.len() <= limits::NAME_BYTES)?;
                (self.host, self.machine, self.is_prepared) =
                    (printable(&hello.host).into(), Some(hello.objects), hello.is_prepared);
            }
            Kind::Ready => {
                self.aftermath.was_ready = true;
                if self.stage == Stage::Starting {
                    (self.stage, self.flow.serving_since, self.flow.last_moved) = (Stage::Serving, now, now);
                }
            }
            Kind::Stored => holdings.note_stored(self.machine?, id),
            Kind::Piece | Kind::LastPiece if is_oldest => {
                self.parts.last_mut()?.extend_from_slice(body);
                self.parts.extend((kind == Kind::LastPiece).then(Vec::new));
            }
            Kind::Done if is_oldest => {
                return Some(self.take_answer(id, codec::decode_from_peer(body).ok()?, backlog, now));
            }
            Kind::Returned => {
                let at = self.sent.iter().position(|(sent, _)| *sent == id)?;
                self.sent_bytes -= self.sent.remove(at)?.1;
                backlog.requeue(id, false);
            }
            Kind::Suspended => {
                self.sent.iter().for_each(|(id, _)| backlog.requeue(*id, true));
                self.machine.inspect(|machine| holdings.release(*machine, self.token));
                return Some(true);
            }
            Kind::Printed => self.print(id == 2, body, backlog),
            Kind::Failed => match self.sent.pop_front() {
                Some((PREPARATION, _)) => backlog.events.push(CallEvent::Failed {
                    id: PREPARATION,
                    host: self.host.clone(),
                    reason: text(),
                }),
                Some((id, _)) if !backlog.try_again(id) => backlog.fail(id, self.host.clone(), text()),
                _ => {}
            },
            Kind::Remark => backlog.notice(text()),
            Kind::Ended => self.close(backlog, holdings, false),
            _ => return None,
        }
        Some(false)
    }

    /// Returns whether it is the turn's last.
    fn take_answer(&mut self, id: u64, done: Done, backlog: &mut Backlog, now: Instant) -> bool {
        let mut parts = std::mem::replace(&mut self.parts, vec![Vec::new()]);
        parts.pop();
        let answer = Answer { parts, has_raised: done.has_raised, host: self.host.clone() };
        self.sent_bytes -= self.sent.pop_front().map_or(0, |(_, bytes)| bytes);
        // Only a call that was sent alone tells the round trip.
        if self.flow.round_trip == Duration::MAX || self.flow.depth == 1 {
            self.flow.round_trip =
                self.flow.round_trip.min((now - self.flow.last_moved).saturating_sub(done.took));
        }
        (self.flow.last_moved, self.flow.is_recalling) = (now, false);
        self.aftermath.has_raised |= done.has_raised;
        if id == PREPARATION {
            (self.is_prepared, self.flow.serving_since) = (true, now);
            backlog.events.extend(done.has_raised.then_some(CallEvent::Answered(id, answer)));
            return done.has_raised;
        }
        backlog.note_time(done.took);
        if !backlog.has(id) || done.has_raised && backlog.try_again(id) {
            self.aftermath.is_void = done.has_files;
        } else if done.has_files {
            self.aftermath.held = Some((id, answer));
        } else {
            backlog.answer(id, answer);
        }
        done.has_files
    }

    fn print(&mut self, is_error: bool, bytes: &[u8], backlog: &mut Backlog) {
        let unprinted = &mut self.unprinted[usize::from(is_error)];
        unprinted.extend_from_slice(bytes);
        let unfinished = unprinted.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let rest = unprinted.split_off(unprinted.len() - unfinished);
        let text = std::mem::replace(unprinted, rest).to_str_lossy().into_owned();
        backlog.events.extend((!text.is_empty()).then_some(CallEvent::Printed { is_error, text }));
    }

    /// Its interpreter is ended, and its unanswered calls run elsewhere.
    pub fn lose(&mut self, backlog: &mut Backlog, holdings: &mut Holdings) {
        self.link = None;
        if self.stage != Stage::Over {
            self.aftermath.cut_off = self.sent.front().map(|(id, _)| *id);
            self.close(backlog, holdings, true);
        }
    }

    fn close(&mut self, backlog: &mut Backlog, holdings: &mut Holdings, may_have_started: bool) {
        self.stage = Stage::Over;
        self.parts = Vec::new();
        self.sent.drain(..).for_each(|(id, _)| backlog.requeue(id, may_have_started));
        self.machine.inspect(|machine| holdings.release(*machine, self.token));
    }
}
