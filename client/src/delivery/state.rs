//! The folder in which a user's deliveries keep what they must remember, and the lock by which they take
//! turns. Nothing of this is in a job's folder, which the user may lock, share or clean.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use potluck_proto::{JobId, codec};
use rustix::process::geteuid;

use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::node::default_home;
use crate::notice::Notice;

const FOLDER: &str = "delivered";
/// Another delivery's turn is usually over by then.
const QUIET_WAIT: Duration = Duration::from_secs(2);
const LOCK_PAUSE: Duration = Duration::from_millis(5);
const OF_TEMPORARY_NODE: &str = "run-";

pub struct StateFolder(PathBuf);

impl StateFolder {
    /// The first of its places that can be written.
    pub fn open(home: &Path) -> io::Result<Self> {
        let open = |path: PathBuf| {
            let state = Self(path);
            match make_private(&state.0).and_then(|()| state.lock_file()) {
                Ok(_) => Ok(state),
                Err(cause) => Err(io::Error::new(cause.kind(), format!("{}: {cause}", state.0.display()))),
            }
        };
        let spare = || make_private(&spare_root()).ok().and_then(|()| open(spare_place(home)?).ok());
        let usual = usual_place(home).map_or(Err(io::Error::other(Error::NoHome)), open);
        usual.or_else(|error| spare().ok_or(error))
    }

    /// Those that are there already.
    pub fn existing(home: &Path) -> impl Iterator<Item = Self> {
        [usual_place(home), spare_place(home)].into_iter().flatten().filter(|path| path.is_dir()).map(Self)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn lock_file(&self) -> io::Result<File> {
        File::options().create(true).append(true).open(self.join("lock"))
    }

    /// Keeps other deliveries from changing files until it is dropped. Whoever holds it asks no node anything.
    pub fn take_turn(&self, connection: &Connection) -> Result<File> {
        let file = self.lock_file().map_err(Error::Local)?;
        lock(&file, connection).map(|()| file)
    }
}

/// The home, unless it is that of another user's node.
fn usual_place(home: &Path) -> Option<PathBuf> {
    match home.metadata() {
        Ok(found) if found.uid() != geteuid().as_raw() => {
            Some(default_home()?.join(FOLDER).join(name_of(home)))
        }
        _ => Some(home.join(FOLDER)),
    }
}

fn spare_root() -> PathBuf {
    std::env::temp_dir().join(format!("potluck-{}", geteuid().as_raw()))
}

/// For a user who has no home that can be written. Anyone could have made a folder of this name.
fn spare_place(home: &Path) -> Option<PathBuf> {
    let root = spare_root();
    let found = root.symlink_metadata().ok()?;
    let is_ours = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
    is_ours.then(|| root.join(name_of(home)))
}

fn name_of(home: &Path) -> String {
    let home = home.canonicalize().unwrap_or_else(|_| home.into());
    format!("home-{:016x}", codec::digest(&home.as_os_str().as_bytes()))
}

pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The name of a folder that holds something for a job.
pub fn job_name(job: JobId, node_is_temporary: bool) -> String {
    format!("{}{job}", if node_is_temporary { OF_TEMPORARY_NODE } else { "" })
}

pub fn is_of_temporary_node(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.as_bytes().starts_with(OF_TEMPORARY_NODE.as_bytes()))
}

/// A long wait is announced, and can be interrupted.
pub fn lock(file: &File, connection: &Connection) -> Result<()> {
    let (start, mut told) = (Instant::now(), false);
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
            // A file system that has no locks leaves each delivery to itself.
            Ok(()) | Err(TryLockError::Error(_)) => return Ok(()),
        }
        if start.elapsed() > QUIET_WAIT {
            connection.pool.check_interrupt()?;
            if !std::mem::replace(&mut told, true) {
                connection.pool.callbacks.notify(Notice::DeliveryWaits(connection.job));
            }
        }
    }
}
