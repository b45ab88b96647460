//! `logs`: the output that the node holds for a job.

use anyhow::ensure;
use potluck_proto::{JobId, TaskNumber};

use super::connection::Connection;
use super::relay::Relay;
use super::tail::Tail;
use crate::{Context, output};

pub fn logs(context: &Context, job: JobId, task: Option<TaskNumber>, follow: bool) -> anyhow::Result<()> {
    let mut client = context.connect()?;
    let total = client.job(job)?.tasks.total;
    if let Some(task) = task {
        ensure!((1..=total).contains(&task), "job {job} has no task {task}; its tasks are 1 to {total}");
    }
    let (connection, mut relay) = (Connection::new(client, &context.home, job), Relay::new(context.json));
    let printed = match follow {
        true => Tail::new(connection.across_restarts(), &mut relay, task).follow()?,
        false => in_task_order(connection, &mut relay, task)?,
    };
    relay.flush()?;
    if let Some(task) = task.filter(|_| !printed) {
        output::notice(format_args!("task {task} has no result yet; `potluck tasks {job}` shows its state"));
    }
    Ok(relay.transcripts.as_ref().map_or(Ok(()), output::json)?)
}

fn in_task_order(
    mut connection: Connection,
    relay: &mut Relay,
    task: Option<TaskNumber>,
) -> anyhow::Result<bool> {
    let mut printed = false;
    connection.each_result(task.unwrap_or(1), |connection, result| {
        if task.is_none_or(|task| task == result.task.task) {
            relay.print(connection, &result, b"")?;
            printed = true;
        }
        Ok(task.is_none())
    })?;
    Ok(printed)
}
