//! What earlier attempts have left of a task: its checkpoint, and its history.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use potluck_control::views::AttemptView;
use potluck_proto::checkpoint::Checkpoint;
use potluck_proto::{Blob, Hash, JobId, TaskNumber, limits};
use rusqlite::{Connection, OptionalExtension, Row, Transaction};

use crate::columns::{integer, unsigned};
use crate::database::Store;
use crate::passing;

pub struct AttemptTable<'a>(pub &'a Store);

impl AttemptTable<'_> {
    pub fn checkpoint(&self, job: JobId, task: TaskNumber) -> Result<Option<Checkpoint>> {
        Ok(self.0.read(|db| checkpoints(db, job, task..task.saturating_add(1)))?.remove(&task))
    }

    /// For each task that has had an attempt with no success: how many those are, and the node of the last.
    pub fn unsuccessful(
        &self,
        job: JobId,
        tasks: Range<TaskNumber>,
    ) -> Result<BTreeMap<TaskNumber, (u32, String)>> {
        // SQLite takes `node` from the row that `max` chooses. A long history is trimmed, and `tries` is not.
        let query = "SELECT task, count(*), coalesce(attempts, 0), node, max(setbacks.rowid) FROM setbacks \
                     LEFT JOIN tries USING (job, task) WHERE job = ? AND task >= ? AND task < ? GROUP BY task";
        let read = |row: &Row| Ok((unsigned(row, 0)?, (u32::max(row.get(1)?, row.get(2)?), row.get(3)?)));
        let bounds = [job.0, tasks.start, tasks.end].map(integer);
        self.0.read(|db| db.prepare_cached(query)?.query_map(bounds, read)?.collect())
    }

    /// Oldest first. The attempt whose failure is its task's result is left out.
    pub fn histories(
        &self,
        job: JobId,
        tasks: Range<TaskNumber>,
    ) -> Result<BTreeMap<TaskNumber, Vec<AttemptView>>> {
        let query = "SELECT task, node, reason FROM setbacks AS own WHERE job = ?1 AND task >= ?2 AND task < ?3 \
                     AND rowid IS NOT (SELECT max(setbacks.rowid) FROM setbacks JOIN results USING (job, task, node) \
                     WHERE job = ?1 AND task = own.task AND NOT succeeded AND (exit_code IS NOT 0 OR setbacks.reason = results.reason)) \
                     ORDER BY task, rowid";
        self.0.read(|db| {
            let (mut histories, mut query) = (BTreeMap::<_, Vec<_>>::new(), db.prepare_cached(query)?);
            let mut rows = query.query([job.0, tasks.start, tasks.end].map(integer))?;
            while let Some(row) = rows.next()? {
                let attempt = AttemptView { node: row.get(1)?, reason: row.get(2)? };
                histories.entry(unsigned(row, 0)?).or_default().push(attempt);
            }
            Ok(histories)
        })
    }
}

pub(crate) fn checkpoints(
    db: &Connection,
    job: JobId,
    tasks: Range<TaskNumber>,
) -> rusqlite::Result<BTreeMap<TaskNumber, Checkpoint>> {
    let query =
        "SELECT task, hash, size, is_foreign FROM checkpoints WHERE job = ? AND task >= ? AND task < ?";
    let mut query = db.prepare_cached(query)?;
    let rows = query.query_map([job.0, tasks.start, tasks.end].map(integer), |row| {
        let blob = Blob { hash: Hash(row.get(1)?), size: unsigned(row, 2)? };
        Ok((unsigned(row, 0)?, Checkpoint { blob, is_foreign: row.get(3)? }))
    })?;
    rows.collect()
}

pub(crate) fn set_checkpoint(
    db: &Transaction,
    job: JobId,
    task: TaskNumber,
    Checkpoint { blob, is_foreign }: Checkpoint,
) -> rusqlite::Result<()> {
    drop_checkpoint(db, job, task)?;
    let row = (integer(job.0), integer(task), blob.hash.0, integer(blob.size), is_foreign);
    db.prepare_cached("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
    passing::hold(db, job, blob.hash)
}

pub(crate) fn drop_checkpoint(db: &Transaction, job: JobId, task: TaskNumber) -> rusqlite::Result<()> {
    let key = [job.0, task].map(integer);
    let mut query = db.prepare_cached("SELECT hash FROM checkpoints WHERE job = ? AND task = ?")?;
    let Some(hash) = query.query_row(key, |row| row.get(0)).optional()? else { return Ok(()) };
    db.prepare_cached("DELETE FROM checkpoints WHERE job = ? AND task = ?")?.execute(key)?;
    passing::let_go(db, job, Hash(hash))
}

pub(crate) fn add_setback(
    db: &Transaction,
    job: JobId,
    task: TaskNumber,
    node: &str,
    reason: &str,
) -> rusqlite::Result<()> {
    let [job, task, kept] = [job.0, task, limits::HISTORY_PER_TASK as u64].map(integer);
    db.prepare_cached("INSERT INTO setbacks SELECT id, ?, ?, ? FROM jobs WHERE id = ?")?
        .execute((task, node, reason, job))?;
    let trim = "DELETE FROM setbacks WHERE rowid IN \
                (SELECT rowid FROM setbacks WHERE job = ? AND task = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
    db.prepare_cached(trim)?.execute([job, task, kept]).map(drop)
}
