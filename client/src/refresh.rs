//! Runs a job's failed tasks again on the files as they are now, and tells which files a plain retry would miss.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use potluck_bag::{Sealed, Upload};
use potluck_proto::place::as_path;
use potluck_proto::{FileTime, State};

use crate::error::{Error, Result};
use crate::job::Job;
use crate::notice::Notice;
use crate::projects::Projects;
use crate::via;

const FAILURES_LOOKED_AT: usize = 20;

pub fn retry_fresh(job: &Job) -> Result<u64> {
    let (id, pool, status) = (job.id(), &job.connection.pool, job.status()?);
    if !status.state.has_ended() {
        return Err(Error::Refused(format!(
            "job {id} is still running, on the files that it has; wait for it or cancel it first"
        )));
    } else if status.tasks.succeeded == status.tasks.total {
        return Ok(0);
    }
    // No part has a task 0, so that gives the job's own.
    let old = job.connection.ask(|client, job| client.recipe_of(job, 0))?;
    let old = old.filter(|old| !old.extras().grows && old.extras().after_each.is_none()).ok_or_else(|| {
        Error::Refused(format!("the tasks of job {id} got their files one by one, so --fresh cannot renew them; submit it anew"))
    })?;
    let (mut client, mut notices) = (pool.take_live()?, Vec::new());
    let Sealed { recipe, notices: more } = match old.sharing() {
        Some(earlier) => {
            let mut folder = as_path(old.folder()).into();
            let share = earlier.record.is_none().then_some(true);
            let now = Projects::of(pool.user_home()).for_job(&mut folder, share, &[], &mut notices)?;
            let mut now = now.ok_or_else(|| Error::Refused("the project is no longer shared".into()))?;
            now.scope.with = now.scope.with.or(earlier.scope.with.clone());
            old.redraft().seal_shared(now)?
        }
        None => {
            let upload: &mut Upload = &mut |file, size| client.upload(file, size).map_err(io::Error::other);
            old.redraft().seal(upload)?
        }
    };
    notices.into_iter().chain(more).for_each(|text| pool.callbacks.notify(Notice::Template(text)));
    let mut fresh = old.renewed(recipe);
    if let Some(via) = &pool.via {
        via.check(&Sealed { recipe: fresh.clone(), notices: Vec::new() }, &Default::default(), false)?;
        via::send_snapshot(&mut client, &mut fresh)?;
    }
    client.refresh(id, fresh)
}

/// A few of the files that have changed or appeared since the job took them, and that its unfinished tasks use.
pub fn changed_files(job: &Job) -> Result<BTreeSet<PathBuf>> {
    let Some(recipe) = job.connection.ask(|client, job| client.recipe_of(job, 0))? else {
        return Ok(BTreeSet::new());
    };
    let folder = as_path(recipe.folder());
    if let Some(sharing) = recipe.sharing() {
        let read = job.files_read()?.into_iter().map(|file| file.path);
        let is_newer = |path: &PathBuf| {
            let changed = path.metadata().ok().and_then(|now| {
                FileTime::nanoseconds(now.ctime(), now.ctime_nsec()).filter(|_| now.is_file())
            });
            changed.is_some_and(|changed| changed > sharing.taken)
        };
        let paths = read
            .chain(job.connection.ask(|client, job| client.missed(job))?)
            .map(|path| as_path(&path).to_owned());
        return Ok(paths
            .filter(is_newer)
            .map(|path| path.strip_prefix(folder).unwrap_or(&path).into())
            .collect());
    }
    let mut changed = BTreeSet::new();
    let unfinished = job.tasks().filter(|task| {
        !task.as_ref().is_ok_and(|task| !matches!(task.state, State::Failed | State::Cancelled))
    });
    for task in unfinished.take(FAILURES_LOOKED_AT) {
        changed.extend(job.changed_inputs(task?.task)?.iter().map(|path| path.as_path().to_owned()));
    }
    Ok(changed)
}
