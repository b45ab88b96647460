//! Files that were not delivered: `fetch` and `forget`.
//!
//! A running node holds them. A `run` with a node inside it leaves them on a shelf in the home.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use potluck_node::control::Delivery;
use potluck_proto::{JobId, OutputFile, RelativePath, TaskNumber};
use serde_json::json;

use super::connection::Connection;
use super::destination::Destination;
use super::{count, deliver};
use crate::{Context, output};

pub fn shelf(home: &Path, job: JobId) -> PathBuf {
    home.join("kept").join(job.to_string())
}

pub fn shelve(
    connection: &mut Connection,
    shelf: &Path,
    task: TaskNumber,
    file: &OutputFile,
) -> anyhow::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(shelf);
    made.with_context(|| format!("cannot keep {} in {}", file.path, shelf.display()))?;
    copy_from_node(connection, shelf, task, file).map(drop)
}

fn copy_from_node(
    connection: &mut Connection,
    folder: &Path,
    task: TaskNumber,
    file: &OutputFile,
) -> anyhow::Result<PathBuf> {
    let destination = Destination::new(folder.join(task.to_string()), Vec::new());
    let target = destination.folder().join(&file.path);
    let staged = deliver::stage(connection, &destination, file).map_err(anyhow::Error::from);
    staged
        .and_then(|staged| Ok(staged.replace().and_then(|()| destination.sync_names([&file.path]))?))
        .with_context(|| format!("cannot write {}", target.display()))?;
    Ok(target)
}

fn copy_from_shelf(shelf: &Path, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (destination, mut copied) = (Destination::new(folder.into(), Vec::new()), Vec::new());
    for entry in walkdir::WalkDir::new(shelf).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            let path = RelativePath::tidy(entry.path().strip_prefix(shelf)?.as_os_str().as_bytes())?;
            let copy = || {
                let mut staged =
                    destination.stage(&path, entry.metadata()?.permissions().mode() & 0o100 != 0)?;
                io::copy(&mut File::open(entry.path())?, staged.file())?;
                staged.replace().and_then(|()| destination.sync_names([&path]))
            };
            let target = folder.join(&path);
            copy().with_context(|| format!("cannot write {}", target.display()))?;
            copied.push(target);
        }
    }
    Ok(copied)
}

pub fn fetch(context: &Context, job: JobId, folder: &Path) -> anyhow::Result<()> {
    let shelf = shelf(&context.home, job);
    let mut copied = Vec::new();
    if shelf.is_dir() {
        copied = copy_from_shelf(&shelf, folder)?;
    } else {
        Connection::new(context.connect()?, &context.home, job).each_result(1, |connection, result| {
            for view in result.files.iter().filter(|view| view.delivery != Delivery::Done) {
                copied.push(copy_from_node(connection, folder, result.task.task, &view.file)?);
            }
            Ok(true)
        })?;
    }
    match copied.len() as u64 {
        _ if context.json => {
            output::json(
                &json!({ "files": copied.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>() }),
            )?;
        }
        0 => output::notice(format_args!("job {job} has no kept files")),
        files => output::notice(format_args!(
            "copied {} to {}",
            count(files, "file"),
            folder.join("<task>/").display()
        )),
    }
    Ok(())
}

pub fn forget(context: &Context, job: JobId) -> anyhow::Result<()> {
    let shelf = shelf(&context.home, job);
    if shelf.is_dir() {
        fs::remove_dir_all(&shelf).with_context(|| format!("cannot remove {}", shelf.display()))
    } else {
        Ok(context.connect()?.forget(job)?)
    }
}
