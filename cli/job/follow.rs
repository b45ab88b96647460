//! Shows a job as it goes: prints its output and its progress, and works out the exit status.

use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use potluck_bag::Recipe;
use potluck_client::views::{JobView, ResultView};
use potluck_client::{Job, JobNotice};
use potluck_proto::{State, TaskNumber, TaskSet};
use serde::Serialize;

use super::advice;
use super::halt::{HaltOption, MANY_FAILED};
use super::interrupt::Interrupt;
use super::joblog::Joblog;
use super::options::RunOptions;
use super::printer::{Printer, Transcript};
use super::progress::Progress;
use super::results;
use super::summary::{self, Summary};
use super::undelivered::UndeliveredFiles;
use crate::output;

/// What `run` has and `wait` has not.
pub struct Run<'a> {
    pub recipe: Recipe,
    pub options: &'a RunOptions,
    pub halt: HaltOption,
    pub joblog: Option<Joblog>,
    pub node_is_temporary: bool,
}

/// What `--json` prints at the end.
#[derive(Serialize)]
struct EndedJob {
    #[serde(flatten)]
    job: JobView,
    #[serde(skip_serializing_if = "Option::is_none")]
    results: Option<Vec<Transcript>>,
}

pub struct Follower<'a> {
    job: Job,
    interrupt: &'a Interrupt,
    run: Option<Run<'a>>,
    json: bool,
    printer: Printer,
    progress: Progress,
    undelivered: UndeliveredFiles,
    summary: Summary,
    /// Under `-k`, the first task not yet printed, and the later ones that have ended. Their results
    /// are asked for again in their turn, so that one slow task cannot fill our memory.
    next: TaskNumber,
    held: TaskSet,
}

impl<'a> Follower<'a> {
    pub fn new(job: &Job, interrupt: &'a Interrupt, run: Option<Run<'a>>, json: bool) -> Self {
        Self {
            job: job.across_restarts(),
            interrupt,
            json,
            printer: Printer::new(json && run.is_some()),
            progress: Progress::new(),
            undelivered: UndeliveredFiles::default(),
            summary: Summary::default(),
            next: 1,
            held: TaskSet::new(),
            run,
        }
    }

    pub fn follow(mut self) -> anyhow::Result<ExitCode> {
        let (mut updates, mut cancelled) = (self.job.follow(), false);
        let is_shared = self
            .run
            .as_ref()
            .map_or_else(|| self.job.is_shared(), |run| Ok(run.recipe.sharing().is_some()))?;
        self.undelivered.is_shared = is_shared;
        loop {
            let interrupted = self.interrupt.status();
            if let Some(status) = interrupted.filter(|_| self.run.is_none()) {
                self.undelivered.notices(self.job.id()).iter().try_for_each(|notice| self.notice(notice))?;
                self.notice(&format!("job {0} goes on; `potluck cancel {0}` stops it", self.job.id()))?;
                return Ok(status.into());
            }
            if !cancelled && interrupted.is_some() {
                self.job.cancel()?;
                cancelled = true;
            }
            let update = updates.next().expect("updates go on until one shows the job's end")?;
            self.undelivered.record(&update);
            update.results.iter().try_for_each(|result| self.take(result))?;
            self.print_held()?;
            update.notices.iter().try_for_each(|notice| self.explain(notice))?;
            self.printer.flush()?;
            if update.job.state.has_ended() {
                return self.finish(update.job);
            }
            if !self.printer.is_mid_line() {
                let fetched = || is_shared.then(|| self.job.fetched().ok()).flatten().unwrap_or(0);
                self.progress.draw(update.job.tasks, self.summary.nodes(), fetched);
            }
        }
    }

    fn notice(&mut self, text: &str) -> anyhow::Result<()> {
        self.progress.clear();
        Ok(self.printer.notice(text)?)
    }

    fn explain(&mut self, notice: &JobNotice) -> anyhow::Result<()> {
        notice.warnings.iter().try_for_each(|warning| self.notice(warning))?;
        anyhow::ensure!(!notice.is_hopeless, "{notice}\n{}", advice::when_hopeless(notice));
        self.notice(&notice.to_string())
    }

    fn take(&mut self, result: &ResultView) -> anyhow::Result<()> {
        let number = result.task.task;
        self.summary.record(result);
        let Some(run) = &mut self.run else { return Ok(()) };
        if let Some(joblog) = &mut run.joblog {
            joblog.record(result, &run.recipe)?;
        }
        if let Some(template) = &run.options.results {
            results::save(&self.job, template, &run.recipe, result)?;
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
            self.printer.print(&self.job, result, &tag.unwrap_or_default())?;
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
            for result in self.job.results(from) {
                let result = result?;
                if result.task.task != self.next || !self.held.contains(&self.next) {
                    break;
                }
                self.print(&result)?;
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
        let mut notices = self.summary.failures(&self.job, self.run.as_ref().map(|run| &run.recipe))?;
        notices.extend(self.undelivered.notices(job.id));
        let (recipe, node_is_temporary) =
            self.run.as_ref().map(|run| (&run.recipe, run.node_is_temporary)).unzip();
        let caveat = self.undelivered.caveat(&job, recipe, node_is_temporary == Some(true));
        notices
            .push([self.summary.closing_line(&job)].into_iter().chain(caveat).collect::<Vec<_>>().join("; "));
        if job.tasks.failed > 0 {
            notices.push(match self.run.as_ref().filter(|run| run.node_is_temporary) {
                Some(run) => advice::after_failure_without_node(run.joblog.is_some()),
                None => advice::after_failure(&self.job, self.summary.first_failure()),
            });
        }
        notices.iter().try_for_each(|notice| self.notice(notice))?;
        let halted = self.run.and_then(|run| run.halt.status(job.tasks, self.summary.first_failure()));
        let outcome = halted.unwrap_or(failures(&job).min(MANY_FAILED)) as u8;
        if self.json {
            output::json(&EndedJob { job, results: self.printer.transcripts })?;
        }
        let delivery_error = self.undelivered.has_errors().then_some(crate::ERROR);
        Ok(self.interrupt.status().or(delivery_error).unwrap_or(outcome).into())
    }
}

/// A job that was still open when it ended lacks tasks that nobody can count, so it has at least one failure.
fn failures(job: &JobView) -> u64 {
    let was_cut_short = job.state == State::Failed || job.state == State::Cancelled && job.tasks.total > 0;
    (job.tasks.total - job.tasks.succeeded).max(was_cut_short.into())
}
