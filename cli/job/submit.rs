//! `submit`: hands a job to the running node.

use anyhow::bail;
use potluck_client::{Find, Job};
use potluck_proto::units::{show_size, show_some};
use potluck_proto::{JobId, limits};
use serde_json::json;

use super::dry_run::dry_run;
use super::options::{JobOptions, RunOptions};
use super::plan::{Plan, Tasks};
use super::steer::texts;
use crate::{Context, deliveries, output, via};

pub fn submit(
    context: &Context,
    options: &JobOptions,
    run: &RunOptions,
    delivers: bool,
) -> anyhow::Result<()> {
    if let Some(option) = run.first_needing_a_watcher() {
        bail!("{option} acts on results as they come, which `submit` does not wait for; use `potluck run`");
    }
    let (Plan { job, tasks, .. }, _stdin) = Plan::new(context, options, run)?;
    if options.dry_run {
        return dry_run(context, job, tasks);
    }
    let node = match via::for_new_job(context, context.node_options(), job.terms.local, &job.earlier)? {
        Some(other) => other,
        None => context.node_options().connect()?,
    };
    if delivers {
        deliveries::prepare(&context.home)?;
    }
    let print = |job: JobId| {
        if context.json { output::json(&json!({ "id": job })) } else { output::line(job) }?;
        if delivers { deliveries::ask(&context.home, job) } else { Ok(()) }
    };
    match tasks {
        Tasks::Listed(listed) => {
            let job = listed.prepare(&node, job)?.submit()?;
            print(job.id())?;
            hand_over(&job)?;
        }
        Tasks::Fed(fed) => {
            let (stream, feed) = fed.open(&node, job, false)?;
            let job = stream.job();
            print(job.id())?;
            // The error that matters is the feed's.
            feed.run(stream, None).inspect_err(|_| _ = job.cancel())?;
        }
    }
    if delivers && context.connect().is_err() {
        output::notice(
            "no node is running here, so the files come once `potluck node` is, or with `potluck wait`",
        );
    } else if node.via().is_none() && !options.terms.terms().local {
        via::mention_on_battery(context);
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

/// Returns once the job no longer needs this machine.
pub fn hand_over(job: &Job) -> anyhow::Result<()> {
    let id = job.id();
    if id.tag().is_none() || !job.is_shared()? {
        return Ok(());
    }
    output::notice(format_args!(
        "staying until a first task has shown which software job {id} needs; if you leave earlier, `potluck wait {id}` sends the rest"
    ));
    let left_here = job.hand_over()?.map(|handed| texts(&handed.left_here)).unwrap_or_default();
    if !left_here.is_empty() {
        output::notice(format_args!(
            "only {} of large files were sent ahead; a task that needs {} waits for `potluck wait {id}`",
            show_size(limits::SENT_AHEAD_BYTES),
            show_some(&left_here)
        ));
    }
    output::notice(format_args!(
        "it is safe to leave; a task that wants other software waits for this machine, as `potluck why {id}` then says"
    ));
    Ok(())
}
