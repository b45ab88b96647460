//! What to do about a job that did not succeed. `retry` runs it with the files and the terms that it was
//! submitted with, so it is advised only where those are not the cause.

use std::path::Path;

use bstr::ByteSlice;
use potluck_client::views::{JobView, TaskView};
use potluck_client::{Job, JobNotice};
use potluck_project::OUTDATED;
use potluck_proto::checkpoint::NOT_SAVED;
use potluck_proto::{STRANDED, State, printable};

use super::summary;

const FAILURES_SHOWN: usize = 3;
const TAIL_BYTES: u64 = 2048;
/// How programs say that a file is missing, in small letters.
const MISSING: [&str; 6] = [
    "no such file",
    "no module named",
    "cannot find module",
    "does not exist",
    "no rule to make",
    "can't locate",
];
/// The job itself failed, for a cause that is in what was submitted.
const OF_THE_JOB: &str =
    "the job would fail again as it was submitted; mend the cause above, and submit it anew";
const NEW_FILES: &str = "a job keeps the files that it was submitted with";

/// For a job with failed tasks, on a node that keeps it.
pub fn after_failure(job: &Job, first_failure: Option<&TaskView>) -> String {
    let id = job.id();
    // Advice is not worth an error, and an older node cannot list a task's inputs.
    let obstacle = obstacle_to_retry(job, first_failure).ok().flatten();
    obstacle
        .unwrap_or_else(|| format!("to run the failed tasks again: potluck retry {id} && potluck wait {id}"))
}

/// The same for a temporary node, which takes its job with it.
pub fn after_failure_without_node(has_joblog: bool) -> String {
    let how = match has_joblog {
        true => "repeat the command with --resume-failed",
        false => "repeat the command; with --joblog FILE --resume-failed it skips those that succeed",
    };
    format!("to run the failed tasks again: {how}")
}

pub fn when_hopeless(notice: &JobNotice) -> &'static str {
    match notice.text == STRANDED {
        true => "give this node more in [resources], or submit the job anew and ask for less",
        false => {
            "ask for less, or join a grid with `potluck join`; on the machine that started the grid, run `potluck node`"
        }
    }
}

/// What `why` adds to the node's `reasons` for a job that has ended.
pub fn after_end(job: &Job, view: &JobView, reasons: &[String]) -> anyhow::Result<Vec<String>> {
    if !matches!(view.state, State::Failed | State::Cancelled) {
        return Ok(Vec::new());
    }
    let (id, mut failures) = (view.id, Vec::new());
    for result in job.results(1) {
        if failures.len() as u64 == view.tasks.failed.min(FAILURES_SHOWN as u64) {
            break;
        }
        failures.extend(Some(result?.task).filter(|task| task.state == State::Failed));
    }
    let mut lines = vec![summary::Summary::default().closing_line(view)];
    for task in &failures {
        let tail = stderr_tail(job, task)?;
        let said = tail
            .trim_end()
            .lines()
            .rfind(|line| !line.starts_with(NOT_SAVED))
            .map(|line| format!(": {}", printable(line)));
        lines.push(summary::failure(task) + &said.unwrap_or_default());
    }
    lines.push(match view.state {
        State::Cancelled if reasons.iter().any(|reason| reason.contains("was to follow job")) => {
            "it can run again only after that job has succeeded; if that one is forgotten, submit both anew"
                .into()
        }
        State::Cancelled if failures.is_empty() => {
            format!("to run the rest: potluck retry {id} && potluck wait {id}")
        }
        _ => after_failure(job, failures.first()),
    });
    Ok(lines)
}

/// What to do in place of a retry that cannot help.
fn obstacle_to_retry(job: &Job, first_failure: Option<&TaskView>) -> anyhow::Result<Option<String>> {
    let is_over_budget = job.why()?.reasons.iter().any(|reason| reason.contains("--budget"));
    let Some(task) = first_failure.filter(|_| !is_over_budget) else { return Ok(Some(OF_THE_JOB.into())) };
    let id = job.id();
    let fresh = format!("`potluck retry --fresh {id}`");
    let reason = task.reason.as_deref().unwrap_or_default();
    if ["raise --", "over the limit of", "already made"].iter().any(|cause| reason.contains(cause)) {
        return Ok(Some("a job keeps its command and its limits; mend them, and submit it anew".into()));
    }
    if reason.contains(OUTDATED) {
        return Ok(Some(format!("to run the failed tasks on the files as they are now: {fresh}")));
    } else if job.is_shared()? {
        let anew = format!("after any edit or `potluck share`, use {fresh}");
        let lacked_file = stderr_tail(job, task)?.to_lowercase().lines().any(tells_of_missing_file);
        return Ok(Some(match lacked_file {
            true => format!("task {} lacked a file, and {NEW_FILES}; {anew}", task.task),
            false => format!(
                "{anew}; to run the failed tasks again as they were: potluck retry {id} && potluck wait {id}"
            ),
        }));
    }
    if let Some(result) = job.result(task.task)?
        && !job.missed_files(&result)?.is_empty()
    {
        return Ok(Some(format!("{NEW_FILES}; submit it anew with --in")));
    }
    let lacked_file = stderr_tail(job, task)?.lines().any(tells_of_missing_input);
    if lacked_file || reason.starts_with("./") && reason.ends_with("not found") {
        return Ok(Some(format!(
            "task {} lacked a file, and {NEW_FILES}; once the file is here use {fresh}, or submit it anew with --in if the command does not name it",
            task.task
        )));
    }
    let changed = job.changed_inputs(task.task)?;
    Ok(changed.first().map(|path| format!("{path} has changed, and {NEW_FILES}; {fresh} uses the change")))
}

fn stderr_tail(job: &Job, task: &TaskView) -> anyhow::Result<String> {
    let mut tail = Vec::new();
    if let Some(result) = job.result(task.task)? {
        job.download(&result.stderr, result.stderr.size().saturating_sub(TAIL_BYTES).., &mut tail)?;
    }
    Ok(tail.to_str_lossy().into())
}

fn tells_of_missing_file(small_letters: &str) -> bool {
    MISSING.iter().any(|text| small_letters.contains(text))
}

/// A file outside the job's folder is no input. A task looks for the real one each time that it runs.
fn tells_of_missing_input(line: &str) -> bool {
    let is_outside = |word: &str| {
        let path = Path::new(word);
        word.starts_with("../") || path.is_absolute() && path.parent().is_some_and(Path::is_dir)
    };
    // The first word is the program. Python shows a script by its whole path in the task's folder.
    let mut words = line.split([' ', ':', '\'', '"', '‘', '’']).skip(1);
    let small = line.to_lowercase();
    tells_of_missing_file(&small) && (small.contains("can't open file") || !words.any(is_outside))
}
