//! What is said of a job as a whole.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use bstr::BString;
use potluck_control::Opening;
use potluck_project::Sharing;
use potluck_proto::{GPUS, JobId, JobTerms, Requirement};

use crate::error::{Error, Result};
use crate::node::Node;
use crate::projects::Projects;

const OPEN_JOB_NAME: &str = "tasks";

/// A job's name, folder and terms, and the jobs that it follows.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct JobOptions {
    pub(crate) name: Option<String>,
    folder: Option<PathBuf>,
    pub(crate) terms: JobTerms,
    pub(crate) after: Vec<JobId>,
    pub(crate) after_each: Option<JobId>,
    pub(crate) share: Option<bool>,
    pub(crate) software: Vec<PathBuf>,
    pub(crate) hosts: Option<Vec<String>>,
}

impl JobOptions {
    /// A job in the current folder, each of whose tasks takes one CPU on any node.
    pub fn new() -> Self {
        Self::default()
    }

    /// What `potluck jobs` calls it. A template's job is otherwise named after its command.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Where its inputs are read and its outputs are delivered.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// What each task needs, where it may run, and what the job may cost.
    pub fn terms(self, terms: JobTerms) -> Self {
        Self { terms, ..self }
    }

    /// Holds it until this job has succeeded. It may follow several. A template's tasks then see that
    /// job's outputs as files; a job that grows only waits.
    pub fn after(mut self, job: JobId) -> Self {
        self.after.push(job);
        self
    }

    /// Holds each of a template's tasks until that job's task of the same number has succeeded, and gives it that task's
    /// outputs. The two jobs must have as many tasks.
    pub fn after_each(self, job: JobId) -> Self {
        Self { after_each: Some(job), ..self }
    }

    /// Shares its folder for this job alone, or has it follow the plain rules in a shared project. Without this,
    /// a template's job goes by [`Projects`](crate::Projects). A job that grows always follows the plain rules.
    pub fn share(self, share: bool) -> Self {
        Self { share: Some(share), ..self }
    }

    /// In a shared project, lets hosts also read this environment, installation or folder, for this job alone.
    pub fn software(mut self, folder: impl Into<PathBuf>) -> Self {
        self.software.push(folder.into());
        self
    }

    /// In a shared project, lets only these members host its tasks, beside this node's own site. They are names or ids,
    /// as for [`Node::members`].
    pub fn hosts(self, members: Vec<String>) -> Self {
        Self { hosts: Some(members), ..self }
    }

    /// What it shares, if anything. It then makes `folder` the real one.
    pub(crate) fn sharing(
        &self,
        node: &Node,
        folder: &mut PathBuf,
        notices: &mut Vec<String>,
    ) -> Result<Option<Sharing>> {
        let projects = Projects::of(node.pool.user_home());
        let Some(mut sharing) = projects.for_job(folder, self.share, &self.software, notices)? else {
            return Ok(None);
        };
        if let Some(names) = &self.hosts {
            let (mut hosts, with) = (node.members(names)?, sharing.scope.with.take());
            if hosts.extract_if(.., |host| with.as_ref().is_some_and(|with| !with.contains(host))).count() > 0
            {
                notices.push(
                    "some of the chosen members get no work, as the project is not shared with them".into(),
                );
            }
            sharing.scope.with = Some(hosts);
        }
        Ok(Some(sharing))
    }

    /// What its user should hear of terms that will not do what they seem to.
    pub(crate) fn warning(&self, gpus_option: &str) -> Option<String> {
        let asks = self.terms.require.as_ref().is_some_and(Requirement::asks_for_gpu);
        (asks && self.terms.needs.count(GPUS) == 0).then(|| {
            format!("the requirement only chooses machines that have a GPU; to be given one there, add {gpus_option}")
        })
    }

    pub(crate) fn absolute_folder(&self) -> Result<PathBuf> {
        let folder = self.folder.clone().unwrap_or_else(|| ".".into());
        std::path::absolute(&folder).map_err(|cause| Error::file("find", folder, cause))
    }
}

/// [`JobOptions`], and those that only a job that grows has.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OpenJobOptions {
    job: JobOptions,
    idle_limit: Option<Duration>,
    needs: Vec<String>,
    prefers: Vec<String>,
}

impl From<JobOptions> for OpenJobOptions {
    fn from(job: JobOptions) -> Self {
        Self::new(job)
    }
}

impl OpenJobOptions {
    /// With the node's idle limit, for any host.
    pub fn new(job: JobOptions) -> Self {
        Self { job, ..Self::default() }
    }

    /// How long the job stays open once its [`OpenJob`](crate::OpenJob) is dropped, or its program has died or
    /// stopped. The node then closes it, and it ends as failed. The default is an hour.
    pub fn idle_limit(self, limit: Duration) -> Self {
        Self { idle_limit: Some(limit), ..self }
    }

    /// Its tasks go only to hosts whose release has this feature.
    pub fn needs(mut self, feature: impl Into<String>) -> Self {
        self.needs.push(feature.into());
        self
    }

    /// Its tasks should have a host with this feature, but can run without.
    pub fn prefers(mut self, feature: impl Into<String>) -> Self {
        self.prefers.push(feature.into());
        self
    }

    /// Also returns the job's folder.
    pub(crate) fn into_opening(self) -> Result<(Opening, PathBuf)> {
        if self.job.after_each.is_some() {
            return Err(Error::Refused("only a template's tasks can each follow one of another job".into()));
        }
        let folder = self.job.absolute_folder()?;
        let opening = Opening {
            name: self.job.name.unwrap_or_else(|| OPEN_JOB_NAME.into()),
            folder: bytes(&folder),
            terms: self.job.terms,
            after: self.job.after,
            idle_limit: self.idle_limit,
            needs: self.needs,
            prefers: self.prefers,
            environment: caller_environment(),
        };
        Ok((opening, folder))
    }
}

pub fn bytes(text: impl AsRef<std::ffi::OsStr>) -> BString {
    text.as_ref().as_bytes().into()
}

/// What tasks on the submitting machine get of this process's variables.
pub fn caller_environment() -> Vec<(BString, BString)> {
    let variable = |name: &str| Some((name.into(), bytes(std::env::var_os(name)?)));
    ["PATH", "HOME"].into_iter().filter_map(variable).collect()
}
