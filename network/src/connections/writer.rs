//! The writing end of a connection, which also watches that the peer still reads.
//!
//! An empty frame asks the reader to confirm, with one byte back on the same stream, that it has read
//! this far. That serves to flush, to keep order across connections, to keep a NAT's mapping open, and
//! to notice a dead peer.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use super::Stream;
use futures::AsyncReadExt;
use potluck_proto::limits;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::frame;
use super::outbox::Batch;

const CONFIRM: Duration = Duration::from_secs(limits::CONFIRM_SECONDS);
const PING: Duration = Duration::from_secs(limits::PING_SECONDS);
const LONGEST_PING: Duration = Duration::from_secs(limits::LONGEST_PING_SECONDS);

pub struct Writer {
    stream: Stream,
    /// Requests to confirm that have no answer yet: when each is overdue, and who waits for it.
    asked: VecDeque<(Instant, Vec<oneshot::Sender<()>>)>,
    /// Whether a frame was written after the last such request.
    has_unasked: bool,
    /// Frames that are written before this wait for it, and share one request.
    may_ask_at: Instant,
    ask_at: Instant,
    /// It grows while nothing is written, so that a connection which is no longer needed costs little.
    pause: Duration,
}

impl Writer {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            asked: VecDeque::new(),
            has_unasked: false,
            may_ask_at: Instant::now(),
            ask_at: Instant::now() + PING,
            pause: PING,
        }
    }

    pub async fn write(&mut self, Batch { mut frames, waiters, .. }: Batch) -> io::Result<()> {
        if !frames.is_empty() {
            // After a quiet spell the request goes in the same packet, which halves what a neighbour's heartbeat costs.
            if self.may_ask_at <= Instant::now() {
                frames.extend(frame::of(&[]));
                frame::write(&mut self.stream, &frames).await?;
                self.note_request(waiters, PING);
                return Ok(());
            }
            (self.has_unasked, self.ask_at) = (true, self.may_ask_at);
            frame::write(&mut self.stream, &frames).await?;
        }
        match self.asked.back_mut() {
            _ if waiters.is_empty() => {}
            _ if self.has_unasked => self.ask(waiters).await?,
            Some((_, waiting)) => waiting.extend(waiters),
            None => {}
        }
        Ok(())
    }

    pub async fn ask(&mut self, waiters: Vec<oneshot::Sender<()>>) -> io::Result<()> {
        frame::write(&mut self.stream, &frame::of(&[])).await?;
        self.note_request(waiters, if self.has_unasked { PING } else { LONGEST_PING.min(2 * self.pause) });
        Ok(())
    }

    fn note_request(&mut self, waiters: Vec<oneshot::Sender<()>>, pause: Duration) {
        let now = Instant::now();
        (self.has_unasked, self.pause) = (false, pause);
        (self.may_ask_at, self.ask_at) = (now + CONFIRM, now + pause);
        self.asked.push_back((now + Duration::from_secs(limits::STALL_SECONDS), waiters));
    }

    /// Gives the peer only a moment to show that the connection still works.
    pub async fn challenge(&mut self) -> io::Result<()> {
        self.ask(Vec::new()).await?;
        let soon = Instant::now() + Duration::from_secs(limits::FLUSH_SECONDS);
        self.asked.iter_mut().for_each(|(overdue, _)| *overdue = soon.min(*overdue));
        Ok(())
    }

    /// Returns once the peer has read all that was written.
    pub async fn drain(&mut self) -> io::Result<()> {
        if self.has_unasked {
            self.ask(Vec::new()).await?;
        }
        while !self.asked.is_empty() {
            self.confirmation(None).await?;
        }
        Ok(())
    }

    /// Takes confirmations until it is time to ask for the next. Safe to cancel.
    pub async fn until_time_to_ask(&mut self) -> io::Result<()> {
        while self.confirmation(Some(self.ask_at)).await? {}
        Ok(())
    }

    /// Waits for the oldest request's answer, and says whether it came before `until`.
    async fn confirmation(&mut self, until: Option<Instant>) -> io::Result<bool> {
        let overdue = self.asked.front().map(|(overdue, _)| *overdue);
        let mut answer = [0];
        tokio::select! {
            biased;
            read = self.stream.read_exact(&mut answer) => read?,
            () = at(overdue) => return Err(frame::stalled()),
            () = at(until) => return Ok(false),
        }
        let asked = self.asked.pop_front();
        asked.map(|_| true).ok_or_else(|| io::Error::other("the peer confirmed without being asked"))
    }
}

async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => std::future::pending().await,
    }
}
