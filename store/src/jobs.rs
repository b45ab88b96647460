//! Jobs on disk: adding them, listing them at a start, and forgetting them. Whatever becomes of a job
//! in between is the engine's to decide, and is written through the journal.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use bstr::BString;
use jiff::Timestamp;
use potluck_bag::{ExplicitSetup, ExplicitTask, Recipe};
use potluck_engine::barter::JobPast;
use potluck_engine::jobs::{
    Date, Description, Edge, End, FailedTasks, Intake, Progress, Source, StoredJob, Work,
};
use potluck_project::Sharing;
use potluck_proto::message::trade::User;
use potluck_proto::{Bag, Favours, Hash, JobId, JobTerms, TaskNumber, limits};
use rusqlite::{Connection, OptionalExtension, Row, Transaction};

use crate::columns::{Coded, decoded, integer, unsigned};
use crate::database::{Fact, Store};
use crate::gaps;

/// A job that has no id yet.
pub struct Proposal {
    pub user: User,
    pub name: String,
    pub folder: BString,
    pub terms: JobTerms,
    pub after: Vec<JobId>,
    pub tasks: ProposedTasks,
}

pub enum ProposedTasks {
    Template(Box<Recipe>),
    /// They are added later.
    Explicit(ExplicitSetup),
    /// Of a job of calls, only what it shares is stored.
    Turns(Arc<dyn Bag>, Option<Box<Sharing>>),
}

pub struct JobTable<'a>(pub &'a Store);

impl JobTable<'_> {
    /// The job gets the next id, unless one is given.
    pub fn add(&self, id: Option<JobId>, proposal: Proposal) -> Result<(StoredJob, Work)> {
        let Proposal { user, name, folder, terms, after, tasks } = proposal;
        let (total, links, hashes, intake) = match &tasks {
            ProposedTasks::Template(recipe) => {
                let hashes = recipe.blobs().map(|blob| blob.hash).collect();
                let grows = recipe.extras().grows;
                let intake =
                    if grows { Intake::Open { idle_limit: limits::OPEN_JOB_IDLE } } else { Intake::Closed };
                (recipe.task_count(), recipe.named_links().cloned().collect(), hashes, intake)
            }
            ProposedTasks::Explicit(setup) => {
                (0, Vec::new(), Vec::new(), Intake::Open { idle_limit: setup.idle_limit })
            }
            ProposedTasks::Turns(..) => (0, Vec::new(), Vec::new(), Intake::Turns),
        };
        let after_each =
            if let ProposedTasks::Template(recipe) = &tasks { recipe.extras().after_each } else { None };
        self.0.sync_blobs(&hashes)?;
        let submitted = Date(Timestamp::now().as_microsecond());
        let id = self.0.write(|db| {
            let id = id.map_or_else(|| next_number(db).map(JobId), Ok)?;
            db.prepare_cached(
                "INSERT INTO jobs (id, user, name, folder, total, submitted, links) VALUES (?, ?, ?, ?, ?, ?, ?)",
            )?
            .execute((integer(id.0), user_column(user), &name, folder.as_slice(), integer(total), submitted.0, Coded(&links)))?;
            if id.tag().is_some() {
                db.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'jobs'", [integer(id.number())])?;
            }
            insert_tasks(db, id, &terms, &tasks)?;
            after.iter().try_for_each(|&earlier| insert_edge(db, Edge { follower: id, earlier }, false))?;
            if let Some(earlier) = after_each {
                db.execute("REPLACE INTO dependencies VALUES (?, ?, 1, 1)", [id.0, earlier.0].map(integer))?;
            }
            after.iter().chain(&after_each).try_for_each(|&earlier| gaps::pass_on(db, earlier, id))?;
            hashes.iter().try_for_each(|&hash| keep_blob(db, id, hash)).map(|()| id)
        })?;
        let description = Description { id, user, name, folder, links, submitted };
        let progress = Progress { total, ..Progress::default() };
        let source = match tasks {
            ProposedTasks::Template(recipe) if recipe.extras().is_gradual() => {
                Source::Gradual { model: Arc::new(*recipe), tasks: Vec::new() }
            }
            ProposedTasks::Template(recipe) => Source::Template(Arc::new(*recipe)),
            ProposedTasks::Explicit(setup) => Source::Explicit { setup, tasks: Vec::new() },
            ProposedTasks::Turns(bag, _) => Source::Turns(bag),
        };
        let work = Work { terms, source, past: JobPast::default(), failed: FailedTasks::new() };
        let (is_held, after) = (!after.is_empty(), after.into_iter().chain(after_each).collect());
        Ok((StoredJob { description, progress, intake, is_held, after, after_each }, work))
    }

    pub fn next_number(&self) -> Result<u64> {
        self.0.read(next_number)
    }

    /// The job must have ended.
    pub fn replace_recipe(&self, job: JobId, recipe: &Recipe) -> Result<()> {
        let hashes = Vec::from_iter(recipe.blobs().map(|blob| blob.hash));
        self.0.sync_blobs(&hashes)?;
        self.0.write(|db| {
            db.execute("UPDATE recipes SET recipe = ? WHERE job = ?", (Coded(recipe), integer(job.0)))?;
            for table in ["supplies", "missed"] {
                db.execute(&format!("DELETE FROM {table} WHERE job = ?"), [integer(job.0)])?;
            }
            crate::projects::set_sharing(db, job, recipe.sharing())?;
            hashes.iter().try_for_each(|&hash| keep_blob(db, job, hash))
        })
    }

    /// Nothing for a job of explicit tasks.
    pub fn terms(&self, job: JobId) -> Result<Option<JobTerms>> {
        let query = "SELECT terms FROM recipes WHERE job = ?";
        self.0.read(|db| db.query_row(query, [integer(job.0)], |row| decoded(row, 0)).optional())
    }

    /// The last job from before this release first opened the database. Call it before any is added.
    pub fn last_unmarked(&self) -> Result<JobId> {
        if let Some(last) = self.0.fact(Fact::LastUnmarkedJob)? {
            return Ok(JobId(last));
        }
        self.0.write(|db| {
            let last = db.query_row("SELECT coalesce(max(id), 0) FROM jobs", [], |row| unsigned(row, 0))?;
            Fact::LastUnmarkedJob.set(db, &last).map(|()| JobId(last))
        })
    }

    /// Oldest first.
    pub fn all(&self) -> Result<Vec<StoredJob>> {
        self.0.read(|db| {
            let mut jobs = db.prepare(&format!("{SELECT_JOBS} ORDER BY id"))?;
            jobs.query_map([], |row| stored_job(db, row))?.collect()
        })
    }

    pub(crate) fn get(&self, id: JobId) -> Result<Option<StoredJob>> {
        self.0.read(|db| {
            let mut job = db.prepare_cached(&format!("{SELECT_JOBS} WHERE id = ?"))?;
            job.query_row([integer(id.0)], |row| stored_job(db, row)).optional()
        })
    }

    /// Nothing for a job of explicit tasks.
    pub fn recipe(&self, job: JobId) -> Result<Option<Recipe>> {
        Ok(self.0.read(|db| crate::loader::template(db, job))?.map(|(_, recipe)| recipe))
    }

    /// The job's explicit tasks with these numbers, as they were added.
    pub fn explicit_tasks(
        &self,
        job: JobId,
        numbers: std::ops::Range<TaskNumber>,
    ) -> Result<Vec<ExplicitTask>> {
        let query = "SELECT definition FROM tasks WHERE job = ? AND task >= ? AND task < ? ORDER BY task";
        let bounds = [job.0, numbers.start, numbers.end].map(integer);
        self.0.read(|db| db.prepare_cached(query)?.query_map(bounds, |row| decoded(row, 0))?.collect())
    }

    /// Stores `edges` as the job goes, and returns the blobs that it named.
    pub fn forget(&self, id: JobId, edges: &[Edge]) -> Result<Vec<Hash>> {
        self.0.write(|db| {
            let mut blobs = db.prepare("SELECT hash FROM job_blobs WHERE job = ?")?;
            let hashes =
                blobs.query_map([integer(id.0)], |row| row.get(0).map(Hash))?.collect::<Result<_, _>>()?;
            gaps::note_forgetting(db, id)?;
            db.execute("DELETE FROM jobs WHERE id = ?", [integer(id.0)])?;
            db.execute("DELETE FROM dependencies WHERE earlier = ? AND met", [integer(id.0)])?;
            // Only a held job has an edge to the forgotten one, and it can never be met.
            edges.iter().try_for_each(|edge| insert_edge(db, *edge, edge.earlier != id))?;
            Ok(hashes)
        })
    }

    /// Whether this job, or with `None` any job, names the blob.
    pub fn keeps(&self, job: Option<JobId>, hash: Hash) -> Result<bool> {
        let query = "SELECT 1 FROM job_blobs WHERE hash = ?1 AND (?2 IS NULL OR job = ?2)";
        self.0.read(|db| db.prepare_cached(query)?.exists((hash.0, job.map(|job| integer(job.0)))))
    }
}

/// SQLite would go by the highest id, which may be that of a client's job.
fn next_number(db: &Connection) -> rusqlite::Result<u64> {
    let query = "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'jobs'";
    db.prepare_cached(query)?.query_row([], |row| unsigned(row, 0))
}

const SELECT_JOBS: &str = "SELECT id, user, name, folder, links, submitted, total, succeeded, failed, cost, round, \
                           ended, state, reason, setup, abandoned, id IN call_jobs \
                           FROM jobs LEFT JOIN setups ON job = id";

fn stored_job(db: &Connection, row: &Row) -> rusqlite::Result<StoredJob> {
    let description = Description {
        id: JobId(unsigned(row, 0)?),
        user: row.get::<_, Option<u32>>(1)?.map_or(User::Owner, User::Other),
        name: row.get(2)?,
        folder: row.get::<_, Vec<u8>>(3)?.into(),
        links: decoded(row, 4)?,
        submitted: Date(row.get(5)?),
    };
    let end =
        |at| rusqlite::Result::<_>::Ok(End { at: Date(at), state: decoded(row, 12)?, reason: row.get(13)? });
    let progress = Progress {
        total: unsigned(row, 6)?,
        succeeded: unsigned(row, 7)?,
        failed: unsigned(row, 8)?,
        cost: Favours(unsigned(row, 9)?),
        round: row.get(10)?,
        end: row.get::<_, Option<i64>>(11)?.map(end).transpose()?,
    };
    let is_explicit = row.get_ref(14)?.as_blob_or_null()?.is_some();
    let intake = match row.get(15)? {
        None if row.get(16)? => Intake::Turns,
        None if is_explicit => Intake::Open { idle_limit: decoded::<ExplicitSetup>(row, 14)?.idle_limit },
        None | Some(false) => Intake::Closed,
        Some(true) => Intake::Abandoned,
    };
    let mut edges = db.prepare_cached("SELECT earlier, met FROM dependencies WHERE job = ?")?;
    let edges =
        edges.query_map([integer(description.id.0)], |row| Ok((JobId(unsigned(row, 0)?), row.get(1)?)))?;
    let is_met: BTreeMap<JobId, bool> = edges.collect::<Result<_, _>>()?;
    let is_held = is_met.values().any(|is_met| !is_met);
    let mut by_task = db.prepare_cached("SELECT earlier FROM dependencies WHERE job = ? AND by_task")?;
    let after_each =
        by_task.query_row([integer(description.id.0)], |row| unsigned(row, 0).map(JobId)).optional()?;
    Ok(StoredJob { description, progress, intake, after: is_met.into_keys().collect(), is_held, after_each })
}

fn user_column(user: User) -> Option<u32> {
    match user {
        User::Owner => None,
        User::Other(uid) => Some(uid),
    }
}

fn insert_tasks(
    db: &Transaction,
    job: JobId,
    terms: &JobTerms,
    tasks: &ProposedTasks,
) -> rusqlite::Result<()> {
    let sharing = match tasks {
        ProposedTasks::Template(recipe) => recipe.sharing(),
        ProposedTasks::Explicit(_) => None,
        ProposedTasks::Turns(_, sharing) => sharing.as_deref(),
    };
    crate::projects::set_sharing(db, job, sharing)?;
    let (job, terms) = (integer(job.0), Coded(terms));
    match tasks {
        ProposedTasks::Template(recipe) => {
            if recipe.extras().grows {
                let setup = ExplicitSetup { idle_limit: limits::OPEN_JOB_IDLE, ..ExplicitSetup::default() };
                db.execute("INSERT INTO setups VALUES (?, ?, ?, NULL)", (job, &terms, Coded(&setup)))?;
            }
            db.prepare_cached("INSERT INTO recipes VALUES (?, ?, ?)")?.execute((job, terms, Coded(&**recipe)))
        }
        ProposedTasks::Explicit(setup) => db
            .prepare_cached("INSERT INTO setups VALUES (?, ?, ?, NULL)")?
            .execute((job, terms, Coded(setup))),
        ProposedTasks::Turns(..) => db.prepare_cached("INSERT INTO call_jobs VALUES (?)")?.execute([job]),
    }
    .map(drop)
}

fn insert_edge(db: &Transaction, Edge { follower, earlier }: Edge, is_met: bool) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO dependencies VALUES (?, ?, ?, 0)")?;
    insert.execute((integer(follower.0), integer(earlier.0), is_met)).map(drop)
}

pub(crate) fn keep_blob(db: &Transaction, job: JobId, hash: Hash) -> rusqlite::Result<()> {
    db.prepare_cached("INSERT INTO job_blobs VALUES (?, ?, NULL) ON CONFLICT DO UPDATE SET passing = NULL WHERE passing IS NOT NULL")?
        .execute((integer(job.0), hash.0))
        .map(drop)
}
