//! The old content of files that were replaced, where the user may not have meant to lose it. `fetch`
//! copies it, until its job is forgotten or newer content needs the room.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use potluck_proto::{TaskNumber, limits};
use walkdir::WalkDir;

use super::state::{StateFolder, job_name, make_private};
use super::sync;
use crate::connection::Connection;

const FOLDER: &str = "replaced";
/// What a file is counted as at least, which also bounds their number.
const LEAST_FILE_BYTES: u64 = 64 << 10;

/// Takes those of one batch.
pub struct OldContents<'a> {
    state: &'a io::Result<StateFolder>,
    job: String,
    unsynced: BTreeSet<PathBuf>,
}

impl<'a> OldContents<'a> {
    pub fn new(state: &'a io::Result<StateFolder>, connection: &Connection) -> Self {
        Self {
            state,
            job: job_name(connection.job, connection.pool.is_temporary()),
            unsynced: BTreeSet::new(),
        }
    }

    /// Keeps the content of `old`, which the task's `path` is about to replace, and returns where.
    pub fn keep(
        &mut self,
        task: TaskNumber,
        path: &Path,
        old: &Path,
        found: &Metadata,
    ) -> io::Result<PathBuf> {
        let failed = |cause: &io::Error| io::Error::other(format!("cannot keep its old content in {cause}"));
        let all = self.state.as_ref().map_err(failed)?.join(FOLDER);
        let job = all.join(&self.job);
        if !job.exists() {
            trim(&all, limits::REPLACED_BYTES);
        }
        let kept = job.join(task.to_string()).join(path);
        let mut keep = || {
            if !kept.parent().is_some_and(|folder| self.unsynced.contains(folder)) {
                kept.parent().map_or(Ok(()), make_private)?;
            }
            // A delivery that was cut short may have left a link to the very file.
            let _ = fs::remove_file(&kept);
            if found.nlink() > 1 || fs::hard_link(old, &kept).is_err() {
                fs::copy(old, &kept).inspect_err(|_| _ = fs::remove_file(&kept))?;
                self.unsynced.insert(kept.clone());
            }
            let folders = kept.ancestors().skip(1).take_while(|folder| folder.starts_with(&all));
            self.unsynced.extend(folders.map(Path::to_owned));
            io::Result::Ok(())
        };
        keep().map_err(|cause| failed(&io::Error::other(format!("{}: {cause}", all.display()))))?;
        Ok(kept)
    }

    pub fn sync(&self) -> io::Result<()> {
        sync::paths(&self.unsynced)
    }
}

/// The folders that hold a job's, each laid out as `<task>/<path>`.
pub fn folders(connection: &Connection, node_was_temporary: bool) -> Vec<PathBuf> {
    let job = job_name(connection.job, node_was_temporary);
    let states = StateFolder::existing(connection.pool.user_home());
    states.map(|state| state.join(FOLDER).join(&job)).filter(|folder| folder.is_dir()).collect()
}

/// Removes those of the oldest jobs. The newest job's stay, however large they are.
fn trim(all: &Path, most_bytes: u64) {
    let jobs = fs::read_dir(all).into_iter().flatten().flatten();
    let mut jobs: Vec<_> =
        jobs.filter_map(|job| Some((job.metadata().ok()?.modified().ok()?, job.path()))).collect();
    jobs.sort_unstable();
    let mut bytes = 0;
    for (place, (time, job)) in jobs.into_iter().rev().enumerate() {
        let entries = WalkDir::new(&job).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
        bytes += entries.map(|entry| entry.len().max(LEAST_FILE_BYTES)).sum::<u64>();
        let is_old = time.elapsed().is_ok_and(|age| age > Duration::from_hours(24 * limits::JOB_DAYS));
        if place > 0 && (is_old || bytes > most_bytes) {
            let _ = fs::remove_dir_all(job);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn the_oldest_go_first_and_the_newest_stay() {
        let all = tempfile::tempdir().unwrap();
        for (job, days_ago) in [("a", 40), ("b", 3), ("c", 2), ("d", 1)] {
            let job = all.path().join(job);
            fs::create_dir(&job).unwrap();
            fs::File::create(job.join("old")).unwrap().set_len(1 << 20).unwrap();
            let time = SystemTime::now() - Duration::from_hours(24 * days_ago);
            fs::File::open(job).unwrap().set_modified(time).unwrap();
        }
        let left_within = |bytes| {
            trim(all.path(), bytes);
            ["a", "b", "c", "d"].into_iter().filter(|job| all.path().join(job).exists()).collect::<String>()
        };
        assert_eq!([u64::MAX, 3 << 20, 0].map(left_within), ["bcd", "cd", "d"]);
    }
}
