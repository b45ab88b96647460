//! Files that were not delivered. A running node holds them; those of a temporary node are copied to a
//! folder in the user's home. `fetch` copies them, with the old content of files that the job replaced.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use potluck_control::Delivery;
use potluck_control::views::{FileView, ResultView};
use potluck_proto::{Attributes, FileKind, OutputFile, TaskNumber};
use walkdir::{DirEntry, WalkDir};

use super::copies::{Source, copy};
use super::destination::download;
use super::staged::Staged;
use super::state::{is_of_temporary_node, make_private};
use super::{attributes, links, plan, project, replaced, sync};
use crate::connection::Connection;
use crate::error::{Error, Result};

/// Returns for each file why it could not be kept, if so.
pub fn keep(connection: &Connection, files: &[(TaskNumber, &OutputFile)]) -> Vec<Option<Error>> {
    let is_copied = |file: &OutputFile| connection.pool.is_temporary() && can_be_fetched(file);
    let copied: Vec<_> = files.iter().copied().filter(|(_, file)| is_copied(file)).collect();
    let folder = connection.pool.kept_folder(connection.job);
    let mut copies = copy_from_node(connection, &folder, make_private, &copied).into_iter();
    files.iter().map(|(_, file)| is_copied(file).then(|| copies.next()?.err())?).collect()
}

fn can_be_fetched(file: &OutputFile) -> bool {
    !matches!(file.kind(), FileKind::LeftBehind | FileKind::Deleted)
}

/// The folders that hold any of `files`.
pub fn holding<'a>(files: &[(TaskNumber, &'a OutputFile)]) -> HashSet<(TaskNumber, &'a Path)> {
    let above = |&(task, file): &(TaskNumber, &'a OutputFile)| {
        file.path.as_path().ancestors().skip(1).map(move |folder| (task, folder))
    };
    files.iter().flat_map(above).collect()
}

/// What the node holds of a result for `fetch`, less the folders that only lead to other things.
pub fn held(result: &ResultView) -> impl Iterator<Item = &FileView> {
    let task = result.task.task;
    let holding = holding(&result.files.iter().map(|view| (task, &view.file)).collect::<Vec<_>>());
    result.files.iter().filter(move |view| {
        view.delivery != Delivery::Done
            && can_be_fetched(&view.file)
            && !holding.contains(&(task, view.file.path.as_path()))
    })
}

pub fn fetch(connection: &Connection, folder: &Path) -> Result<Vec<PathBuf>> {
    let is_only_in_home = is_only_in_home(connection);
    let mut copied = Vec::new();
    if !is_only_in_home {
        let mut files = Vec::new();
        let mut results = connection.results(1).peekable();
        while let Some(result) = results.next().transpose()? {
            files.extend(held(&result).map(|view| (result.task.task, view.file.clone())));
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
    for folder in kept.into_iter().chain(replaced).chain(project::journals(connection)) {
        fs::remove_dir_all(&folder).map_err(|cause| Error::file("remove", &folder, cause))?;
    }
    Ok(())
}

/// Whether the job was that of a temporary node other than this one.
pub fn is_only_in_home(connection: &Connection) -> bool {
    let is_ours = || connection.pool.is_temporary() && connection.ask(|client, job| client.job(job)).is_ok();
    let has_journal = || project::journals(connection).iter().any(|journal| is_of_temporary_node(journal));
    (!folders_in_home(connection, true).is_empty() || has_journal()) && !is_ours()
}

/// Those that hold files of the job which no node has.
pub fn folders_in_home(connection: &Connection, is_only_in_home: bool) -> Vec<PathBuf> {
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
    let sources = files.iter().map(|(task, file)| {
        let source = match file.kind() {
            FileKind::Folder => Source::Folder(file.attributes()),
            FileKind::Link { .. } => Source::Link(links::target(file).into()),
            _ => Source::File(*file),
        };
        (Path::new(&task.to_string()).join(&file.path), source)
    });
    copy(folder, make, &sources.collect::<Vec<_>>(), |file, target| {
        // One that is kept in the home must be read again.
        let readable =
            Attributes { mode: file.attributes().mode.map(|mode| mode | 0o400), ..file.attributes() };
        download(connection, file, target).map_err(Error::into_cause)?.with(readable)
    })
}

fn copy_from_home(kept: &Path, folder: &Path) -> Result<Vec<Result<PathBuf>>> {
    let mut sources = Vec::new();
    for entry in entries_in_home(kept) {
        let (path, source) = entry.map_err(Error::Local)?;
        let found = source.symlink_metadata().map_err(Error::Local)?;
        sources.push(match found.file_type() {
            kind if kind.is_symlink() => (path, Source::Link(source.read_link().map_err(Error::Local)?)),
            kind if kind.is_dir() => (path, Source::Folder(Attributes::default())),
            _ => (path, Source::File(source)),
        });
    }
    Ok(copy(folder, make_folder, &sources, |source, target| {
        let mut source = File::open(source)?;
        let staged = Staged::new(target, false)?.with(attributes::of(&source.metadata()?))?;
        io::copy(&mut source, &mut staged.file()).map(|_| staged)
    }))
}

/// The files, links and empty folders in a job's folder in the home, by their paths in it and whole.
pub fn entries_in_home(kept: &Path) -> impl Iterator<Item = io::Result<(PathBuf, PathBuf)>> {
    let holds_nothing = |entry: &DirEntry| {
        !entry.file_type().is_dir()
            || fs::read_dir(entry.path()).is_ok_and(|mut inner| inner.next().is_none())
    };
    // Each task has a folder of its own there.
    let entries = WalkDir::new(kept).min_depth(2).sort_by_file_name().into_iter();
    entries.filter(move |entry| entry.as_ref().map_or(true, holds_nothing)).map(move |entry| {
        let whole = entry?.into_path();
        Ok((whole.strip_prefix(kept).expect("a walk stays beneath its start").to_owned(), whole))
    })
}
