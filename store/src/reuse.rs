//! Joins jobs with the cache of results: looks their tasks up as they are loaded, and offers it their outcomes.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use potluck_bag::Recipe;
use potluck_cache::{ResultCache, Sitting, Subject, Survey, Verdict};
use potluck_project::Source;
use potluck_proto::message::trade::User;
use potluck_proto::{Hash, JobId, JobTerms, Outcome, TaskNumber, codec, limits};
use rusqlite::{Row, Transaction};

use crate::cache_notes::{self, Note, NoteKind};
use crate::columns::{integer, unsigned};
use crate::database::Store;
use crate::drawing::GradualJob;
use crate::jobs::keep_blob;
use crate::loader::Pin;
use crate::passing;
use crate::projects::ProjectTable;

pub struct Reuse {
    store: Arc<Store>,
    cache: ResultCache,
    /// Each job's latest.
    surveys: HashMap<JobId, Survey>,
}

/// A task with the recipe that makes it.
pub type Drawn = (TaskNumber, Arc<Recipe>);

/// Queues the outcome of a task that has succeeded. Its files stay until it has been offered.
pub(crate) fn queue(
    db: &Transaction,
    job: JobId,
    task: TaskNumber,
    outcome: &Outcome,
) -> rusqlite::Result<()> {
    db.prepare_cached("REPLACE INTO unkept VALUES (?, ?, ?)")?.execute((
        integer(job.0),
        integer(task),
        codec::encode(outcome),
    ))?;
    outcome.blobs().try_for_each(|blob| passing::hold(db, job, blob.hash))
}

/// An outcome that cannot be read is missing.
type Queued = Vec<(TaskNumber, Option<Outcome>)>;

/// Some of the queued outcomes of one job.
pub(crate) fn queued(store: &Store) -> Result<Option<(JobId, Queued)>> {
    let query = "SELECT job, task, outcome FROM unkept WHERE job = (SELECT min(job) FROM unkept) ORDER BY task LIMIT ?";
    let row = |row: &Row| {
        Ok((JobId(unsigned(row, 0)?), (unsigned(row, 1)?, codec::decode(row.get_ref(2)?.as_blob()?).ok())))
    };
    let rows: Vec<_> = store
        .read(|db| db.prepare_cached(query)?.query_map([limits::TASKS_PER_BATCH as i64], row)?.collect())?;
    Ok(rows.first().map(|(job, _)| *job).map(|job| (job, rows.into_iter().map(|(_, task)| task).collect())))
}

impl Reuse {
    pub fn new(store: Arc<Store>, cache: ResultCache) -> Self {
        Self { store, cache, surveys: HashMap::new() }
    }

    pub fn clear(&mut self) {
        self.surveys.clear();
    }

    /// The outcome of each that need not run. A cache that cannot be used has none, and the job says so.
    pub fn look_up(
        &mut self,
        job: &GradualJob,
        tasks: &[Drawn],
        pin: Pin,
    ) -> Result<Vec<Option<Box<Outcome>>>> {
        let verdicts = self.for_each(job, tasks, |sitting, at| sitting.look_up(tasks[at].0, Some(&mut *pin)));
        let verdicts = verdicts
            .unwrap_or_else(|fault| tasks.iter().map(|_| Verdict::Miss(format!("{fault:#}"))).collect());
        let (mut notes, mut outcomes) = (Vec::<Note>::new(), Vec::new());
        for (&(task, _), verdict) in tasks.iter().zip(verdicts) {
            outcomes.push(match verdict {
                Verdict::Hit(outcome, assumed) => {
                    notes.extend(assumed.into_iter().map(|text| (NoteKind::Assumed, task, text.into())));
                    Some(outcome)
                }
                Verdict::Miss(reason) => {
                    notes.push((NoteKind::Ran, task, reason));
                    None
                }
            });
        }
        // The pins end with this load, and the results are written later.
        let is_passing = job.model.extras().passes_through;
        self.store.write(|db| {
            cache_notes::add(db, job.id, &notes)?;
            outcomes.iter().flatten().flat_map(|outcome| outcome.blobs()).try_for_each(
                |blob| match is_passing {
                    true => passing::reserve(db, job.id, blob.hash),
                    false => keep_blob(db, job.id, blob.hash),
                },
            )
        })?;
        Ok(outcomes)
    }

    /// For each task of a job that has not been submitted, why it would run, if it would.
    pub fn forecast(&self, recipe: Recipe, terms: JobTerms, user: User) -> Result<Vec<Option<String>>> {
        let (source, recipe) = (source_of(&self.store, &recipe)?, Arc::new(recipe));
        let survey = Survey::new(recipe.clone(), terms, user);
        self.cache.round(self.store.blobs(), |round| {
            let sitting = round.on(Subject { survey: &survey, recipe: &recipe, source: source.as_ref() });
            let reason = |verdict| if let Verdict::Miss(reason) = verdict { Some(reason) } else { None };
            recipe.tasks().map(|task| sitting.look_up(task, None).map(reason)).collect()
        })
    }

    /// Takes these off the queue. Returns the files that the job may no longer name.
    pub fn offer(
        &mut self,
        job: &GradualJob,
        tasks: &[Drawn],
        outcomes: &[Option<Outcome>],
    ) -> Result<Vec<Hash>> {
        let causes = self.for_each(job, tasks, |sitting, at| match &outcomes[at] {
            Some(outcome) => sitting.keep(tasks[at].0, outcome),
            None => Ok(None),
        });
        let causes =
            causes.unwrap_or_else(|fault| vec![Some(format!("met a fault: {fault:#}")); tasks.len()]);
        let notes = tasks
            .iter()
            .zip(causes)
            .filter_map(|((task, _), cause)| Some((NoteKind::NotKept, *task, cause?)));
        let held = Vec::from_iter(outcomes.iter().flatten().flat_map(Outcome::blobs).map(|blob| blob.hash));
        self.store.write(|db| {
            cache_notes::add(db, job.id, &Vec::from_iter(notes))?;
            for (task, _) in tasks {
                db.prepare_cached("DELETE FROM unkept WHERE job = ? AND task = ?")?
                    .execute([job.id.0, *task].map(integer))?;
            }
            held.iter().try_for_each(|hash| passing::let_go(db, job.id, *hash))
        })?;
        Ok(held)
    }

    /// `act` gets each task's place among `tasks`.
    fn for_each<T>(
        &mut self,
        job: &GradualJob,
        tasks: &[Drawn],
        mut act: impl FnMut(&Sitting, usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        let Self { store, cache, surveys } = self;
        cache.round(store.blobs(), |round| {
            let mut answers = Vec::new();
            for of_recipe in tasks.chunk_by(|a, b| Arc::ptr_eq(&a.1, &b.1)) {
                let (first, recipe) = &of_recipe[0];
                if surveys.get(&job.id).is_none_or(|survey| !survey.covers(*first)) {
                    let whole = if job.model.extras().grows { recipe } else { &job.model };
                    surveys.insert(job.id, Survey::new(whole.clone(), job.terms.clone(), job.user));
                }
                let source = source_of(store, recipe)?;
                let sitting =
                    round.on(Subject { survey: &surveys[&job.id], recipe, source: source.as_ref() });
                for _ in of_recipe {
                    answers.push(act(&sitting, answers.len())?);
                }
            }
            Ok(answers)
        })
    }
}

fn source_of(store: &Store, recipe: &Recipe) -> Result<Option<Source>> {
    let Some(sharing) = recipe.sharing() else { return Ok(None) };
    let mut snapshot = ProjectTable(store).snapshot(sharing).context("cannot compare the project")?;
    recipe.apply_inherited(&mut snapshot);
    // No host sees these versions, so they need no secret, and are the same for every node.
    Ok(Some(Source::new(sharing.clone(), snapshot.into(), store.blobs().folder().into(), [0; 32])))
}
