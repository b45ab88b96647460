//! `submit --deliver`: a running node follows such jobs as `wait` would, whichever node they are on.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use anyhow::Context as _;
use potluck_client::{Error, Node};
use potluck_proto::JobId;

/// It has an empty file for each job that is yet to be delivered, named by its id.
const FOLDER: &str = "to-deliver";
const LOOK_PERIOD: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(10);

/// The node would write with its owner's rights, so this fails for any other user. Call it before submitting.
pub fn prepare(home: &Path) -> anyhow::Result<()> {
    let folder = home.join(FOLDER);
    let is_writable = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
    is_writable.map(drop).context("--deliver is only for the node's owner; use `potluck wait`")
}

pub fn ask(home: &Path, job: JobId) -> io::Result<()> {
    let folder = home.join(FOLDER);
    fs::File::create(folder.join(job.to_string()))?;
    fs::File::open(folder)?.sync_all()
}

/// For as long as this process lives.
pub fn start(home: PathBuf) {
    thread::spawn(move || {
        let mut followers = HashMap::<JobId, JoinHandle<()>>::new();
        loop {
            thread::sleep(LOOK_PERIOD);
            followers.retain(|_, follower| !follower.is_finished());
            for entry in fs::read_dir(home.join(FOLDER)).into_iter().flatten().flatten() {
                let Some(job) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else {
                    continue;
                };
                let home = home.clone();
                followers
                    .entry(job)
                    .or_insert_with(|| thread::spawn(move || follow(&home, job, &entry.path())));
            }
        }
    });
}

fn follow(home: &Path, job: JobId, request: &Path) {
    match deliver(home, job) {
        Ok(()) | Err(Error::NoSuchJob(_)) => drop(fs::remove_file(request)),
        Err(Error::NotRunning(_)) => {}
        Err(error) => {
            tracing::warn!(%job, "cannot deliver its files just now: {error}");
            thread::sleep(PAUSE_AFTER_FAULT);
        }
    }
}

fn deliver(home: &Path, id: JobId) -> Result<(), Error> {
    let job = Node::options().home(home).node_of(id).connect()?.job(id);
    job.status()?;
    for update in job.follow() {
        let update = update?;
        update.notices.iter().for_each(|notice| tracing::info!(job = %id, "{notice}"));
        if !update.undelivered.is_empty() {
            tracing::warn!(job = %id, files = update.undelivered.len(), "some files were kept; `potluck wait {id}` says why");
        }
    }
    Ok(())
}
