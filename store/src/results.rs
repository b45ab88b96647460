//! Tasks' results and files on disk.

use std::cell::LazyCell;

use anyhow::Result;
use potluck_engine::barter::TaskResult;
use potluck_proto::checkpoint::GOES_ON;
use potluck_proto::{
    Content, Ending, FileDetails, FileKind, InputKind, JobId, RelativePath, State, TaskNumber, limits,
};
use rusqlite::{Connection, Row, Transaction};

use crate::clock::{Clock, timestamp};
use crate::columns::{Coded, decoded, integer, unsigned};
use crate::database::Store;
use crate::inheritance::Inheritance;
use crate::jobs::keep_blob;
use crate::{passing, reuse};
use potluck_control::views::{FileView, ResultView, TaskView};
use potluck_control::{Cursor, Delivery};

const TASK_COLUMNS: &str =
    "task, succeeded, node, attempts, exit_code, signal, reason, started, ended, cpu_seconds, peak_memory";

pub struct Page {
    pub results: Vec<ResultView>,
    /// Of the last result.
    pub cursor: Option<Cursor>,
    pub is_full: bool,
}

pub(crate) fn insert(db: &Transaction, clock: &Clock, result: &TaskResult) -> rusqlite::Result<()> {
    let TaskResult { outcome, .. } = result;
    let (job, task) = (integer(result.job.0), integer(result.task));
    let (exit_code, signal) = match outcome.ending {
        Ending::Exited(code) => (Some(code), None),
        Ending::BadOutput(_) => (Some(0), None),
        Ending::Signalled(signal) => (None, Some(signal)),
        // Refused before it had a process.
        Ending::OverLimit(_) if outcome.usage.wall.is_zero() => (None, None),
        Ending::OverLimit(ref reason) if reason.ends_with(GOES_ON) => {
            (None, Some(rustix::process::Signal::TERM.as_raw()))
        }
        Ending::OverLimit(_) => (None, Some(rustix::process::Signal::KILL.as_raw())),
        Ending::Stopped | Ending::HostFault(_) => (None, None),
    };
    let statement = format!(
        "INSERT INTO results ({TASK_COLUMNS}, job, has_files, stdout, stderr) \
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    );
    db.prepare_cached(&statement)?.execute((
        task,
        result.succeeded,
        &result.node,
        result.attempts,
        exit_code,
        signal,
        &result.reason,
        clock.timestamp(result.started).as_microsecond(),
        clock.timestamp(result.ended).as_microsecond(),
        outcome.usage.cpu.as_secs_f64(),
        integer(outcome.usage.peak_memory),
        job,
        !outcome.files.is_empty(),
        Coded(&outcome.stdout),
        Coded(&outcome.stderr),
    ))?;
    let ended = LazyCell::new(|| clock.exact_date(result.ended));
    for (file, fate) in outcome.files.iter().zip(&result.fates) {
        if file.kind() == FileKind::Missed {
            crate::projects::note_missed(db, result.job, &file.path)?;
            continue;
        }
        let mut file = file.clone();
        if let Some(FileDetails { attributes, .. }) = &mut file.details {
            attributes.modified = attributes.modified.map(|time| time.dated(*ended));
        }
        // A seller could name one path twice.
        let mut insert = db.prepare_cached("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?, ?, ?)")?;
        insert.execute((
            job,
            task,
            file.path.as_bytes(),
            Coded(fate),
            Coded(&Delivery::Waiting),
            Coded(&file),
        ))?;
    }
    if result.succeeded && outcome.reads.is_some() {
        reuse::queue(db, result.job, result.task, outcome)?;
    }
    match outcome.stdout.blob() {
        Some(blob) if result.succeeded && passing::is_passing(db, result.job, result.task)? => {
            passing::hold(db, result.job, blob.hash)?;
        }
        blob => blob.into_iter().try_for_each(|blob| keep_blob(db, result.job, blob.hash))?,
    }
    let others = outcome.files.iter().map(|file| &file.content).chain([&outcome.stderr]);
    others.filter_map(Content::blob).try_for_each(|blob| keep_blob(db, result.job, blob.hash))
}

fn task_view(row: &Row) -> rusqlite::Result<TaskView> {
    let state = if row.get(1)? { State::Succeeded } else { State::Failed };
    let unrun = TaskView { reason: row.get(6)?, ..TaskView::bare(unsigned(row, 0)?, state) };
    let (node, attempts): (String, u32) = (row.get(2)?, row.get(3)?);
    if node.is_empty() && attempts == 0 {
        return Ok(TaskView { exit_code: unrun.is_cached().then_some(0), ..unrun });
    }
    Ok(TaskView {
        node: Some(node),
        attempts,
        exit_code: row.get(4)?,
        signal: row.get(5)?,
        started: Some(timestamp(row.get(7)?)),
        ended: Some(timestamp(row.get(8)?)),
        cpu_time: row.get(9)?,
        peak_memory: Some(unsigned(row, 10)?),
        ..unrun
    })
}

fn files_of(db: &Connection, job: JobId, task: TaskNumber) -> rusqlite::Result<Vec<FileView>> {
    let file = |row: &Row| {
        Ok(FileView { file: decoded(row, 0)?, fate: decoded(row, 1)?, delivery: decoded(row, 2)? })
    };
    let mut query = db.prepare_cached("SELECT file, fate, delivery FROM files WHERE job = ? AND task = ?")?;
    query.query_map((integer(job.0), integer(task)), file)?.collect()
}

/// Roughly what a result adds to an answer.
fn weight(result: &ResultView) -> u64 {
    let inline = |content: &Content| if content.blob().is_none() { content.size() } else { 0 };
    let files =
        result.files.iter().map(|view| inline(&view.file.content) + view.file.path.as_bytes().len() as u64);
    inline(&result.stdout) + inline(&result.stderr) + files.sum::<u64>()
}

pub struct ResultTable<'a>(pub &'a Store);

impl ResultTable<'_> {
    pub fn ended_tasks(&self, job: JobId, tasks: std::ops::Range<TaskNumber>) -> Result<Vec<TaskView>> {
        let query = format!("SELECT {TASK_COLUMNS} FROM results WHERE job = ? AND task >= ? AND task < ?");
        let bounds = [job.0, tasks.start, tasks.end].map(integer);
        self.0.read(|db| db.prepare_cached(&query)?.query_map(bounds, task_view)?.collect())
    }

    /// The tasks that ended last, in no order.
    pub fn latest_tasks(&self, job: JobId, most: usize) -> Result<Vec<TaskView>> {
        let query = format!("SELECT {TASK_COLUMNS} FROM results WHERE job = ? ORDER BY cursor DESC LIMIT ?");
        self.0
            .read(|db| db.prepare(&query)?.query_map([job.0, most as u64].map(integer), task_view)?.collect())
    }

    /// Whether the job has results past the cursor, or will get no more.
    pub fn has_news(&self, job: JobId, Cursor(cursor): Cursor) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT 1 FROM results WHERE job = ?1 AND cursor > ?2) \
                     OR NOT EXISTS (SELECT 1 FROM jobs WHERE id = ?1 AND ended IS NULL)";
        self.0.read(|db| db.prepare_cached(query)?.query_row((integer(job.0), cursor), |row| row.get(0)))
    }

    pub fn results_from(&self, job: JobId, task: TaskNumber) -> Result<Page> {
        self.page(job, "task >= ? ORDER BY task", integer(task))
    }

    /// It is empty if the task has none.
    pub(crate) fn result(&self, job: JobId, task: TaskNumber) -> Result<Vec<ResultView>> {
        Ok(self.page(job, "task = ?", integer(task))?.results)
    }

    pub fn results_after(&self, job: JobId, Cursor(cursor): Cursor) -> Result<Page> {
        self.page(job, "cursor > ? ORDER BY cursor", cursor)
    }

    fn page(&self, job: JobId, selection: &str, start: i64) -> Result<Page> {
        let query = format!(
            "SELECT {TASK_COLUMNS}, stdout, stderr, has_files, cursor FROM results WHERE job = ? AND {selection}"
        );
        self.0.read(|db| {
            let (mut page, mut bytes) = (Page { results: Vec::new(), cursor: None, is_full: false }, 0);
            let mut query = db.prepare_cached(&query)?;
            let mut rows = query.query((integer(job.0), start))?;
            while !page.is_full
                && let Some(row) = rows.next()?
            {
                let task = task_view(row)?;
                let files = if row.get(13)? { files_of(db, job, task.task)? } else { Vec::new() };
                let result = ResultView { task, stdout: decoded(row, 11)?, stderr: decoded(row, 12)?, files };
                bytes += weight(&result);
                page.results.push(result);
                page.cursor = Some(Cursor(row.get(14)?));
                page.is_full = page.results.len() >= limits::PAGE_ROWS || bytes >= limits::PAGE_BYTES;
            }
            Ok(page)
        })
    }

    /// The files and folders that went with a task.
    pub fn inputs_of(&self, job: JobId, task: TaskNumber) -> Result<Vec<(RelativePath, InputKind)>> {
        let inputs = Inheritance::default().inputs(self.0, job, task)?;
        Ok(inputs.into_iter().map(|(path, (kind, _))| (path, kind)).collect())
    }

    /// How many of the job's files have not reached its folder, whether or not they were to.
    pub fn count_undelivered(&self, job: JobId) -> Result<u64> {
        let query = "SELECT count(*) FROM files WHERE job = ? AND delivery != ?";
        self.0
            .read(|db| db.query_row(query, (integer(job.0), Coded(&Delivery::Done)), |row| unsigned(row, 0)))
    }

    pub fn mark_files(&self, job: JobId, files: &[(TaskNumber, RelativePath, Delivery)]) -> Result<()> {
        self.0.write(|db| {
            let mut mark =
                db.prepare_cached("UPDATE files SET delivery = ? WHERE job = ? AND task = ? AND path = ?")?;
            files.iter().try_for_each(|(task, path, delivery)| {
                mark.execute((Coded(delivery), integer(job.0), integer(*task), path.as_bytes())).map(drop)
            })
        })
    }
}
