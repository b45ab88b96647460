//! What `run` does with each task's output: logs it, and prints it at its end, in its turn, or while it runs.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Context;
use potluck_bag::Recipe;
use potluck_client::views::ResultView;
use potluck_client::{Job, Peek, TailEvent};
use potluck_proto::{Content, State, TaskNumber, TaskSet};

use super::joblog::Joblog;
use super::options::RunOptions;
use super::printer::Printer;
use super::progress::Progress;
use super::results::{self, Table};
use super::summary;

/// The files that get a row for each task.
pub struct Logs {
    joblog: Option<Joblog>,
    table: Option<Table>,
}

impl Logs {
    /// Changes nothing in an existing file, as the job may yet be refused.
    pub fn open(options: &RunOptions, has_table: bool) -> anyhow::Result<Self> {
        let resuming = options.resume || options.resume_failed;
        let joblog = options.joblog.as_ref().map(|path| Joblog::open(path, resuming)).transpose()?;
        let table = options.results.as_deref().filter(|_| has_table).map(|name| Table::open(name, resuming));
        Ok(Self { joblog, table: table.transpose()? })
    }

    pub fn begin(self) -> anyhow::Result<Self> {
        Ok(Self {
            joblog: self.joblog.map(Joblog::begin).transpose()?,
            table: self.table.map(Table::begin).transpose()?,
        })
    }
}

/// Our stdout and stderr, and the bar that must make way for what is printed there.
pub struct Screen {
    pub printer: Printer,
    pub progress: Progress,
}

impl Screen {
    pub fn printer(&mut self) -> &mut Printer {
        self.progress.clear();
        &mut self.printer
    }
}

pub struct Presenter<'a> {
    job: Job,
    recipe: Arc<Recipe>,
    options: &'a RunOptions,
    logs: Logs,
    /// Only if output is printed while tasks run.
    peek: Option<Peek>,
    /// The running tasks whose command has been printed.
    announced: BTreeSet<TaskNumber>,
    /// Under `-k`, the first task not yet printed, and the later ones that have ended. Their results
    /// are asked for again in their turn, so that one slow task cannot fill our memory.
    next: TaskNumber,
    held: TaskSet,
    /// Those that it has done with since it was last asked.
    taken: Vec<TaskNumber>,
}

/// `own` is the job's recipe, or the model of a stream.
pub fn recipe_of(job: &Job, own: &Arc<Recipe>, task: TaskNumber) -> anyhow::Result<Arc<Recipe>> {
    match own.extras().grows {
        true => job.recipe_of(task)?.with_context(|| format!("the node has lost task {task}")),
        false => Ok(own.clone()),
    }
}

impl<'a> Presenter<'a> {
    pub fn new(job: Job, recipe: Arc<Recipe>, options: &'a RunOptions, logs: Logs, json: bool) -> Self {
        let is_live = (options.line_buffer || options.ungroup) && !json && options.results.is_none();
        let (peek, announced, held, taken) =
            (is_live.then(|| job.peek()), BTreeSet::new(), TaskSet::new(), Vec::new());
        Self { job, recipe, options, logs, peek, announced, next: 1, held, taken }
    }

    pub fn take(&mut self, screen: &mut Screen, result: &ResultView) -> anyhow::Result<()> {
        let number = result.task.task;
        let recipe = || recipe_of(&self.job, &self.recipe, number);
        if let Some(joblog) = &mut self.logs.joblog {
            joblog.record(result, &*recipe()?)?;
        }
        if let Some(template) = self.options.results.as_ref().filter(|_| self.logs.table.is_none()) {
            results::save(&self.job, template, &*recipe()?, result)?;
        }
        if self.options.keep_order && number > self.next {
            self.held.insert(number..number + 1);
            return Ok(());
        }
        self.print(screen, result)
    }

    pub fn take_finished(&mut self) -> Vec<TaskNumber> {
        std::mem::take(&mut self.taken)
    }

    /// Prints what running tasks have, if that is wanted. Under `-k`, only the first may.
    pub fn print_running(&mut self, screen: &mut Screen) -> anyhow::Result<()> {
        let (mut events, only) = (Vec::new(), self.options.keep_order.then_some(self.next));
        self.peek.iter_mut().try_for_each(|peek| peek.look(only, &mut events).map(drop))?;
        self.print_events(screen, events)
    }

    fn print(&mut self, screen: &mut Screen, result: &ResultView) -> anyhow::Result<()> {
        let (task, mut events) = (&result.task, Vec::new());
        self.next = self.next.max(task.task + 1);
        self.held.remove(task.task..task.task + 1);
        if let Some(table) = &mut self.logs.table {
            screen.progress.clear();
            table.record(&self.job, result, &*recipe_of(&self.job, &self.recipe, task.task)?)?;
        }
        match &mut self.peek {
            Some(peek) => peek.end_task(result.clone(), &mut events)?,
            None => self.print_rest(screen, result, [0; 2])?,
        }
        self.print_events(screen, events)?;
        self.announced.remove(&task.task);
        self.taken.push(task.task);
        // A plain exit status is for the task itself to explain.
        if task.state == State::Failed && (task.reason.is_some() || task.signal.is_some()) {
            screen.printer().notice(&summary::failure(task))?;
        }
        Ok(())
    }

    fn print_events(&mut self, screen: &mut Screen, events: Vec<TailEvent>) -> anyhow::Result<()> {
        for event in events {
            match event {
                TailEvent::Printed { task, bytes } => {
                    self.announce(screen, task)?;
                    screen.printer().print_running(task, &bytes, &self.tag(task)?)?;
                }
                TailEvent::StartedOver(task) => screen.printer().notice(&format!(
                    "warning: task {task}'s output starts over, from another attempt; without --line-buffer, only that one's is printed"
                ))?,
                TailEvent::Ended { result, given } => self.print_rest(screen, &result, given)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn print_rest(
        &mut self,
        screen: &mut Screen,
        result: &ResultView,
        given: [u64; 2],
    ) -> anyhow::Result<()> {
        let task = result.task.task;
        self.announce(screen, task)?;
        if self.options.to_files {
            let name = results::save_to_new_file(&self.job, self.options.tmpdir.as_deref(), result)?;
            let stdout = Content::Inline([name.as_os_str().as_bytes(), b"\n"].concat().into());
            screen.printer().print(&self.job, &ResultView { stdout, ..result.clone() }, &self.tag(task)?)?;
        } else if screen.printer.transcripts.is_some()
            || self.options.results.is_none() && result.stdout.size() + result.stderr.size() > 0
        {
            screen.printer().print_from(&self.job, result, given, &self.tag(task)?)?;
        }
        Ok(())
    }

    /// Prints a task's command, once, if that is wanted.
    fn announce(&mut self, screen: &mut Screen, task: TaskNumber) -> anyhow::Result<()> {
        let echoes = self.options.echo_commands && screen.printer.transcripts.is_none();
        if (echoes || self.options.verbose) && self.announced.insert(task) {
            let recipe = recipe_of(&self.job, &self.recipe, task)?;
            let line = [&recipe.command_line(recipe.sequence(task), 1)[..], b"\n"].concat();
            let wanted = |is_wanted: bool| if is_wanted { line.clone().into() } else { Default::default() };
            screen.printer().print_bytes(&[wanted(false), wanted(self.options.verbose)], b"")?;
            screen.printer().print_bytes(&[wanted(echoes), wanted(false)], &self.tag(task)?)?;
        }
        Ok(())
    }

    fn tag(&self, task: TaskNumber) -> anyhow::Result<Vec<u8>> {
        let template =
            self.options.tagstring.as_ref().map(|text| text.as_bytes()).or(self.options.tag.then_some(b"{}"));
        let Some(template) = template else { return Ok(Vec::new()) };
        let recipe = recipe_of(&self.job, &self.recipe, task)?;
        Ok([&recipe.fill(template, recipe.sequence(task))[..], b"\t"].concat())
    }

    pub fn print_held(&mut self, screen: &mut Screen) -> anyhow::Result<()> {
        while self.held.contains(&self.next) {
            let from = self.next;
            for result in self.job.results(from) {
                let result = result?;
                if result.task.task != self.next || !self.held.contains(&self.next) {
                    break;
                }
                self.print(screen, &result)?;
            }
            // A task that is being retried has no result for now.
            self.held.remove(from..from + 1);
        }
        Ok(())
    }

    /// The job has ended, so the tasks that others wait for never will.
    pub fn finish(&mut self, screen: &mut Screen) -> anyhow::Result<()> {
        while let Some(tasks) = self.held.first() {
            self.next = tasks.start;
            self.print_held(screen)?;
        }
        self.logs
            .table
            .as_ref()
            .and_then(Table::notice)
            .map_or(Ok(()), |text| Ok(screen.printer().notice(&text)?))
    }

    pub fn has_joblog(&self) -> bool {
        self.logs.joblog.is_some()
    }
}
