//! Reads running tasks' output, and remembers how much of it has been given.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use potluck_control::Bookmark;
use potluck_control::views::{ResultView, TailView};
use potluck_proto::{TaskNumber, limits};

use crate::connection::Connection;
use crate::error::Result;
use crate::tail::TailEvent;

/// From [`Job::peek`](crate::Job::peek).
pub struct Peek {
    connection: Connection,
    seen: BTreeMap<TaskNumber, Seen>,
}

/// What has been given of a task that has no result yet.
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

impl Peek {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection, seen: BTreeMap::new() }
    }

    /// Adds what the running tasks have printed since the last look, or `only` one. Returns whether there is more already.
    pub fn look(&mut self, only: Option<TaskNumber>, events: &mut Vec<TailEvent>) -> Result<bool> {
        let bookmarks = || self.seen.iter().map(|(task, seen)| (*task, seen.bookmark())).collect();
        let tails = self.connection.ask(|client, job| client.tail(job, only, bookmarks()))?;
        let has_more =
            tails.iter().flat_map(|tail| &tail.printed).any(|bytes| bytes.len() == limits::TAIL_BYTES);
        tails.into_iter().for_each(|tail| self.take_news(tail, only.is_some(), events));
        Ok(has_more)
    }

    fn take_news(
        &mut self,
        TailView { task, attempt, mut printed }: TailView,
        is_alone: bool,
        events: &mut Vec<TailEvent>,
    ) {
        // Among other tasks' lines, half a line waits for its end, unless it fills an answer.
        for bytes in printed.iter_mut().filter(|_| !is_alone) {
            let unbroken = if bytes.len() == limits::TAIL_BYTES { bytes.len() } else { 0 };
            let whole_lines = bytes.rfind_byte(b'\n').map_or(unbroken, |end| end + 1);
            bytes.truncate(whole_lines);
        }
        if printed.iter().all(|bytes| bytes.is_empty()) {
            return;
        }
        if self.seen.get(&task).is_some_and(|seen| seen.attempt != attempt) {
            self.seen.remove(&task);
            events.push(TailEvent::StartedOver(task));
        }
        let seen = self.seen.entry(task).or_insert_with(|| Seen { attempt, ..Seen::default() });
        for (hasher, bytes) in seen.streams.iter_mut().zip(&printed) {
            hasher.update(bytes);
        }
        events.push(TailEvent::Printed { task, bytes: printed });
    }

    /// Adds the events of a task's end. The attempt that counts may not be the one that was followed.
    pub fn end_task(&mut self, result: ResultView, events: &mut Vec<TailEvent>) -> Result<()> {
        let (task, mut given) = (result.task.task, [0; 2]);
        if let Some(seen) = self.seen.remove(&task) {
            let mut is_same = true;
            for (content, seen) in [&result.stdout, &result.stderr].into_iter().zip(&seen.streams) {
                let mut beginning = blake3::Hasher::new();
                self.connection.download(content, 0..seen.count(), &mut beginning)?;
                is_same &= beginning.finalize() == seen.finalize();
            }
            if is_same { given = seen.bookmark().offsets } else { events.push(TailEvent::StartedOver(task)) }
        }
        events.push(TailEvent::Ended { result: Box::new(result), given });
        Ok(())
    }
}
