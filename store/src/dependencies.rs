//! Jobs that are held until others have succeeded, and the outputs that they then take over.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use bstr::BString;
use jiff::Timestamp;
use potluck_bag::{Legacy, Recipe};
use potluck_engine::barter::NewJob;
use potluck_proto::{Blob, Content, Fate, Hash, InputKind, JobId, OutputFile, RelativePath, State};
use rusqlite::{Row, Transaction};

use super::columns::{Coded, decoded, integer, unsigned};
use super::jobs::{keep_blob, take_up};
use super::{JobRow, Store};

/// A job follows the jobs that it names, and all that they follow.
pub(super) fn hold(db: &Transaction, job: JobId, after: &[JobId]) -> rusqlite::Result<()> {
    let insert = "INSERT OR IGNORE INTO dependencies (job, earlier) SELECT ?1, id FROM jobs \
                  WHERE id = ?2 OR id IN (SELECT earlier FROM dependencies WHERE job = ?2)";
    after.iter().try_for_each(|earlier| db.execute(insert, [job.0, earlier.0].map(integer)).map(drop))
}

#[derive(Default)]
pub struct Outputs {
    pub files: BTreeMap<RelativePath, Legacy>,
    /// The small ones, which live in the database.
    inline: BTreeMap<Hash, BString>,
}

fn job_id(row: &Row) -> rusqlite::Result<JobId> {
    unsigned(row, 0).map(JobId)
}

impl Store {
    /// The held jobs that have not ended, oldest first, and whether each can now start or never will.
    pub fn held_jobs(&self) -> Result<Vec<(JobId, bool)>> {
        let query = "SELECT job, MIN(e.state IS ?1) OR MAX(e.id IS NULL OR e.state IS NOT NULL AND e.state != ?1) \
                     FROM dependencies JOIN jobs AS held ON held.id = job LEFT JOIN jobs AS e ON e.id = earlier \
                     WHERE NOT met AND held.ended IS NULL GROUP BY job ORDER BY job";
        let row = |row: &Row| Ok((job_id(row)?, row.get(1)?));
        self.read(|db| db.prepare_cached(query)?.query_map([Coded(&State::Succeeded)], row)?.collect())
    }

    /// The jobs that a held job follows, oldest first. One that has been forgotten has no row.
    pub fn earlier_jobs(&self, job: JobId) -> Result<Vec<(JobId, Option<JobRow>)>> {
        let query = "SELECT earlier FROM dependencies WHERE job = ? AND NOT met ORDER BY earlier";
        let ids: Vec<JobId> =
            self.read(|db| db.prepare_cached(query)?.query_map([integer(job.0)], job_id)?.collect())?;
        ids.into_iter().map(|id| Ok((id, self.job(id)?))).collect()
    }

    /// A held job that still needs this one's outputs.
    pub fn follower_of(&self, job: JobId) -> Result<Option<JobId>> {
        let query = "SELECT job FROM dependencies JOIN jobs ON id = job WHERE earlier = ? AND NOT met AND ended IS NULL";
        self.read(|db| db.prepare_cached(query)?.query_map([integer(job.0)], job_id)?.next().transpose())
    }

    /// The engine ends every other job.
    pub fn end_held_job(&self, job: JobId, state: State, reason: Option<String>) -> Result<()> {
        let end = (Timestamp::now().as_microsecond(), Coded(&state), reason, integer(job.0));
        let update = "UPDATE jobs SET ended = ?, state = ?, reason = ? WHERE id = ? AND ended IS NULL";
        self.write(|db| db.execute(update, end).map(drop))
    }

    pub fn recipe(&self, job: JobId) -> Result<Recipe> {
        self.read(|db| {
            db.query_row("SELECT recipe FROM recipes WHERE job = ?", [integer(job.0)], |row| decoded(row, 0))
        })
    }

    /// What delivering these jobs in turn would put in `job`'s folder.
    pub fn outputs_for(&self, job: &JobRow, earlier: &[JobRow]) -> Result<Outputs> {
        let Outputs { mut files, mut inline } = Outputs::default();
        let folder = [job.folder.strip_suffix(b"/").unwrap_or(&job.folder), b"/"].concat();
        for earlier in earlier {
            let row = |row: &Row| Ok((decoded(row, 0)?, decoded(row, 1)?));
            let made: Vec<(OutputFile, Fate)> = self.read(|db| {
                let mut query =
                    db.prepare_cached("SELECT file, fate FROM files WHERE job = ? AND fate != ?")?;
                query.query_map((integer(earlier.id.0), Coded(&Fate::Keep)), row)?.collect()
            })?;
            let origin = earlier.folder.strip_suffix(b"/").unwrap_or(&earlier.folder);
            for (OutputFile { path, content, executable }, fate) in made {
                let absolute = [origin, b"/", path.as_bytes()].concat();
                let Some(Ok(path)) = absolute.strip_prefix(&folder[..]).map(RelativePath::tidy) else {
                    continue;
                };
                let blob = match content {
                    Content::Stored(blob) => blob,
                    Content::Inline(bytes) => {
                        let blob = Blob { hash: Hash::of(&bytes), size: bytes.len() as u64 };
                        inline.insert(blob.hash, bytes);
                        blob
                    }
                };
                let file = InputKind::File { blob, executable };
                match fate {
                    Fate::Replace => drop(files.insert(path, Legacy::Replacing(file))),
                    Fate::Arrive => drop(files.entry(path).or_insert(Legacy::Arriving(file))),
                    _ => drop(files.insert(path, Legacy::Appended)),
                }
            }
        }
        Ok(Outputs { files, inline })
    }

    /// Lets the job start with the inputs that it has inherited, all in one commit.
    pub fn release_job(&self, job: &JobRow, recipe: &Recipe, mut outputs: Outputs) -> Result<NewJob> {
        let hashes: Vec<_> = recipe.blobs().map(|blob| blob.hash).collect();
        // An input must be in the file store.
        for bytes in hashes.iter().filter_map(|hash| outputs.inline.remove(hash)) {
            let stored =
                self.blobs.writer().and_then(|mut file| file.write_all(&bytes).and_then(|()| file.finish()));
            stored.with_context(|| format!("cannot write to {}", self.blobs.folder().display()))?;
        }
        self.sync_blobs(&hashes)?;
        self.write(|db| {
            db.execute("UPDATE recipes SET recipe = ? WHERE job = ?", (Coded(recipe), integer(job.id.0)))?;
            db.execute("UPDATE dependencies SET met = 1 WHERE job = ?", [integer(job.id.0)])?;
            hashes.iter().try_for_each(|&hash| keep_blob(db, job.id, hash))?;
            take_up(db, job)
        })
    }
}
