//! `--after`: a held job is only in the database. The engine gets it once the jobs before it have succeeded.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use potluck_engine::barter;
use potluck_proto::{JobId, State};

use super::Server;
use potluck_store::JobRow;

/// Between two looks at the held jobs, however often results are committed.
const PAUSE: Duration = Duration::from_millis(50);
/// Between two looks when nothing is committed, or the disk fails.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Why a job that follows `id` cannot start, if that is settled.
fn obstacle(id: JobId, earlier: Option<&JobRow>) -> Option<String> {
    match earlier.map(|job| job.end.as_ref().map(|end| end.state)) {
        None => Some(format!("it was to follow job {id}, which has been forgotten")),
        Some(Some(State::Failed)) => Some(format!("it was to follow job {id}, which failed")),
        Some(Some(State::Cancelled)) => Some(format!("it was to follow job {id}, which was cancelled")),
        Some(_) => None,
    }
}

impl Server {
    /// It sleeps while no job is held.
    pub(super) fn attend_held_jobs(&self) {
        let mut last_fault = String::new();
        while !self.driver.is_stopped() {
            let (mut lifecycle, commits) = (self.lifecycle.lock(), self.journal.commits());
            match self.review_held_jobs().map_err(|error| format!("{error:#}")) {
                Ok(0) => {
                    self.job_held.wait(&mut lifecycle);
                    continue;
                }
                Err(fault) if fault != last_fault => {
                    tracing::error!("{fault}; jobs that follow others go on waiting");
                    last_fault = fault;
                }
                _ => {}
            }
            drop(lifecycle);
            std::thread::sleep(PAUSE);
            self.journal.wait_past(commits, Instant::now() + LONGEST_PAUSE);
        }
    }

    /// Starts or ends those whose wait is over, and returns how many were held.
    fn review_held_jobs(&self) -> Result<usize> {
        let held = self.store.held_jobs()?;
        held.iter().filter(|(_, is_settled)| *is_settled).try_for_each(|(job, _)| self.settle(*job))?;
        Ok(held.len())
    }

    fn settle(&self, id: JobId) -> Result<()> {
        let Some(job) = self.store.job(id)? else { return Ok(()) };
        let earlier = self.store.earlier_jobs(id)?;
        if let Some(reason) = earlier.iter().find_map(|(id, job)| obstacle(*id, job.as_ref())) {
            return self.store.end_held_job(id, State::Cancelled, Some(reason));
        }
        let earlier: Vec<JobRow> = earlier.into_iter().filter_map(|(_, job)| job).collect();
        let (mut recipe, outputs) = (self.store.recipe(id)?, self.store.outputs_for(&job, &earlier)?);
        if let Err(cause) = recipe.inherit(&outputs.files) {
            return self.store.end_held_job(id, State::Failed, Some(cause.to_string()));
        }
        // The cache must not take a new file before the job names it.
        let mut pins = self.cache.uploads();
        recipe.blobs().for_each(|blob| pins.pin(blob.hash));
        let job = self.store.release_job(&job, &recipe, outputs)?;
        self.driver.tell(move |driver| driver.handle(barter::Input::Submit(Box::new(job))));
        Ok(())
    }

    /// What a held job waits for, in words.
    pub(super) fn awaited_by(&self, id: JobId) -> Result<Option<String>> {
        let earlier = self.store.earlier_jobs(id)?.into_iter().filter_map(|(_, job)| job);
        let open: Vec<String> =
            earlier.filter(|job| job.end.is_none()).map(|job| job.id.to_string()).collect();
        let noun = if open.len() == 1 { "job" } else { "jobs" };
        Ok((!open.is_empty()).then(|| format!("waiting for {noun} {} to succeed", open.join(", "))))
    }

    /// A held job is retried only once it has a chance.
    pub(super) fn check_earlier_jobs(&self, id: JobId) -> Result<()> {
        match self.store.earlier_jobs(id)?.iter().find_map(|(id, job)| obstacle(*id, job.as_ref())) {
            Some(reason) => {
                bail!("job {id} cannot run, as {reason}; retry that one first, or submit this one anew")
            }
            None => Ok(()),
        }
    }
}
