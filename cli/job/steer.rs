//! `fetch`, `retry`, `cancel` and `forget`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use potluck_client::{Error, Job, Node};
use potluck_proto::units::{count, show_some};
use potluck_proto::{JobId, printable};
use serde_json::json;

use crate::{Context, output};

pub fn fetch(context: &Context, job: JobId, folder: &Path) -> anyhow::Result<()> {
    let copied = Node::at(&context.home).job(job).fetch(folder)?;
    match copied.len() as u64 {
        _ if context.json => {
            output::json(
                &json!({ "files": copied.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>() }),
            )?;
        }
        0 => output::notice(format_args!("job {job} has no kept files")),
        files => output::notice(format_args!(
            "copied {} to {}",
            count(files, "file"),
            folder.join("<task>/").display()
        )),
    }
    Ok(())
}

pub fn retry(context: &Context, job: JobId) -> anyhow::Result<()> {
    let queued = Node::at(&context.home).job(job).retry()?;
    match queued {
        _ if context.json => output::json(&json!({ "id": job, "queued": queued }))?,
        0 => output::notice(format_args!("job {job} has no failed task to run again")),
        _ => output::notice(format_args!(
            "queued {} again; follow with `potluck wait {job}`",
            count(queued, "task")
        )),
    }
    Ok(())
}

pub fn cancel(context: &Context, jobs: &[JobId]) -> anyhow::Result<ExitCode> {
    let cancelled = for_each(&Node::at(&context.home), jobs, Job::cancel);
    if context.json {
        output::json(&json!({ "cancelled": cancelled }))?;
    }
    Ok(status(jobs, &cancelled))
}

pub fn forget(context: &Context, jobs: &[JobId]) -> anyhow::Result<ExitCode> {
    // The job of a `run` with no node is forgotten without one.
    let node = match context.node_options().connect() {
        Err(Error::NotRunning(_)) => Node::at(&context.home),
        node => node?,
    };
    let mut all_dropped = Vec::new();
    let forgotten = for_each(&node, jobs, |job| {
        let (id, dropped) = (job.id(), job.forget()?);
        let [outputs, kept, originals] =
            [dropped.outputs, dropped.kept, dropped.originals].map(|paths| texts(&paths));
        for (files, kind) in
            [(&outputs, "undelivered output"), (&kept, "kept file"), (&originals, "original")]
        {
            if !files.is_empty() {
                let (number, names) = (count(files.len() as u64, kind), printable(&show_some(files)));
                output::notice(format_args!("dropped {number} of job {id}: {names}"));
            }
        }
        all_dropped.push(json!({ "id": id, "outputs": outputs, "kept": kept, "originals": originals }));
        Ok(())
    });
    if context.json {
        output::json(&json!({ "forgotten": forgotten, "dropped": all_dropped }))?;
    }
    Ok(status(jobs, &forgotten))
}

pub fn texts(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.to_string_lossy().into()).collect()
}

/// Returns the jobs that were served. One bad id does not keep the others from it.
fn for_each(
    node: &Node,
    jobs: &[JobId],
    mut act: impl FnMut(&Job) -> potluck_client::Result<()>,
) -> Vec<JobId> {
    jobs.iter().copied().filter(|job| act(&node.job(*job)).map_err(output::notice).is_ok()).collect()
}

fn status(jobs: &[JobId], served: &[JobId]) -> ExitCode {
    if served.len() == jobs.len() { ExitCode::SUCCESS } else { crate::ERROR.into() }
}
