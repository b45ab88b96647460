//! `submit`: hands a job to the running node.

use anyhow::bail;
use potluck_client::Find;
use potluck_proto::JobId;
use serde_json::json;

use super::dry_run::dry_run;
use super::options::{JobOptions, RunOptions};
use super::plan::{Plan, Tasks};
use crate::{Context, output};

pub fn submit(context: &Context, options: &JobOptions, run: &RunOptions) -> anyhow::Result<()> {
    if let Some(option) = run.first_needing_a_watcher() {
        bail!("{option} acts on results as they come, which `submit` does not wait for; use `potluck run`");
    }
    let (Plan { job, tasks, .. }, _stdin) = Plan::new(context, options, run)?;
    if options.dry_run {
        return dry_run(context, job, tasks);
    }
    let node = context.node_options().connect()?;
    let print =
        |job: JobId| if context.json { output::json(&json!({ "id": job })) } else { output::line(job) };
    match tasks {
        Tasks::Listed(listed) => print(listed.prepare(&node, job)?.submit()?.id())?,
        Tasks::Fed(fed) => {
            let (stream, feed) = fed.open(&node, job, false)?;
            let job = stream.job();
            print(job.id())?;
            // The error that matters is the feed's.
            feed.run(stream, None).inspect_err(|_| _ = job.cancel())?;
        }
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
