//! The open database. One connection writes and another reads, so a commit never holds up a question
//! from a client.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use potluck_proto::Hash;
use potluck_resources::blobs::BlobStore;
use rusqlite::{Connection, OptionalExtension, Transaction};

use crate::columns::{self, Coded};
use crate::forms::Stored;
use crate::open::{self, Durability};

pub const DATABASE_FILE: &str = "potluck.db";

/// Past this many new files, one sync of the file system is quicker than one of each.
const FILES_SYNCED_SINGLY: usize = 32;

pub struct Store {
    path: PathBuf,
    writer: Mutex<Connection>,
    reader: Mutex<Connection>,
    blobs: BlobStore,
    durability: Durability,
}

/// Something that the node remembers one of.
#[derive(Clone, Copy)]
pub enum Fact {
    Book,
    /// The last job that release 0.1.0 took, or 0.
    LastUnmarkedJob,
    Paused,
    Peers,
    RunningTime,
    /// The id that each name in `[lend.members]` stands for.
    HeldNames,
}

impl Fact {
    fn name(self) -> &'static str {
        match self {
            Self::Book => "book",
            Self::LastUnmarkedJob => "last unmarked job",
            Self::Paused => "paused",
            Self::Peers => "peers",
            Self::RunningTime => "running time",
            Self::HeldNames => "held names",
        }
    }

    pub(crate) fn set(self, transaction: &Transaction, value: &impl Stored) -> rusqlite::Result<()> {
        transaction.execute("REPLACE INTO facts VALUES (?, ?)", (self.name(), Coded(value))).map(drop)
    }
}

impl Store {
    pub fn open(path: &Path, blobs: BlobStore, durability: Durability) -> Result<Self> {
        let (writer, reader) = open::connect(path, durability)?;
        Ok(Self { path: path.into(), writer: writer.into(), reader: reader.into(), blobs, durability })
    }

    pub fn blobs(&self) -> &BlobStore {
        &self.blobs
    }

    pub(crate) fn write<T>(&self, change: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        let mut writer = self.writer.lock();
        let commit = || {
            let transaction = writer.transaction()?;
            let value = change(&transaction)?;
            transaction.commit().map(|()| value)
        };
        commit().with_context(|| format!("cannot write to the database {}", self.path.display()))
    }

    /// `query` sees one state of the database throughout.
    pub(crate) fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let answer = self.reader.lock().transaction().and_then(|transaction| query(&transaction));
        answer.with_context(|| format!("cannot read the database {}", self.path.display()))
    }

    pub fn fact<T: Stored>(&self, fact: Fact) -> Result<Option<T>> {
        let query = "SELECT value FROM facts WHERE name = ?";
        self.read(|db| db.query_row(query, [fact.name()], |row| columns::decoded(row, 0)).optional())
    }

    pub fn set_fact(&self, fact: Fact, value: &impl Stored) -> Result<()> {
        self.write(|transaction| fact.set(transaction, value))
    }

    /// Gives the room of deleted rows back to the disk.
    pub fn shrink(&self) -> Result<()> {
        // Each step of this frees one page.
        self.write(|db| {
            db.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.try_for_each(|step| step)
        })?;
        Ok(self.writer.lock().pragma_update(None, "wal_checkpoint", "TRUNCATE")?)
    }

    /// A record must not reach the disk before the files that it names.
    pub(crate) fn sync_blobs(&self, hashes: &[Hash]) -> Result<()> {
        if self.durability == Durability::Scratch || hashes.is_empty() {
            return Ok(());
        }
        let sync = || -> std::io::Result<()> {
            let folder = File::open(self.blobs.folder())?;
            if hashes.len() > FILES_SYNCED_SINGLY {
                return Ok(rustix::fs::syncfs(folder)?);
            }
            // A file that somebody has removed is reported when it is asked for, and must not stop commits.
            hashes
                .iter()
                .filter_map(|&hash| self.blobs.open(hash).ok())
                .try_for_each(|file| file.sync_data())?;
            folder.sync_all()
        };
        sync().with_context(|| format!("cannot write to {}", self.blobs.folder().display()))
    }
}
