//! `fetch`, `retry`, `cancel` and `forget`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use potluck_client::Job;
use potluck_proto::units::{count, show_some};
use potluck_proto::{JobId, printable};
use serde_json::json;

use crate::{Context, output, via};

pub fn fetch(context: &Context, job: JobId, folder: &Path) -> anyhow::Result<()> {
    let copied = via::job(context, job)?.fetch(folder)?;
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

pub fn retry(context: &Context, job: JobId, is_fresh: bool) -> anyhow::Result<()> {
    let handle = via::job(context, job)?;
    let queued = if is_fresh { retry_fresh(&handle)? } else { retry_as_it_was(&handle)? };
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

fn retry_as_it_was(job: &Job) -> anyhow::Result<u64> {
    // A warning is not worth an error.
    let changed = job.changed_files().unwrap_or_default();
    let queued = job.retry()?;
    if queued > 0 && !changed.is_empty() {
        output::notice(format_args!(
            "warning: {} changed after job {1} was submitted, and its tasks get the files as they were; once it has \
             ended, `potluck retry --fresh {1}` uses them as they are now",
            show_some(&texts(&changed)),
            job.id()
        ));
    }
    Ok(queued)
}

fn retry_fresh(job: &Job) -> anyhow::Result<u64> {
    // What has succeeded is judged against the files that it was given.
    if job.status()?.state.has_ended() {
        let kept = job.wait()?.undelivered.len() as u64;
        if kept > 0 {
            output::notice(format_args!(
                "job {} keeps {}; `potluck wait` says why",
                job.id(),
                count(kept, "file")
            ));
        }
    }
    let queued = job.retry_fresh()?;
    if queued > 0 {
        super::submit::hand_over(job)?;
    }
    Ok(queued)
}

pub fn cancel(context: &Context, jobs: &[JobId]) -> anyhow::Result<ExitCode> {
    let cancelled = for_each(context, jobs, Job::cancel);
    if context.json {
        output::json(&json!({ "cancelled": cancelled }))?;
    }
    Ok(status(jobs, &cancelled))
}

pub fn forget(context: &Context, jobs: &[JobId]) -> anyhow::Result<ExitCode> {
    let mut all_dropped = Vec::new();
    let forgotten = for_each(context, jobs, |job| {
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
    context: &Context,
    jobs: &[JobId],
    mut act: impl FnMut(&Job) -> potluck_client::Result<()>,
) -> Vec<JobId> {
    let mut serve = |id| anyhow::Ok(act(&via::job(context, id)?)?);
    jobs.iter().copied().filter(|id| serve(*id).map_err(output::notice).is_ok()).collect()
}

fn status(jobs: &[JobId], served: &[JobId]) -> ExitCode {
    if served.len() == jobs.len() { ExitCode::SUCCESS } else { crate::ERROR.into() }
}
