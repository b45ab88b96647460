//! Passes outputs on to the jobs and tasks that follow.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use anyhow::{Context, Result};
use potluck_bag::{EarlierOutputs, ExplicitTask, Legacy};
use potluck_engine::jobs::OutputIndex;
use potluck_proto::{
    Blob, Content, Fate, Hash, Input, InputKind, JobId, OutputFile, RelativePath, TaskNumber,
};
use rusqlite::Row;
use rusqlite::types::ValueRef;

use crate::columns::{Coded, decoded, integer};
use crate::database::Store;
use crate::jobs::JobTable;

/// Outputs that have been read from the database, as the inputs that they would be. It holds only
/// while no job is forgotten.
#[derive(Default)]
pub struct Inheritance {
    index: OutputIndex,
    /// The row in `files` of each output that is small enough to live there.
    inline: HashMap<Hash, i64>,
}

impl Inheritance {
    /// What delivering the jobs in `after`, and all that they follow, would put in `folder`.
    pub fn of_jobs(
        &mut self,
        store: &Store,
        folder: &[u8],
        after: &[JobId],
    ) -> Result<impl EarlierOutputs + use<'_>> {
        // A job in the index has all its ancestors there, so they go in first.
        let (mut missing, mut unvisited) = (BTreeMap::new(), after.to_vec());
        while let Some(id) = unvisited.pop() {
            if !self.index.contains(id)
                && !missing.contains_key(&id)
                && let Some(job) = JobTable(store).get(id)?
            {
                unvisited.extend(&job.after);
                missing.insert(id, job);
            }
        }
        for (id, job) in missing {
            let query = "SELECT rowid, file, fate FROM files WHERE job = ? AND fate != ? ORDER BY task";
            let outputs = store.read(|db| {
                let mut query = db.prepare_cached(query)?;
                query.query_map((integer(id.0), Coded(&Fate::Keep)), |row| self.legacy(row))?.collect()
            })?;
            self.index.insert(id, job.after, &job.description.folder, outputs);
        }
        Ok(self.index.seen_from(folder, after))
    }

    /// The outputs of one task: those that it was given, and then those that it made or changed.
    pub fn of_task(&mut self, store: &Store, job: JobId, task: TaskNumber) -> Result<Vec<Input>> {
        let (job, task) = (integer(job.0), integer(task));
        store.read(|db| {
            let mut given =
                db.prepare_cached("SELECT carried, definition FROM tasks WHERE job = ? AND task = ?")?;
            let mut outputs: Vec<Input> = given.query_row((job, task), |row| match row.get_ref(0)? {
                ValueRef::Null => Ok(decoded::<ExplicitTask>(row, 1)?.inputs_among_outputs()),
                _ => decoded(row, 0),
            })?;
            let mut made =
                db.prepare_cached("SELECT rowid, file FROM files WHERE job = ? AND task = ? AND fate = ?")?;
            for file in made.query_map((job, task, Coded(&Fate::Replace)), |row| self.input(row))? {
                outputs.push(file?);
            }
            Ok(outputs)
        })
    }

    /// An input must be in the file store. Puts the blob there if it is a small output, and says if so.
    pub fn store_if_inline(&self, store: &Store, blob: Blob) -> Result<bool> {
        let Some(&row) = self.inline.get(&blob.hash) else { return Ok(false) };
        let query = "SELECT file FROM files WHERE rowid = ?";
        let file: OutputFile =
            store.read(|db| db.prepare_cached(query)?.query_row([row], |row| decoded(row, 0)))?;
        if let Content::Inline(bytes) = file.content
            && store.blobs().open_checked(blob.hash).is_err()
        {
            let stored = store
                .blobs()
                .writer()
                .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.finish()));
            stored.with_context(|| format!("cannot write to {}", store.blobs().folder().display()))?;
        }
        Ok(true)
    }

    fn legacy(&mut self, row: &Row) -> rusqlite::Result<(RelativePath, Legacy)> {
        let Input { path, kind } = self.input(row)?;
        let legacy = match decoded(row, 2)? {
            Fate::Replace => Legacy::Replacing(kind),
            Fate::Arrive => Legacy::Arriving(kind),
            Fate::Append { .. } | Fate::Keep => Legacy::Appended,
        };
        Ok((path, legacy))
    }

    fn input(&mut self, row: &Row) -> rusqlite::Result<Input> {
        let OutputFile { path, content, executable } = decoded(row, 1)?;
        let blob = match content {
            Content::Stored(blob) => blob,
            Content::Inline(bytes) => {
                let blob = Blob { hash: Hash::of(&bytes), size: bytes.len() as u64 };
                self.inline.insert(blob.hash, row.get(0)?);
                blob
            }
        };
        Ok(Input { path, kind: InputKind::File { blob, executable } })
    }
}
