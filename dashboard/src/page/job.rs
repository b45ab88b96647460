//! One job's page: its tasks, the output of one of them, and its buttons.

use anyhow::Result;
use jiff::Timestamp;
use maud::{Markup, html};
use potluck_control::views::{JobView, TaskFacts, TaskView};
use potluck_proto::units::{show_duration, show_size};
use potluck_proto::{JobId, State, TaskNumber, printable};

use super::fragments::{nothing, seconds_between, show_seconds};
use super::{frame, panel};
use crate::facts::Facts;
use crate::outputs::Output;

const ROWS: u64 = 100;

pub fn address(token: &str, job: JobId) -> String {
    format!("job?token={token}&id={job}")
}

/// It lists the tasks around the `chosen` one.
pub fn render(facts: &Facts, token: &str, id: JobId, chosen: Option<TaskNumber>) -> Result<String> {
    let mut node = facts.node()?;
    let (job, first) = (node.job(id)?, chosen.unwrap_or(1).saturating_sub(1) / ROWS * ROWS + 1);
    let rows = node.tasks(id, first)?.into_iter().zip(node.task_facts(id, first)?);
    let rows = Vec::from_iter(rows.take(ROWS as usize));
    let with = |is_it: &dyn Fn(&TaskView) -> bool| rows.iter().find(|(task, _)| is_it(task));
    let shown = with(&|task| Some(task.task) == chosen)
        .or_else(|| with(&|task| task.state == State::Failed))
        .or_else(|| with(&|task| task.state == State::Running))
        .or(rows.first());
    let address = address(token, id);
    let main = html! {
        div #summary {
            p { a href={ "./?token=" (token) } { "All jobs" } }
            (summary(&job, node.time_left(id)?.map(show_duration), &address))
        }
        (panel("tasks", "Tasks", html! {
            (table(&rows, shown.map(|(task, _)| task.task), &address))
            p {
                @if first > 1 { a href={ (address) "&task=" (first - ROWS) } { "Earlier tasks" } " " }
                @if first.saturating_add(ROWS) <= job.tasks.total { a href={ (address) "&task=" (first + ROWS) } { "Later tasks" } }
            }
        }))
        @match shown {
            Some((task, about)) => (panel("output", &format!("Task {}", task.task), details(about, &facts.output(id, task)?))),
            None => (panel("output", "Output", nothing("The job has no such task."))),
        }
    };
    Ok(frame(&format!("Job {id}"), &job.name, main))
}

fn summary(job: &JobView, left: Option<String>, address: &str) -> Markup {
    let tasks = job.tasks;
    let button = |action, label| html! { form method="post" action={ (address) "&action=" (action) } { button #(action) { (label) } } };
    html! {
        p {
            span class={ "state " (job.state) } { (job.state) } " "
            (tasks.succeeded) " of " (tasks.total) " succeeded, " (tasks.running) " running, " (tasks.failed) " failed"
            @if let Some(left) = left { ", about " (left) " left" }
        }
        @if !job.state.has_ended() { (button("cancel", "Cancel the job")) }
        @if tasks.failed + tasks.cancelled > 0 { (button("retry", "Retry, on the files as they were submitted")) }
    }
}

fn table(rows: &[(TaskView, TaskFacts)], shown: Option<TaskNumber>, address: &str) -> Markup {
    let took = |task: &TaskView| {
        Some(show_seconds(seconds_between(task.started?, task.ended.unwrap_or_else(Timestamp::now))))
    };
    html! {
        div.scroll {
            table {
                thead { tr {
                    th { "Task" } th { "State" } th.wide { "Arguments" } th { "Node" } th.number.minor { "Attempts" }
                    th.number { "Exit" } th.number.minor { "Time" } th.number.minor { "Memory" } th.minor { "Reason" }
                } }
                tbody {
                    @for (task, facts) in rows {
                        tr {
                            td { a href={ (address) "&task=" (task.task) "#output" } aria-current=[(shown == Some(task.task)).then_some("true")] { (task.task) } }
                            td { span class={ "state " (task.state) } { (task.state) } }
                            td.name { @for argument in &facts.arguments { (printable(&argument.to_string())) " " } }
                            td { (printable(task.node.as_deref().unwrap_or_default())) }
                            td.number.minor { (task.attempts) }
                            td.number { @if let Some(signal) = task.signal { "signal " (signal) } @else if let Some(code) = task.exit_code { (code) } }
                            td.number.minor { (took(task).unwrap_or_default()) }
                            td.number.minor { (task.peak_memory.map(show_size).unwrap_or_default()) }
                            td.minor { (printable(task.reason.as_deref().unwrap_or_default())) }
                        }
                    }
                }
            }
        }
    }
}

fn details(facts: &TaskFacts, output: &Output) -> Markup {
    html! {
        pre { "$ " (printable(&facts.command.to_string())) }
        @for earlier in &facts.history { p.quiet { (printable(&format!("Earlier on {}: {}", earlier.node, earlier.reason))) } }
        @for ((name, end), size) in ["stdout", "stderr"].into_iter().zip(&output.ends).zip(output.sizes) {
            h3 { (name) @if size > end.len() as u64 { span.quiet { ", the end of " (show_size(size)) } } }
            pre #(name) { (String::from_utf8_lossy(end)) }
        }
    }
}
