//! A job's tasks as bars in time: a row for each node, and in it a line for each task that ran at once.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};
use potluck_control::views::{JobView, TaskView};
use potluck_proto::units::count;
use potluck_proto::{State, limits, printable};

use super::fragments::{left_out, legend, nothing, percent, seconds_between, show_seconds, time_of_day};

/// In pixels. The lines of a large node get thinner, to fit its row.
const LINE_HEIGHT: f64 = 13.0;
const TALLEST_ROW: f64 = 104.0;
/// A buyer hears of a start and an end a little late, so two tasks in one slot can seem to overlap.
const SLACK_SECONDS: f64 = 0.05;
const FAILURES_SHOWN: usize = 5;

struct Bar<'a> {
    task: &'a TaskView,
    line: usize,
    start: f64,
    end: f64,
}

#[derive(Default)]
struct Row<'a> {
    bars: Vec<Bar<'a>>,
    /// When each line is next free.
    lines: Vec<f64>,
}

impl<'a> Row<'a> {
    fn place(&mut self, task: &'a TaskView, start: f64, end: f64) {
        let line =
            self.lines.iter().position(|free| *free <= start + SLACK_SECONDS).unwrap_or(self.lines.len());
        self.lines.resize(self.lines.len().max(line + 1), 0.0);
        self.lines[line] = end;
        self.bars.push(Bar { task, line, start, end });
    }
}

/// `tasks` are in the order in which they started.
pub fn chart(job: &JobView, tasks: &[TaskView]) -> Markup {
    let now = Timestamp::now();
    let ends = tasks.iter().map(|task| task.ended.unwrap_or(now));
    let (Some(first), Some(last)) = (tasks.iter().find_map(|task| task.started), ends.max()) else {
        return nothing("None of its tasks has started. `potluck why` says what a job waits for.");
    };
    let mut rows = BTreeMap::<&str, Row>::new();
    for task in tasks {
        let [start, end] = [task.started, task.ended].map(|time| seconds_between(first, time.unwrap_or(now)));
        rows.entry(task.node.as_deref().unwrap_or_default()).or_default().place(task, start, end.max(start));
    }
    let span = seconds_between(first, last);
    let is_partial = job.tasks.succeeded + job.tasks.failed > limits::TIMELINE_TASKS as u64;
    html! {
        div.rows {
            @for (node, row) in rows.iter().take(limits::DASHBOARD_ROWS) {
                @let height = LINE_HEIGHT.min(TALLEST_ROW / row.lines.len() as f64);
                span.name title=(printable(node)) { (printable(node)) }
                svg height=(format!("{:.0}", height * row.lines.len() as f64)) {
                    @for bar in &row.bars {
                        rect class=(bar.task.state) x=(percent(bar.start, span))
                            width=(percent((bar.end - bar.start).max(span / 400.0), span))
                            y=(format!("{:.1}", height * bar.line as f64)) height=(format!("{height:.1}")) rx="2" {
                            title { (ending(bar.task)) ", " (show_seconds(bar.end - bar.start)) }
                        }
                    }
                }
                span.quiet { (row.bars.len()) }
            }
            div.axis {
                span { (time_of_day(first)) }
                span { (show_seconds(span)) @if is_partial { ", the last " (count(tasks.len() as u64, "task")) } }
                span { (time_of_day(last)) }
            }
        }
        (left_out(rows.len()))
        (legend(&[("succeeded", "succeeded"), ("running", "running"), ("failed", "failed")]))
        @for task in tasks.iter().rev().filter(|task| task.state == State::Failed).take(FAILURES_SHOWN) {
            p.failure { (ending(task)) " " code.quiet { "potluck logs " (job.id) " " (task.task) } }
        }
    }
}

fn ending(task: &TaskView) -> String {
    let cause = match (&task.reason, task.signal, task.exit_code) {
        (Some(reason), ..) => format!(": {reason}"),
        (_, Some(signal), _) => format!(": signal {signal}"),
        (.., Some(code)) if code != 0 => format!(": exit status {code}"),
        _ => String::new(),
    };
    printable(&format!("task {} {} on {}{cause}", task.task, task.state, task.node.as_deref().unwrap_or("?")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_share_a_line_unless_they_overlap_by_more_than_the_slack() {
        let (task, mut row) = (TaskView::bare(1, State::Running), Row::default());
        for (start, end) in [(0.0, 1.0), (0.5, 3.0), (1.0 - SLACK_SECONDS / 2.0, 2.0), (1.5, 2.0), (4.0, 5.0)]
        {
            row.place(&task, start, end);
        }
        assert_eq!(Vec::from_iter(row.bars.iter().map(|bar| bar.line)), [0, 1, 0, 2, 0]);
    }
}
