//! Reads what the engine needs to run a job, or some of its explicit tasks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use potluck_bag::{ExplicitSetup, ExplicitTask, Recipe};
use potluck_cache::ResultCache;
use potluck_engine::barter::{JobPast, Tries};
use potluck_engine::jobs::{FailedTasks, Intake, LoadedTask, NotLoaded, Source, StoredJob, Work};
use potluck_proto::message::trade::User;
use potluck_proto::{
    Attributes, Blob, Fate, Hash, Input, JobId, JobTerms, OutputFile, RelativePath, TaskNumber, codec, limits,
};
use rusqlite::{Connection, OptionalExtension, Row};

use crate::clock::timestamp;
use crate::columns::{Coded, decoded, integer, unsigned};
use crate::database::Store;
use crate::drawing::GradualJob;
use crate::inheritance::Inheritance;
use crate::jobs::{JobTable, keep_blob};
use crate::reuse::{self, Reuse};
use crate::{project_inheritance, projects};

/// Keeps a blob from the cache's trimming until a job names it.
pub type Pin<'a> = &'a mut dyn FnMut(Hash);

pub struct Loader {
    store: Arc<Store>,
    /// Kept between loads, since the followers of one job tend to be released together.
    outputs: Inheritance,
    /// Nothing for a job of explicit tasks.
    gradual: HashMap<JobId, Option<Arc<GradualJob>>>,
    reuse: Reuse,
}

impl Loader {
    pub fn new(store: Arc<Store>, cache: ResultCache) -> Self {
        let reuse = Reuse::new(store.clone(), cache);
        Self { store, outputs: Inheritance::default(), gradual: HashMap::new(), reuse }
    }

    /// Call this when a job has been forgotten, and to free memory.
    pub fn clear(&mut self) {
        self.outputs = Inheritance::default();
        self.gradual.clear();
        self.reuse.clear();
    }

    /// Offers the cache the outcomes that wait for it. Returns the files that their jobs may no longer name.
    pub fn keep_results(&mut self) -> Result<Vec<Hash>> {
        let mut freed = Vec::new();
        while let Some((id, queued)) = reuse::queued(&self.store)? {
            let job = self.gradual(id)?.with_context(|| format!("job {id} has no recipe"))?;
            let (numbers, outcomes): (Vec<_>, Vec<_>) = queued.into_iter().unzip();
            // A task that has run has its part.
            let recipes = job.draw(&self.store, &numbers, &mut |_| ())?.into_iter();
            let tasks =
                numbers.into_iter().zip(recipes.map(|recipe| recipe.unwrap_or_else(|_| job.model.clone())));
            freed.extend(self.reuse.offer(&job, &Vec::from_iter(tasks), &outcomes)?);
        }
        Ok(freed)
    }

    /// Whether a job that it has lately loaded uses the cache.
    pub fn expects_results(&self) -> bool {
        self.gradual.values().flatten().any(|job| job.model.extras().caches)
    }

    /// For each task of a job that has not been submitted, why it would run, if it would.
    pub fn forecast(&self, recipe: Recipe, terms: JobTerms, user: User) -> Result<Vec<Option<String>>> {
        self.reuse.forecast(recipe, terms, user)
    }

    fn gradual(&mut self, id: JobId) -> Result<Option<Arc<GradualJob>>> {
        if !self.gradual.contains_key(&id) {
            let user = JobTable(&self.store)
                .get(id)?
                .with_context(|| format!("job {id} has been forgotten"))?
                .description
                .user;
            let job = self.store.read(|db| template(db, id))?;
            self.gradual.insert(
                id,
                job.map(|(terms, model)| GradualJob { id, user, terms, model: model.into() }.into()),
            );
        }
        Ok(self.gradual[&id].clone())
    }

    /// Every job, oldest first. With `with_work`, those that were running have theirs, unless it cannot
    /// be read: the engine then asks for it, and tells the job's user why it waits.
    pub fn at_start(&mut self, with_work: bool) -> Result<Vec<(StoredJob, Option<Work>)>> {
        let jobs = JobTable(&self.store).all()?.into_iter().map(|job| {
            let was_running =
                with_work && job.progress.end.is_none() && !job.is_held && job.intake != Intake::Turns;
            // The cache is not yet being trimmed.
            let work = was_running.then(|| self.work(job.description.id, &mut |_| ()));
            (job, work.and_then(Result::ok))
        });
        Ok(jobs.collect())
    }

    /// A held job first takes the outputs of the jobs that it follows, and is then held no more.
    pub fn work(&mut self, id: JobId, pin: Pin) -> Result<Work, NotLoaded> {
        self.read_work(id, pin).unwrap_or_else(|fault| Err(NotLoaded::Fault(format!("{fault:#}"))))
    }

    fn read_work(&mut self, id: JobId, pin: Pin) -> Result<Result<Work, NotLoaded>> {
        let job = JobTable(&self.store).get(id)?.with_context(|| format!("job {id} has been forgotten"))?;
        if let Some(lost) = self.store.read(|db| forgotten_earlier_job(db, id))? {
            return Ok(Err(NotLoaded::Impossible(format!(
                "it was to follow job {lost}, which has been forgotten"
            ))));
        }
        let (past, failed) = self.store.read(|db| past(db, &job))?;
        let all = 1..job.progress.total + 1;
        let unfinished =
            past.done.gaps(&all).flatten().take(limits::UNFINISHED_TASKS as usize + limits::TASKS_PER_BATCH);
        let whole =
            Vec::from_iter(job.after.iter().copied().filter(|earlier| Some(*earlier) != job.after_each));
        let (terms, source) = match self.store.read(|db| template(db, id))? {
            Some((terms, mut recipe)) => {
                if job.is_held && recipe.sharing().is_some() {
                    project_inheritance::inherit(&self.store, &mut recipe, &whole, pin)?;
                    self.store.sync_blobs(&Vec::from_iter(recipe.blobs().map(|blob| blob.hash)))?;
                    self.release(id, &recipe, pin)?;
                } else if job.is_held {
                    let outputs = self.outputs.of_jobs(&self.store, &job.description.folder, &whole)?;
                    if let Err(cause) = recipe.inherit_from(&outputs) {
                        return Ok(Err(NotLoaded::Impossible(cause.to_string())));
                    }
                    drop(outputs);
                    self.release(id, &recipe, pin)?;
                }
                self.gradual.remove(&id);
                match recipe.extras().is_gradual() {
                    true => (
                        terms,
                        Source::Gradual { model: Arc::new(recipe), tasks: self.tasks(id, unfinished, pin)? },
                    ),
                    false => (terms, Source::Template(Arc::new(recipe))),
                }
            }
            None => {
                let (terms, setup) = self.store.read(|db| setup(db, id))?;
                if job.is_held {
                    self.store.write(|db| mark_met(db, id))?;
                }
                (terms, Source::Explicit { setup, tasks: self.tasks(id, unfinished, pin)? })
            }
        };
        Ok(Ok(Work { terms, source, past, failed }))
    }

    /// Stores the job with the inputs that it has inherited, all in one commit.
    fn release(&self, id: JobId, recipe: &Recipe, pin: Pin) -> Result<()> {
        let blobs: BTreeSet<Blob> = recipe.blobs().collect();
        let mut written = Vec::new();
        for &blob in &blobs {
            pin(blob.hash);
            written.extend(self.outputs.store_if_inline(&self.store, blob)?.then_some(blob.hash));
        }
        self.store.sync_blobs(&written)?;
        self.store.write(|db| {
            db.prepare_cached("UPDATE recipes SET recipe = ? WHERE job = ?")?
                .execute((Coded(recipe), integer(id.0)))?;
            projects::set_sharing(db, id, recipe.sharing())?;
            blobs.iter().try_for_each(|blob| keep_blob(db, id, blob.hash))?;
            mark_met(db, id)
        })
    }

    /// Reads at least the first of these tasks.
    pub fn tasks(
        &mut self,
        id: JobId,
        numbers: impl IntoIterator<Item = TaskNumber>,
        pin: Pin,
    ) -> Result<Vec<(TaskNumber, LoadedTask)>> {
        let Some(job) = self.gradual(id)? else { return self.explicit_tasks(id, numbers, pin) };
        let (numbers, mut loaded, mut drawn) = (Vec::from_iter(numbers), Vec::new(), Vec::new());
        for (&task, drawing) in numbers.iter().zip(job.draw(&self.store, &numbers, pin)?) {
            match drawing {
                Ok(recipe) => drawn.push((task, recipe)),
                Err(not_ready) => loaded.push((task, not_ready)),
            }
        }
        let is_looked_up = job.model.extras().caches && !drawn.is_empty();
        let mut outcomes =
            if is_looked_up { self.reuse.look_up(&job, &drawn, pin)? } else { Vec::new() }.into_iter();
        loaded.extend(drawn.into_iter().map(|(task, recipe)| match outcomes.next().flatten() {
            Some(outcome) => (task, LoadedTask::Cached(recipe, outcome)),
            None => (task, LoadedTask::Drawn(recipe)),
        }));
        Ok(loaded)
    }

    /// Reads them in turn, until they would fill the memory that is meant for them.
    fn explicit_tasks(
        &self,
        job: JobId,
        numbers: impl IntoIterator<Item = TaskNumber>,
        pin: Pin,
    ) -> Result<Vec<(TaskNumber, LoadedTask)>> {
        let mut earlier =
            EarlierTasks { store: &self.store, job, found: BTreeMap::new(), files: Inheritance::default() };
        let (mut tasks, mut bytes, mut inherited) = (Vec::new(), 0, BTreeSet::new());
        let mut carried = Vec::new();
        for number in numbers {
            let task = JobTable(&self.store).explicit_tasks(job, number..number + 1)?.pop();
            let mut task: ExplicitTask =
                task.with_context(|| format!("task {number} of job {job} is not on disk"))?;
            match earlier.outputs(&task.after)? {
                None => tasks.push((number, LoadedTask::Follows(task.after))),
                Some(outputs) => {
                    task.inherit(outputs);
                    inherited.extend(task.blobs());
                    let inputs = task.inputs_among_outputs();
                    carried
                        .extend((!task.after.is_empty() && !inputs.is_empty()).then_some((number, inputs)));
                    bytes += codec::widest_size(&task);
                    tasks.push((number, LoadedTask::Ready(Arc::new(task))));
                }
            }
            if bytes >= limits::READY_TASK_BYTES {
                break;
            }
        }
        let mut written = Vec::new();
        for blob in inherited {
            pin(blob.hash);
            written.extend(earlier.files.store_if_inline(&self.store, blob)?.then_some(blob.hash));
        }
        // After a crash the tasks are read again, which mends a torn file. Only one that is carried
        // on outlives its task, and must be synced.
        if !carried.is_empty() {
            self.store.sync_blobs(&written)?;
        }
        if !written.is_empty() || !carried.is_empty() {
            self.store.write(|db| {
                let mut carry =
                    db.prepare_cached("UPDATE tasks SET carried = ? WHERE job = ? AND task = ?")?;
                for (task, inputs) in &carried {
                    carry.execute((Coded(inputs), integer(job.0), integer(*task)))?;
                }
                written.iter().try_for_each(|&hash| keep_blob(db, job, hash))
            })?;
        }
        Ok(tasks)
    }
}

/// The tasks that those of one read follow. Each is looked up once, however many follow it.
struct EarlierTasks<'a> {
    store: &'a Store,
    job: JobId,
    /// Its outputs, if it has succeeded.
    found: BTreeMap<TaskNumber, Option<Vec<(Input, Attributes)>>>,
    files: Inheritance,
}

impl EarlierTasks<'_> {
    /// Nothing unless they have all succeeded.
    fn outputs(&mut self, tasks: &[TaskNumber]) -> Result<Option<Vec<(Input, Attributes)>>> {
        let (store, job, mut all) = (self.store, self.job, Vec::new());
        for &task in tasks {
            if !self.found.contains_key(&task) {
                let query = "SELECT 1 FROM results WHERE job = ? AND task = ? AND succeeded";
                let has_succeeded =
                    store.read(|db| db.prepare_cached(query)?.exists([job.0, task].map(integer)))?;
                self.found
                    .insert(task, has_succeeded.then(|| self.files.of_task(store, job, task)).transpose()?);
            }
            let Some(outputs) = &self.found[&task] else { return Ok(None) };
            all.extend(outputs.iter().cloned());
        }
        Ok(Some(all))
    }
}

fn forgotten_earlier_job(db: &Connection, job: JobId) -> rusqlite::Result<Option<u64>> {
    let query =
        "SELECT earlier FROM dependencies WHERE job = ? AND NOT met AND earlier NOT IN (SELECT id FROM jobs)";
    db.prepare_cached(query)?.query_row([integer(job.0)], |row| unsigned(row, 0)).optional()
}

fn mark_met(db: &Connection, job: JobId) -> rusqlite::Result<()> {
    db.prepare_cached("UPDATE dependencies SET met = 1 WHERE job = ?")?.execute([integer(job.0)]).map(drop)
}

pub(crate) fn template(db: &Connection, job: JobId) -> rusqlite::Result<Option<(JobTerms, Recipe)>> {
    let mut query = db.prepare_cached("SELECT terms, recipe FROM recipes WHERE job = ?")?;
    let found = query.query_row([integer(job.0)], |row| Ok((decoded(row, 0)?, decoded::<Recipe>(row, 1)?)));
    let Some((terms, mut recipe)) = found.optional()? else { return Ok(None) };
    projects::sharing(db, job)?.into_iter().for_each(|sharing| recipe.set_sharing(sharing));
    Ok(Some((terms, recipe)))
}

fn setup(db: &Connection, job: JobId) -> rusqlite::Result<(JobTerms, ExplicitSetup)> {
    let mut query = db.prepare_cached("SELECT terms, setup FROM setups WHERE job = ?")?;
    query.query_row([integer(job.0)], |row| Ok((decoded(row, 0)?, decoded(row, 1)?)))
}

fn past(
    db: &Connection,
    StoredJob { description, progress, .. }: &StoredJob,
) -> rusqlite::Result<(JobPast, FailedTasks)> {
    let id = [integer(description.id.0)];
    let age =
        Timestamp::now().duration_since(timestamp(description.submitted.0)).try_into().unwrap_or_default();
    let mut past = JobPast {
        round: progress.round,
        age,
        cost: progress.cost,
        failed: progress.failed,
        checkpoints: crate::attempts::checkpoints(db, description.id, 0..TaskNumber::MAX)?,
        ..JobPast::default()
    };
    let mut failed = FailedTasks::new();
    let mut query =
        db.prepare_cached("SELECT task, succeeded, attempts FROM results WHERE job = ? ORDER BY task")?;
    let mut results = query.query(id)?;
    while let Some(row) = results.next()? {
        let task = unsigned(row, 0)?;
        past.done.insert(task..task + 1);
        if !row.get::<_, bool>(1)? {
            failed.insert(task..task + 1, row.get(2)?);
        }
    }
    let tries = |row: &Row| Ok((unsigned(row, 0)?, Tries { attempts: row.get(1)?, failures: row.get(2)? }));
    let mut query = db.prepare_cached("SELECT task, attempts, failures FROM tries WHERE job = ?")?;
    past.tries = query.query_map(id, tries)?.collect::<Result<_, _>>()?;
    past.tries.retain(|task, _| !past.done.contains(task));
    let mut query = db.prepare_cached("SELECT path FROM files WHERE job = ? AND fate IN (?, ?)")?;
    let paths = query
        .query_map((id[0], Coded(&Fate::Replace), Coded(&Fate::Arrive)), |row| row.get::<_, Vec<u8>>(0))?;
    for path in paths {
        past.claimed.extend(RelativePath::tidy(&path?));
    }
    let mut query =
        db.prepare_cached("SELECT file FROM files JOIN shares USING (job) WHERE job = ? AND fate IN (?, ?)")?;
    for file in query.query_map((id[0], Coded(&Fate::Replace), Coded(&Fate::Arrive)), |row| {
        decoded::<OutputFile>(row, 0)
    })? {
        past.claimed_content.extend(
            Some(file?).filter(OutputFile::is_file).map(|file| (file.path, file.content.identity().hash)),
        );
    }
    Ok((past, failed))
}
