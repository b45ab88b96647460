//! `jobs`, `tasks` and `why`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use jiff::Timestamp;

use potluck_client::Node;
use potluck_client::views::{TaskRow, TaskView};
use potluck_proto::units::{show_duration, show_size};
use potluck_proto::{JobId, printable};
use serde::ser::{SerializeSeq, Serializer};

use super::advice;
use crate::{Context, output};

pub fn jobs(context: &Context) -> anyhow::Result<()> {
    let header = ["ID", "NAME", "STATE", "SUCCEEDED", "RUNNING", "FAILED", "COST", "SUBMITTED"];
    Ok(output::rows(context, &Node::at(&context.home).jobs()?, header, |job| {
        [
            job.id.to_string(),
            job.name.clone(),
            job.state.to_string(),
            format!("{}/{}", job.tasks.succeeded, job.tasks.total),
            job.tasks.running.to_string(),
            job.tasks.failed.to_string(),
            job.cost.to_string(),
            output::local_time(job.submitted, "%F %T"),
        ]
    })?)
}

/// A job may have millions of tasks, so they are printed a page at a time.
pub fn tasks(context: &Context, job: JobId) -> anyhow::Result<()> {
    let mut tasks = Node::at(&context.home).job(job).tasks().peekable();
    // A job that cannot be listed gets no header.
    tasks.next_if(Result::is_err).transpose()?;
    let mut each_task = |act: &mut dyn FnMut(&TaskView) -> io::Result<()>| {
        tasks.try_for_each(|task| anyhow::Ok(act(&task?)?))
    };
    let mut stdout = BufWriter::new(io::stdout().lock());
    if context.json {
        let mut serializer = serde_json::Serializer::pretty(output::WithoutControls(&mut stdout));
        let mut rows = serializer.serialize_seq(None)?;
        each_task(&mut |task| Ok(rows.serialize_element(&TaskRow::of(task))?))?;
        rows.end()?;
        writeln!(stdout)?;
    } else {
        write_row(
            &mut stdout,
            ["TASK", "STATE", "NODE", "ATTEMPTS", "EXIT", "TIME", "CPU", "MEMORY", "REASON"]
                .map(String::from),
        )?;
        each_task(&mut |task| write_row(&mut stdout, cells(task)))?;
    }
    Ok(stdout.flush()?)
}

fn cells(task: &TaskView) -> [String; 9] {
    let took = task.started.map(|started| task.ended.unwrap_or_else(Timestamp::now).duration_since(started));
    let ending =
        task.signal.map(|signal| format!("sig {signal}")).or(task.exit_code.map(|code| code.to_string()));
    [
        task.task.to_string(),
        task.state.to_string(),
        task.node.clone().unwrap_or_else(|| if task.is_cached() { "(cached)" } else { "-" }.into()),
        task.attempts.to_string(),
        ending.unwrap_or_else(|| "-".into()),
        took.and_then(|took| Duration::try_from(took).ok()).map_or_else(|| "-".into(), show_duration),
        task.cpu_time
            .and_then(|time| Duration::try_from_secs_f64(time).ok())
            .map_or_else(|| "-".into(), show_duration),
        task.peak_memory.map_or_else(|| "-".into(), show_size),
        task.reason.clone().unwrap_or_default(),
    ]
}

fn write_row(into: &mut impl Write, cells: [String; 9]) -> io::Result<()> {
    let [task, state, node, attempts, exit, time, cpu, memory, reason] = cells.map(|cell| printable(&cell));
    let row = format!(
        "{task:8}  {state:9}  {node:16}  {attempts:8}  {exit:6}  {time:10}  {cpu:10}  {memory:10}  {reason}"
    );
    writeln!(into, "{}", row.trim_end())
}

pub fn why(context: &Context, job: JobId) -> anyhow::Result<()> {
    let handle = Node::at(&context.home).job(job);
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
