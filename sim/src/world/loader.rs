//! Reads jobs from a disk for the engine's jobs layer, as the daemon's store does.

use potluck_bag::ExplicitSetup;
use potluck_engine::jobs::{
    Date, Description, End, Intake, Jobs, Load, LoadedTask, NotLoaded, Progress, Source, StoredJob, Work,
};
use potluck_proto::{JobId, TaskNumber};

use super::disk::{Disk, Write};
use super::jobs::Submissions;

const READ_FAULT: &str = "the simulated disk failed a read";

/// What a driver tells the jobs layer, and needs no answer to.
pub(super) enum ForJobs {
    TakeUp(Box<StoredJob>, Option<Work>),
    Loaded { job: JobId, round: u32, work: Result<Work, NotLoaded> },
    TasksLoaded { job: JobId, round: u32, tasks: Result<Vec<(TaskNumber, LoadedTask)>, String> },
    Cancel(JobId),
}

impl ForJobs {
    pub fn tell(self, jobs: &mut Jobs) {
        match self {
            Self::TakeUp(job, work) => jobs.take_up(*job, work),
            Self::Loaded { job, round, work } => jobs.loaded(job, round, work),
            Self::TasksLoaded { job, round, tasks } => jobs.tasks_loaded(job, round, tasks),
            Self::Cancel(job) => jobs.cancel(job),
        }
    }
}

pub(super) struct Loader<'a> {
    pub disk: &'a mut Disk,
    /// Stands in for the parts of a stored job that never change.
    pub submissions: &'a Submissions,
}

impl Loader<'_> {
    /// A job that may run comes with its work, so that its attempts from before a restart are recognised.
    pub fn take_up(&self, id: JobId) -> ForJobs {
        let (stored, details) = (&self.disk.jobs[&id], &self.disk.details[&id]);
        let (past, options) = (&stored.past, self.submissions.options(id));
        let done: u64 = past.done.iter().map(|tasks| tasks.end - tasks.start).sum();
        let progress = Progress {
            total: self.submissions.job(id).tasks + details.tasks.len() as u64,
            succeeded: done.saturating_sub(past.failed),
            failed: past.failed,
            cost: past.cost,
            round: past.round,
            end: stored.end.map(|state| End { at: Date::default(), state, reason: None }),
        };
        let intake = match options.idle_limit {
            Some(_) if details.is_abandoned => Intake::Abandoned,
            Some(idle_limit) if !details.is_closed => Intake::Open { idle_limit },
            _ => Intake::Closed,
        };
        let (name, folder, links, submitted) = Default::default();
        let description = Description { id, user: options.user, name, folder, links, submitted };
        let is_held = !options.after.is_empty() && !details.is_released;
        let work = (!is_held && stored.end.is_none()).then(|| self.work(id).ok()).flatten();
        ForJobs::TakeUp(
            StoredJob {
                description,
                progress,
                intake,
                after: options.after.clone(),
                is_held,
                after_each: None,
            }
            .into(),
            work,
        )
    }

    pub fn answer(&mut self, load: Load, fails: bool) -> ForJobs {
        match load {
            Load::Tasks { job, round, tasks } => {
                let tasks = if fails { Err(READ_FAULT.into()) } else { self.disk.read_tasks(job, tasks) };
                ForJobs::TasksLoaded { job, round, tasks }
            }
            Load::Job { job, round } if fails => {
                ForJobs::Loaded { job, round, work: Err(NotLoaded::Fault(READ_FAULT.into())) }
            }
            Load::Job { job, round } => {
                self.disk.apply(&Write::Released(job));
                ForJobs::Loaded { job, round, work: self.work(job).map_err(NotLoaded::Fault) }
            }
        }
    }

    fn work(&self, id: JobId) -> Result<Work, String> {
        let (job, past, details) =
            (self.submissions.job(id), &self.disk.jobs[&id].past, &self.disk.details[&id]);
        let features = self.submissions.options(id).features.clone();
        let source = match self.submissions.options(id).idle_limit {
            None => Source::Template(job.bag(id, features, self.submissions.options(id).files)),
            Some(idle_limit) => {
                let all = 1..details.tasks.len() as u64 + 1;
                let tasks = self.disk.read_tasks(id, past.done.gaps(&all).flatten())?;
                Source::Explicit {
                    setup: ExplicitSetup { idle_limit, features, ..ExplicitSetup::default() },
                    tasks,
                }
            }
        };
        Ok(Work { terms: job.terms.clone(), source, past: past.clone(), failed: details.failed.clone() })
    }
}
