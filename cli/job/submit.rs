//! Turns the options into a job and hands it to a node, or shows what it would do.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context as _, bail};
use bstr::ByteSlice;
use potluck_bag::{Draft, Recipe, Sealed};
use potluck_client::{Find, Node, PreparedJob, Template};
use potluck_project::shown;
use potluck_proto::units::{count, show_size};
use potluck_proto::{Bag, JobTerms, TaskSet, printable};
use serde_json::json;

use super::options::{JobOptions, RunOptions};
use super::sources::{self, Arguments};
use super::stdin::UnreadStdin;
use super::{environment, joblog};
use crate::{Context, output};

const FILES_SHOWN: usize = 20;

/// A job whose arguments have been read, and whose files have not.
pub struct Plan<'a> {
    template: Template,
    folder: PathBuf,
    options: &'a JobOptions,
}

pub fn submit(context: &Context, options: &JobOptions, run: &RunOptions) -> anyhow::Result<()> {
    if let Some(option) = run.first_needing_a_watcher() {
        bail!("{option} acts on results as they come, which `submit` does not wait for; use `potluck run`");
    }
    let plan = Plan::new(options, run)?;
    let _stdin = UnreadStdin::watch();
    if options.dry_run {
        return plan.dry_run(context, run);
    }
    let node = context.node_options().connect()?;
    let job = plan.prepare(&node, run)?.submit()?.id();
    if context.json {
        output::json(&json!({ "id": job }))?
    } else {
        output::line(job)?
    }
    let requirement = options.terms.terms().require.filter(|require| !require.labels().is_empty());
    // The job is accepted, so a search that fails now is no error.
    if requirement.is_some()
        && let Ok(found) = node.find(Find { requirement, ..Find::default() })
    {
        found.warnings.iter().for_each(output::notice);
    }
    Ok(())
}

impl<'a> Plan<'a> {
    pub fn new(options: &'a JobOptions, run: &RunOptions) -> anyhow::Result<Self> {
        let bytes = |texts: &[OsString]| texts.iter().map(|text| text.as_bytes().into()).collect();
        let asked = environment::read(&options.files.env)?;
        let Arguments { draft, saved_columns } =
            sources::read(&options.words, &options.sources, options.terms.ranks)?;
        let mut draft = Draft {
            quoted: options.quote,
            env: asked.set,
            inputs: bytes(&options.files.inputs),
            outputs: bytes(&options.files.outputs),
            ..draft
        };
        draft.match_columns(&saved_columns, &run.templates())?;
        let folder = std::env::current_dir().context("cannot read the current folder")?;
        Ok(Self { template: Template::from(draft).pass_on(asked.unrecorded), folder, options })
    }

    pub fn follows_jobs(&self) -> bool {
        !self.options.after.is_empty()
    }

    /// The CPUs that `-j` asks to keep busy.
    pub fn cpus_wanted(&self) -> Option<u32> {
        let terms = self.options.terms.terms();
        Some(terms.at_once?.saturating_mul(terms.needs.cpus))
    }

    fn library_options(&self) -> potluck_client::JobOptions {
        let mut job =
            potluck_client::JobOptions::new().folder(&self.folder).terms(self.options.terms.terms());
        if let Some(name) = &self.options.name {
            job = job.name(name);
        }
        if self.options.files.share || self.options.files.no_share {
            job = job.share(self.options.files.share);
        }
        self.options.after.iter().fold(job, |job, earlier| job.after(*earlier))
    }

    /// Takes the snapshot of the job's files.
    pub fn prepare(self, node: &Node, run: &RunOptions) -> anyhow::Result<PreparedJob> {
        let options = self.library_options();
        let mut prepared = node.prepare(self.template, options)?;
        if let Some(done) = already_done(run, prepared.recipe())? {
            prepared.skip(&done);
        }
        prepared.set_halt(self.options.terms.halt.for_job(prepared.recipe().task_count()));
        Ok(prepared)
    }

    pub fn dry_run(self, context: &Context, run: &RunOptions) -> anyhow::Result<()> {
        let options = self.library_options();
        let Sealed { mut recipe, notices } = Node::at(&context.home).preview(self.template, &options)?;
        notices.iter().for_each(output::notice);
        if let Some(done) = already_done(run, &recipe)? {
            recipe.skip(&done);
        }
        let commands = (1..=recipe.task_count()).map(|task| recipe.command_line(recipe.sequence(task), 1));
        let variables = recipe.sharing().map(|_| variables(&recipe));
        if context.json {
            let mut plan = json!({
                "commands": commands.map(|command| command.to_string()).collect::<Vec<_>>(),
                "files": recipe.files().map(|(path, _)| path.to_str_lossy()).collect::<Vec<_>>(),
            });
            if let Some([passed, withheld]) = &variables {
                plan["environment"] = json!({ "passed": passed, "withheld": withheld });
            }
            output::json(&plan)?;
        } else {
            let mut stdout = BufWriter::new(io::stdout().lock());
            for command in commands {
                stdout.write_all(&[&command[..], b"\n"].concat())?;
            }
            stdout.flush()?;
        }
        match recipe.sharing().zip(variables) {
            Some((sharing, [passed, withheld])) => {
                output::notice(format_args!(
                    "tasks would see the shared project {}; `potluck share --list` says with what",
                    shown(&sharing.scope.project)
                ));
                output::notice(format_args!("these variables would go: {}", passed.join(" ")));
                output::notice(format_args!(
                    "these would not, unless --env names them: {}",
                    withheld.join(" ")
                ));
            }
            None => output::notice(travelling_files(&recipe)),
        }
        output::notice(places(&recipe, &self.options.terms.terms()));
        Ok(())
    }
}

/// The tasks that `--resume` or `--resume-failed` leaves out.
fn already_done(run: &RunOptions, recipe: &Recipe) -> anyhow::Result<Option<TaskSet>> {
    let joblog = run.joblog.as_ref().filter(|_| run.resume || run.resume_failed);
    joblog.map(|path| joblog::finished(path, recipe, run.resume_failed)).transpose()
}

/// The names of those that go with a job in a shared project, and of this process's others.
fn variables(recipe: &Recipe) -> [Vec<String>; 2] {
    let of_task = if recipe.task_count() > 0 { recipe.task(1, 1).env } else { Vec::new() };
    let passed: BTreeSet<String> = of_task.iter().map(|(name, _)| shown(name)).collect();
    let own: BTreeSet<String> = std::env::vars_os().map(|(name, _)| shown(name.as_bytes())).collect();
    [passed.iter().cloned().collect(), own.difference(&passed).cloned().collect()]
}

fn travelling_files(recipe: &Recipe) -> String {
    let total = recipe.files().count();
    if total == 0 {
        return "no file would travel".into();
    }
    let size = show_size(recipe.blobs().map(|blob| blob.size).sum());
    let mut text = format!("{} would travel, {size} in all:", count(total as u64, "file"));
    for (path, _) in recipe.files().take(FILES_SHOWN) {
        text += &format!("\n  {}", printable(&path.to_str_lossy()));
    }
    if total > FILES_SHOWN {
        text += &format!("\n  and {} more; --json lists them all", total - FILES_SHOWN);
    }
    text
}

fn places(recipe: &Recipe, terms: &JobTerms) -> String {
    let staying: u64 = recipe.home_only().iter().map(|tasks| tasks.end - tasks.start).sum();
    let mut conditions = Vec::new();
    conditions.extend(terms.require.as_ref().map(|require| format!("matches `{require}`")));
    conditions.extend(terms.probe.as_ref().map(|probe| format!("passes `{probe}`")));
    conditions.extend(terms.network.then(|| "allows the network".into()));
    conditions.push(format!("has {} to spare", count(terms.needs.cpus.into(), "CPU")));
    let anywhere = format!("on any node that {}", conditions.join(" and "));
    match recipe.task_count() {
        all @ 2.. if terms.ranks.is_some() && !terms.local && staying == 0 => {
            format!("rank 0 would run on this node, and {} more could run {anywhere}", all - 1)
        }
        all if terms.local || all == staying => format!("{} would run on this node only", count(all, "task")),
        all if staying == 0 => format!("{} could run {anywhere}", count(all, "task")),
        all => {
            format!("{} could run {anywhere}, and {staying} on this node only", count(all - staying, "task"))
        }
    }
}
