//! A job's tasks as bars in time: a row for each node, and in it a lane for each task that ran at once.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};
use potluck_proto::{State, limits, printable};

use super::{count, left_out, legend, nothing, percent, seconds_between, show_seconds, time_of_day};
use crate::control::views::{JobView, TaskView};

/// In pixels. The lanes of a large node get thinner, to fit its row.
const LANE: f64 = 13.0;
const TALLEST_ROW: f64 = 104.0;
/// A buyer hears of a start and an end a little late, so two tasks in one slot can seem to overlap.
const SLACK_SECONDS: f64 = 0.05;
const FAILURES_SHOWN: usize = 5;

struct Bar<'a> {
    task: &'a TaskView,
    lane: usize,
    start: f64,
    end: f64,
}

#[derive(Default)]
struct Row<'a> {
    bars: Vec<Bar<'a>>,
    /// When each lane is next free.
    lanes: Vec<f64>,
}

impl<'a> Row<'a> {
    fn place(&mut self, task: &'a TaskView, start: f64, end: f64) {
        let lane =
            self.lanes.iter().position(|free| *free <= start + SLACK_SECONDS).unwrap_or(self.lanes.len());
        self.lanes.resize(self.lanes.len().max(lane + 1), 0.0);
        self.lanes[lane] = end;
        self.bars.push(Bar { task, lane, start, end });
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
                @let lane = LANE.min(TALLEST_ROW / row.lanes.len() as f64);
                span.name title=(printable(node)) { (printable(node)) }
                svg height=(format!("{:.0}", lane * row.lanes.len() as f64)) {
                    @for bar in &row.bars {
                        rect class=(bar.task.state) x=(percent(bar.start, span))
                            width=(percent((bar.end - bar.start).max(span / 400.0), span))
                            y=(format!("{:.1}", lane * bar.lane as f64)) height=(format!("{lane:.1}")) rx="2" {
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
