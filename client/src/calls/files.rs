//! Delivers the files of turns, and then lets the answers go that waited for them.

use std::sync::atomic::{AtomicUsize, Ordering};

use potluck_control::Cursor;
use potluck_control::views::ProgressView;
use potluck_proto::{FileKind, State, printable};

use super::Shared;
use super::call::CallEvent;
use super::dispatch::Delivery;
use crate::connection::Connection;
use crate::delivery::{Deliverer, Report, Undelivered, UndeliveredReason};
use crate::error::Result;

pub struct Files<'a> {
    shared: &'a Shared,
    connection: &'a Connection,
    /// Of the job's journal. A snapshot that begins now shows these.
    steps_made: &'a AtomicUsize,
    deliverer: Deliverer,
    /// The job as it was at the first delivery, with the results of the present one.
    progress: Option<ProgressView>,
}

impl<'a> Files<'a> {
    pub fn new(shared: &'a Shared, connection: &'a Connection, steps_made: &'a AtomicUsize) -> Self {
        Self { shared, connection, steps_made, deliverer: Deliverer::default(), progress: None }
    }

    /// Returns once the job is over, and every answer that it held has been let go.
    pub fn deliver_all(mut self) -> Result<()> {
        let mut ended = Ok(());
        while let Some(batch) = self.next_batch() {
            let mut report = Report::default();
            let fault = self.deliver(&batch, &mut report).err();
            self.shared.update(|state| {
                report.notices.drain(..).for_each(|text| state.backlog.notice(text));
                for Delivery { result, held, .. } in batch.into_iter().filter(|it| !it.is_void) {
                    let own = report.undelivered.iter().filter(|file| file.task == result.task.task);
                    let (errors, kept): (Vec<_>, Vec<_>) = own.partition(|file| file.is_error());
                    let sentence = |file: &&Undelivered| self.describe(file, result.task.state);
                    let failure = fault
                        .as_ref()
                        .map(|error| format!("wrote files that may not all have been delivered: {error}"));
                    let failure = failure.or(errors.first().map(sentence));
                    let fails_call = held.as_ref().is_some_and(|(_, answer)| !answer.has_raised);
                    let told = kept.iter().map(sentence).chain(failure.clone().filter(|_| !fails_call));
                    told.for_each(|clause| state.backlog.notice(format!("a call {clause}")));
                    state.backlog.events.extend(held.map(
                        |(id, answer)| match failure.filter(|_| fails_call) {
                            Some(reason) => CallEvent::Failed { id, host: answer.host, reason },
                            None => CallEvent::Answered(id, answer),
                        },
                    ));
                }
                state.being_delivered = None;
            });
            ended = fault.map_or(ended, Err);
        }
        ended
    }

    /// Those of one generation.
    fn next_batch(&self) -> Option<Vec<Delivery>> {
        let mut state = self.shared.lock();
        while state.deliveries.is_empty() && state.is_attached() {
            state = self.shared.await_news(state, None);
        }
        let number = state.deliveries.first()?.generation.number;
        state.being_delivered = state.deliveries.iter().map(|it| it.generation.number).min();
        let length = state.deliveries.iter().take_while(|it| it.generation.number == number).count();
        Some(state.deliveries.drain(..length).collect())
    }

    fn deliver(&mut self, batch: &[Delivery], report: &mut Report) -> Result<()> {
        let Some(view) = batch.first().and_then(|first| first.generation.view.wait().as_ref()) else {
            return Ok(());
        };
        let progress = match &mut self.progress {
            Some(progress) => progress,
            none => none.insert(self.connection.ask(|client, job| client.watch(job, Cursor::default()))?),
        };
        progress.job.state = State::Running;
        progress.results = batch.iter().map(|it| it.result.clone()).collect();
        let project = self.deliverer.expect_turns(self.connection, progress, view)?;
        if batch.iter().any(|it| it.has_raised) {
            let notice = project.missed_notice(self.connection)?;
            report.notices.extend(notice.map(|text| text.replacen("warning: tasks", "calls", 1)));
        }
        if batch.iter().flat_map(|it| &it.result.files).any(|view| view.file.kind() != FileKind::Missed) {
            self.deliverer.deliver(self.connection, progress, report)?;
        }
        let steps = self.deliverer.expect_turns(self.connection, progress, view)?.steps_made();
        self.steps_made.store(steps, Ordering::SeqCst);
        Ok(())
    }

    /// A clause about the call that made the file.
    fn describe(&self, file: &Undelivered, state: State) -> String {
        let (job, path) = (self.connection.job, printable(&file.path.to_string()));
        let reason = match &file.reason {
            UndeliveredReason::NotAnOutput if state == State::Failed => "the call failed".into(),
            UndeliveredReason::OtherTaskWasFirst => {
                "another call that it could not see wrote it first".into()
            }
            UndeliveredReason::Held(potluck_project::Hold::Code) => {
                "calls may not change scripts or sources".into()
            }
            reason => printable(&reason.to_string()),
        };
        match &file.lost {
            _ if file.is_deletion => format!("deleted {path}, which stays, as {reason}"),
            _ if matches!(file.reason, UndeliveredReason::LeftOnHost(_)) => {
                format!("wrote {path}, which stayed on its host: {reason}")
            }
            Some(error) => {
                format!("wrote {path}, which was not delivered, as {reason}, and is lost: {error}")
            }
            None => {
                format!("wrote {path}, which was not delivered, as {reason}; `potluck fetch {job}` copies it")
            }
        }
    }
}
