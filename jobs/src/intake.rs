//! The rules for adding a batch of tasks to a job.

use potluck_bag::ExplicitTask;
use potluck_proto::{Command, JobId, TaskNumber, limits};

use crate::interface::{Intake, Refusal};
use crate::progress::Progress;

/// Returns whether the batch is new. If not, the job has tasks of all its numbers.
pub fn check_batch(
    job: JobId,
    intake: Intake,
    progress: &Progress,
    first: TaskNumber,
    count: u64,
) -> Result<bool, Refusal> {
    let next = progress.total + 1;
    if count > limits::TASKS_PER_BATCH as u64 {
        return Err(Refusal::BatchTooLarge);
    }
    if count == 0 || (1..next).contains(&first) && first + count <= next {
        return Ok(false);
    }
    match (intake, progress.end_state()) {
        (Intake::Abandoned, _) => return Err(Refusal::Abandoned(job)),
        (Intake::Closed | Intake::Turns, _) => return Err(Refusal::Closed(job)),
        (_, Some(state)) => return Err(Refusal::Ended { job, state }),
        _ if first != next => return Err(Refusal::OutOfTurn { job, first, next }),
        _ if progress.total + count > limits::TASKS_PER_JOB => return Err(Refusal::TooManyTasks),
        _ => {}
    }
    Ok(true)
}

pub fn check_task(number: TaskNumber, task: &ExplicitTask) -> Result<(), Refusal> {
    if matches!(&task.command, Command::Direct(words) if words.is_empty()) {
        return Err(Refusal::NoCommand(number));
    }
    if task.after.len() > limits::EARLIER_TASKS {
        return Err(Refusal::TooManyEarlier(number));
    }
    // Following only lower numbers rules out a circle.
    match task.after.iter().find(|earlier| !(1..number).contains(earlier)) {
        Some(&earlier) => Err(Refusal::NotEarlier { task: number, earlier }),
        None => Ok(()),
    }
}
