//! One task as its next attempt would get it, for running by hand on this machine.

use potluck_proto::{Bag, JobTerms, Task, TaskNumber};

use crate::error::{Error, Result};
use crate::job::Job;
use crate::via::Supplier;

/// From [`Job::rehearse`]. While it lasts, another node gets what it lacks of a shared project.
#[non_exhaustive]
pub struct Rehearsal {
    /// With its latest checkpoint.
    pub task: Task,
    /// Those of its job.
    pub terms: JobTerms,
    /// Another machine has had a hand in its files, so it must run in the sandbox.
    pub is_distrusted: bool,
    _supplier: Option<Supplier>,
}

pub fn of(job: &Job, number: TaskNumber) -> Result<Rehearsal> {
    let (id, total, connection) = (job.id(), job.status()?.tasks.total, &job.connection);
    if !(1..=total).contains(&number) {
        return Err(Error::Refused(format!("job {id} has no task {number}; its tasks are 1 to {total}")));
    }
    let recipe = connection.ask(|client, job| client.recipe_of(job, number))?;
    let recipe = recipe.filter(|recipe| recipe.tasks().contains(&number)).ok_or_else(|| {
        Error::Refused(format!(
            "the tasks of job {id} were not made from a command line, so they cannot be run by hand"
        ))
    })?;
    let (terms, resume) = connection.ask(|client, job| client.setting(job, number))?;
    let mut task = recipe.task(number, 1);
    task.checkpointing_mut().into_iter().for_each(|terms| terms.resume = resume);
    let is_distrusted = task.resumes_from_foreign() || connection.pool.via.is_some();
    Ok(Rehearsal { task, terms, is_distrusted, _supplier: Supplier::start(connection) })
}
