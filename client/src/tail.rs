//! Tasks' output while they run, and the rest of it when they end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use potluck_control::views::{ResultView, TailView};
use potluck_control::{Bookmark, Cursor};
use potluck_proto::message::tail::{Offsets, Printed};
use potluck_proto::{TaskNumber, limits};

use crate::connection::Connection;
use crate::error::Result;
use crate::follow::watch;
use crate::forgetting::Following;

/// Between two looks at tasks that had no more to give.
const PAUSE: Duration = Duration::from_millis(150);

/// What tasks print, as they print it, from [`Job::tail`](crate::Job::tail). It delivers no files.
///
/// Each item is the news of one exchange with the node, and may be empty. It ends with the job, or after
/// its first error.
#[must_use = "nothing happens until it is read"]
pub struct Tail {
    connection: Connection,
    only: Option<TaskNumber>,
    reads_running_tasks: bool,
    cursor: Cursor,
    seen: BTreeMap<TaskNumber, Seen>,
    step: Step,
    _following: Following,
}

/// One piece of news about a task's output.
#[derive(Debug)]
#[non_exhaustive]
pub enum TailEvent {
    /// A running task printed this. Unless one task is followed alone, it is whole lines where possible.
    Printed {
        /// The task.
        task: TaskNumber,
        /// Its stdout and its stderr.
        bytes: Printed,
    },
    /// What this task printed so far was of an attempt that does not count. Its output begins again.
    StartedOver(TaskNumber),
    /// A task has ended. [`Job::download`](crate::Job::download) gives the rest of its output.
    Ended {
        /// Its result, with all its output.
        result: Box<ResultView>,
        /// How much of its stdout and of its stderr has been given already.
        given: Offsets,
    },
}

#[derive(Clone, Copy)]
enum Step {
    AwaitResults {
        next_look: Instant,
    },
    /// A task that prints without end must not keep the others' results waiting.
    ReadRunningTasks {
        until: Instant,
    },
    Ended,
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

impl Tail {
    pub(crate) fn new(connection: Connection) -> Self {
        Self {
            _following: Following::begin(&connection),
            connection,
            only: None,
            reads_running_tasks: true,
            cursor: Cursor::default(),
            seen: BTreeMap::new(),
            step: Step::AwaitResults { next_look: Instant::now() },
        }
    }

    /// Follows this task alone, and ends with it.
    pub fn only(self, task: TaskNumber) -> Self {
        Self { only: Some(task), ..self }
    }

    /// Leaves running tasks unread, so that every event is a [`TailEvent::Ended`].
    pub fn ended_only(self) -> Self {
        Self { reads_running_tasks: false, ..self }
    }

    fn await_results(&mut self, next_look: Instant, events: &mut Vec<TailEvent>) -> Result<Step> {
        let progress = watch(&self.connection, self.cursor)?;
        self.cursor = progress.cursor;
        for result in progress.results {
            match self.only {
                None => self.end_task(result, events)?,
                Some(task) if task == result.task.task => {
                    return self.end_task(result, events).map(|()| Step::Ended);
                }
                Some(_) => {}
            }
        }
        Ok(if progress.job.state.has_ended() {
            Step::Ended
        } else if self.reads_running_tasks && progress.job.tasks.running > 0 && Instant::now() >= next_look {
            Step::ReadRunningTasks { until: Instant::now() + PAUSE }
        } else {
            Step::AwaitResults { next_look }
        })
    }

    fn read_running_tasks(&mut self, until: Instant, events: &mut Vec<TailEvent>) -> Result<Step> {
        let bookmarks = || self.seen.iter().map(|(task, seen)| (*task, seen.bookmark())).collect();
        let tails = self.connection.ask(|client, job| client.tail(job, self.only, bookmarks()))?;
        let has_more =
            tails.iter().flat_map(|tail| &tail.printed).any(|bytes| bytes.len() == limits::TAIL_BYTES);
        tails.into_iter().for_each(|tail| self.take_news(tail, events));
        Ok(match has_more && Instant::now() < until {
            true => Step::ReadRunningTasks { until },
            false => Step::AwaitResults { next_look: Instant::now() + PAUSE },
        })
    }

    fn take_news(&mut self, TailView { task, attempt, mut printed }: TailView, events: &mut Vec<TailEvent>) {
        // Among other tasks' lines, half a line waits for its end, unless it fills an answer.
        for bytes in printed.iter_mut().filter(|_| self.only.is_none()) {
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

    /// The attempt that counts may not be the one that was followed.
    fn end_task(&mut self, result: ResultView, events: &mut Vec<TailEvent>) -> Result<()> {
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

impl Iterator for Tail {
    type Item = Result<Vec<TailEvent>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut events = Vec::new();
        let next_step = match std::mem::replace(&mut self.step, Step::Ended) {
            Step::AwaitResults { next_look } => self.await_results(next_look, &mut events),
            Step::ReadRunningTasks { until } => self.read_running_tasks(until, &mut events),
            Step::Ended => return None,
        };
        Some(next_step.map(|step| {
            self.step = step;
            events
        }))
    }
}
