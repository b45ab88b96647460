//! What there is to say of a job's use of the cache. Tasks of which the same is true share a row.

use anyhow::Result;
use potluck_proto::units::count;
use potluck_proto::{JobId, TaskNumber, limits};
use rusqlite::{Row, Transaction};

use crate::columns::{integer, unsigned};
use crate::database::Store;

const SHOWN: usize = 20;
const WARNINGS_SHOWN: usize = 5;

#[derive(Clone, Copy)]
pub enum NoteKind {
    Ran = 0,
    NotKept = 1,
    Assumed = 2,
}

pub(crate) type Note = (NoteKind, TaskNumber, String);

pub(crate) fn add(db: &Transaction, job: JobId, notes: &[Note]) -> rusqlite::Result<()> {
    let job = integer(job.0);
    let mut rows =
        db.query_row("SELECT count(*) FROM cache_notes WHERE job = ?", [job], |row| unsigned(row, 0))?;
    let mut known = db.prepare_cached("SELECT 1 FROM cache_notes WHERE job = ? AND kind = ? AND text = ?")?;
    let mut insert = db.prepare_cached(
        "INSERT INTO cache_notes VALUES (?1, ?2, ?3, ?4, 1) ON CONFLICT DO UPDATE SET tasks = tasks + 1, first = min(first, ?4)",
    )?;
    for (kind, task, text) in notes {
        let is_new = !known.exists((job, *kind as u8, text))?;
        rows += u64::from(is_new);
        let text = match kind {
            NoteKind::Ran if is_new && rows > limits::CACHE_NOTES => "other things have changed",
            NoteKind::NotKept if is_new && rows > limits::CACHE_NOTES => "had other causes",
            _ => text,
        };
        insert.execute((job, *kind as u8, text, integer(*task)))?;
    }
    Ok(())
}

pub struct CacheNoteTable<'a>(pub &'a Store);

impl CacheNoteTable<'_> {
    /// Whether the job has outcomes that the cache has not been offered.
    pub fn awaits_keeping(&self, job: JobId) -> Result<bool> {
        self.0.read(|db| db.prepare_cached("SELECT 1 FROM unkept WHERE job = ?")?.exists([integer(job.0)]))
    }

    /// Why tasks ran, as sentences.
    pub fn reasons(&self, job: JobId) -> Result<Vec<String>> {
        self.sentences(job, NoteKind::Ran, SHOWN, |tasks, text| format!("{tasks} had to run: {text}"))
    }

    /// What the cache did not do, and what it took for granted.
    pub fn warnings(&self, job: JobId) -> Result<Vec<String>> {
        let not_kept = |tasks: &str, text: &str| format!("not cached: {tasks} {text}");
        let assumed = |tasks: &str, text: &str| format!("reused {tasks}; {text}");
        let mut warnings = self.sentences(job, NoteKind::NotKept, WARNINGS_SHOWN, not_kept)?;
        warnings.extend(self.sentences(job, NoteKind::Assumed, WARNINGS_SHOWN, assumed)?);
        Ok(warnings)
    }

    fn sentences(
        &self,
        job: JobId,
        kind: NoteKind,
        most: usize,
        say: fn(&str, &str) -> String,
    ) -> Result<Vec<String>> {
        let note = |row: &Row| Ok((unsigned(row, 0)?, unsigned(row, 1)?, row.get::<_, String>(2)?));
        let query = "SELECT first, tasks, text FROM cache_notes WHERE job = ? AND kind = ? ORDER BY first";
        let mut notes: Vec<_> = self
            .0
            .read(|db| db.prepare_cached(query)?.query_map((integer(job.0), kind as u8), note)?.collect())?;
        let rest: u64 = notes.split_off(most.min(notes.len())).iter().map(|(_, tasks, _)| tasks).sum();
        let sentences = notes.into_iter().map(|(first, tasks, text)| match tasks {
            1 => say(&format!("task {first}"), &text),
            _ => say(&format!("task {first} and {}", count(tasks - 1, "other")), &text),
        });
        Ok(sentences
            .chain((rest > 0).then(|| format!("and {} more for other causes", count(rest, "task"))))
            .collect())
    }
}
