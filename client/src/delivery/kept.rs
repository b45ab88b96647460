//! Files that were not delivered. A running node holds them; those of a temporary node are copied to a
//! folder in the user's home.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use potluck_control::Delivery;
use potluck_proto::{OutputFile, RelativePath, TaskNumber};

use super::destination::Destination;
use crate::connection::Connection;
use crate::error::{Error, Result};

pub fn keep(connection: &Connection, task: TaskNumber, file: &OutputFile) -> Result<()> {
    if !connection.pool.is_temporary() {
        return Ok(());
    }
    let folder = connection.pool.kept_folder(connection.job);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(|cause| {
        let text = format!("cannot keep {} in {}: {cause}", file.path, folder.display());
        Error::Local(io::Error::new(cause.kind(), text))
    })?;
    copy_from_node(connection, &folder, task, file).map(drop)
}

pub fn fetch(connection: &Connection, folder: &Path) -> Result<Vec<PathBuf>> {
    if is_only_in_home(connection) {
        return copy_from_home(&connection.pool.kept_folder(connection.job), folder);
    }
    let mut copied = Vec::new();
    for result in connection.results(1) {
        let result = result?;
        for view in result.files.iter().filter(|view| view.delivery != Delivery::Done) {
            copied.push(copy_from_node(connection, folder, result.task.task, &view.file)?);
        }
    }
    Ok(copied)
}

pub fn forget(connection: &Connection) -> Result<()> {
    if !is_only_in_home(connection) {
        connection.ask(|client, job| client.forget(job))?;
    }
    let folder = connection.pool.kept_folder(connection.job);
    if folder.is_dir() {
        fs::remove_dir_all(&folder).map_err(|cause| Error::file("remove", &folder, cause))?;
    }
    Ok(())
}

/// Whether the job was that of a temporary node other than this one.
fn is_only_in_home(connection: &Connection) -> bool {
    let is_ours = || connection.pool.is_temporary() && connection.ask(|client, job| client.job(job)).is_ok();
    connection.pool.kept_folder(connection.job).is_dir() && !is_ours()
}

fn copy_from_node(
    connection: &Connection,
    folder: &Path,
    task: TaskNumber,
    file: &OutputFile,
) -> Result<PathBuf> {
    let destination = Destination::new(folder.join(task.to_string()), Vec::new());
    let target = destination.folder().join(&file.path);
    let copy = || {
        let staged = destination.download(connection, file).map_err(|error| match error {
            Error::Local(cause) => cause,
            error => io::Error::other(error),
        })?;
        staged.replace()?;
        destination.sync_names([&file.path])
    };
    copy().map_err(|cause| Error::file("write", &target, cause))?;
    Ok(target)
}

fn copy_from_home(kept: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let (destination, mut copied) = (Destination::new(folder.into(), Vec::new()), Vec::new());
    for entry in walkdir::WalkDir::new(kept).sort_by_file_name() {
        let entry = entry.map_err(|cause| Error::Local(cause.into()))?;
        if !entry.file_type().is_file() {
            continue;
        }
        let path = entry.path().strip_prefix(kept).expect("a walk stays beneath its start");
        let path = RelativePath::tidy(path.as_os_str().as_bytes())?;
        let copy = || {
            let mut staged = destination.stage(&path, entry.metadata()?.permissions().mode() & 0o100 != 0)?;
            io::copy(&mut File::open(entry.path())?, staged.file())?;
            staged.replace()?;
            destination.sync_names([&path])
        };
        let target = folder.join(&path);
        copy().map_err(|cause| Error::file("write", &target, cause))?;
        copied.push(target);
    }
    Ok(copied)
}
