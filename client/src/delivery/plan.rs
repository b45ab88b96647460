//! Says where a delivery is about to append which bytes, so that a crash loses and repeats none of them.
//!
//! A plan is written and carried out within one turn. Whoever has the next turn, for whichever job, first
//! settles any plan that was cut short, while its files are still as the crash left them. The plan then stays
//! until its own job's node has been told.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use potluck_proto::{RelativePath, TaskNumber, codec};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::age::Micros;
use super::baseline::blob_of;
use super::destination::check_plain;
use super::state::{self, StateFolder, is_of_temporary_node, job_name, make_private};
use super::sync;
use crate::connection::Connection;
use crate::error::{Error, Result};

const FOLDER: &str = "appends";
/// A new layout of [`Entry`] needs a new name.
const ENTRIES: &str = "plan-1";
const BYTES: &str = "bytes";
/// How much of a piece's beginning is looked for among what others have written, and in how much of that.
const SOUGHT_BYTES: u64 = 512;
const SEARCHED_BYTES: u64 = 1 << 20;

/// One piece.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub task: TaskNumber,
    pub path: RelativePath,
    /// The file that `path` leads to.
    pub target: BString,
    /// Unknown for a piece that release 0.1.0 began.
    pub inode: Option<u64>,
    /// The target's length before it.
    pub at: u64,
    /// Where it is among the plan's bytes.
    pub offset: u64,
    pub size: u64,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Begun,
    Absent,
    Written,
    /// It was begun, and someone has changed the file so that nobody can tell how far it came.
    InDoubt,
}

/// One job's, and locked while it lives.
pub struct Plan {
    folder: PathBuf,
    _lock: File,
}

impl Plan {
    /// Waits while another process delivers appends of this job.
    pub fn take(state: &StateFolder, connection: &Connection, submitted: Micros) -> Result<Self> {
        let name = format!("{}@{submitted}", job_name(connection.job, connection.pool.is_temporary()));
        let folder = state.join(FOLDER).join(name);
        loop {
            let lock = match make_private(&folder).and_then(|()| lock_file(&folder)) {
                Err(error) if error.kind() == ErrorKind::NotFound && state.join("").is_dir() => continue,
                lock => lock.map_err(|cause| Error::Local(unusable(&folder, cause)))?,
            };
            state::lock(&lock, connection)?;
            // Its last holder may have removed it.
            if is_current(&lock, &folder) {
                return Ok(Self { folder, _lock: lock });
            }
        }
    }

    /// What an earlier delivery left.
    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        read(&self.folder).map_err(|cause| unusable(&self.folder, cause))
    }

    /// Forgets the entries, and returns an empty file for the bytes of new ones.
    pub fn begin(&self) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(true);
        let bytes = remove(&self.folder.join(ENTRIES)).and_then(|()| options.open(self.folder.join(BYTES)));
        bytes.map_err(|cause| unusable(&self.folder, cause))
    }

    /// Returns once the entries and their bytes are on disk.
    pub fn commit(&self, entries: &[Entry]) -> io::Result<()> {
        let paths = self.folder.ancestors().take(2).map(Path::to_owned).chain([self.folder.join(BYTES)]);
        let committed = write(&self.folder, entries).and_then(|()| sync::paths(&paths.collect()));
        committed.map_err(|cause| unusable(&self.folder, cause))
    }

    /// Notes how far they came. If that fails, the next turn finds it out from the files.
    pub fn update(&self, entries: &[Entry]) {
        let _ = write(&self.folder, entries).and_then(|()| remove(&self.folder.join(BYTES)));
    }

    /// For when the node knows all that it says.
    pub fn discard(self) {
        discard(&self.folder);
    }
}

/// Call it at the start of each turn.
pub fn settle_all(state: &StateFolder) {
    for folder in fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(mut entries) = read(&folder) else { continue };
        if entries.iter().any(|entry| entry.progress == Progress::Begun)
            && let Ok(bytes) = File::open(folder.join(BYTES))
        {
            settle(&mut entries, &bytes);
            let _ = write(&folder, &entries).and_then(|()| remove(&folder.join(BYTES)));
        }
        if let Ok(lock) = lock_file(&folder)
            && lock.try_lock().is_ok()
            && is_current(&lock, &folder)
            && (is_of_temporary_node(&folder) || !folder.join(ENTRIES).exists())
        {
            discard(&folder);
        }
    }
}

/// Removes what a killed delivery of the job left.
pub fn forget(connection: &Connection) {
    let prefix = format!("{}@", job_name(connection.job, false));
    for state in StateFolder::existing(connection.pool.user_home()) {
        let plans = fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten();
        let is_settled = |plan: &Path| !plan.join(BYTES).exists();
        for plan in plans.filter(|plan| plan.file_name().as_bytes().starts_with(prefix.as_bytes())) {
            if is_settled(&plan.path()) {
                discard(&plan.path());
            }
        }
    }
}

/// Finds out how far each piece that was begun has come, and completes one that is torn.
pub fn settle(entries: &mut [Entry], bytes: &File) {
    // Pieces are written in order, so the first that is not whole decides for those after it.
    let mut rest_of: HashMap<BString, Progress> = HashMap::new();
    let mut written = BTreeSet::new();
    for entry in entries.iter_mut().filter(|entry| entry.progress == Progress::Begun) {
        entry.progress = match rest_of.get(&entry.target) {
            Some(progress) => *progress,
            None => entry.examine(bytes).unwrap_or(Progress::InDoubt),
        };
        match entry.progress {
            Progress::Written => _ = written.insert(entry.target().to_owned()),
            progress => _ = rest_of.insert(entry.target.clone(), progress),
        }
    }
    let _ = sync::paths(&written);
}

impl Entry {
    pub fn target(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.target))
    }

    fn examine(&self, bytes: &File) -> io::Result<Progress> {
        let file = match open_to_append(self.target(), OFlags::empty()) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.inode.is_none() => {
                return Ok(Progress::Absent);
            }
            file => file?,
        };
        let found = file.metadata()?;
        let is_other_file = self.inode.is_some_and(|inode| inode != found.ino() || found.len() < self.at);
        let there = found.len().saturating_sub(self.at).min(self.size);
        let matches = blob_of(part(&file, self.at, there)?)? == blob_of(part(bytes, self.offset, there)?)?;
        if matches && there == self.size {
            return Ok(Progress::Written);
        } else if is_other_file {
            return Ok(Progress::InDoubt);
        } else if matches && there > 0 {
            return self.append(&file, bytes, there).map(|()| Progress::Written);
        }
        // Another program has written there. It may have done so before this piece, or in the middle of it.
        let (mut beginning, mut after) = (Vec::new(), Vec::new());
        part(bytes, self.offset, self.size.min(SOUGHT_BYTES))?.read_to_end(&mut beginning)?;
        part(&file, self.at, SEARCHED_BYTES)?.read_to_end(&mut after)?;
        Ok(if after.contains_str(beginning) { Progress::InDoubt } else { Progress::Absent })
    }

    /// Appends all but its first `written` bytes. If that fails, none of them stays.
    pub fn append(&self, mut file: &File, bytes: &File, written: u64) -> io::Result<()> {
        let (length, mut left) = (file.metadata()?.len(), self.size - written);
        let mut source = part(bytes, self.offset + written, left)?;
        // A piece that fits is one write, which another program's cannot split.
        let mut buffer = vec![0; left.min(SEARCHED_BYTES) as usize];
        let mut copy = || {
            while left > 0 {
                let chunk = &mut buffer[..left.min(SEARCHED_BYTES) as usize];
                source.read_exact(chunk)?;
                file.write_all(chunk)?;
                left -= chunk.len() as u64;
            }
            Ok(())
        };
        copy().inspect_err(|_| _ = file.set_len(length))
    }
}

/// It neither follows a link nor waits for a pipe's reader.
pub fn open_to_append(target: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::RDWR | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(target, flags, Mode::from(0o666))?);
    check_plain(&file.metadata()?).map(|()| file)
}

fn part(mut file: &File, start: u64, size: u64) -> io::Result<impl Read> {
    file.seek(SeekFrom::Start(start)).map(|_| file.take(size))
}

fn lock_file(folder: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(folder.join("lock"))
}

fn is_current(lock: &File, folder: &Path) -> bool {
    let inodes = lock.metadata().and_then(|held| Ok((held.ino(), folder.join("lock").metadata()?.ino())));
    inodes.is_ok_and(|(held, named)| held == named)
}

/// The lock goes last, since from then on another process may begin a plan there.
fn discard(folder: &Path) {
    let _ = [ENTRIES, "next", BYTES, "lock"].iter().try_for_each(|name| remove(&folder.join(name)));
    let _ = fs::remove_dir(folder);
}

fn read(folder: &Path) -> io::Result<Vec<Entry>> {
    match fs::read(folder.join(ENTRIES)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        bytes => codec::decode(&bytes?).map_err(io::Error::other),
    }
}

fn write(folder: &Path, entries: &[Entry]) -> io::Result<()> {
    let next = folder.join("next");
    let mut file = File::create(&next)?;
    file.write_all(&codec::encode(&entries))?;
    file.sync_data()?;
    fs::rename(next, folder.join(ENTRIES))
}

fn remove(file: &Path) -> io::Result<()> {
    fs::remove_file(file)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn unusable(folder: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot note the append in {}: {cause}", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::Progress::*;
    use super::*;

    /// Settles a plan to add `one` and `two` to a log of one line, once a crash and others have left `found`.
    fn settled(found: &str, is_same_file: bool) -> ([Progress; 2], String) {
        let folder = tempfile::tempdir().unwrap();
        let [log, bytes] = ["log", "bytes"].map(|name| folder.path().join(name));
        fs::write(&log, found).unwrap();
        fs::write(&bytes, "one\ntwo\n").unwrap();
        let mut entries = [0, 4].map(|offset| Entry {
            task: 1,
            path: RelativePath::tidy(b"log").unwrap(),
            target: log.as_os_str().as_bytes().into(),
            inode: Some(log.metadata().unwrap().ino() + u64::from(!is_same_file)),
            at: 4 + offset,
            offset,
            size: 4,
            progress: Begun,
        });
        settle(&mut entries, &File::open(bytes).unwrap());
        (entries.map(|entry| entry.progress), fs::read_to_string(log).unwrap())
    }

    #[test]
    fn a_piece_that_was_begun_is_completed_left_for_later_or_doubted() {
        for (found, is_same_file, progress, left) in [
            ("old\n", true, [Absent, Absent], "old\n"),
            ("old\non", true, [Written, Absent], "old\none\n"),
            ("old\none\ntwo\nmore\n", true, [Written, Written], "old\none\ntwo\nmore\n"),
            ("old\none\nother\n", true, [Written, Absent], "old\none\nother\n"),
            ("old\nother\none\n", true, [InDoubt, InDoubt], "old\nother\none\n"),
            ("", true, [InDoubt, InDoubt], ""),
            ("new\n", false, [InDoubt, InDoubt], "new\n"),
        ] {
            assert_eq!(settled(found, is_same_file), (progress, left.into()), "{found:?}");
        }
    }
}
