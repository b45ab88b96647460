//! `logs --follow`: prints tasks' output while they run, and the rest of it when they end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use potluck_node::control::views::{ResultView, TailView};
use potluck_node::control::{Bookmark, Cursor};
use potluck_proto::{TaskNumber, limits};

use super::connection::Connection;
use super::relay::Relay;

/// Between two looks at tasks that had no more to give.
const PAUSE: Duration = Duration::from_millis(150);

/// What has been printed of a task that has no result yet.
#[derive(Default)]
struct Seen {
    attempt: u32,
    streams: [blake3::Hasher; 2],
}

impl Seen {
    fn bookmark(&self) -> Bookmark {
        Bookmark { attempt: self.attempt, offsets: self.streams.each_ref().map(blake3::Hasher::count) }
    }
}

pub struct Tail<'a> {
    connection: Connection,
    relay: &'a mut Relay,
    only: Option<TaskNumber>,
    seen: BTreeMap<TaskNumber, Seen>,
}

impl<'a> Tail<'a> {
    pub fn new(connection: Connection, relay: &'a mut Relay, only: Option<TaskNumber>) -> Self {
        Self { connection, relay, only, seen: BTreeMap::new() }
    }

    /// Returns false if the job ended with no result for the one task that was asked for.
    pub fn follow(mut self) -> anyhow::Result<bool> {
        let (mut cursor, mut next_look, only) = (Cursor::default(), Instant::now(), self.only);
        loop {
            let update = self.connection.ask(|client, job| client.watch(job, cursor))?;
            cursor = update.cursor;
            for result in update.results.iter().filter(|it| only.is_none_or(|task| task == it.task.task)) {
                self.print_rest(result)?;
                if only.is_some() {
                    return Ok(true);
                }
            }
            self.relay.flush()?;
            if update.job.state.has_ended() {
                return Ok(only.is_none());
            }
            if self.relay.transcripts.is_none() && update.job.tasks.running > 0 && Instant::now() >= next_look
            {
                // A task that prints without end must not keep the others' results waiting.
                let until = Instant::now() + PAUSE;
                while self.look()? && Instant::now() < until {}
                next_look = Instant::now() + PAUSE;
            }
        }
    }

    fn tag(&self, task: TaskNumber) -> Vec<u8> {
        if self.only.is_some() { Vec::new() } else { format!("{task}\t").into() }
    }

    /// Returns whether more is waiting.
    fn look(&mut self) -> anyhow::Result<bool> {
        let bookmarks = || self.seen.iter().map(|(task, seen)| (*task, seen.bookmark())).collect();
        let tails = self.connection.ask(|client, job| client.tail(job, self.only, bookmarks()))?;
        let has_more =
            tails.iter().flat_map(|tail| &tail.printed).any(|bytes| bytes.len() == limits::TAIL_BYTES);
        tails.into_iter().try_for_each(|tail| self.print_news(tail))?;
        self.relay.flush()?;
        Ok(has_more)
    }

    fn print_news(&mut self, TailView { task, attempt, mut printed }: TailView) -> anyhow::Result<()> {
        // Among other tasks' lines, half a line waits for its end, unless it fills an answer.
        for bytes in printed.iter_mut().filter(|_| self.only.is_none()) {
            let unbroken = if bytes.len() == limits::TAIL_BYTES { bytes.len() } else { 0 };
            let whole_lines = bytes.rfind_byte(b'\n').map_or(unbroken, |end| end + 1);
            bytes.truncate(whole_lines);
        }
        if printed.iter().all(|bytes| bytes.is_empty()) {
            return Ok(());
        }
        if self.seen.get(&task).is_some_and(|seen| seen.attempt != attempt) {
            self.start_over(task)?;
        }
        let seen = self.seen.entry(task).or_insert_with(|| Seen { attempt, ..Seen::default() });
        for (hasher, bytes) in seen.streams.iter_mut().zip(&printed) {
            hasher.update(bytes);
        }
        let tag = self.tag(task);
        self.relay.print_bytes(&printed, &tag)?;
        self.end_line()
    }

    /// The attempt that counts may not be the one that was followed.
    fn print_rest(&mut self, result: &ResultView) -> anyhow::Result<()> {
        let (task, mut from) = (result.task.task, [0; 2]);
        if let Some(seen) = self.seen.remove(&task) {
            let mut is_same = true;
            for (content, seen) in [&result.stdout, &result.stderr].into_iter().zip(&seen.streams) {
                let mut beginning = blake3::Hasher::new();
                self.connection.download(content, 0..seen.count(), &mut beginning)?;
                is_same &= beginning.finalize() == seen.finalize();
            }
            if is_same { from = seen.bookmark().offsets } else { self.start_over(task)? }
        }
        let tag = self.tag(task);
        self.relay.print_from(&mut self.connection, result, from, &tag)?;
        self.end_line()
    }

    fn start_over(&mut self, task: TaskNumber) -> anyhow::Result<()> {
        self.seen.remove(&task);
        Ok(self.relay.notice(&format!("task {task}'s output starts over, from another attempt"))?)
    }

    fn end_line(&mut self) -> anyhow::Result<()> {
        if self.only.is_none() {
            self.relay.end_lines()?;
        }
        Ok(())
    }
}
