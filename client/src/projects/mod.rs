//! The folders that a user shares. Each has a record in the user's own home, and nothing is written in the folder.

mod description;
mod project;
mod software;

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use potluck_project::Sharing;
use potluck_proto::codec;
use potluck_proto::place::as_bytes;
use rustix::process::geteuid;

pub use self::project::Project;
pub(crate) use self::project::short;
use crate::delivery::make_private;
use crate::error::{Error, Result};
use crate::node::default_home;

const FOLDER: &str = "shared";
/// A new layout of the record needs a new one.
const ENDING: &str = "project-1";

/// The shared projects of one user. No node need be running.
///
/// ```no_run
/// # use potluck_client::Projects;
/// let projects = Projects::of(potluck_client::default_home().unwrap());
/// let mut project = projects.open(".")?;
/// project.add("../refs")?;
/// projects.save(&mut project)?;
/// println!("{}", project.describe()?);
/// # Ok::<(), potluck_client::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Projects {
    home: PathBuf,
    records: PathBuf,
}

impl Projects {
    /// Those of the user's jobs on the node of this home.
    pub fn of(home: impl Into<PathBuf>) -> Self {
        let home = home.into();
        let is_anothers = home.metadata().is_ok_and(|found| found.uid() != geteuid().as_raw());
        let own = if is_anothers { default_home().unwrap_or_else(|| home.clone()) } else { home.clone() };
        Self { home, records: own.join(FOLDER) }
    }

    /// In the order of their folders.
    pub fn list(&self) -> Result<Vec<Project>> {
        let entries = match fs::read_dir(&self.records) {
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
                ) =>
            {
                return Ok(Vec::new());
            }
            entries => entries.map_err(|cause| Error::file("read", &self.records, cause))?,
        };
        let read = |record: PathBuf| {
            let decoded =
                fs::read(&record).and_then(|bytes| codec::decode(&bytes).map_err(std::io::Error::other));
            let (scope, members) = decoded.map_err(|cause| Error::file("read", &record, cause))?;
            Ok(Project { scope, members, record: Some(record) })
        };
        let records = entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|it| it == ENDING));
        let mut projects = records.map(read).collect::<Result<Vec<_>>>()?;
        projects.sort_by(|a, b| a.folder().cmp(b.folder()));
        Ok(projects)
    }

    /// The innermost that holds `folder`.
    pub fn around(&self, folder: impl AsRef<Path>) -> Result<Option<Project>> {
        let projects = self.list()?;
        let real = (!projects.is_empty())
            .then(|| folder.as_ref().canonicalize().unwrap_or_else(|_| folder.as_ref().into()));
        Ok(projects
            .into_iter()
            .rfind(|project| real.as_ref().is_some_and(|real| real.starts_with(project.folder()))))
    }

    /// The project of this very folder, or a new one, with the software that this process's variables and the
    /// folder now point to. Nothing is shared until it is saved.
    pub fn open(&self, folder: impl AsRef<Path>) -> Result<Project> {
        let real = project::real(folder.as_ref())?;
        let known = self.list()?.into_iter().find(|project| project.folder() == real);
        let mut project = known.map_or_else(|| Project::new(&real), Ok)?;
        project.refresh(&self.home)?;
        project.add_software();
        Ok(project)
    }

    /// Later jobs in its folder follow it.
    pub fn save(&self, project: &mut Project) -> Result<()> {
        project.scope.check()?;
        make_private(&self.records).map_err(|cause| Error::file("make", &self.records, cause))?;
        // A job goes on only while its record is there, so one that has been removed must never come back.
        let unique = || codec::digest(&(&project.scope.project, std::time::SystemTime::now()));
        let record = project
            .record
            .clone()
            .unwrap_or_else(|| self.records.join(format!("{:016x}.{ENDING}", unique())));
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.records)?;
            file.write_all(&codec::encode(&(&project.scope, &project.members)))?;
            file.as_file().sync_data()?;
            Ok(file.persist(&record).map(drop)?)
        };
        write().map_err(|cause| Error::file("write", &record, cause))?;
        project.record = Some(record);
        Ok(())
    }

    /// Hosts can read no more of it. [`Node::cancel_jobs_in`](crate::Node::cancel_jobs_in) stops what still runs.
    pub fn remove(&self, project: &Project) -> Result<()> {
        let Some(record) = &project.record else { return Ok(()) };
        let removed = fs::remove_file(record).and_then(|()| fs::File::open(&self.records)?.sync_all());
        removed.map_err(|cause| Error::file("remove", record, cause))
    }

    /// What a job in `folder` shares, if anything. It then makes `folder` the real one.
    pub(crate) fn for_job(
        &self,
        folder: &mut PathBuf,
        share: Option<bool>,
        software: &[PathBuf],
        notices: &mut Vec<String>,
    ) -> Result<Option<Sharing>> {
        let recorded = if share == Some(false) { None } else { self.around(&folder)? };
        let mut project = match recorded {
            Some(project) => project,
            None if share == Some(true) => Project::new(&project::real(folder)?)?,
            None => return Ok(None),
        };
        *folder = project::real(folder)?;
        project.refresh(&self.home)?;
        notices.extend(project.leave_out_missing());
        let added = project.add_installations(software);
        if share == Some(true) {
            project.add_software();
            notices.push(format!("for this job, {}", project.describe()?));
        } else {
            notices.extend(added);
        }
        Ok(Some(Sharing::of(project.scope, project.record.map(|record| as_bytes(&record).into()))))
    }
}
