//! What is said when a job ends: its first failures, and who ran how much.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;
use potluck_bag::Recipe;
use potluck_client::Job;
use potluck_client::views::{JobView, ResultView, TaskView};
use potluck_proto::units::{count, show_duration};
use potluck_proto::{State, TaskNumber, printable};

use super::missed;
use super::presenter::recipe_of;

const FAILURES_SHOWN: usize = 3;
const LINES_SHOWN: usize = 3;
const LINE_CHARACTERS: usize = 200;
const TAIL_BYTES: u64 = 2048;

#[derive(Default)]
pub struct Summary {
    ran: HashMap<String, u64>,
    failures: BTreeMap<TaskNumber, ResultView>,
    first_failure: Option<TaskView>,
    /// Tasks that exited with 0, though their machine lacked a program that they called.
    lacking: u64,
    cached: u64,
}

/// Such as `task 3 failed on ada with exit status 1`.
pub fn failure(task: &TaskView) -> String {
    let place = task.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let cause = match (&task.reason, task.signal, task.exit_code) {
        (Some(reason), ..) => format!(": {reason}"),
        (_, Some(signal), _) => match signal_hook::low_level::signal_name(signal) {
            Some(name) => format!(": ended by {name}"),
            None => format!(": ended by signal {signal}"),
        },
        (.., Some(code)) => format!(" with exit status {code}"),
        _ => String::new(),
    };
    printable(&format!("task {} failed{place}{cause}", task.task))
}

fn clipped(line: &[u8]) -> String {
    printable(&line.chars().take(LINE_CHARACTERS).collect::<String>())
}

impl Summary {
    pub fn record(&mut self, result: &ResultView) {
        if let Some(node) = &result.task.node {
            *self.ran.entry(node.clone()).or_default() += 1;
        }
        self.lacking += u64::from(result.task.state == State::Succeeded && result.task.reason.is_some());
        self.cached += u64::from(result.task.is_cached());
        self.failures.remove(&result.task.task);
        if result.task.state == State::Failed {
            self.first_failure.get_or_insert_with(|| result.task.clone());
            self.failures.insert(result.task.task, result.clone());
            if self.failures.len() > FAILURES_SHOWN {
                self.failures.pop_last();
            }
        }
    }

    /// The first to end, which need not have the lowest number.
    pub fn first_failure(&self) -> Option<&TaskView> {
        self.first_failure.as_ref()
    }

    pub fn nodes(&self) -> usize {
        self.ran.len()
    }

    pub fn failures(&self, job: &Job, recipe: Option<&Arc<Recipe>>) -> anyhow::Result<Vec<String>> {
        let mut reports = Vec::new();
        for result @ ResultView { task, stderr, .. } in self.failures.values() {
            let mut report = failure(task);
            if let Some(own) = recipe {
                let recipe = recipe_of(job, own, task.task)?;
                report += &format!("\n  $ {}", clipped(&recipe.command_line(recipe.sequence(task.task), 1)));
            }
            let mut tail = Vec::new();
            job.download(stderr, stderr.size().saturating_sub(TAIL_BYTES).., &mut tail)?;
            let lines: Vec<_> = tail.trim_ascii_end().lines().collect();
            for line in &lines[lines.len().saturating_sub(LINES_SHOWN)..] {
                report += &format!("\n  | {}", clipped(line));
            }
            report.extend(missed::hint(job, result).map(|hint| format!("\n  {hint}")));
            reports.push(report);
        }
        Ok(reports)
    }

    /// Such as `10 tasks succeeded in 4s: ada ran 6, bob 4`.
    pub fn closing_line(&self, job: &JobView) -> String {
        let tasks = job.tasks;
        let mut line = match tasks.succeeded {
            all if all == tasks.total => format!("{} succeeded", count(all, "task")),
            some => format!("{some} of {} succeeded", count(tasks.total, "task")),
        };
        if self.cached > 0 {
            line += &format!(" ({} from the cache)", self.cached);
        }
        if self.lacking > 0 {
            line += &format!(" ({} with a program missing)", self.lacking);
        }
        for (number, state) in [(tasks.failed, "failed"), (tasks.cancelled, "cancelled")] {
            if number > 0 {
                line += &format!(", {number} {state}");
            }
        }
        if let Some(took) =
            job.ended.and_then(|ended| Duration::try_from(ended.duration_since(job.submitted)).ok())
        {
            line += &format!(" in {}", show_duration(took));
        }
        let mut ran: Vec<_> = self.ran.iter().collect();
        ran.sort_by_key(|(node, tasks)| (Reverse(*tasks), *node));
        for (place, (node, tasks)) in ran.into_iter().enumerate() {
            let node = printable(node);
            line += &if place == 0 { format!(": {node} ran {tasks}") } else { format!(", {node} {tasks}") };
        }
        line
    }
}
