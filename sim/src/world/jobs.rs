//! Simulated users' jobs. Their ids are unique in the whole world, so any machine can tell what a task does.

use std::sync::Arc;
use std::time::Duration;

use potluck_proto::checkpoint::Checkpointing;
use potluck_proto::message::trade::User;
use potluck_proto::{
    AttemptId, Bag, Command, Content, Ending, Fate, JobFeatures, JobId, JobTerms, Outcome, RelativePath,
    Task, TaskNumber, TaskSet,
};
use potluck_proto::{Feature, Features, limits};
use rand_chacha::ChaCha8Rng;

use super::files::FileUse;
use super::processes::Course;
use crate::chance::{happens, up_to};

/// How long a task takes on the named machine, and how it ends.
pub type Script = Box<dyn Fn(&str, TaskNumber) -> (Duration, Outcome)>;

#[derive(Clone)]
pub struct Job {
    pub tasks: u64,
    /// How long a task takes on a machine of speed 1.
    pub work: Duration,
    /// The share of that time in which it uses its CPUs.
    pub busy: f64,
    /// The chance that an attempt fails, at any point of its run.
    pub failure_rate: f64,
    pub terms: JobTerms,
}

impl Job {
    pub fn new(tasks: u64, work: Duration) -> Self {
        Self { tasks, work, busy: 1.0, failure_rate: 0.0, terms: JobTerms::default() }
    }

    pub(super) fn bag(&self, id: JobId, features: JobFeatures, files: FileUse) -> Arc<dyn Bag> {
        Arc::new(Tasks { id, count: self.tasks, features, files })
    }
}

/// What few jobs need.
pub struct JobOptions {
    pub user: User,
    /// Earlier jobs of the same node that must succeed first.
    pub after: Vec<JobId>,
    /// With this, the job is open for explicit tasks until it is closed, or has been left alone for so long.
    /// It must have no tasks to begin with.
    pub idle_limit: Option<Duration>,
    /// Takes the place of the job's `work`, `busy` and `failure_rate`.
    pub script: Option<Script>,
    pub features: JobFeatures,
    /// Explicit tasks read nothing, whatever this says.
    pub files: FileUse,
}

impl Default for JobOptions {
    fn default() -> Self {
        Self {
            user: User::Owner,
            after: Vec::new(),
            idle_limit: None,
            script: None,
            features: JobFeatures::default(),
            files: FileUse::None,
        }
    }
}

impl JobOptions {
    /// For a job whose tasks save checkpoints, at the usual period.
    pub fn with_checkpoints() -> Self {
        let required = Features::default().with(Feature::CHECKPOINTS);
        Self { features: JobFeatures { required, ..JobFeatures::default() }, ..Self::default() }
    }
}

struct Tasks {
    id: JobId,
    files: FileUse,
    count: u64,
    features: JobFeatures,
}

impl Bag for Tasks {
    fn task_count(&self) -> u64 {
        self.count
    }

    fn task(&self, _: TaskNumber, _: u32) -> Task {
        let mut task = self.files.equip(self.id, Task::new(Command::Direct(Vec::new())));
        if self.features.required.contains(&Feature::CHECKPOINTS) {
            let terms = |folder| Checkpointing {
                folder,
                grace: limits::GRACE,
                period: limits::CHECKPOINT_PERIOD,
                resume: None,
            };
            task.details.get_or_insert_default().checkpointing = RelativePath::tidy(b"state").ok().map(terms);
        }
        task
    }

    fn uses_slot(&self) -> bool {
        false
    }

    fn home_only(&self) -> TaskSet {
        TaskSet::new()
    }

    fn fates(&self, _: TaskNumber, _: u32, paths: &[&RelativePath]) -> Vec<Fate> {
        vec![Fate::Keep; paths.len()]
    }

    fn features(&self) -> JobFeatures {
        self.features.clone()
    }
}

/// Every job that has been submitted anywhere.
#[derive(Default)]
pub(super) struct Submissions(Vec<(Job, JobOptions)>);

impl Submissions {
    pub fn add(&mut self, job: Job, options: JobOptions) -> JobId {
        self.0.push((job, options));
        JobId(self.0.len() as u64 - 1)
    }

    pub fn job(&self, id: JobId) -> &Job {
        &self.0[id.0 as usize].0
    }

    pub fn options(&self, id: JobId) -> &JobOptions {
        &self.0[id.0 as usize].1
    }

    /// Decides what an attempt will do on the named machine.
    pub fn course(&self, attempt: AttemptId, machine: &str, rng: &mut ChaCha8Rng) -> Course {
        let job = self.job(attempt.job);
        if let Some(script) = &self.options(attempt.job).script {
            let (work, outcome) = script(machine, attempt.task);
            return Course { work, busy: 0.0, ending: outcome.ending.clone(), outcome: Some(outcome.into()) };
        }
        let fails = happens(rng, job.failure_rate);
        let work = if fails { up_to(rng, job.work) } else { job.work };
        let (ending, printed) =
            (Ending::Exited(fails.into()), self.options(attempt.job).files.output(attempt));
        let outcome = printed
            .map(|blob| Outcome { stdout: Content::Stored(blob), ..Outcome::bare(ending.clone()) }.into());
        Course { work, busy: job.busy, ending, outcome }
    }
}
