//! `jobs` and `why`.

use potluck_client::Node;
use potluck_client::views::JobView;
use potluck_proto::units::show_duration;
use potluck_proto::{JobId, State};
use serde::Serialize;

use super::advice;
use crate::{Context, output, via};

#[derive(Serialize)]
struct JobRow {
    #[serde(flatten)]
    job: JobView,
    seconds_left: Option<u64>,
}

pub fn jobs(context: &Context) -> anyhow::Result<()> {
    let node = match via::chosen(context) {
        Some(name) => via::connect(context.node_options().via(name))?,
        None => Node::at(&context.home),
    };
    let rows = node.jobs()?.into_iter().map(|job| {
        // It may have been forgotten meanwhile.
        let left = (job.state == State::Running).then(|| node.job(job.id).time_left().ok()?).flatten();
        JobRow { job, seconds_left: left.map(|left| left.as_secs()) }
    });
    let header = ["ID", "NAME", "STATE", "SUCCEEDED", "RUNNING", "FAILED", "COST", "SUBMITTED", "LEFT"];
    Ok(output::rows(context, &Vec::from_iter(rows), header, |JobRow { job, seconds_left }| {
        [
            job.id.to_string(),
            job.name.clone(),
            job.state.to_string(),
            format!("{}/{}", job.tasks.succeeded, job.tasks.total),
            job.tasks.running.to_string(),
            job.tasks.failed.to_string(),
            job.cost.to_string(),
            output::local_time(job.submitted, "%F %T"),
            seconds_left.map(std::time::Duration::from_secs).map(show_duration).unwrap_or_default(),
        ]
    })?)
}

pub fn why(context: &Context, job: JobId) -> anyhow::Result<()> {
    let handle = via::job(context, job)?;
    let mut why = handle.why()?;
    if why.state.has_ended() {
        why.reasons.extend(advice::after_end(&handle, &handle.status()?, &why.reasons)?);
    }
    if context.json {
        return Ok(output::json(&why)?);
    }
    output::line(format_args!("job {job}: {}", why.state))?;
    why.reasons.iter().try_for_each(|reason| output::line(format_args!("  {reason}")))?;
    if !why.nearest.is_empty() {
        output::line("")?;
        let rows = why.nearest.into_iter().map(|node| match &node.obstacles[..] {
            [] => [node.name, "none".into()],
            obstacles => [node.name, obstacles.join("; ")],
        });
        output::table(["NODE", "OBSTACLES"], rows)?;
    }
    Ok(())
}
