//! `logs`: the output that the node holds for a job, and with `--follow` that of its running tasks.

use anyhow::ensure;
use potluck_client::{Job, TailEvent};
use potluck_proto::{JobId, TaskNumber};

use super::printer::Printer;
use crate::{Context, output};

pub fn logs(context: &Context, id: JobId, task: Option<TaskNumber>, follow: bool) -> anyhow::Result<()> {
    let job = crate::via::job(context, id)?;
    let status = job.status()?;
    let total = status.tasks.total;
    if let Some(task) = task {
        ensure!((1..=total).contains(&task), "job {id} has no task {task}; its tasks are 1 to {total}");
    }
    let mut printer = Printer::new(context.json);
    let printed = match follow {
        true => as_they_run(&job.across_restarts(), &mut printer, task)?,
        false => in_task_order(&job, &mut printer, task)?,
    };
    printer.flush()?;
    if let Some(task) = task.filter(|_| !printed) {
        let yet = if status.state.has_ended() || follow { "" } else { " yet" };
        output::notice(format_args!("task {task} has no result{yet}; `potluck tasks {id}` shows its state"));
    }
    Ok(printer.transcripts.as_ref().map_or(Ok(()), output::json)?)
}

/// Returns whether it printed any task's result.
fn in_task_order(job: &Job, printer: &mut Printer, only: Option<TaskNumber>) -> anyhow::Result<bool> {
    let results: &mut dyn Iterator<Item = _> = match only {
        Some(task) => &mut job.result(task).transpose().into_iter(),
        None => &mut job.results(1),
    };
    let mut printed = false;
    for result in results {
        printer.print(job, &result?, b"")?;
        printed = true;
    }
    Ok(printed)
}

/// Returns whether it printed any task's result.
fn as_they_run(job: &Job, printer: &mut Printer, only: Option<TaskNumber>) -> anyhow::Result<bool> {
    let mut tail = job.tail();
    if let Some(task) = only {
        tail = tail.only(task);
    }
    if printer.transcripts.is_some() {
        tail = tail.ended_only();
    }
    let tag = |task: TaskNumber| if only.is_some() { Vec::new() } else { format!("{task}\t").into() };
    let mut printed = false;
    for events in tail {
        for event in events? {
            match event {
                TailEvent::Printed { task, bytes } => printer.print_bytes(&bytes, &tag(task))?,
                TailEvent::StartedOver(task) => {
                    printer.notice(&format!("task {task}'s output starts over, from another attempt"))?;
                }
                TailEvent::Ended { result, given } => {
                    printer.print_from(job, &result, given, &tag(result.task.task))?;
                    printed = true;
                }
                _ => {}
            }
            if only.is_none() {
                printer.end_lines()?;
            }
        }
        printer.flush()?;
    }
    Ok(printed)
}
