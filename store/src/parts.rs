//! The recipes that make some of a job's tasks each.

use anyhow::Result;
use potluck_bag::Recipe;
use potluck_project::Sharing;
use potluck_proto::{JobId, TaskNumber};
use rusqlite::{Connection, OptionalExtension, Row, Transaction};

use crate::columns::{Coded, decoded, integer, unsigned};
use crate::database::Store;
use crate::jobs::{JobTable, keep_blob};
use crate::passing;

pub struct PartTable<'a>(pub &'a Store);

const OF_TASK: &str =
    "FROM (SELECT * FROM parts WHERE job = ?1 AND last >= ?2 ORDER BY last LIMIT 1) WHERE first <= ?2";

impl PartTable<'_> {
    pub fn part_with(&self, job: JobId, task: TaskNumber) -> Result<Option<Recipe>> {
        self.0.read(|db| {
            let mut query = db.prepare_cached(&format!("SELECT recipe, sharing {OF_TASK}"))?;
            query.query_row([job.0, task].map(integer), part).optional()
        })
    }

    /// Its part, or else the job's own recipe. Nothing for a job of explicit tasks or of calls.
    pub fn recipe_of(&self, job: JobId, task: TaskNumber) -> Result<Option<Recipe>> {
        self.part_with(job, task)?.map_or_else(|| JobTable(self.0).recipe(job), |part| Ok(Some(part)))
    }

    /// The first task of the part that has this one.
    pub fn start_of(&self, job: JobId, task: TaskNumber) -> Result<Option<TaskNumber>> {
        self.0.read(|db| {
            let mut query = db.prepare_cached(&format!("SELECT first {OF_TASK}"))?;
            query.query_row([job.0, task].map(integer), |row| unsigned(row, 0)).optional()
        })
    }

    /// That of the job's last part, or else its own.
    pub fn latest_sharing(&self, job: JobId) -> Result<Option<Sharing>> {
        let latest = |db: &Connection| {
            let query =
                "SELECT sharing FROM parts WHERE job = ? AND sharing IS NOT NULL ORDER BY last DESC LIMIT 1";
            match db.prepare_cached(query)?.query_row([integer(job.0)], |row| decoded(row, 0)).optional()? {
                None => crate::projects::sharing(db, job),
                found => Ok(found),
            }
        };
        self.0.read(latest)
    }
}

fn part(row: &Row) -> rusqlite::Result<Recipe> {
    let mut recipe: Recipe = decoded(row, 0)?;
    if row.get_ref(1)?.as_blob_or_null()?.is_some() {
        recipe.set_sharing(decoded(row, 1)?);
    }
    Ok(recipe)
}

pub(crate) fn insert(db: &Transaction, job: JobId, part: &Recipe) -> rusqlite::Result<()> {
    let tasks = part.tasks();
    let row = (
        integer(job.0),
        integer(tasks.start),
        integer(tasks.end - 1),
        Coded(part),
        part.sharing().map(Coded),
    );
    db.prepare_cached("INSERT INTO parts VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
    part.blobs().try_for_each(|blob| keep_blob(db, job, blob.hash))?;
    tasks.zip(part.stdin_blobs()).try_for_each(|(task, blob)| match part.extras().passes_through {
        true => passing::add_task(db, job, task, blob.hash),
        false => keep_blob(db, job, blob.hash),
    })
}
