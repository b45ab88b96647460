//! Shows a job as it goes: prints its output and its progress, and works out the exit status.

use std::process::ExitCode;
use std::sync::Arc;

use potluck_bag::Recipe;
use potluck_client::views::JobView;
use potluck_client::{Job, JobNotice, Update};
use potluck_proto::State;
use serde::Serialize;

use super::advice;
use super::feed::Window;
use super::halt::{HaltOption, MANY_FAILED};
use super::interrupt::Interrupt;
use super::options::RunOptions;
use super::presenter::{Logs, Presenter, Screen};
use super::printer::{Printer, Transcript};
use super::progress::Progress;
use super::summary::Summary;
use super::undelivered::UndeliveredFiles;
use crate::output;

/// What `run` has and `wait` has not.
pub struct Run<'a> {
    /// Of a stream, its model.
    pub recipe: Arc<Recipe>,
    pub options: &'a RunOptions,
    pub halt: HaltOption,
    /// Only for a stream.
    pub window: Option<&'a Window>,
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
    run: Option<(Run<'a>, Presenter<'a>)>,
    json: bool,
    screen: Screen,
    undelivered: UndeliveredFiles,
    summary: Summary,
}

impl<'a> Follower<'a> {
    pub fn new(job: &Job, interrupt: &'a Interrupt, json: bool) -> Self {
        Self {
            job: job.across_restarts(),
            interrupt,
            json,
            screen: Screen { printer: Printer::new(false), progress: Progress::new() },
            undelivered: UndeliveredFiles::default(),
            summary: Summary::default(),
            run: None,
        }
    }

    pub fn of_run(job: &Job, interrupt: &'a Interrupt, run: Run<'a>, logs: Logs, json: bool) -> Self {
        let presenter = Presenter::new(job.across_restarts(), run.recipe.clone(), run.options, logs, json);
        let screen = Screen { printer: Printer::new(json), progress: Progress::new() };
        Self { run: Some((run, presenter)), screen, ..Self::new(job, interrupt, json) }
    }

    pub fn follow(mut self) -> anyhow::Result<ExitCode> {
        let (mut updates, mut cancelled) = (self.job.follow(), false);
        let is_shared = self
            .run
            .as_ref()
            .map_or_else(|| self.job.is_shared(), |(run, _)| Ok(run.recipe.sharing().is_some()))?;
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
            update.results.iter().for_each(|result| self.summary.record(result));
            self.present(&update)?;
            update.notices.iter().try_for_each(|notice| self.explain(notice))?;
            self.screen.printer.flush()?;
            if update.job.state.has_ended() {
                return self.finish(update.job);
            }
            if !self.screen.printer.is_mid_line() {
                let fetched = || is_shared.then(|| self.job.fetched().ok()).flatten().unwrap_or(0);
                self.screen
                    .progress
                    .draw(update.job.tasks, self.summary.nodes(), fetched, || self.job.time_left().ok()?);
            }
        }
    }

    fn present(&mut self, update: &Update) -> anyhow::Result<()> {
        let Some((run, presenter)) = &mut self.run else { return Ok(()) };
        update.results.iter().try_for_each(|result| presenter.take(&mut self.screen, result))?;
        presenter.print_held(&mut self.screen)?;
        if update.job.tasks.running > 0 {
            presenter.print_running(&mut self.screen)?;
        }
        let finished = presenter.take_finished();
        run.window.inspect(|window| window.note_taken(&finished, update.job.tasks.running));
        if run.recipe.extras().passes_through && !finished.is_empty() {
            self.screen.printer.flush()?;
            self.job.release(&finished)?;
        }
        Ok(())
    }

    fn notice(&mut self, text: &str) -> anyhow::Result<()> {
        Ok(self.screen.printer().notice(text)?)
    }

    fn explain(&mut self, notice: &JobNotice) -> anyhow::Result<()> {
        notice.warnings.iter().try_for_each(|warning| self.notice(warning))?;
        anyhow::ensure!(!notice.is_hopeless, "{notice}\n{}", advice::when_hopeless(notice));
        self.notice(&notice.to_string())
    }

    fn finish(mut self, job: JobView) -> anyhow::Result<ExitCode> {
        self.run.iter_mut().try_for_each(|(_, presenter)| presenter.finish(&mut self.screen))?;
        let mut notices = self.summary.failures(&self.job, self.run.as_ref().map(|(run, _)| &run.recipe))?;
        notices.extend(self.undelivered.notices(job.id));
        let (recipe, node_is_temporary) =
            self.run.as_ref().map(|(run, _)| (&*run.recipe, run.node_is_temporary)).unzip();
        let recipe = recipe.filter(|recipe| !recipe.extras().grows);
        let caveat = self.undelivered.caveat(&job, recipe, node_is_temporary == Some(true));
        notices
            .push([self.summary.closing_line(&job)].into_iter().chain(caveat).collect::<Vec<_>>().join("; "));
        if job.tasks.failed > 0 {
            notices.push(match self.run.as_ref().filter(|(run, _)| run.node_is_temporary) {
                Some((_, presenter)) => advice::after_failure_without_node(presenter.has_joblog()),
                None => advice::after_failure(&self.job, self.summary.first_failure()),
            });
        }
        notices.iter().try_for_each(|notice| self.notice(notice))?;
        let halted = self.run.and_then(|(run, _)| run.halt.status(job.tasks, self.summary.first_failure()));
        let outcome = halted.unwrap_or(failures(&job).min(MANY_FAILED)) as u8;
        if self.json {
            output::json(&EndedJob { job, results: self.screen.printer.transcripts })?;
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
