//! Makes files outlast a power cut. Each wait for the disk costs as much as writing hundreds of small
//! files, so many share one.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use potluck_proto::limits;
use rustix::fs::Advice;
use rustix::process::{Resource, getrlimit};

use super::staged::Staged;

/// How many files may be staged, and so held open, at once.
pub fn batch_size() -> usize {
    let share = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |open_files| open_files as usize / 4);
    share.clamp(1, limits::STAGED_FILES)
}

/// A file that does not reach the disk becomes an error.
pub fn staged<T, E: From<io::Error>>(batch: &mut [Result<T, E>], staged: fn(&T) -> Option<&Staged>) {
    let files = || batch.iter().flatten().filter_map(staged).map(Staged::file);
    if files().count() > limits::FILES_PER_SYNC {
        let mut disks = Disks::default();
        if files().try_for_each(|file| disks.sync_that_of(file)).is_ok() {
            return;
        }
    }
    // This starts the writing of them all, before the first is waited for.
    files().for_each(|file| _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed));
    for item in batch {
        if let Some(Err(cause)) = item.as_ref().ok().and_then(staged).map(|staged| staged.file().sync_data())
        {
            *item = Err(cause.into());
        }
    }
}

/// Files or folders.
pub fn paths(paths: &BTreeSet<PathBuf>) -> io::Result<()> {
    let mut disks = Disks::default();
    paths.iter().try_for_each(|path| match File::open(path)? {
        file if paths.len() > limits::FILES_PER_SYNC => disks.sync_that_of(&file),
        file => file.sync_all(),
    })
}

/// The file systems that have been synced whole.
#[derive(Default)]
struct Disks(HashSet<u64>);

impl Disks {
    fn sync_that_of(&mut self, file: &File) -> io::Result<()> {
        if self.0.insert(file.metadata()?.dev()) {
            rustix::fs::syncfs(file)?;
        }
        Ok(())
    }
}
