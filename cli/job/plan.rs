//! Turns the options into a job that is ready for a node.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use bstr::BString;
use potluck_bag::{CheckpointTerms, Draft, Layout, Recipe};
use potluck_client::{Node, PreparedJob, Stream, Template};
use potluck_proto::units::count;
use potluck_proto::{Bag, JobTerms, TaskSet, limits};

use super::arguments::{self, Arguments, Replacements, Words};
use super::feed::{Feed, Input, Pattern, SAVE_BLOCK};
use super::halt::HaltOption;
use super::options::{JobOptions, RunOptions};
use super::results::Table;
use super::stdin::UnreadStdin;
use super::{environment, joblog};
use crate::{Context, output};

/// A job whose arguments have been read, or are about to arrive, and whose files have not.
pub struct Plan {
    pub job: Whole,
    pub tasks: Tasks,
    /// With its templates as the job's recipes read them.
    pub run: RunOptions,
    /// Whether `--results` names a table.
    pub has_table: bool,
}

/// What is said of the job as a whole.
pub struct Whole {
    options: potluck_client::JobOptions,
    pub terms: JobTerms,
    pub halt: HaltOption,
    /// The jobs that it follows.
    pub earlier: Vec<potluck_proto::JobId>,
    pub caches: bool,
}

pub enum Tasks {
    Listed(Box<Listed>),
    Fed(Box<Fed>),
}

pub struct Listed {
    pub template: Template,
    pub left_out: LeftOut,
}

/// The tasks that `--resume` or an expression leaves out.
pub struct LeftOut {
    skipped: TaskSet,
    /// With whether only those that succeeded count.
    joblog: Option<(PathBuf, bool)>,
}

pub struct Fed {
    pub input: Input,
    pub pattern: Pattern,
}

impl Plan {
    /// Also returns what warns of data that stays in stdin.
    pub fn new(
        context: &Context,
        options: &JobOptions,
        run: &RunOptions,
    ) -> anyhow::Result<(Self, Option<UnreadStdin>)> {
        let asked = environment::read(&options.files.env)?;
        let mut words = Words::split(&options.words, &options.sources)?;
        let job = Whole::new(options, &words.command)?;
        let (mut run, bytes) = (run.clone(), |texts: &[OsString]| {
            Vec::from_iter(texts.iter().map(|text| text.as_bytes().into()))
        });
        let (mut inputs, mut outputs): (Vec<BString>, Vec<BString>) =
            (bytes(&options.files.inputs), bytes(&options.files.outputs));

        let texts =
            words.command.iter().chain(&inputs).chain(&outputs).map(|text| &text[..]).chain(run.templates());
        let has_perl =
            options.strings.parens.is_none() && Replacements::has_perl_in_braces(&bstr::join(" ", texts));
        let names_table = run.results.as_deref().is_some_and(Table::is_named_by);
        let is_shared = (has_perl || names_table) && job.is_shared(context)?;
        for (is_meant, notice) in [
            (
                has_perl,
                "{= =} is plain text here, and a Perl expression only in a shared project; add --share, or use --rpl or --plus",
            ),
            (
                names_table,
                "--results names a folder here, and a table only in a shared project; add --share for a table",
            ),
        ] {
            if is_meant && !is_shared {
                output::notice(format_args!("warning: {notice}"));
            }
        }
        let mut replacements = Replacements::new(&options.strings, is_shared)?;
        if has_perl && is_shared && !options.quote {
            // An expression may have spaces, and no quotes around it.
            words.command = joined_within_braces(words.command);
        }
        for word in &mut words.command {
            *word = match options.sources.repeats_words() && !options.feed.is_piped() {
                true => replacements.rewrite_repeating(word, options.quote)?,
                false => replacements.rewrite(word)?,
            };
        }
        for pattern in inputs.iter_mut().chain(&mut outputs) {
            *pattern = replacements.rewrite(pattern)?;
        }
        for text in run.tagstring.iter_mut().chain(&mut run.results) {
            *text = OsString::from_vec(replacements.rewrite(text.as_bytes())?.into());
        }

        let (Arguments { draft, saved_columns }, input) = read_input(context, options, words, &replacements)?;
        let mut draft = Draft { quoted: options.quote, env: asked.set, inputs, outputs, ..draft };
        (draft.extras.caches, draft.extras.delay) =
            (options.cache, options.terms.delay.filter(|gap| !gap.is_zero()));
        if let Some(folder) = &options.checkpoints.checkpoint {
            draft.extras.checkpoints = Some(CheckpointTerms {
                folder: replacements.rewrite(folder.as_bytes())?,
                grace: options.checkpoints.grace.unwrap_or(limits::GRACE),
                period: options.checkpoints.checkpoint_every.unwrap_or(limits::CHECKPOINT_PERIOD),
            });
        }
        draft.match_columns(&saved_columns, &run.templates())?;
        let reads_stdin = input.is_some() && !options.feed.pipepart;
        let tasks = match input {
            Some(input) => {
                ensure!(
                    !matches!(job.halt, HaltOption::Share(_)),
                    "a stream has no known number of tasks; give --halt a count"
                );
                let has_stdin = options.feed.is_piped();
                let layout = if has_stdin { Layout::default() } else { options.sources.layout() };
                let other_templates = run.templates().into_iter().map(BString::from).collect();
                let pattern = Pattern {
                    draft,
                    layout,
                    replacements,
                    wanted: asked.unrecorded,
                    other_templates,
                    has_stdin,
                };
                Tasks::Fed(Fed { input, pattern }.into())
            }
            None => {
                let (computed, skipped) = replacements.compute(&draft.sources, None)?;
                draft.extras.computed = computed;
                if !skipped.is_empty() {
                    let tasks = skipped.iter().map(|range| range.end - range.start).sum();
                    output::notice(format_args!("skip() leaves out {}", count(tasks, "task")));
                }
                let joblog = run
                    .joblog
                    .clone()
                    .filter(|_| run.resume || run.resume_failed)
                    .map(|path| (path, run.resume_failed));
                let template = Template::from(draft).pass_on(asked.unrecorded);
                Tasks::Listed(Listed { template, left_out: LeftOut { skipped, joblog } }.into())
            }
        };
        Ok((
            Self { job, tasks, run, has_table: names_table && is_shared },
            (!reads_stdin).then(UnreadStdin::watch),
        ))
    }
}

fn joined_within_braces(words: Vec<BString>) -> Vec<BString> {
    use bstr::ByteSlice;
    let mut joined: Vec<BString> = Vec::new();
    for word in words {
        match joined
            .last_mut()
            .filter(|last| last.rfind("{=").is_some_and(|open| !last[open + 2..].contains_str("=}")))
        {
            Some(open) => open.extend([&b" "[..], &word].concat()),
            None => joined.push(word),
        }
    }
    joined
}

/// The command with its arguments, or else with the input from which those will come.
fn read_input(
    context: &Context,
    options: &JobOptions,
    mut words: Words,
    replacements: &Replacements,
) -> anyhow::Result<(Arguments, Option<Input>)> {
    let JobOptions { sources, feed, terms, .. } = options;
    let bare =
        |command| Arguments { draft: Draft { command, ..Draft::default() }, saved_columns: Vec::new() };
    if feed.is_piped() {
        ensure!(
            !words.command.is_empty(),
            "there is nothing to run; give a command, as in `potluck run --pipe wc -l`"
        );
        let files = if feed.pipepart { words.take_files() } else { Vec::new() };
        let has_sources = !words.sources.is_empty() || sources.array.is_some();
        if has_sources && !feed.tee {
            bail!(
                "tasks get blocks here, and no arguments; to give all the input to a task for each argument, add --tee, and to read a file, use --pipepart -a FILE"
            );
        }
        ensure!(has_sources || !feed.tee, "--tee needs arguments, as in `--pipe --tee grep {{}} ::: a b`");
        let mut arguments =
            if feed.tee { arguments::read(words, sources, None, false)? } else { bare(words.command) };
        let draft = &mut arguments.draft;
        draft.no_arguments = !(feed.tee || feed.cat || feed.fifo);
        draft.command.splice(..0, feed.cat.then(|| SAVE_BLOCK.into()));
        let input =
            Input::of_blocks(&files, std::mem::take(&mut draft.sources), (feed, sources), terms.slots())?;
        return Ok((arguments, Some(input)));
    }
    ensure!(sources.header.as_deref().is_none_or(|header| header == ":"), "without --pipe, write --header :");
    if feed.stream && sources.array.is_none() && (words.sources.is_empty() || words.has_files()) {
        let input = Input::of_lines(&words, sources)?;
        let mut arguments = bare(words.command);
        arguments.draft.no_arguments = sources.per_task() == Some(0);
        return Ok((arguments, Some(input)));
    }
    let takes_earlier =
        options.after_each.filter(|_| words.sources.is_empty() && sources.array.is_none() && !sources.once);
    let mut arguments = arguments::read(words, sources, terms.ranks, true)?;
    let draft = &mut arguments.draft;
    if let Some(earlier) =
        takes_earlier.filter(|_| draft.sources.is_empty() || draft.sources.task_count() == 0)
    {
        // No part has a task 0, so that gives the job's own.
        let recipe = context
            .node_options()
            .connect()?
            .job(earlier)
            .recipe_of(0)?
            .filter(|recipe| !recipe.extras().grows);
        let recipe = recipe.with_context(|| {
            format!("job {earlier} has no list of arguments to take; give this one its own")
        })?;
        (draft.sources, draft.columns) = (recipe.sources().clone(), recipe.columns().into());
    }
    arguments::group(draft, sources, terms.slots(), replacements.cost(&draft.command))?;
    Ok((arguments, None))
}

impl Whole {
    fn new(options: &JobOptions, command: &[BString]) -> anyhow::Result<Self> {
        let folder = std::env::current_dir().context("cannot read the current folder")?;
        let name = options.name.clone().unwrap_or_else(|| Template::job_name(command));
        let mut job =
            potluck_client::JobOptions::new().folder(folder).name(name).terms(options.terms.terms());
        if options.files.share || options.files.no_share {
            job = job.share(options.files.share);
        }
        let job = options.after_each.into_iter().fold(job, potluck_client::JobOptions::after_each);
        Ok(Self {
            options: options.after.iter().fold(job, |job, earlier| job.after(*earlier)),
            terms: options.terms.terms(),
            halt: options.terms.halt,
            earlier: options.after.iter().copied().chain(options.after_each).collect(),
            caches: options.cache,
        })
    }

    fn is_shared(&self, context: &Context) -> anyhow::Result<bool> {
        Ok(Node::at(&context.home).would_share(&self.options)?)
    }

    pub fn preview(&self, context: &Context, template: Template) -> anyhow::Result<potluck_bag::Sealed> {
        Ok(Node::at(&context.home).preview(template, &self.options)?)
    }

    /// The CPUs that `-j` asks to keep busy.
    pub fn cpus_wanted(&self) -> Option<u32> {
        Some(self.terms.at_once?.saturating_mul(self.terms.needs.cpus))
    }
}

impl LeftOut {
    /// Nothing if no task is.
    pub fn of(&self, recipe: &Recipe) -> anyhow::Result<Option<TaskSet>> {
        let done = self
            .joblog
            .as_ref()
            .map(|(path, only_succeeded)| joblog::finished(path, recipe, *only_succeeded));
        Ok(Some(&done.transpose()?.unwrap_or_default() | &self.skipped).filter(|tasks| !tasks.is_empty()))
    }
}

impl Listed {
    /// Takes the snapshot of the job's files.
    pub fn prepare(self, node: &Node, job: Whole) -> anyhow::Result<PreparedJob> {
        let mut prepared = node.prepare(self.template, job.options)?;
        if let Some(left_out) = self.left_out.of(prepared.recipe())? {
            prepared.skip(&left_out);
        }
        prepared.set_halt(job.halt.for_job(prepared.recipe().task_count()));
        Ok(prepared)
    }
}

impl Fed {
    /// If it `is_watched`, blocks and their output are kept only until that has been taken.
    pub fn open(self, node: &Node, job: Whole, is_watched: bool) -> anyhow::Result<(Stream, Feed)> {
        let model = self.pattern.model();
        let model = if is_watched && self.pattern.has_stdin { model.passing_through() } else { model };
        let mut stream =
            node.stream(model, job.options.terms(JobTerms { halt: job.halt.for_job(0), ..job.terms }))?;
        if self.pattern.has_stdin {
            stream.keep_first_snapshot();
        }
        Ok((stream, Feed::start(self.input, self.pattern)))
    }
}
