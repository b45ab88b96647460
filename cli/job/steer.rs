//! `fetch`, `retry`, `cancel` and `forget`.

use std::path::Path;
use std::process::ExitCode;

use potluck_client::{Job, Node};
use potluck_proto::JobId;
use potluck_proto::units::count;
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

/// One bad id does not keep the others from being served.
pub fn for_each(
    context: &Context,
    jobs: &[JobId],
    outcome: &str,
    act: impl Fn(&Job) -> potluck_client::Result<()>,
) -> anyhow::Result<ExitCode> {
    let (node, mut served) = (Node::at(&context.home), jobs.to_vec());
    served.retain(|job| act(&node.job(*job)).map_err(output::notice).is_ok());
    if context.json {
        output::json(&json!({ outcome: served }))?;
    }
    Ok(if served.len() == jobs.len() { ExitCode::SUCCESS } else { crate::ERROR.into() })
}
