//! Follows a job to its end: delivers files, prints output, and works out the exit status.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use potluck_bag::Recipe;
use potluck_node::control::Cursor;
use potluck_node::control::views::{JobView, ResultView};
use potluck_proto::{State, TaskNumber, TaskSet, printable};
use serde::Serialize;

use super::connection::Connection;
use super::deliver::Courier;

use super::halt::HaltOption;
use super::joblog::Joblog;
use super::options::RunOptions;
use super::progress::Progress;
use super::relay::{Relay, Transcript};
use super::results;
use super::summary::{self, Summary};
use crate::output;

/// The exit status for any more failures than 100.
pub const MANY_FAILED: u64 = 101;
const NEAREST_SHOWN: usize = 3;

/// What `run` has and `wait` has not.
pub struct Run<'a> {
    pub recipe: Recipe,
    pub options: &'a RunOptions,
    pub halt: HaltOption,
    pub joblog: Option<Joblog>,
    /// Set when the node runs inside this process.
    pub shelf: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    job: JobView,
    #[serde(skip_serializing_if = "Option::is_none")]
    results: Option<Vec<Transcript>>,
}

pub struct Follower<'a> {
    connection: &'a mut Connection,
    run: Option<Run<'a>>,
    json: bool,
    relay: Relay,
    progress: Progress,
    courier: Courier,
    summary: Summary,
    notices_shown: HashSet<String>,
    /// Under `-k`, the first task not yet printed, and the later ones that have ended. Their results
    /// are asked for again in their turn, so that one slow task cannot fill our memory.
    next: TaskNumber,
    held: TaskSet,
}

impl<'a> Follower<'a> {
    pub fn new(connection: &'a mut Connection, run: Option<Run<'a>>, json: bool) -> Self {
        Self {
            connection,
            json,
            relay: Relay::new(json && run.is_some()),
            progress: Progress::new(),
            courier: Courier::with_shelf(run.as_ref().and_then(|run| run.shelf.clone())),
            summary: Summary::default(),
            notices_shown: HashSet::new(),
            next: 1,
            held: TaskSet::new(),

            run,
        }
    }

    pub fn follow(mut self) -> anyhow::Result<ExitCode> {
        let (mut cursor, mut cancelled) = (Cursor::default(), false);
        loop {
            let interrupted = self.connection.interrupt.status();
            if let Some(status) = interrupted.filter(|_| self.run.is_none()) {
                self.notice(&format!("job {0} goes on; `potluck cancel {0}` stops it", self.connection.job))?;
                return Ok(status.into());
            }
            if !cancelled && interrupted.is_some() {
                self.connection.ask(|client, job| client.cancel(job))?;
                cancelled = true;
            }
            let update = self.connection.ask(|client, job| client.watch(job, cursor))?;
            cursor = update.cursor;
            self.courier.deliver(self.connection, &update)?;
            update.results.iter().try_for_each(|result| self.take(result))?;
            self.print_held()?;
            for notice in update.notices {
                if self.notices_shown.insert(notice.clone()) {
                    self.explain(notice, update.job.state)?;
                }
            }
            self.relay.flush()?;
            if update.job.state.has_ended() {
                return self.finish(update.job);
            }
            if !self.relay.is_mid_line() {
                self.progress.draw(update.job.tasks, self.summary.nodes());
            }
        }
    }

    fn notice(&mut self, text: &str) -> anyhow::Result<()> {
        self.progress.clear();
        Ok(self.relay.notice(text)?)
    }

    /// Adds why no node can run the job, if that is so. A node inside this process that has no contacts
    /// will never meet a better one, so its job is given up.
    fn explain(&mut self, mut notice: String, state: State) -> anyhow::Result<()> {
        if state != State::Queued {
            return self.notice(&notice);
        }
        let why = self.connection.ask(|client, job| client.why(job))?;
        why.warnings.iter().try_for_each(|warning| self.notice(warning))?;
        let nearest = why.nearest;
        let is_stuck = nearest.iter().all(|node| !node.obstacles.is_empty());
        for node in nearest.iter().take(NEAREST_SHOWN).filter(|_| is_stuck) {
            notice += &format!("\n  {}", printable(&format!("{}: {}", node.name, node.obstacles.join("; "))));
        }
        let is_private = self.run.as_ref().is_some_and(|run| run.shelf.is_some());
        if is_stuck && is_private && self.connection.ask(|client, _| client.status())?.contacts.is_empty() {
            anyhow::bail!("{notice}\nask for less, or join a grid with `potluck join`");
        }
        self.notice(&notice)
    }

    fn take(&mut self, result: &ResultView) -> anyhow::Result<()> {
        let number = result.task.task;
        self.summary.record(result);
        let Some(run) = &mut self.run else { return Ok(()) };
        if let Some(joblog) = &mut run.joblog {
            joblog.record(result, &run.recipe)?;
        }
        if let Some(template) = &run.options.results {
            results::save(self.connection, template, &run.recipe, result)?;
        }
        if run.options.keep_order && number > self.next {
            self.held.insert(number..number + 1);
        } else {
            self.print(result)?;
        }
        Ok(())
    }

    fn print(&mut self, result: &ResultView) -> anyhow::Result<()> {
        let Some(Run { recipe, options, .. }) = &self.run else { return Ok(()) };
        let task = &result.task;
        self.next = self.next.max(task.task + 1);
        self.held.remove(task.task..task.task + 1);
        if self.json || options.results.is_none() && result.stdout.size() + result.stderr.size() > 0 {
            let template =
                options.tagstring.as_ref().map(|text| text.as_bytes()).or(options.tag.then_some(b"{}"));
            let tag = template
                .map(|template| [&recipe.fill(template, recipe.sequence(task.task))[..], b"\t"].concat());
            self.progress.clear();
            self.relay.print(self.connection, result, &tag.unwrap_or_default())?;
        }
        // A plain exit status is for the task itself to explain.
        if task.state == State::Failed && (task.reason.is_some() || task.signal.is_some()) {
            self.notice(&summary::failure(task))?;
        }
        Ok(())
    }

    fn print_held(&mut self) -> anyhow::Result<()> {
        while self.held.contains(&self.next) {
            let from = self.next;
            for result in self.connection.ask(|client, job| client.results(job, from))? {
                if result.task.task == self.next && self.held.contains(&self.next) {
                    self.print(&result)?;
                }
            }
            // A task that is being retried has no result for now.
            self.held.remove(from..from + 1);
        }
        Ok(())
    }

    fn finish(mut self, job: JobView) -> anyhow::Result<ExitCode> {
        while let Some(tasks) = self.held.first() {
            self.next = tasks.start;
            self.print_held()?;
        }
        let mut notices = self.summary.failures(self.connection, self.run.as_ref().map(|run| &run.recipe))?;
        notices.extend(self.courier.notices(job.id));
        notices.push(self.summary.closing_line(&job));
        if job.tasks.failed > 0 {
            // A node inside this process takes its job with it.
            let how = match self.run.as_ref().filter(|run| run.shelf.is_some()) {
                None => format!("potluck retry {0} && potluck wait {0}", job.id),
                Some(Run { joblog: Some(_), .. }) => "repeat the command with --resume-failed".into(),
                Some(_) => {
                    "repeat the command; with --joblog FILE --resume-failed it skips those that succeed"
                        .into()
                }
            };
            notices.push(format!("to run the failed tasks again: {how}"));
        }
        notices.iter().try_for_each(|notice| self.notice(notice))?;
        let halted = self.run.and_then(|run| run.halt.status(job.tasks, self.summary.first_failure()));
        let outcome = halted.unwrap_or((job.tasks.total - job.tasks.succeeded).min(MANY_FAILED)) as u8;
        if self.json {
            output::json(&Report { job, results: self.relay.transcripts })?;
        }
        let delivery_error = self.courier.has_failed().then_some(crate::ERROR);
        Ok(self.connection.interrupt.status().or(delivery_error).unwrap_or(outcome).into())
    }
}
