//! Files that were not delivered. A running node holds them; those of a temporary node are copied to a
//! folder in the user's home. `fetch` copies them, with the old content of files that the job replaced.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use potluck_control::Delivery;
use potluck_proto::{OutputFile, TaskNumber};

use super::destination::{Destination, check_plain, download};
use super::staged::{Staged, look_at};
use super::state::make_private;
use super::{plan, replaced, sync};
use crate::connection::Connection;
use crate::error::{Error, Result};

/// Returns for each file why it could not be kept, if so.
pub fn keep(connection: &Connection, files: &[(TaskNumber, &OutputFile)]) -> Vec<Option<Error>> {
    if !connection.pool.is_temporary() {
        return files.iter().map(|_| None).collect();
    }
    let copies =
        copy_from_node(connection, &connection.pool.kept_folder(connection.job), make_private, files);
    copies.into_iter().map(Result::err).collect()
}

pub fn fetch(connection: &Connection, folder: &Path) -> Result<Vec<PathBuf>> {
    let is_only_in_home = is_only_in_home(connection);
    let mut copied = Vec::new();
    if !is_only_in_home {
        let mut files = Vec::new();
        let mut results = connection.results(1).peekable();
        while let Some(result) = results.next().transpose()? {
            let kept = result.files.into_iter().filter(|view| view.delivery != Delivery::Done);
            files.extend(kept.map(|view| (result.task.task, view.file)));
            if files.len() >= sync::batch_size() || results.peek().is_none() {
                let batch: Vec<_> = files.iter().map(|(task, file)| (*task, file)).collect();
                copied.extend(copy_from_node(connection, folder, make_folder, &batch));
                files.clear();
            }
        }
    }
    for kept in folders_in_home(connection, is_only_in_home) {
        copied.extend(copy_from_home(&kept, folder)?);
    }
    copied.into_iter().collect()
}

pub fn forget(connection: &Connection) -> Result<()> {
    let is_only_in_home = is_only_in_home(connection);
    if !is_only_in_home {
        connection.ask(|client, job| client.forget(job))?;
        plan::forget(connection);
    }
    let kept = Some(connection.pool.kept_folder(connection.job)).filter(|folder| folder.is_dir());
    let replaced = replaced::folders(connection, is_only_in_home || connection.pool.is_temporary());
    for folder in kept.into_iter().chain(replaced) {
        fs::remove_dir_all(&folder).map_err(|cause| Error::file("remove", &folder, cause))?;
    }
    Ok(())
}

/// Whether the job was that of a temporary node other than this one.
fn is_only_in_home(connection: &Connection) -> bool {
    let is_ours = || connection.pool.is_temporary() && connection.ask(|client, job| client.job(job)).is_ok();
    !folders_in_home(connection, true).is_empty() && !is_ours()
}

/// Those that hold files of the job which no node has.
fn folders_in_home(connection: &Connection, is_only_in_home: bool) -> Vec<PathBuf> {
    let kept =
        Some(connection.pool.kept_folder(connection.job)).filter(|kept| is_only_in_home && kept.is_dir());
    let replaced = replaced::folders(connection, is_only_in_home || connection.pool.is_temporary());
    kept.into_iter().chain(replaced).collect()
}

fn make_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}

fn copy_from_node(
    connection: &Connection,
    folder: &Path,
    make: fn(&Path) -> io::Result<()>,
    files: &[(TaskNumber, &OutputFile)],
) -> Vec<Result<PathBuf>> {
    let files = files.iter().map(|(task, file)| (Path::new(&task.to_string()).join(&file.path), *file));
    copy(folder, make, &files.collect::<Vec<_>>(), |file, target| {
        download(connection, file, target).map_err(Error::into_cause)
    })
}

fn copy_from_home(kept: &Path, folder: &Path) -> Result<Vec<Result<PathBuf>>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(kept).sort_by_file_name() {
        let entry = entry.map_err(|cause| Error::Local(cause.into()))?;
        if entry.file_type().is_file() {
            let path = entry.path().strip_prefix(kept).expect("a walk stays beneath its start");
            files.push((path.to_owned(), entry.into_path()));
        }
    }
    let stage = |source: &Path, target: &Path| {
        let mut source = File::open(source)?;
        let mode = source.metadata()?.permissions().mode();
        let staged = Staged::new(target, mode & 0o100 != 0)?;
        // What was private stays so.
        let allowed = staged.file().metadata()?.permissions().mode();
        staged.file().set_permissions(PermissionsExt::from_mode(mode & allowed))?;
        io::copy(&mut source, &mut staged.file()).map(|_| staged)
    };
    Ok(copy(folder, make_folder, &files, |source, target| stage(source, target)))
}

/// Writes each source to its path under `folder`, in place of any file there.
fn copy<S>(
    folder: &Path,
    make: fn(&Path) -> io::Result<()>,
    files: &[(PathBuf, S)],
    stage: impl Fn(&S, &Path) -> io::Result<Staged>,
) -> Vec<Result<PathBuf>> {
    let (mut destination, mut outcomes) = (Destination::new(folder.into(), Vec::new()), Vec::new());
    for batch in files.chunks(sync::batch_size()) {
        let is_made = make(folder).is_ok();
        let staged = batch.iter().map(|(path, source)| {
            let made = if is_made { Ok(()) } else { make(folder) };
            stage(source, &made.and_then(|()| destination.resolve(path))?)
        });
        let mut staged: Vec<_> = staged.collect();
        sync::staged(&mut staged, |staged| Some(staged));
        outcomes.extend(staged.into_iter().map(|staged| {
            let staged = staged?;
            let old = look_at(staged.target())?;
            old.as_ref().map_or(Ok(()), check_plain)?;
            staged.put_in_place(old.as_ref()).map(drop)
        }));
    }
    let synced = destination.sync_names().map_err(|cause| cause.kind());
    let outcomes = outcomes.into_iter().zip(files).map(|(outcome, (path, _))| {
        let target = folder.join(path);
        outcome.and(synced.map_err(io::Error::from)).map_err(|cause| Error::file("write", &target, cause))?;
        Ok(target)
    });
    outcomes.collect()
}
