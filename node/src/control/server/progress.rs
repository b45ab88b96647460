//! Answers requests for a job's tasks and results. The engine says how the job stands, and the store
//! has what its tasks produced.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use potluck_control::Cursor;
use potluck_control::views::{InputsView, ProgressView, ResultView, TaskView};
use potluck_proto::message::trade::User;
use potluck_proto::{InputKind, JobId, State, TaskNumber, limits};
use potluck_store::{AttemptTable, CacheNoteTable, GapTable, Journal, ResultTable, Store, release_passing};

use crate::cache::Cache;
use crate::driver::{JobState, JobsHandle};
use crate::loading::{SharedLoader, keep_results};

/// How long a watcher waits for news before it is sent the job's progress anyway.
const WATCH: Duration = Duration::from_millis(200);

pub struct Progress {
    pub store: Arc<Store>,
    pub journal: Journal,
    pub engine: JobsHandle,
    pub loader: SharedLoader,
    pub cache: Cache,
}

impl Progress {
    pub fn tasks(&self, user: User, id: JobId, from: TaskNumber) -> Result<Vec<TaskView>> {
        let (job, from) = (self.engine.describe(user, id)?, from.max(1));
        let numbers =
            from..from.saturating_add(limits::PAGE_ROWS as u64).min(job.view.tasks.total + 1).max(from);
        let open = self.engine.open_tasks(id, numbers.clone())?;
        // A task that has just left the engine must not show as queued. With a failing disk it has to.
        let _ = self.journal.flush();
        let ended = ResultTable(&self.store).ended_tasks(id, numbers.clone())?;
        let mut known: BTreeMap<TaskNumber, TaskView> =
            open.into_iter().chain(ended).map(|task| (task.task, task)).collect();
        let (state, reason) = job.end.map_or((State::Queued, None), |end| (end.state, end.reason));
        // A job of calls succeeds without the turns that it did not need.
        let state = if job.view.tasks.cancelled > 0 { State::Cancelled } else { state };
        let reason =
            reason.and_then(|text| text.lines().next().filter(|line| !line.is_empty()).map(String::from));
        let mut tried = AttemptTable(&self.store).unsuccessful(id, numbers.clone())?;
        let mut without_result = |task| {
            let (attempts, node) = tried.remove(&task).filter(|_| state.has_ended()).unzip();
            TaskView {
                attempts: attempts.unwrap_or(0),
                node,
                reason: reason.clone(),
                ..TaskView::bare(task, state)
            }
        };
        Ok(numbers.map(|task| known.remove(&task).unwrap_or_else(|| without_result(task))).collect())
    }

    pub fn results(&self, user: User, id: JobId, from: TaskNumber) -> Result<Vec<ResultView>> {
        self.engine.check_owner(user, id)?;
        Ok(ResultTable(&self.store).results_from(id, from)?.results)
    }

    pub fn inputs(&self, user: User, id: JobId, task: TaskNumber) -> Result<InputsView> {
        let folder = self.engine.describe(user, id)?.description.folder;
        let mut view = InputsView { folder, files: Vec::new(), folders: Vec::new() };
        for (path, kind) in ResultTable(&self.store).inputs_of(id, task)? {
            match kind {
                InputKind::File { blob, .. } => view.files.push((path, blob)),
                InputKind::Folder => view.folders.push(path),
            }
        }
        Ok(view)
    }

    pub fn watch(&self, user: User, id: JobId, after: Cursor) -> Result<ProgressView> {
        self.wait_for_news(id, after)?;
        // The job is read first: if it had ended by then, the results that follow are all of them.
        let JobState { description, mut view, mut status, .. } = self.engine.describe(user, id)?;
        let page = ResultTable(&self.store).results_after(id, after)?;
        if page.is_full && view.ended.take().is_some() {
            view.state = State::Running;
        }
        if after == Cursor::default() {
            status.notices.extend(GapTable(&self.store).notices(id)?);
        }
        if view.state.has_ended() {
            status.notices.extend(self.cache_warnings(id)?);
        }
        Ok(ProgressView {
            job: view,
            folder: description.folder,
            links: description.links,
            results: page.results,
            cursor: page.cursor.unwrap_or(after),
            notices: status.notices,
        })
    }

    pub fn release(&self, user: User, id: JobId, tasks: &[TaskNumber]) -> Result<()> {
        self.engine.check_owner(user, id)?;
        self.cache.release(release_passing(&self.store, id, tasks)?)
    }

    /// Why its tasks had to run, and what else its user should know of the cache.
    pub fn cache_notes(&self, id: JobId) -> Result<Vec<String>> {
        Ok([CacheNoteTable(&self.store).reasons(id)?, self.cache_warnings(id)?].concat())
    }

    /// A node that lives for one command stops once its job is seen to end, so the results are kept before that.
    fn cache_warnings(&self, id: JobId) -> Result<Vec<String>> {
        let notes = CacheNoteTable(&self.store);
        if notes.awaits_keeping(id)? {
            keep_results(&self.loader, &self.cache)?;
        }
        notes.warnings(id)
    }

    /// Every commit wakes every watcher, so they look at the store, and leave the engine in peace.
    fn wait_for_news(&self, id: JobId, after: Cursor) -> Result<()> {
        let deadline = Instant::now() + WATCH;
        loop {
            let commits = self.journal.commits();
            if ResultTable(&self.store).has_news(id, after)?
                || !self.journal.wait_past(commits, deadline)
                || Instant::now() >= deadline
            {
                return Ok(());
            }
        }
    }
}
