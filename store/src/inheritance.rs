//! Passes outputs on to the jobs and tasks that follow.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result};
use potluck_bag::{EarlierOutputs, ExplicitTask, Legacy, Recipe};
use potluck_engine::jobs::OutputIndex;
use potluck_proto::{
    Attributes, Bag, Blob, Content, Fate, FileKind, Hash, Input, InputKind, JobId, OutputFile, RelativePath,
    TaskNumber,
};
use rusqlite::types::ValueRef;

use crate::columns::{Coded, decoded, integer, unsigned};
use crate::database::Store;
use crate::jobs::JobTable;
use crate::links::{self, Entries, Link};
use crate::parts::PartTable;

/// Outputs that have been read from the database, as the inputs that they would be. It holds only
/// while no job is forgotten.
#[derive(Default)]
pub struct Inheritance {
    index: OutputIndex,
    /// The row in `files` of each output that is small enough to live there.
    inline: HashMap<Hash, i64>,
    /// The one that was read last.
    recipe: Option<(JobId, Recipe)>,
}

type Output = (RelativePath, (InputKind, Attributes), Fate);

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
            let outputs = self.legacies(store, id, 1..TaskNumber::MAX)?;
            self.index.insert(id, job.after, &job.description.folder, outputs);
        }
        Ok(self.index.seen_from(folder, after))
    }

    /// What these tasks leave to those that follow.
    pub fn legacies(
        &mut self,
        store: &Store,
        job: JobId,
        tasks: Range<TaskNumber>,
    ) -> Result<Vec<(RelativePath, Legacy, Attributes)>> {
        Ok(self.made(store, job, tasks)?.into_iter().map(legacy).collect())
    }

    /// The outputs of one task: those that it was given, and then those that it made or changed.
    pub fn of_task(
        &mut self,
        store: &Store,
        job: JobId,
        task: TaskNumber,
    ) -> Result<Vec<(Input, Attributes)>> {
        let mut outputs: Vec<(Input, Attributes)> = store.read(|db| {
            let mut given =
                db.prepare_cached("SELECT carried, definition FROM tasks WHERE job = ? AND task = ?")?;
            given.query_row([job.0, task].map(integer), |row| match row.get_ref(0)? {
                ValueRef::Null => Ok(decoded::<ExplicitTask>(row, 1)?.inputs_among_outputs()),
                _ => decoded(row, 0),
            })
        })?;
        let made = self.made(store, job, task..task + 1)?.into_iter();
        outputs.extend(made.map(|(path, (kind, attributes), _)| (Input { path, kind }, attributes)));
        Ok(outputs)
    }

    /// What one task started with.
    pub fn inputs(&mut self, store: &Store, job: JobId, task: TaskNumber) -> Result<Entries> {
        let whole = match JobTable(store).explicit_tasks(job, task..task.saturating_add(1))?.pop() {
            Some(mut explicit) => {
                for earlier in explicit.after.clone() {
                    explicit.inherit(self.of_task(store, job, earlier)?);
                }
                explicit.task(&Default::default())
            }
            None => {
                if self
                    .recipe
                    .as_ref()
                    .is_none_or(|(id, recipe)| *id != job || !recipe.tasks().contains(&task))
                {
                    self.recipe = PartTable(store).recipe_of(job, task)?.map(|recipe| (job, recipe));
                }
                let recipe = self.recipe.as_ref().filter(|(_, recipe)| recipe.tasks().contains(&task));
                recipe.with_context(|| format!("job {job} has no task {task}"))?.1.task(task, 1)
            }
        };
        let attributes = whole.details.into_iter().flat_map(|details| details.inputs);
        let inputs = whole.inputs.into_iter().zip(attributes.chain(std::iter::repeat(Attributes::default())));
        Ok(inputs.map(|(Input { path, kind }, attributes)| (path, (kind, attributes))).collect())
    }

    /// What these tasks made or changed, and is not only kept.
    fn made(&mut self, store: &Store, job: JobId, tasks: Range<TaskNumber>) -> Result<Vec<Output>> {
        let query = "SELECT task, rowid, file, fate FROM files \
                     WHERE job = ? AND task >= ? AND task < ? AND fate != ? ORDER BY task";
        let bounds = (integer(job.0), integer(tasks.start), integer(tasks.end), Coded(&Fate::Keep));
        let rows: Vec<(TaskNumber, i64, OutputFile, Fate)> = store.read(|db| {
            let mut query = db.prepare_cached(query)?;
            query
                .query_map(bounds, |row| {
                    Ok((unsigned(row, 0)?, row.get(1)?, decoded(row, 2)?, decoded(row, 3)?))
                })?
                .collect()
        })?;
        let mut outputs = Vec::new();
        for rows in rows.chunk_by(|a, b| a.0 == b.0) {
            let (first, mut links) = (outputs.len(), BTreeMap::new());
            for (_, row, file, fate) in rows {
                if let Some(destination) = file.link_destination() {
                    links.insert(file.path.clone(), Link { destination, fate: *fate });
                } else if let Some(kind) = self.input_kind(*row, file) {
                    outputs.push((file.path.clone(), (kind, file.attributes()), *fate));
                }
            }
            if !links.is_empty() {
                let mut known = self.inputs(store, job, rows[0].0)?;
                known.extend(outputs[first..].iter().map(|(path, entry, _)| (path.clone(), *entry)));
                outputs.extend(links::copies(&links, known));
            }
        }
        Ok(outputs)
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

    fn input_kind(&mut self, row: i64, file: &OutputFile) -> Option<InputKind> {
        let blob = match (file.kind(), &file.content) {
            (FileKind::Folder, _) => return Some(InputKind::Folder),
            _ if !file.is_file() => return None,
            (_, Content::Stored(blob)) => *blob,
            (_, Content::Inline(bytes)) => {
                let blob = Blob { hash: Hash::of(bytes), size: bytes.len() as u64 };
                self.inline.insert(blob.hash, row);
                blob
            }
        };
        Some(InputKind::File { blob, executable: file.executable })
    }
}

fn legacy((path, (kind, attributes), fate): Output) -> (RelativePath, Legacy, Attributes) {
    let legacy = match fate {
        Fate::Replace => Legacy::Replacing(kind),
        Fate::Arrive => Legacy::Arriving(kind),
        Fate::Append { .. } | Fate::Keep => Legacy::Appended,
    };
    (path, legacy, attributes)
}
