//! Turns the options into a job and hands it to a node, or shows what it would do.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context as _, bail, ensure};
use bstr::{BString, ByteSlice};
use potluck_bag::{Draft, Recipe, Upload};
use potluck_node::control::{Find, Submission};
use potluck_proto::units::show_size;
use potluck_proto::{Bag, Blob, Hash, JobId, JobTerms, printable};
use serde_json::json;

use super::options::{JobOptions, RunOptions, TermOptions};
use super::{count, joblog, sources};
use crate::{Context, output};

const NAME_CHARACTERS: usize = 60;
const FILES_SHOWN: usize = 20;
/// How bash hands an exported function to its children.
const FUNCTION: (&str, &str) = ("BASH_FUNC_", "%%");

/// A job whose arguments have been read, and whose files have not.
pub struct Plan<'a> {
    draft: Draft,
    name: String,
    terms: &'a TermOptions,
    pub after: &'a [JobId],
}

pub fn submit(context: &Context, options: &JobOptions, run: &RunOptions) -> anyhow::Result<()> {
    if let Some(option) = run.first_needing_a_watcher() {
        bail!("{option} acts on results as they come, which `submit` does not wait for; use `potluck run`");
    }
    let plan = Plan::new(options)?;
    if options.dry_run {
        return plan.dry_run(context, run);
    }
    let mut client = context.connect()?;
    let submission = plan.seal(run, &mut |file, size| client.upload(file, size).map_err(io::Error::other))?;
    let requirement = submission.terms.require.clone().filter(|require| !require.labels().is_empty());
    let job = client.submit(submission)?;
    if context.json {
        output::json(&json!({ "id": job }))?
    } else {
        output::line(job)?
    }
    // The job is accepted, so a search that fails now is no error.
    if requirement.is_some()
        && let Ok(found) = client.find(Find { requirement, ..Find::default() })
    {
        found.warnings.iter().for_each(output::notice);
    }
    Ok(())
}

impl<'a> Plan<'a> {
    pub fn new(options: &'a JobOptions) -> anyhow::Result<Self> {
        let bytes = |texts: &[OsString]| texts.iter().map(|text| text.as_bytes().into()).collect();
        let from_caller = |name: &str| Some((name.into(), std::env::var_os(name)?.as_bytes().into()));
        let draft = sources::read(&options.words, &options.sources, options.terms.ranks)?;
        let draft = Draft {
            quoted: options.quote,
            env: environment(options, &draft.command)?,
            inputs: bytes(&options.files.inputs),
            outputs: bytes(&options.files.outputs),
            folder: std::env::current_dir().context("cannot read the current folder")?,
            caller_env: ["PATH", "HOME"].into_iter().filter_map(from_caller).collect(),
            placed: options.terms.are_placed(),
            inherits: !options.after.is_empty(),
            ..draft
        };
        let name = options.name.clone().unwrap_or_else(|| match &draft.command[..] {
            [] => "commands".into(),
            words => bstr::join(" ", words).chars().take(NAME_CHARACTERS).collect(),
        });
        Ok(Self { draft, name, terms: &options.terms, after: &options.after })
    }

    /// The CPUs that `-j` asks to keep busy.
    pub fn cpus_wanted(&self) -> Option<u32> {
        let terms = self.terms.terms(1);
        Some(terms.at_once?.saturating_mul(terms.needs.cpus))
    }

    /// Takes the snapshot of the job's files.
    pub fn seal(self, run: &RunOptions, upload: &mut Upload) -> anyhow::Result<Submission> {
        let folder = self.draft.folder.as_os_str().as_bytes().into();
        let mut sealed = self.draft.seal(upload)?;
        sealed.notices.iter().for_each(output::notice);
        if let Some(path) = run.joblog.as_ref().filter(|_| run.resume || run.resume_failed) {
            let done = joblog::finished(path, &sealed.recipe, run.resume_failed)?;
            sealed.recipe.skip(&done);
        }
        Ok(Submission {
            name: self.name,
            folder,
            terms: self.terms.terms(sealed.recipe.task_count()),
            recipe: sealed.recipe,
            after: self.after.into(),
        })
    }

    pub fn dry_run(self, context: &Context, run: &RunOptions) -> anyhow::Result<()> {
        let Submission { terms, recipe, .. } =
            self.seal(run, &mut |_, size| Ok(Blob { hash: Hash([0; 32]), size }))?;
        let commands = (1..=recipe.task_count()).map(|task| recipe.command_line(recipe.sequence(task), 1));
        if context.json {
            output::json(&json!({
                "commands": commands.map(|command| command.to_string()).collect::<Vec<_>>(),
                "files": recipe.files().map(|(path, _)| path.to_str_lossy()).collect::<Vec<_>>(),
            }))?;
        } else {
            let mut stdout = BufWriter::new(io::stdout().lock());
            for command in commands {
                stdout.write_all(&[&command[..], b"\n"].concat())?;
            }
            stdout.flush()?;
        }
        output::notice(travelling_files(&recipe));
        output::notice(places(&recipe, &terms));
        Ok(())
    }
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

fn environment(options: &JobOptions, command: &[BString]) -> anyhow::Result<Vec<(BString, BString)>> {
    let own: Vec<(BString, BString)> =
        std::env::vars_os().map(|(name, value)| (name.as_bytes().into(), value.as_bytes().into())).collect();
    let function = |name: &[u8]| {
        Some(name.strip_prefix(FUNCTION.0.as_bytes())?.strip_suffix(FUNCTION.1.as_bytes())?.to_vec())
    };
    let is_called = |name: Vec<u8>| {
        command
            .iter()
            .flat_map(|word| word.split(|byte| b" \t\n;|&()".contains(byte)))
            .any(|word| word == name)
    };
    let mut env = Vec::new();
    // One exported function may call the others.
    if own.iter().any(|(name, _)| function(name).is_some_and(is_called)) {
        env.extend(own.iter().filter(|(name, _)| function(name).is_some()).cloned());
    }
    for setting in options.files.env.iter().map(|setting| setting.as_bytes()) {
        if let Some((name, value)) = setting.split_once_str("=") {
            ensure!(!name.is_empty(), "--env needs a name before the =, as in --env SEED=1");
            env.push((name.into(), value.into()));
            continue;
        }
        match own
            .iter()
            .find(|(name, _)| name == setting || function(name).is_some_and(|name| name == setting))
        {
            Some(variable) => env.push(variable.clone()),
            None => output::notice(format_args!(
                "warning: --env {0}: no such variable is exported here; give it as {0}=VALUE",
                setting.as_bstr()
            )),
        }
    }
    Ok(env)
}
