//! How the engine's changes are written to the tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use potluck_bag::ExplicitTask;
use potluck_engine::barter::{Account, Record};
use potluck_engine::jobs::{Change, Date};
use potluck_proto::{Bag, Favours, Hash, JobId, NodeId, TaskNumber};
use rusqlite::{Result, Transaction};

use crate::clock::Clock;
use crate::columns::{Coded, integer};
use crate::database::Fact;
use crate::jobs::keep_blob;
use crate::{accounts, attempts, parts, results};

/// The files that a change names, which must reach the disk before it does.
pub fn blobs_of(change: &Change) -> Vec<Hash> {
    match change {
        Change::Record(Record::Result(result)) => result.outcome.blobs().map(|blob| blob.hash).collect(),
        Change::Record(Record::Checkpoint { checkpoint, .. }) => vec![checkpoint.blob.hash],
        Change::Added { tasks, .. } => {
            tasks.iter().flat_map(|task| task.blobs()).map(|blob| blob.hash).collect()
        }
        Change::AddedParts { parts, .. } => parts
            .iter()
            .flat_map(|part| part.blobs().chain(part.stdin_blobs()))
            .map(|blob| blob.hash)
            .collect(),
        _ => Vec::new(),
    }
}

/// One transaction's changes. Of each account and each job's counters, only the last state is written.
pub struct Commit<'a> {
    db: &'a Transaction<'a>,
    accounts: BTreeMap<NodeId, &'a Account>,
    costs: BTreeMap<JobId, Favours>,
    /// What to add to each job's failed and succeeded tasks.
    counts: BTreeMap<JobId, [i64; 2]>,
}

impl<'a> Commit<'a> {
    pub fn new(db: &'a Transaction<'a>) -> Self {
        Self { db, accounts: BTreeMap::new(), costs: BTreeMap::new(), counts: BTreeMap::new() }
    }

    /// `date` is when the engine made the change.
    pub fn write(&mut self, change: &'a Change, clock: &Clock, date: Date) -> Result<()> {
        match change {
            Change::Record(record) => self.write_record(record, clock, date),
            Change::Added { job, first, tasks } => self.add_tasks(*job, *first, tasks),
            Change::AddedParts { job, parts } => parts.iter().try_for_each(|part| {
                parts::insert(self.db, *job, part).and_then(|()| self.add_to_total(*job, part.task_count()))
            }),
            Change::Grown { job, turns } => self.add_to_total(*job, *turns),
            Change::Closed { job, is_abandoned } => {
                self.execute("UPDATE setups SET abandoned = ? WHERE job = ?", (is_abandoned, integer(job.0)))
            }
            Change::Restarted(job) => self.restart(*job),
        }
    }

    pub fn finish(self) -> Result<()> {
        for (job, [failed, succeeded]) in &self.counts {
            let update = "UPDATE jobs SET succeeded = succeeded + ?, failed = failed + ? WHERE id = ?";
            self.execute(update, (succeeded, failed, integer(job.0)))?;
        }
        for (job, cost) in &self.costs {
            self.execute("UPDATE jobs SET cost = ? WHERE id = ?", [cost.0, job.0].map(integer))?;
        }
        self.accounts.values().try_for_each(|account| accounts::save(self.db, account))
    }

    fn execute(&self, statement: &str, values: impl rusqlite::Params) -> Result<()> {
        self.db.prepare_cached(statement)?.execute(values).map(drop)
    }

    fn write_record(&mut self, record: &'a Record, clock: &Clock, date: Date) -> Result<()> {
        match record {
            Record::Result(result) => {
                self.counts.entry(result.job).or_default()[usize::from(result.succeeded)] += 1;
                results::insert(self.db, clock, result)?;
                if result.succeeded {
                    attempts::drop_checkpoint(self.db, result.job, result.task)?;
                }
            }
            Record::Checkpoint { job, task, checkpoint } => {
                attempts::set_checkpoint(self.db, *job, *task, *checkpoint)?
            }
            Record::Setback { job, task, node, reason } => {
                attempts::add_setback(self.db, *job, *task, node, reason)?
            }
            Record::Retrying { job, task, tries } => {
                let row = (integer(job.0), integer(*task), tries.attempts, tries.failures);
                self.execute("REPLACE INTO tries VALUES (?, ?, ?, ?)", row)?;
            }
            Record::Reopened { job, task, attempts } => self.reopen(*job, *task, *attempts)?,
            Record::JobEnded { job, state, reason } => {
                let end = (date.0, Coded(state), reason, integer(job.0));
                self.execute("UPDATE jobs SET ended = ?, state = ?, reason = ? WHERE id = ?", end)?;
            }
            Record::Paused(paused) => Fact::Paused.set(self.db, paused)?,
            Record::Account(account) => _ = self.accounts.insert(account.card.id, account),
            Record::Cost { job, cost } => _ = self.costs.insert(*job, *cost),
        }
        Ok(())
    }

    fn add_tasks(&self, job: JobId, first: TaskNumber, tasks: &[Arc<ExplicitTask>]) -> Result<()> {
        for (number, task) in (first..).zip(tasks) {
            self.execute(
                "INSERT INTO tasks VALUES (?, ?, ?, NULL)",
                (integer(job.0), integer(number), Coded(&**task)),
            )?;
            task.blobs().try_for_each(|blob| keep_blob(self.db, job, blob.hash))?;
        }
        self.add_to_total(job, tasks.len() as u64)
    }

    fn add_to_total(&self, job: JobId, tasks: u64) -> Result<()> {
        self.execute("UPDATE jobs SET total = total + ? WHERE id = ?", [tasks, job.0].map(integer))
    }

    fn reopen(&mut self, job: JobId, task: TaskNumber, attempts: u32) -> Result<()> {
        let key = [job.0, task].map(integer);
        self.execute("DELETE FROM files WHERE job = ? AND task = ?", key)?;
        self.execute("REPLACE INTO tries VALUES (?, ?, ?, 0)", (key[0], key[1], attempts))?;
        self.drop_failures(job, "DELETE FROM results WHERE job = ? AND task = ?", key)
    }

    fn restart(&mut self, job: JobId) -> Result<()> {
        let id = [integer(job.0)];
        for statement in [
            "UPDATE tries SET failures = 0 WHERE job = ?1",
            "REPLACE INTO tries SELECT job, task, attempts, 0 FROM results WHERE job = ?1 AND NOT succeeded",
            "DELETE FROM files WHERE job = ?1 AND task IN (SELECT task FROM results WHERE job = ?1 AND NOT succeeded)",
            "UPDATE jobs SET round = round + 1, ended = NULL, shelved = NULL, state = NULL, reason = NULL WHERE id = ?1",
        ] {
            self.db.execute(statement, id)?;
        }
        self.drop_failures(job, "DELETE FROM results WHERE job = ? AND NOT succeeded", id)
    }

    fn drop_failures(&mut self, job: JobId, deletion: &str, values: impl rusqlite::Params) -> Result<()> {
        let dropped = self.db.prepare_cached(deletion)?.execute(values)?;
        self.counts.entry(job).or_default()[0] -= dropped as i64;
        Ok(())
    }
}
