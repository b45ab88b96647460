//! What is kept of a job in a shared project: its snapshot, and what its tasks read and missed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};

use anyhow::{Context, Result};
use bstr::BString;
use potluck_control::views::ReadView;
use potluck_project::{Sharing, Snapshot};
use potluck_proto::place::MISSED_FOLDER;
use potluck_proto::{Blob, FileKind, Hash, JobId, OutputFile, RelativePath, codec, limits};
use rusqlite::{Connection, OptionalExtension, Transaction};

use crate::columns::{Coded, decoded, integer, unsigned};
use crate::database::Store;

pub struct ProjectTable<'a>(pub &'a Store);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ChunkRead {
    pub job: JobId,
    pub path: BString,
    pub chunk: u64,
    pub node: String,
    pub bytes: u64,
}

impl ProjectTable<'_> {
    /// Nothing for a job that follows the plain rules, or has been forgotten.
    pub fn sharing(&self, job: JobId) -> Result<Option<Sharing>> {
        self.0.read(|db| sharing(db, job))
    }

    pub fn snapshot(&self, sharing: &Sharing) -> Result<Snapshot> {
        let read = || {
            let (blob, mut bytes) = (sharing.blobs.first().context("there is none")?, Vec::new());
            self.0.blobs().open_checked(blob.hash)?.read_to_end(&mut bytes)?;
            anyhow::Ok(codec::decode(&bytes)?)
        };
        read().context("cannot read the snapshot of the job's project")
    }

    /// Puts it in the file store, and makes it that of `sharing`.
    pub fn store_snapshot(
        &self,
        snapshot: &Snapshot,
        sharing: &mut Sharing,
        pin: &mut dyn FnMut(Hash),
    ) -> Result<()> {
        let blob = self.store(&codec::encode(snapshot)[..], pin)?;
        sharing.blobs = [blob].into_iter().chain(snapshot.packs.iter().copied()).collect();
        Ok(())
    }

    pub(crate) fn store(&self, mut content: impl Read, pin: &mut dyn FnMut(Hash)) -> Result<Blob> {
        let stored = self.0.blobs().writer().and_then(|mut writer| {
            std::io::copy(&mut content, &mut writer)?;
            writer.flush()?;
            pin(writer.blob().hash);
            writer.finish()
        });
        stored.with_context(|| format!("cannot write to {}", self.0.blobs().folder().display()))
    }

    /// Those of a job that has been forgotten meanwhile are dropped.
    pub fn note_reads<'r>(&self, reads: impl IntoIterator<Item = &'r ChunkRead>) -> Result<()> {
        self.0.write(|db| {
            let mut insert = db.prepare_cached(
                "INSERT OR IGNORE INTO reads SELECT job, ?, ?, ?, ? FROM shares WHERE job = ?",
            )?;
            reads.into_iter().try_for_each(|ChunkRead { job, path, chunk, node, bytes }| {
                insert
                    .execute((path.as_slice(), integer(*chunk), node, integer(*bytes), integer(job.0)))
                    .map(drop)
            })
        })
    }

    /// One page, in the order of their paths.
    pub fn reads(&self, job: JobId, after: &[u8]) -> Result<Vec<ReadView>> {
        /// The bytes of each chunk, and the nodes that read any.
        type Read = (BTreeMap<u64, u64>, BTreeSet<String>);
        let mut files: BTreeMap<Vec<u8>, Read> = BTreeMap::new();
        self.0.read(|db| {
            let mut query = db.prepare(
                "SELECT path, chunk, node, bytes FROM reads WHERE job = ? AND path > ? ORDER BY path",
            )?;
            let mut rows = query.query((integer(job.0), after))?;
            while let Some(row) = rows.next()? {
                let path: Vec<u8> = row.get(0)?;
                if files.len() >= limits::PAGE_ROWS && !files.contains_key(&path) {
                    break;
                }
                let (chunks, nodes) = files.entry(path).or_default();
                chunks.insert(unsigned(row, 1)?, unsigned(row, 3)?);
                nodes.insert(row.get(2)?);
            }
            Ok(())
        })?;
        let view = |(path, (chunks, nodes)): (Vec<u8>, Read)| ReadView {
            path: path.into(),
            bytes: chunks.values().sum(),
            nodes: nodes.into_iter().collect(),
        };
        Ok(files.into_iter().map(view).collect())
    }

    /// The shortest first, since one folder that is not shared hides all in it.
    pub fn missed(&self, job: JobId) -> Result<Vec<BString>> {
        self.0.read(|db| {
            let mut query =
                db.prepare("SELECT path FROM missed WHERE job = ? ORDER BY length(path) LIMIT ?")?;
            let paths = query.query_map([job.0, limits::MISSED_PER_JOB as u64].map(integer), |row| {
                row.get::<_, Vec<u8>>(0)
            })?;
            paths.map(|path| path.map(BString::from)).collect()
        })
    }

    /// Whether a task of the job has appended to that file.
    pub fn has_appended(&self, job: JobId, path: &RelativePath) -> Result<bool> {
        self.0.read(|db| {
            let mut query = db.prepare_cached("SELECT file FROM files WHERE job = ? AND path = ? LIMIT 1")?;
            let file: Option<OutputFile> =
                query.query_row((integer(job.0), path.as_bytes()), |row| decoded(row, 0)).optional()?;
            Ok(file.is_some_and(|file| file.kind() == FileKind::Appended))
        })
    }
}

pub(crate) fn sharing(db: &Connection, job: JobId) -> rusqlite::Result<Option<Sharing>> {
    db.prepare_cached("SELECT sharing FROM shares WHERE job = ?")?
        .query_row([integer(job.0)], |row| decoded(row, 0))
        .optional()
}

pub(crate) fn set_sharing(db: &Transaction, job: JobId, sharing: Option<&Sharing>) -> rusqlite::Result<()> {
    let Some(sharing) = sharing else { return Ok(()) };
    db.prepare_cached("INSERT OR REPLACE INTO shares VALUES (?, ?)")?
        .execute((integer(job.0), Coded(sharing)))
        .map(drop)
}

pub(crate) fn note_missed(db: &Transaction, job: JobId, name: &RelativePath) -> rusqlite::Result<()> {
    let Some(path) = name.as_bytes().strip_prefix(MISSED_FOLDER.as_bytes()) else { return Ok(()) };
    db.prepare_cached("INSERT OR IGNORE INTO missed VALUES (?, ?)")?.execute((integer(job.0), path)).map(drop)
}
