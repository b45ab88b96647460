//! Finds the recipes of a job whose tasks become ready one by one. For a task that follows one of another job, it
//! makes the part, once that has succeeded.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use potluck_bag::Recipe;
use potluck_engine::jobs::{LoadedTask, OutputIndex};
use potluck_proto::message::trade::User;
use potluck_proto::{JobId, JobTerms, TaskNumber};
use rusqlite::OptionalExtension;

use crate::columns::integer;
use crate::database::Store;
use crate::inheritance::Inheritance;
use crate::jobs::JobTable;
use crate::loader::Pin;
use crate::parts::{self, PartTable};
use crate::project_inheritance;

pub struct GradualJob {
    pub id: JobId,
    pub user: User,
    pub terms: JobTerms,
    pub model: Arc<Recipe>,
}

/// A task's recipe, or why it has none.
pub type Drawing = Result<Arc<Recipe>, LoadedTask>;

impl GradualJob {
    pub fn draw(&self, store: &Store, tasks: &[TaskNumber], pin: Pin) -> Result<Vec<Drawing>> {
        let extras = self.model.extras();
        let mut last = (!extras.grows && extras.after_each.is_none()).then(|| self.model.clone());
        let (mut drawings, mut made, mut files) = (Vec::new(), Vec::new(), Inheritance::default());
        for &task in tasks {
            if last.as_ref().is_none_or(|recipe| !recipe.tasks().contains(&task)) {
                last = PartTable(store).part_with(self.id, task)?.map(Arc::new);
            }
            drawings.push(match (&last, extras.after_each) {
                (Some(recipe), _) => Ok(recipe.clone()),
                (None, Some(earlier)) => self
                    .follow(store, earlier, task, &mut files, pin)?
                    .map(Arc::new)
                    .inspect(|part| made.push(part.clone())),
                (None, None) => anyhow::bail!("task {task} of job {} is not on disk", self.id),
            });
        }
        if !made.is_empty() {
            let blobs = BTreeSet::from_iter(made.iter().flat_map(|part| part.blobs()));
            let mut unsynced = Vec::from_iter(
                made.iter().flat_map(|part| part.extras().inherited_blobs()).map(|it| it.hash),
            );
            for blob in blobs {
                pin(blob.hash);
                unsynced.extend(files.store_if_inline(store, blob)?.then_some(blob.hash));
            }
            store.sync_blobs(&unsynced)?;
            store.write(|db| made.iter().try_for_each(|part| parts::insert(db, self.id, part)))?;
        }
        Ok(drawings)
    }

    fn follow(
        &self,
        store: &Store,
        earlier: JobId,
        task: TaskNumber,
        files: &mut Inheritance,
        pin: Pin,
    ) -> Result<Result<Recipe, LoadedTask>> {
        let query = "SELECT (SELECT succeeded FROM results WHERE job = id AND task = ?2), ended IS NOT NULL FROM jobs WHERE id = ?1";
        let fate = store.read(|db| {
            db.prepare_cached(query)?
                .query_row([earlier.0, task].map(integer), |row| Ok((row.get(0)?, row.get(1)?)))
                .optional()
        })?;
        let impossible = |what| {
            Ok(Err(LoadedTask::Impossible(format!(
                "it was to follow task {task} of job {earlier}, which {what}"
            ))))
        };
        match fate {
            None => return impossible("has been forgotten"),
            Some((Some(false), _)) => return impossible("failed"),
            Some((None, true)) => return impossible("was cancelled"),
            Some((None, false)) => return Ok(Err(LoadedTask::Awaits)),
            Some((Some(true), _)) => {}
        }
        let (mut chain, mut next) = (Vec::new(), Some(earlier));
        while let Some(id) = next {
            let job = JobTable(store).get(id)?.with_context(|| format!("job {id} has been forgotten"))?;
            next = job.after_each;
            chain.insert(0, (id, job.description.folder));
        }
        let mut part = self.model.only(task);
        if part.sharing().is_some() {
            project_inheritance::inherit_from_task(store, &mut part, &chain, task, pin)?;
            return Ok(Ok(part));
        }
        let mut index = OutputIndex::default();
        for (job, folder) in &chain {
            index.insert(*job, Vec::new(), folder, files.legacies(store, *job, task..task + 1)?);
        }
        let (before, jobs) = (part.clone(), Vec::from_iter(chain.iter().map(|(job, _)| *job)));
        if let Err(cause) = part.inherit_from(&index.seen_from(before.folder(), &jobs)) {
            return Ok(Err(LoadedTask::Impossible(cause.to_string())));
        }
        part.note_handed_on(&before);
        Ok(Ok(part))
    }
}
