//! Takes new jobs, and new tasks for open ones. Nothing is acknowledged before it is on disk.

use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use potluck_bag::{ExplicitSetup, ExplicitTask, Extras, Recipe};
use potluck_control::{Opening, Submission};
use potluck_engine::jobs::{Added, Refusal};
use potluck_project::{Reader, Sharing};
use potluck_proto::message::trade::User;
use potluck_proto::place::is_within;
use potluck_proto::{Bag, Feature, Features, JobFeatures, JobId, JobTerms, STRANDED, TaskNumber, limits};
use potluck_store::{JobTable, Journal, ProjectTable, Proposal, ProposedTasks, Store};

use crate::cache::Uploads;
use crate::driver::{DriverHandle, JobsHandle};
use crate::projects::Projects;

/// How long a batch waits for room in its job before the client is told to send it again.
const ROOM_PATIENCE: Duration = Duration::from_millis(200);

pub struct Submissions {
    store: Arc<Store>,
    journal: Journal,
    driver: DriverHandle,
    engine: JobsHandle,
    projects: Arc<Projects>,
    /// The id that the next job must have, if any.
    next_id: Mutex<Option<JobId>>,
}

impl Submissions {
    pub fn new(
        store: Arc<Store>,
        journal: Journal,
        driver: DriverHandle,
        projects: Arc<Projects>,
        first_id: Option<JobId>,
    ) -> Self {
        Self { store, journal, engine: driver.jobs(), driver, projects, next_id: Mutex::new(first_id) }
    }

    pub fn submit(&self, user: User, uploads: &Uploads, submission: Submission) -> Result<JobId> {
        let Submission { name, folder, terms, recipe, mut after } = submission;
        self.check_role()?;
        recipe.validate()?;
        check_terms(&terms, !recipe.home_only().is_empty())?;
        let Extras { grows, after_each, .. } = *recipe.extras();
        check_extras(&recipe, &terms, &after)?;
        if user.is_client() {
            check_for_client(&recipe, &terms, &after)?;
        }
        if let Some(earlier) = after_each {
            after.extend(self.engine.check_can_follow_each(user, earlier, recipe.task_count())?);
            after.sort_unstable();
            after.dedup();
        }
        if recipe.task_count() > 0 || grows {
            self.check_room_at_home(&terms, !recipe.home_only().is_empty())?;
        }
        let (tasks, most) = (recipe.task_count(), limits::TASKS_PER_JOB);
        ensure!(
            terms.ranks.is_none_or(|count| u64::from(count) == tasks),
            "a job with --ranks runs whole, and cannot be resumed"
        );
        ensure!(tasks <= most, "the job has {tasks} tasks, over the limit of {most}");
        ensure!(recipe.blobs().all(|blob| uploads.contains(blob.hash)), "an input was not uploaded");
        for &earlier in
            after.iter().take(limits::EARLIER_JOBS).chain(&after_each).filter(|_| recipe.sharing().is_none())
        {
            ensure!(
                self.engine.check_owner(user, earlier).is_err()
                    || ProjectTable(&self.store).sharing(earlier)?.is_none(),
                "--after: job {earlier} is in a shared project, and only a job in one can see what it did; add --share"
            );
        }
        self.accept(Proposal {
            user,
            name,
            folder,
            terms,
            after,
            tasks: ProposedTasks::Template(Box::new(recipe)),
        })
    }

    /// Also returns why this machine can have no view, if so.
    pub fn submit_shared(
        &self,
        user: User,
        uploads: &mut Uploads,
        mut submission: Submission,
        asked: Sharing,
    ) -> Result<(JobId, Option<String>)> {
        ensure!(submission.folder == submission.recipe.folder(), "the job's folder is not its recipe's");
        let lack = self.give_snapshot(user, uploads, &mut submission.recipe, asked)?;
        let job = self.submit(user, uploads, submission)?;
        if user.is_client() {
            self.projects.supplies.wanted(job, false);
        }
        Ok((job, lack))
    }

    /// A client has taken its own. Its paths are those of another machine, and mean nothing here.
    fn give_snapshot(
        &self,
        user: User,
        uploads: &mut Uploads,
        recipe: &mut Recipe,
        asked: Sharing,
    ) -> Result<Option<String>> {
        if user.is_client() {
            ensure!(
                asked.blobs.iter().all(|blob| uploads.contains(blob.hash)),
                "the snapshot was not uploaded"
            );
            ensure!(
                ProjectTable(&self.store).snapshot(&asked)?.packs == asked.blobs[1..],
                "the snapshot is damaged"
            );
            recipe.set_sharing(Sharing {
                reader: Reader::Everyone,
                record: None,
                has_no_view_here: false,
                ..asked
            });
            return Ok(None);
        }
        let (mut sharing, lack) = self.check_sharing(user, asked, recipe.folder())?;
        self.projects.take_snapshot(&mut sharing, uploads)?;
        recipe.set_sharing(sharing);
        Ok(lack)
    }

    /// Checks that `fresh` can take the place of the job's recipe, and completes it.
    pub fn prepare_refresh(
        &self,
        user: User,
        uploads: &mut Uploads,
        job: JobId,
        mut fresh: Recipe,
    ) -> Result<Recipe> {
        ensure!(
            self.engine.describe(user, job)?.view.state.has_ended(),
            "job {job} is still running, on the files that it has; wait for it or cancel it first"
        );
        let (old, terms) = (JobTable(&self.store).recipe(job)?, JobTable(&self.store).terms(job)?);
        let (old, terms) = old.zip(terms).context("its tasks were not made from a command line")?;
        fresh.validate()?;
        let shape = |recipe: &Recipe| {
            (
                recipe.task_count(),
                recipe.folder().to_vec(),
                recipe.extras().clone(),
                recipe.sharing().is_some(),
            )
        };
        ensure!(shape(&old) == shape(&fresh), "that is not the recipe of job {job}");
        if let Some(asked) = fresh.sharing().cloned() {
            self.give_snapshot(user, uploads, &mut fresh, asked)?;
        }
        if user.is_client() {
            check_for_client(&fresh, &terms, &[])?;
            self.projects.supplies.wanted(job, false);
        }
        check_terms(&terms, !fresh.home_only().is_empty())?;
        ensure!(fresh.blobs().all(|blob| uploads.contains(blob.hash)), "an input was not uploaded");
        Ok(fresh)
    }

    /// Fills in all but the snapshot. Also returns why this machine can have no view, if so.
    pub fn check_sharing(
        &self,
        user: User,
        asked: Sharing,
        folder: &[u8],
    ) -> Result<(Sharing, Option<String>)> {
        self.check_role()?;
        asked.scope.check()?;
        ensure!(is_within(folder, &asked.scope.project), "the job's folder is not in its project");
        let lack = self.driver.lack_of_views()?.filter(|_| user == User::Owner);
        Ok((
            Sharing { reader: reader(user)?, has_no_view_here: lack.is_some(), blobs: Vec::new(), ..asked },
            lack,
        ))
    }

    /// For a job that has no tasks yet.
    pub fn check_growing(&self, terms: &JobTerms) -> Result<()> {
        self.check_role()?;
        check_terms(terms, false)?;
        self.check_room_at_home(terms, false)
    }

    pub fn open(&self, user: User, opening: Opening) -> Result<JobId> {
        let Opening { name, folder, terms, after, idle_limit, needs, prefers, environment } = opening;
        self.check_growing(&terms)?;
        ensure!(terms.ranks.is_none(), "a job with ranks runs whole, so tasks cannot be added to it");
        ensure!(terms.halt.is_none(), "a job that grows cannot halt by itself; follow it, and cancel it");
        let idle_limit = idle_limit.unwrap_or(limits::OPEN_JOB_IDLE);
        ensure!(!idle_limit.is_zero(), "an open job's idle limit must be above zero");
        let optional = Features::from_names(prefers)?.with(Feature::FILE_DETAILS);
        let features = JobFeatures { required: Features::from_names(needs)?, optional };
        let tasks = ProposedTasks::Explicit(ExplicitSetup { environment, features, idle_limit });
        self.accept(Proposal { user, name, folder, terms, after, tasks })
    }

    /// Returns how many tasks the job has, which leaves out a batch for which there was no room.
    pub fn add(
        &self,
        user: User,
        uploads: &Uploads,
        job: JobId,
        first: TaskNumber,
        tasks: Vec<ExplicitTask>,
    ) -> Result<u64> {
        self.engine.check_owner(user, job)?;
        if !self.has_inputs(uploads, job, &tasks)? {
            // A batch that is sent again may still be on its way to the disk, with its inputs.
            self.journal.flush()?;
            ensure!(self.has_inputs(uploads, job, &tasks)?, "an input was not uploaded");
        }
        ensure!(
            tasks.is_empty()
                || JobTable(&self.store).recipe(job)?.is_none_or(|recipe| !recipe.extras().grows),
            "job {job} makes its tasks from a template"
        );
        match self.await_room(|| self.engine.add(job, first, tasks.clone()))? {
            None => return Ok(first - 1),
            Some(Added::Before) => {
                let stored = JobTable(&self.store)
                    .explicit_tasks(job, first..first.saturating_add(tasks.len() as u64))?;
                ensure!(stored == tasks, "job {job} has other tasks from number {first} on");
            }
            Some(_) => {}
        }
        Ok(self.engine.describe(user, job)?.view.tasks.total)
    }

    /// Tries for a moment to add to a job. Unless it has stayed full, the tasks are then on disk.
    pub fn await_room(&self, add: impl Fn() -> Result<Added>) -> Result<Option<Added>> {
        let deadline = Instant::now() + ROOM_PATIENCE;
        loop {
            let commits = self.journal.commits();
            match add()? {
                Added::NoRoom if self.journal.wait_past(commits, deadline) && Instant::now() < deadline => {}
                Added::NoRoom => return Ok(None),
                added => return self.journal.flush().map(|()| Some(added)),
            }
        }
    }

    pub fn close(&self, user: User, job: JobId) -> Result<()> {
        self.engine.check_owner(user, job)?;
        self.engine.close(job)?;
        self.journal.flush()
    }

    fn check_role(&self) -> Result<()> {
        let role = self.driver.role()?;
        ensure!(
            !matches!(role, "contact" | "worker"),
            "this node is a {role} and takes no jobs; submit on a peer"
        );
        Ok(())
    }

    /// No node that joins later could run such tasks, so they would wait for ever.
    fn check_room_at_home(&self, terms: &JobTerms, has_home_tasks: bool) -> Result<()> {
        // Rank 0 takes no slot.
        if !terms.local && !has_home_tasks || terms.ranks == Some(1) {
            return Ok(());
        }
        let Some(room) = self.engine.room_at_home()? else { return Ok(()) };
        let Some((has, needs)) = room.shortfalls(&terms.needs).next() else { return Ok(()) };
        let elsewhere = match terms.local {
            true => "leave out --local",
            false => "say with --require or --probe which other nodes have what they name",
        };
        bail!(
            "the job is refused, as {STRANDED}: it has {has}, and a task needs {needs}; give it more in [resources], ask for less, or {elsewhere}"
        )
    }

    pub fn accept(&self, mut proposal: Proposal) -> Result<JobId> {
        proposal.name.truncate(proposal.name.floor_char_boundary(limits::JOB_NAME_BYTES));
        ensure!(
            proposal.after.len() <= limits::EARLIER_JOBS,
            "--after names over {} jobs",
            limits::EARLIER_JOBS
        );
        if !proposal.after.is_empty() {
            match self.engine.check_can_follow(proposal.user, proposal.after.clone())? {
                unknown @ Err(Refusal::NoSuchJob(_)) => unknown.context("--after")?,
                verdict => verdict?,
            }
        }
        // Held until the engine has the job, so that it gets jobs in the order of their ids.
        let mut next_id = self.next_id.lock();
        if proposal.user.is_client() {
            *next_id = Some(JobId::of_client(self.driver.status()?.id, JobTable(&self.store).next_number()?));
        }
        let (job, work) = JobTable(&self.store).add(next_id.take(), proposal)?;
        let id = job.description.id;
        tracing::info!(job = %id, tasks = job.progress.total, "accepted a job");
        self.engine.take_up(job, work);
        Ok(id)
    }

    fn has_inputs(&self, uploads: &Uploads, job: JobId, tasks: &[ExplicitTask]) -> Result<bool> {
        for blob in tasks.iter().flat_map(ExplicitTask::blobs) {
            if !uploads.contains(blob.hash) && !JobTable(&self.store).keeps(Some(job), blob.hash)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The node opens a project's files, and must do so with its user's rights alone.
fn reader(user: User) -> Result<Reader> {
    let User::Other(id) = user else { return Ok(Reader::Owner) };
    let account =
        nix::unistd::User::from_uid(id.into())?.with_context(|| format!("user {id} has no account here"))?;
    let groups = nix::unistd::getgrouplist(&CString::new(account.name)?, account.gid)?;
    Ok(Reader::User { id, groups: groups.into_iter().map(u32::from).collect() })
}

/// Each of these would have this node look at its own files, or run tasks as if they were at home.
fn check_for_client(recipe: &Recipe, terms: &JobTerms, after: &[JobId]) -> Result<()> {
    ensure!(
        !terms.local && recipe.home_only().is_empty(),
        "tasks that must stay on their own machine cannot go through another node"
    );
    ensure!(
        !recipe.extras().is_gradual(),
        "--cache, --after-each and streams cannot go through another node"
    );
    ensure!(
        recipe.sharing().is_none() || after.is_empty(),
        "in a shared project, --after cannot go through another node"
    );
    Ok(())
}

fn check_extras(recipe: &Recipe, terms: &JobTerms, after: &[JobId]) -> Result<()> {
    let extras = recipe.extras();
    ensure!(
        extras.tasks_before == 0 && extras.inherited.is_empty() && (extras.stdin.is_none() || extras.grows),
        "a job cannot begin as a part of another"
    );
    ensure!(
        terms.ranks.is_none() || !extras.is_gradual() && extras.delay.is_none(),
        "a job with --ranks runs whole"
    );
    ensure!(
        extras.checkpoints.is_none() || terms.ranks.is_none() && terms.replicas == 1 && !extras.caches,
        "--checkpoint goes with none of --ranks, --replicas and --cache"
    );
    ensure!(
        !extras.grows || recipe.task_count() == 0 && after.is_empty() && extras.after_each.is_none(),
        "a job whose tasks come as a stream begins with none, and follows no other"
    );
    ensure!(
        extras.after_each.is_none_or(|earlier| !after.contains(&earlier)),
        "--after and --after-each name the same job; leave one of them out"
    );
    Ok(())
}

fn check_terms(terms: &JobTerms, has_home_tasks: bool) -> Result<()> {
    let (cpus, ranks, replicas) = (limits::CPUS_PER_MACHINE, limits::RANKS, limits::REPLICAS);
    ensure!((1..=cpus).contains(&terms.needs.cpus), "--cpus must be from 1 to {cpus}");
    ensure!(terms.needs.counted.len() <= limits::LABELS_PER_NODE, "there are too many --uses");
    ensure!(terms.at_once != Some(0), "-j must be at least 1");
    ensure!(
        terms.ranks.is_none_or(|count| (1..=ranks).contains(&count)),
        "--ranks must be from 1 to {ranks}"
    );
    ensure!((1..=replicas).contains(&terms.replicas), "--replicas must be from 1 to {replicas}");
    ensure!(
        terms.replicas == 1 || !terms.local && !has_home_tasks,
        "--replicas needs other nodes, but tasks of this job must stay on this one"
    );
    Ok(())
}
