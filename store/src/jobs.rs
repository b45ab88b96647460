//! Jobs on disk: adding them, listing them, taking them up again, and forgetting them.

use std::sync::Arc;

use anyhow::Result;
use bstr::BString;
use jiff::Timestamp;
use potluck_bag::Recipe;
use potluck_engine::barter::{JobPast, NewJob, Tries};
use potluck_proto::message::trade::User;
use potluck_proto::{Bag, Fate, Favours, Hash, JobId, RelativePath, State};
use rusqlite::{Connection, OptionalExtension, Row, Transaction};

use super::columns::{Coded, decoded, integer, unsigned};
use super::{Store, dependencies};
use crate::clock::timestamp;
use potluck_control::Submission;

#[derive(Clone, Debug)]
pub struct JobRow {
    pub id: JobId,
    pub user: User,
    pub name: String,
    pub folder: BString,
    pub links: Vec<RelativePath>,
    pub total: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cost: Favours,
    pub round: u32,
    pub submitted: Timestamp,
    pub end: Option<JobEnd>,
    /// It follows other jobs, and has not been given to the engine.
    pub is_held: bool,
}

#[derive(Clone, Debug)]
pub struct JobEnd {
    pub at: Timestamp,
    pub state: State,
    pub reason: Option<String>,
}

const SELECT_JOBS: &str = "SELECT id, user, name, folder, total, succeeded, failed, cost, round, submitted, \
                           ended, state, reason, links, \
                           EXISTS (SELECT 1 FROM dependencies WHERE job = id AND NOT met) AS is_held FROM jobs";

fn job_row(row: &Row) -> rusqlite::Result<JobRow> {
    let end = |at| {
        rusqlite::Result::<_>::Ok(JobEnd {
            at: timestamp(at),
            state: decoded(row, 11)?,
            reason: row.get(12)?,
        })
    };
    Ok(JobRow {
        id: JobId(unsigned(row, 0)?),
        user: row.get::<_, Option<u32>>(1)?.map_or(User::Owner, User::Other),
        name: row.get(2)?,
        folder: row.get::<_, Vec<u8>>(3)?.into(),
        links: decoded(row, 13)?,
        total: unsigned(row, 4)?,
        succeeded: unsigned(row, 5)?,
        failed: unsigned(row, 6)?,
        cost: Favours(unsigned(row, 7)?),
        round: row.get(8)?,
        submitted: timestamp(row.get(9)?),
        end: row.get::<_, Option<i64>>(10)?.map(end).transpose()?,
        is_held: row.get("is_held")?,
    })
}

fn user_column(user: User) -> Option<u32> {
    match user {
        User::Owner => None,
        User::Other(uid) => Some(uid),
    }
}

pub(super) fn keep_blob(transaction: &Transaction, job: JobId, hash: Hash) -> rusqlite::Result<()> {
    transaction
        .prepare_cached("INSERT OR IGNORE INTO job_blobs VALUES (?, ?)")?
        .execute((integer(job.0), hash.0))
        .map(drop)
}

impl Store {
    /// The job gets the next id, unless one is given.
    pub fn add_job(&self, id: Option<JobId>, user: User, submission: Submission) -> Result<NewJob> {
        let Submission { name, folder, terms, recipe, after } = submission;
        let hashes: Vec<Hash> = recipe.blobs().map(|blob| blob.hash).collect();
        self.sync_blobs(&hashes)?;
        let links: Vec<_> = recipe.named_links().collect();
        let id = self.write(|db| {
            let (id, total, now) =
                (id.map(|id| integer(id.0)), integer(recipe.task_count()), Timestamp::now());
            db.execute(
                "INSERT INTO jobs (id, user, name, folder, total, submitted, links) VALUES (?, ?, ?, ?, ?, ?, ?)",
                (id, user_column(user), name, folder.as_slice(), total, now.as_microsecond(), Coded(&links)),
            )?;
            let id = db.last_insert_rowid();
            db.execute("INSERT INTO recipes VALUES (?, ?, ?)", (id, Coded(&terms), Coded(&recipe)))?;
            let id = JobId(id.unsigned_abs());
            dependencies::hold(db, id, &after)?;
            hashes.iter().try_for_each(|&hash| keep_blob(db, id, hash)).map(|()| id)
        })?;
        Ok(NewJob { id, user, terms, bag: Arc::new(recipe), past: JobPast::default() })
    }

    pub fn job(&self, id: JobId) -> Result<Option<JobRow>> {
        self.read(|db| {
            db.prepare_cached(&format!("{SELECT_JOBS} WHERE id = ?"))?
                .query_row([integer(id.0)], job_row)
                .optional()
        })
    }

    pub fn jobs_of(&self, user: User) -> Result<Vec<JobRow>> {
        let query = format!("{SELECT_JOBS} WHERE user IS ? ORDER BY id");
        self.read(|db| db.prepare(&query)?.query_map([user_column(user)], job_row)?.collect())
    }

    pub fn unfinished_jobs(&self) -> Result<Vec<NewJob>> {
        self.read(|db| {
            let mut jobs =
                db.prepare(&format!("{SELECT_JOBS} WHERE ended IS NULL AND NOT is_held ORDER BY id"))?;
            jobs.query_map([], job_row)?.map(|job| take_up(db, &job?)).collect()
        })
    }

    /// Drops the failed results of a job that has ended, and opens it again.
    pub fn reopen_job(&self, id: JobId) -> Result<NewJob> {
        self.write(|db| {
            let id = [integer(id.0)];
            for change in [
                "UPDATE tries SET failures = 0 WHERE job = ?1",
                "REPLACE INTO tries SELECT job, task, attempts, 0 FROM results WHERE job = ?1 AND NOT succeeded",
                "DELETE FROM files WHERE job = ?1 AND task IN (SELECT task FROM results WHERE job = ?1 AND NOT succeeded)",
                "DELETE FROM results WHERE job = ?1 AND NOT succeeded",
                "UPDATE jobs SET failed = 0, round = round + 1, ended = NULL, shelved = NULL, state = NULL, reason = NULL WHERE id = ?1",
            ] {
                db.execute(change, id)?;
            }
            take_up(db, &db.query_row(&format!("{SELECT_JOBS} WHERE id = ?"), id, job_row)?)
        })
    }

    /// Returns the blobs that the job named.
    pub fn forget_job(&self, id: JobId) -> Result<Vec<Hash>> {
        let hashes = self.write(|db| {
            let mut blobs = db.prepare("SELECT hash FROM job_blobs WHERE job = ?")?;
            let hashes =
                blobs.query_map([integer(id.0)], |row| row.get(0).map(Hash))?.collect::<Result<_, _>>()?;
            db.execute("DELETE FROM jobs WHERE id = ?", [integer(id.0)])?;
            // Each step of this frees one page.
            db.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.try_for_each(|step| step)?;
            Ok(hashes)
        })?;
        self.writer.lock().pragma_update(None, "wal_checkpoint", "TRUNCATE")?;
        Ok(hashes)
    }

    /// Whether this job, or with `None` any job, names the blob.
    pub fn keeps(&self, job: Option<JobId>, hash: Hash) -> Result<bool> {
        let query = "SELECT 1 FROM job_blobs WHERE hash = ?1 AND (?2 IS NULL OR job = ?2)";
        self.read(|db| db.prepare_cached(query)?.exists((hash.0, job.map(|job| integer(job.0)))))
    }
}

pub(super) fn take_up(db: &Connection, job: &JobRow) -> rusqlite::Result<NewJob> {
    let id = [integer(job.id.0)];
    let (terms, recipe): (_, Recipe) =
        db.query_row("SELECT terms, recipe FROM recipes WHERE job = ?", id, |row| {
            Ok((decoded(row, 0)?, decoded(row, 1)?))
        })?;
    let age = Timestamp::now().duration_since(job.submitted).try_into().unwrap_or_default();
    let mut past =
        JobPast { round: job.round, age, cost: job.cost, failed: job.failed, ..JobPast::default() };
    for task in db
        .prepare_cached("SELECT task FROM results WHERE job = ? ORDER BY task")?
        .query_map(id, |row| unsigned(row, 0))?
    {
        let task = task?;
        past.done.insert(task..task + 1);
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
    Ok(NewJob { id: job.id, user: job.user, terms, bag: Arc::new(recipe), past })
}
