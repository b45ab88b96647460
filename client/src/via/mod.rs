//! Jobs that live on another member's node. That node is only one more host, so whatever it says that could write or
//! read here is checked against this home's own record of the job.

mod members;
mod snapshot;
mod supplier;

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use potluck_bag::{Recipe, Sealed, WholeRecipe};
use potluck_control::views::{ProgressView, ResultView};
use potluck_control::{Delivery, Member};
use potluck_proto::{Bag, Fate, JobId, JobTerms, NodeId, OutputFile, TaskNumber, codec, fates};
use serde::{Deserialize, Serialize};

pub use self::snapshot::send_snapshot;
pub use self::supplier::{HandedOver, Supplier, hand_over};
use crate::delivery::{Micros, make_private};
use crate::error::{Error, Result};

const FOLDER: &str = "via";
/// A result does not say which `{%}` its task had.
const SLOTS_TRIED: u32 = 256;
const ADVICE: &str = "or run it on your own node with --via none";

pub struct Via {
    folder: PathBuf,
    /// As the user named it.
    called: String,
    member: Mutex<Member>,
    jobs: Mutex<HashMap<JobId, Arc<Known>>>,
}

/// What this home submitted. It is its own frozen form.
#[derive(Serialize, Deserialize)]
struct Record {
    recipe: WholeRecipe,
    submitted: Micros,
    follows_jobs: bool,
}

pub struct Known {
    pub recipe: Recipe,
    submitted: Micros,
    /// Its recipe lacks the outputs of the jobs that it follows.
    pub is_to_inherit: bool,
}

fn write_whole(folder: &Path, name: &str, content: &[u8]) -> Result<()> {
    let write = || {
        make_private(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(folder.join(name)).map(drop).map_err(io::Error::from)
    };
    write().map_err(|cause| Error::file("write", folder.join(name), cause))
}

impl Via {
    /// By name or id. A name means the node that had it when this home first used it.
    pub fn named(home: &Path, name: &str) -> Result<Self> {
        let folder = home.join(FOLDER);
        let unknown = || Member { name: name.into(), id: name.parse().ok(), addresses: Vec::new() };
        let member = members::called(&folder, name)?.unwrap_or_else(unknown);
        Ok(Self { folder, called: name.into(), member: member.into(), jobs: Mutex::default() })
    }

    /// The one that the job's id names.
    pub fn of_job(home: &Path, job: JobId) -> Result<Self> {
        let id = members::of_job(&home.join(FOLDER), job)?.ok_or_else(|| {
            Error::Refused(format!(
                "job {job} is on a node that this home has not used; name that with --via"
            ))
        })?;
        Self::named(home, &id.to_string())
    }

    pub fn member(&self) -> Member {
        self.member.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn note_found(&self, found: Member) -> Result<()> {
        let mut member = self.member.lock().unwrap_or_else(PoisonError::into_inner);
        if *member != found {
            members::remember(&self.folder, &self.called, &found)?;
            *member = found;
        }
        Ok(())
    }

    /// Call it before anything of the job is sent.
    pub fn check(
        &self,
        Sealed { recipe, notices }: &Sealed,
        terms: &JobTerms,
        follows_jobs: bool,
    ) -> Result<()> {
        let Member { name, id, .. } = self.member();
        let leaves_it_out = |hosts: &[NodeId]| id.is_none_or(|id| !hosts.contains(&id));
        let cause = if terms.local {
            "it is --local; leave that out".into()
        } else if !recipe.home_only().is_empty() {
            let why = notices.iter().find_map(|notice| Some(notice.split_once(" on this node, because ")?.1));
            format!("some of its tasks must stay on this machine: {}", why.unwrap_or("run `potluck share`"))
        } else if recipe.extras().is_gradual() {
            "--cache, --after-each, --stream and --pipe need a node on this machine; leave that out".into()
        } else if recipe.sharing().is_some() && follows_jobs {
            "in a shared project, --after needs a node on this machine; wait for the earlier job".into()
        } else if recipe.hosts().is_some_and(leaves_it_out) {
            format!("the project is not shared with {name}; add it to `potluck share --with`")
        } else {
            return Ok(());
        };
        Err(Error::Refused(format!("the job cannot go through {name}, as {cause}, {ADVICE}")))
    }

    /// `submitted` is nothing for a job that is known already.
    pub fn record(
        &self,
        job: JobId,
        recipe: Recipe,
        submitted: Option<Micros>,
        follows_jobs: bool,
    ) -> Result<()> {
        let is_its_own = self.member().id.is_some_and(|id| job.tag() == Some(id.tag()));
        if !is_its_own {
            return Err(Error::Refused(format!(
                "the node gave the job the id {job}, which is not one of its own"
            )));
        }
        let submitted = submitted.map_or_else(|| self.known(job).map(|known| known.submitted), Ok)?;
        self.jobs().remove(&job);
        let record = Record { recipe: recipe.into(), submitted, follows_jobs };
        write_whole(&self.folder, &job.to_string(), &codec::encode(&record))
    }

    pub fn forget(&self, job: JobId) {
        let _ = fs::remove_file(self.folder.join(job.to_string()));
    }

    fn jobs(&self) -> std::sync::MutexGuard<'_, HashMap<JobId, Arc<Known>>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn known(&self, job: JobId) -> Result<Arc<Known>> {
        if let Some(known) = self.jobs().get(&job) {
            return Ok(known.clone());
        }
        let path = self.folder.join(job.to_string());
        let record = fs::read(&path).and_then(|bytes| codec::decode(&bytes).map_err(io::Error::other));
        let Record { recipe, submitted, follows_jobs } = record.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                Error::Refused(format!("this home has no record of a job {job}; `potluck jobs` lists them"))
            }
            _ => Error::file("read", path, cause),
        })?;
        let known = Arc::new(Known { recipe: recipe.into(), submitted, is_to_inherit: follows_jobs });
        Ok(self.jobs().entry(job).or_insert(known).clone())
    }

    /// Earlier jobs' outputs are whatever hosts made them, so the node's word on those is as good as any.
    pub fn inherit(&self, job: JobId, theirs: Recipe) -> Result<Arc<Known>> {
        let own = self.known(job)?;
        let recipe = own.recipe.clone().with_inputs_of(theirs);
        recipe.validate().map_err(|error| Error::Refused(error.to_string()))?;
        let known = Arc::new(Known { recipe, is_to_inherit: false, ..*own });
        self.jobs().insert(job, known.clone());
        Ok(known)
    }
}

/// The jobs on other members' nodes that share this project, as far as this home has not forgotten them.
pub fn jobs_sharing(home: &Path, project: &Path) -> Vec<JobId> {
    let shares_it = |entry: fs::DirEntry| {
        let job = entry.file_name().to_str()?.parse().ok()?;
        let known = Via::of_job(home, job).ok()?.known(job).ok()?;
        (potluck_proto::place::as_path(&known.recipe.sharing()?.scope.project) == project).then_some(job)
    };
    fs::read_dir(home.join(FOLDER)).into_iter().flatten().flatten().filter_map(shares_it).collect()
}

impl Known {
    pub fn correct_progress(&self, job: JobId, progress: &mut ProgressView) -> Result<()> {
        (progress.job.id, progress.folder) = (job, self.recipe.folder().into());
        progress.links = self.recipe.named_links().cloned().collect();
        progress.job.submitted =
            jiff::Timestamp::from_microsecond(self.submitted).unwrap_or(progress.job.submitted);
        self.correct_results(&mut progress.results)
    }

    /// The node may keep a file back. Any other fate is worked out here.
    pub fn correct_results(&self, results: &mut [ResultView]) -> Result<()> {
        for result in results {
            let task = result.task.task;
            if !self.recipe.tasks().contains(&task) {
                return Err(Error::Refused(format!(
                    "the node sent a result of task {task}, which the job does not have"
                )));
            }
            let mut files = Vec::from_iter(result.files.iter().map(|view| view.file.clone()));
            fates::check_links(&mut files, || self.recipe.task(task, 1).inputs);
            let theirs = Vec::from_iter(result.files.iter().map(|view| view.fate));
            let own = self.fates(task, &files, &theirs);
            for ((view, file), fate) in result.files.iter_mut().zip(files).zip(own) {
                view.file = file;
                view.fate = if view.fate == Fate::Keep { Fate::Keep } else { fate };
                if let Delivery::Appending { .. } = view.delivery {
                    view.delivery = Delivery::Waiting;
                }
            }
        }
        Ok(())
    }

    fn fates(&self, task: TaskNumber, files: &[OutputFile], theirs: &[Fate]) -> Vec<Fate> {
        let paths = Vec::from_iter(files.iter().map(|file| &file.path));
        let in_slot = |slot| fates::allowed(files, self.recipe.fates(task, slot, &paths));
        let agrees = |own: &Vec<Fate>| {
            own.iter().zip(theirs).all(|(own, theirs)| own == theirs || *theirs == Fate::Keep)
        };
        let slots = if self.recipe.uses_slot() { 1..=SLOTS_TRIED } else { 1..=1 };
        slots.map(in_slot).find(agrees).unwrap_or_else(|| in_slot(1))
    }
}
