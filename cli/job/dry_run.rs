//! `--dry-run`: shows what a job would do, and runs nothing.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;

use bstr::{BString, ByteSlice};
use potluck_bag::{Recipe, Sealed};
use potluck_project::shown;
use potluck_proto::units::{count, show_size};
use potluck_proto::{Bag, JobTerms, TaskNumber, printable};
use serde_json::json;

use super::feed::Feed;
use super::plan::{Fed, Listed, Tasks, Whole};
use crate::temporary_node::InProcess;
use crate::{Context, output};

const FILES_SHOWN: usize = 20;
const REASONS_SHOWN: usize = 20;

pub fn dry_run(context: &Context, job: Whole, tasks: Tasks) -> anyhow::Result<()> {
    match tasks {
        Tasks::Listed(listed) if job.caches => with_cache(context, job, *listed),
        Tasks::Listed(listed) => {
            let Sealed { mut recipe, notices } = job.preview(context, listed.template)?;
            notices.iter().for_each(output::notice);
            listed.left_out.of(&recipe)?.inspect(|tasks| recipe.skip(tasks));
            show(context, &recipe, &job.terms, None)
        }
        Tasks::Fed(fed) => of_stream(context, &job, *fed),
    }
}

/// The cache is a node's to read, and is asked about the files as a node would take them.
fn with_cache(context: &Context, job: Whole, listed: Listed) -> anyhow::Result<()> {
    let (terms, follows_jobs) = (job.terms.clone(), !job.earlier.is_empty());
    let node = context.node_options().connect_or_start_with(|home| InProcess::start(home, None))?;
    let mut prepared = listed.prepare(&node, job)?;
    let reasons = prepared.forecast()?;
    show(context, prepared.recipe(), &terms, Some(&reasons))?;
    let running = Vec::from_iter(
        (1..).zip(&reasons).filter_map(|(task, reason): (u64, _)| Some((task, reason.as_ref()?))),
    );
    for (task, reason) in running.iter().take(REASONS_SHOWN) {
        output::notice(format_args!("task {task} would run: {reason}"));
    }
    let all = count(reasons.len() as u64, "task");
    output::notice(format_args!("{} of {all} would run, and the cache has the rest", running.len()));
    if follows_jobs {
        output::notice(
            "warning: that goes by the files as they are here now, without the outputs that earlier jobs will pass on",
        );
    }
    Ok(())
}

fn of_stream(context: &Context, job: &Whole, Fed { input, pattern }: Fed) -> anyhow::Result<()> {
    let (mut feed, mut commands) = (Feed::start(input, pattern), Vec::new());
    while let Some(batch) = feed.next_batch(usize::MAX)? {
        let recipe = job.preview(context, batch.template)?.recipe;
        let lines = recipe.tasks().map(|task| command(&recipe, task));
        if context.json { commands.extend(lines.map(|line| line.to_string())) } else { print(lines)? }
    }
    if job.caches {
        output::notice(
            "warning: the tasks of a stream are looked up in the cache only as they run, so all are listed",
        );
    }
    if context.json {
        output::json(&json!({ "commands": commands, "files": [] }))?;
    }
    Ok(())
}

fn command(recipe: &Recipe, task: TaskNumber) -> BString {
    recipe.command_line(recipe.sequence(task), 1)
}

fn print(mut commands: impl Iterator<Item = BString>) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    commands.try_for_each(|command| stdout.write_all(&[&command[..], b"\n"].concat()))?;
    stdout.flush()
}

/// With `reasons`, a task that has none would not run.
fn show(
    context: &Context,
    recipe: &Recipe,
    terms: &JobTerms,
    reasons: Option<&[Option<String>]>,
) -> anyhow::Result<()> {
    let would_run = |task: &TaskNumber| reasons.is_none_or(|reasons| reasons[*task as usize - 1].is_some());
    let commands = recipe.tasks().filter(would_run).map(|task| command(recipe, task));
    let variables = recipe.sharing().map(|_| variables(recipe));
    if context.json {
        let mut plan = json!({
            "commands": commands.map(|command| command.to_string()).collect::<Vec<_>>(),
            "files": recipe.files().map(|(path, _)| path.to_str_lossy()).collect::<Vec<_>>(),
        });
        if let Some([passed, withheld]) = &variables {
            plan["environment"] = json!({ "passed": passed, "withheld": withheld });
        }
        if let Some(reasons) = reasons {
            let row = |(task, reason): (u64, &Option<String>)| json!({ "task": task, "cached": reason.is_none(), "reason": reason });
            plan["tasks"] = (1..).zip(reasons).map(row).collect();
        }
        output::json(&plan)?;
    } else {
        print(commands)?;
    }
    match recipe.sharing().zip(variables) {
        Some((sharing, [passed, withheld])) => {
            output::notice(format_args!(
                "tasks would see the shared project {}; `potluck share --list` says with what",
                shown(&sharing.scope.project)
            ));
            output::notice(format_args!("these variables would go: {}", passed.join(" ")));
            output::notice(format_args!("these would not, unless --env names them: {}", withheld.join(" ")));
        }
        None => output::notice(travelling_files(recipe)),
    }
    output::notice(places(recipe, terms));
    Ok(())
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
