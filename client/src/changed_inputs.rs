//! Finds the inputs of a task that are no longer here as the job has them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use potluck_control::views::InputsView;
use potluck_proto::{Blob, RelativePath, TaskNumber};

use crate::connection::Connection;
use crate::error::Result;

/// Files are read before their job is accepted, and some file systems keep coarse times.
const SLACK_SECONDS: i64 = 2;

pub fn find(connection: &Connection, task: TaskNumber) -> Result<Vec<RelativePath>> {
    let InputsView { folder, files, .. } = connection.ask(|client, job| client.inputs(job, task))?;
    let since = connection.ask(|client, job| client.job(job))?.submitted.as_second() - SLACK_SECONDS;
    let folder = Path::new(OsStr::from_bytes(&folder));
    // One that is not here may be an earlier job's output, and the job has its copy in any case.
    let changed =
        files.into_iter().filter(|(path, blob)| differs(&folder.join(path), *blob, since).unwrap_or(false));
    Ok(changed.map(|(path, _)| path).collect())
}

fn differs(path: &Path, blob: Blob, since: i64) -> io::Result<bool> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.ctime() < since {
        return Ok(false);
    }
    Ok(metadata.len() != blob.size
        || *blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().as_bytes() != blob.hash.0)
}
