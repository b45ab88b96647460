//! How things stood when a job was submitted, as far as the process that submitted it can tell.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use potluck_proto::TaskNumber;

use super::age::{self, Micros};
use super::record::Record;
use super::state::StateFolder;
use crate::connection::Connection;

/// The moment before a job's first file was read. The node's date for the job comes after the last.
#[derive(Clone, Copy)]
pub struct Start {
    pub time: Micros,
    /// The inode of the job's folder, or 0.
    pub folder: u64,
}

impl Start {
    pub fn now(folder: &Path) -> Self {
        Self { time: age::now(), folder: folder.metadata().map_or(0, |found| found.ino()) }
    }

    /// Prepares for a caller that goes on to work in the folder, and for another process that delivers.
    pub fn publish(self, connection: &Connection, folder: &Path) {
        let pool = &connection.pool;
        if !pool.is_temporary()
            && let Ok(state) = StateFolder::open(pool.user_home())
        {
            Record::open(&state).set_start(connection.job, folder.as_os_str().as_bytes(), self);
        }
        age::let_pass(self.time);
    }
}

#[derive(Default)]
pub struct Origin {
    pub start: OnceLock<Start>,
    /// The first task of each batch that was added to an open job, and when.
    batches: Mutex<Vec<(TaskNumber, Micros)>>,
}

impl Origin {
    pub fn begin_batch(&self, first: TaskNumber) {
        self.batches.lock().unwrap_or_else(PoisonError::into_inner).push((first, age::now()));
    }

    /// For a job of calls, whose turns are delivered a snapshot at a time.
    pub fn set_all_added(&self, time: Micros) {
        *self.batches.lock().unwrap_or_else(PoisonError::into_inner) = vec![(0, time)];
    }

    pub fn time_added(&self, task: TaskNumber) -> Option<Micros> {
        let batches = self.batches.lock().unwrap_or_else(PoisonError::into_inner);
        batches[..batches.partition_point(|(first, _)| *first <= task)].last().map(|(_, time)| *time)
    }
}
