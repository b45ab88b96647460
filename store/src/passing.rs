//! Files that a job names only for a while, so that a stream of any length needs little disk.

use std::collections::HashSet;

use anyhow::Result;
use potluck_engine::barter::Record;
use potluck_engine::jobs::Change;
use potluck_proto::{Content, Hash, JobId, TaskNumber};
use rusqlite::{Connection, OptionalExtension, Transaction};

use crate::columns::{Coded, decoded, integer};
use crate::database::Store;

const RELEASED: &str = "potluck: this task's stdout went to the command that ran it, and was not kept\n";

/// Each call takes one of [`let_go`].
pub(crate) fn hold(db: &Transaction, job: JobId, hash: Hash) -> rusqlite::Result<()> {
    let insert = "INSERT INTO job_blobs VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET passing = passing + 1";
    db.prepare_cached(insert)?.execute((integer(job.0), hash.0)).map(drop)
}

/// Names it until the holds that are yet to come have been let go.
pub(crate) fn reserve(db: &Transaction, job: JobId, hash: Hash) -> rusqlite::Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO job_blobs VALUES (?, ?, 0)")?
        .execute((integer(job.0), hash.0))
        .map(drop)
}

pub(crate) fn let_go(db: &Transaction, job: JobId, hash: Hash) -> rusqlite::Result<()> {
    let key = (integer(job.0), hash.0);
    db.prepare_cached("UPDATE job_blobs SET passing = passing - 1 WHERE job = ? AND hash = ?")?
        .execute(key)?;
    db.prepare_cached("DELETE FROM job_blobs WHERE job = ? AND hash = ? AND passing = 0")?
        .execute(key)
        .map(drop)
}

pub(crate) fn add_task(db: &Transaction, job: JobId, task: TaskNumber, stdin: Hash) -> rusqlite::Result<()> {
    db.prepare_cached("INSERT INTO passing_tasks VALUES (?, ?, ?)")?.execute((
        integer(job.0),
        integer(task),
        stdin.0,
    ))?;
    hold(db, job, stdin)
}

pub(crate) fn is_passing(db: &Connection, job: JobId, task: TaskNumber) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM passing_tasks WHERE job = ? AND task = ?")?
        .exists([job.0, task].map(integer))
}

/// Those of a change's files that only pass through. They are not synced, as the `run` that waits for them would not
/// outlast a power cut either.
pub(crate) fn blobs_of(store: &Store, change: &Change) -> Result<HashSet<Hash>> {
    Ok(match change {
        Change::AddedParts { parts, .. } => {
            let passing = parts.iter().filter(|part| part.extras().passes_through);
            passing.flat_map(|part| part.stdin_blobs()).map(|blob| blob.hash).collect()
        }
        Change::Record(Record::Result(result)) => match result.outcome.stdout.blob() {
            Some(stdout) if result.succeeded && result.outcome.files.is_empty() => {
                let is_passing = store.read(|db| is_passing(db, result.job, result.task))?;
                HashSet::from_iter(is_passing.then_some(stdout.hash))
            }
            _ => HashSet::new(),
        },
        _ => HashSet::new(),
    })
}

/// Drops the stdin of those of the tasks that have succeeded, and their stdout unless it is small. A failed one keeps
/// both, for `retry` and `logs`. Returns the files that the job may no longer name.
pub fn release_passing(store: &Store, job: JobId, tasks: &[TaskNumber]) -> Result<Vec<Hash>> {
    store.write(|db| {
        let mut freed = Vec::new();
        for &task in tasks {
            let key = [job.0, task].map(integer);
            let query = "SELECT stdin, stdout, stderr FROM passing_tasks JOIN results USING (job, task) \
                         WHERE job = ? AND task = ? AND succeeded";
            let found = db.prepare_cached(query)?.query_row(key, |row| {
                Ok((Hash(row.get(0)?), decoded::<Content>(row, 1)?, decoded::<Content>(row, 2)?))
            });
            let Some((stdin, stdout, stderr)) = found.optional()? else { continue };
            db.prepare_cached("DELETE FROM passing_tasks WHERE job = ? AND task = ?")?.execute(key)?;
            freed.extend([stdin].into_iter().chain(stdout.blob().map(|blob| blob.hash)));
            if stdout.size() > RELEASED.len() as u64 {
                let stderr = match stderr {
                    Content::Inline(printed) => {
                        Content::Inline([RELEASED.as_bytes(), &printed].concat().into())
                    }
                    stored => stored,
                };
                db.prepare_cached("UPDATE results SET stdout = ?, stderr = ? WHERE job = ? AND task = ?")?
                    .execute((Coded(&Content::default()), Coded(&stderr), key[0], key[1]))?;
            }
        }
        freed.iter().try_for_each(|hash| let_go(db, job, *hash)).map(|()| freed)
    })
}
