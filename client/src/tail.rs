//! Tasks' output while they run, and the rest of it when they end.

use std::time::{Duration, Instant};

use potluck_control::Cursor;
use potluck_control::views::ResultView;
use potluck_proto::TaskNumber;
use potluck_proto::message::tail::{Offsets, Printed};

use crate::connection::Connection;
use crate::error::Result;
use crate::follow::watch;
use crate::forgetting::Following;
use crate::peek::Peek;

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
    peek: Peek,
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

impl Tail {
    pub(crate) fn new(connection: Connection) -> Self {
        Self {
            _following: Following::begin(&connection),
            peek: Peek::new(connection.clone()),
            connection,
            only: None,
            reads_running_tasks: true,
            cursor: Cursor::default(),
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
                None => self.peek.end_task(result, events)?,
                Some(task) if task == result.task.task => {
                    return self.peek.end_task(result, events).map(|()| Step::Ended);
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
        let has_more = self.peek.look(self.only, events)?;
        Ok(match has_more && Instant::now() < until {
            true => Step::ReadRunningTasks { until },
            false => Step::AwaitResults { next_look: Instant::now() + PAUSE },
        })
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
