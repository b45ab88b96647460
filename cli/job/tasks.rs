//! `tasks`. A job may have millions, so they are printed a page at a time.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use jiff::Timestamp;
use potluck_client::Error;
use potluck_client::views::{TaskFacts, TaskRow, TaskView};
use potluck_proto::units::{show_duration, show_size};
use potluck_proto::{JobId, printable};
use serde::ser::{SerializeSeq, Serializer};

use crate::{Context, output, via};

const HEADER: [&str; 10] =
    ["TASK", "STATE", "NODE", "ATTEMPTS", "EXIT", "TIME", "CPU", "MEMORY", "ARGUMENTS", "REASON"];
const ARGUMENT_CHARACTERS: usize = 100;

/// With no `states`, it lists all.
pub fn list(context: &Context, job: JobId, states: &[String]) -> anyhow::Result<()> {
    let job = via::job(context, job)?;
    let (mut tasks, mut all_facts) = (job.tasks().peekable(), job.task_facts());
    // A job that cannot be listed gets no header.
    tasks.next_if(Result::is_err).transpose()?;
    let mut each_task = |act: &mut dyn FnMut(&TaskView, Option<&TaskFacts>) -> io::Result<()>| {
        tasks.try_for_each(|task| {
            let (task, facts) = (
                task?,
                all_facts.next().filter(|facts| !matches!(facts, Err(Error::NodeTooOld))).transpose()?,
            );
            let is_wanted = states.is_empty() || states.contains(&task.state.to_string());
            anyhow::Ok(if is_wanted { act(&task, facts.as_ref()) } else { Ok(()) }?)
        })
    };
    let mut stdout = BufWriter::new(io::stdout().lock());
    if context.json {
        let mut serializer = serde_json::Serializer::pretty(output::WithoutControls(&mut stdout));
        let mut rows = serializer.serialize_seq(None)?;
        each_task(&mut |task, facts| Ok(rows.serialize_element(&TaskRow::with_facts(task, facts))?))?;
        rows.end()?;
        writeln!(stdout)?;
    } else {
        write_row(&mut stdout, HEADER.map(String::from))?;
        each_task(&mut |task, facts| {
            write_row(&mut stdout, cells(task, facts))?;
            facts.iter().flat_map(|facts| &facts.history).try_for_each(|earlier| {
                writeln!(
                    stdout,
                    "{:10}{}",
                    "",
                    printable(&format!("earlier on {}: {}", earlier.node, earlier.reason))
                )
            })
        })?;
    }
    Ok(stdout.flush()?)
}

fn cells(task: &TaskView, facts: Option<&TaskFacts>) -> [String; 10] {
    let took = task.started.map(|started| task.ended.unwrap_or_else(Timestamp::now).duration_since(started));
    let ending =
        task.signal.map(|signal| format!("sig {signal}")).or(task.exit_code.map(|code| code.to_string()));
    let arguments =
        facts.filter(|facts| !facts.arguments.is_empty()).map(|facts| bstr::join(" ", &facts.arguments));
    let known = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    [
        task.task.to_string(),
        task.state.to_string(),
        known(task.node.clone().or(task.is_cached().then(|| "(cached)".into()))),
        task.attempts.to_string(),
        known(ending),
        known(took.and_then(|took| Duration::try_from(took).ok()).map(show_duration)),
        known(task.cpu_time.and_then(|time| Duration::try_from_secs_f64(time).ok()).map(show_duration)),
        known(task.peak_memory.map(show_size)),
        known(
            arguments.map(|text| String::from_utf8_lossy(&text).chars().take(ARGUMENT_CHARACTERS).collect()),
        ),
        task.reason.clone().unwrap_or_default(),
    ]
}

fn write_row(into: &mut impl Write, cells: [String; 10]) -> io::Result<()> {
    let [task, state, node, attempts, exit, time, cpu, memory, arguments, reason] =
        cells.map(|cell| printable(&cell));
    let row = format!(
        "{task:8}  {state:9}  {node:16}  {attempts:8}  {exit:6}  {time:10}  {cpu:10}  {memory:10}  {arguments:16}  {reason}"
    );
    writeln!(into, "{}", row.trim_end())
}
