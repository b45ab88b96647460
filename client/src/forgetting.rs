//! Forgets a job once nobody is delivering it, and finds out what goes with it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use potluck_control::Delivery;
use potluck_control::protocol::FOLLOWED_REFUSAL;
use potluck_proto::Fate;

use crate::connection::Connection;
use crate::delivery::{self, kept};
use crate::error::{Error, Result};
use crate::notice::Notice;

const PAUSE: Duration = Duration::from_millis(100);
/// A wait shorter than this is not worth a notice.
const QUIET_WAIT: Duration = Duration::from_millis(500);

/// The files that were nowhere but with a job when it was forgotten, by their paths in their tasks' folders.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Dropped {
    /// Those that [`Job::wait`](crate::Job::wait) would have delivered.
    pub outputs: Vec<PathBuf>,
    /// Those that only [`Job::fetch`](crate::Job::fetch) would have copied.
    pub kept: Vec<PathBuf>,
    /// The absolute paths of those that only [`Job::undo`](crate::Job::undo) would have brought back.
    pub originals: Vec<PathBuf>,
}

pub fn forget(connection: &Connection) -> Result<Dropped> {
    let mut tell_at = Some(Instant::now() + QUIET_WAIT);
    loop {
        let dropped = list(connection)?;
        match kept::forget(connection) {
            Err(Error::Refused(text)) if text.ends_with(FOLLOWED_REFUSAL) => {
                if tell_at.take_if(|at| *at <= Instant::now()).is_some() {
                    connection.pool.callbacks.notify(Notice::StillRead(text));
                }
            }
            forgotten => return forgotten.map(|()| dropped),
        }
        connection.pool.check_interrupt()?;
        std::thread::sleep(PAUSE);
    }
}

fn list(connection: &Connection) -> Result<Dropped> {
    let (mut dropped, is_only_in_home) = (Dropped::default(), kept::is_only_in_home(connection));
    for in_home in kept::folders_in_home(connection, is_only_in_home) {
        let paths = kept::entries_in_home(&in_home).flatten();
        dropped.kept.extend(paths.map(|(path, _)| path.iter().skip(1).collect()));
    }
    dropped.originals = delivery::originals(connection);
    if is_only_in_home {
        return Ok(dropped);
    }
    for result in connection.results(1) {
        for view in kept::held(&result?) {
            let files = match view.delivery {
                Delivery::Waiting | Delivery::Appending { .. } if view.fate != Fate::Keep => {
                    &mut dropped.outputs
                }
                _ => &mut dropped.kept,
            };
            files.push(PathBuf::new().join(&view.file.path));
        }
    }
    Ok(dropped)
}

/// While this lasts, the connections that have watched the job stay open, and so keep other processes from
/// forgetting it.
pub struct Following {
    connection: Connection,
}

impl Following {
    pub fn begin(connection: &Connection) -> Self {
        connection.pool.follow(connection.job);
        Self { connection: connection.clone() }
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.connection.pool.unfollow(self.connection.job);
    }
}
