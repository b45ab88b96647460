//! Takes a job's steps back, the last first. It goes by what it finds at each path, so a crash of the delivery, or
//! of an earlier undo, does no harm.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use potluck_proto::Attributes;
use potluck_proto::place::{as_path, split};

use super::journal::{After, Before, Journal, Step, journals, move_file};
use crate::connection::Connection;
use crate::delivery::baseline::{blob_of, holds};
use crate::delivery::staged::look_at;
use crate::delivery::state::{StateFolder, is_of_temporary_node};
use crate::delivery::{attributes, plan, sync};
use crate::error::{Error, Result};

/// Some file systems count time in steps of 2 s.
const COARSEST_STEP: u64 = 2_000_000_000;

/// What [`Job::undo`](crate::Job::undo) did, by absolute paths.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Undone {
    /// Files, links and folders that are as they were before the job.
    pub restored: Vec<PathBuf>,
    /// Those that the job had made, and that are gone.
    pub removed: Vec<PathBuf>,
    /// Those that were left as they are, each with the reason. Their originals stay for another try.
    pub left: Vec<(PathBuf, String)>,
    /// Tasks on this machine may have run in the real folder, and what they did there cannot be taken back.
    pub is_incomplete: bool,
}

enum Taken {
    /// The step was never taken, or has been taken back.
    Already,
    Back,
    Touched,
}

/// The paths whose originals the job's journals hold.
pub fn originals(connection: &Connection) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for mut journal in journals(connection).into_iter().filter_map(|folder| Journal::at(folder).ok()) {
        let _ = journal.catch_up();
        let kept = journal
            .steps
            .iter()
            .enumerate()
            .filter(|(number, _)| journal.original(*number).symlink_metadata().is_ok());
        paths.extend(kept.map(|(_, step)| as_path(&step.path).to_owned()));
    }
    paths
}

pub fn undo(connection: &Connection) -> Result<Undone> {
    let (folder, mut undone) = (journals(connection).pop(), Undone::default());
    if !folder.as_deref().is_some_and(is_of_temporary_node) {
        let job = connection.job;
        match connection.ask(|client, job| Ok((client.job(job)?, client.sharing(job)?))) {
            Ok((_, None)) => {
                return Err(Error::Refused(format!(
                    "job {job} is in no shared project, and only such a job can be undone"
                )));
            }
            Ok((view, _)) if !view.state.has_ended() => {
                return Err(Error::Refused(format!("job {job} has not ended; cancel it first")));
            }
            Ok((_, Some(sharing))) => undone.is_incomplete = sharing.has_no_view_here,
            Err(Error::NotRunning(_) | Error::NoSuchJob(_)) if folder.is_some() => {}
            Err(error) => return Err(error),
        }
    }
    let Some(folder) = folder else { return Ok(undone) };
    let state = StateFolder::open(connection.pool.user_home()).map_err(Error::Local)?;
    let _turn = state.take_turn(connection)?;
    plan::settle_all(&state);
    let mut journal = Journal::at(folder)?;
    journal.catch_up().map_err(|cause| Error::file("read", journal.folder(), cause))?;
    let (mut settled, mut cut, mut listed) = (HashSet::new(), HashSet::new(), HashSet::new());
    // A folder that the job has shut must give up its files first.
    for step in
        journal.steps.iter().filter(|step| step.after == After::Folder && is_real(as_path(&step.path)))
    {
        let mode = as_path(&step.path).metadata().ok().and_then(|found| attributes::of(&found).mode);
        let _ = attributes::set_mode(
            as_path(&step.path),
            Attributes { mode: mode.map(|mode| mode | 0o700), modified: None },
        );
    }
    for (number, step) in journal.steps.iter().enumerate().rev() {
        let path = as_path(&step.path);
        let taken = match step.after {
            _ if settled.contains(path) => continue,
            _ if as_path(split(&step.path).0)
                .canonicalize()
                .is_ok_and(|real| real != as_path(split(&step.path).0)) =>
            {
                Ok(Taken::Touched)
            }
            After::Longer(_) if !cut.insert(path) => continue,
            After::Longer(_) => cut_pieces(path, journal.at_path(&step.path).map(|(_, step)| step).collect()),
            _ => take_back(step, &journal.original(number)),
        };
        match taken {
            Ok(Taken::Already) => {}
            Ok(Taken::Back) => _ = listed.insert(path),
            Ok(Taken::Touched) | Err(_) => {
                undone.left.push((
                    path.into(),
                    taken.err().map_or("it has changed since".into(), |cause| cause.to_string()),
                ));
                settled.insert(path);
            }
        }
    }
    let listed = BTreeSet::from_iter(listed.difference(&settled).map(|path| path.to_path_buf()));
    let folders = listed.iter().filter_map(|path| path.parent()).filter(|folder| folder.is_dir());
    sync::paths(&folders.map(Path::to_owned).collect()).map_err(Error::Local)?;
    (undone.restored, undone.removed) = listed.into_iter().partition(|path| path.symlink_metadata().is_ok());
    undone.left.sort();
    if undone.left.is_empty() {
        journal.clear().map_err(|cause| Error::file("write to", journal.folder(), cause))?;
    }
    Ok(undone)
}

fn is_real(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

fn is_as_delivered(after: &After, path: &Path, found: Option<&Metadata>) -> bool {
    match (after, found) {
        (After::Nothing, found) => found.is_none(),
        (After::Folder, Some(found)) => found.is_dir(),
        (After::Link(target), Some(_)) => {
            fs::read_link(path).is_ok_and(|now| now.as_os_str() == as_path(target).as_os_str())
        }
        (After::File(blob, wanted), Some(found)) => {
            let dates = wanted.date().zip(attributes::of(found).date());
            let is_rounded = |now: i64| now % 100 == 0;
            found.is_file()
                && attributes::has_mode(found, *wanted)
                && dates.is_none_or(|(wanted, now)| {
                    wanted == now || is_rounded(now) && wanted.abs_diff(now) < COARSEST_STEP
                })
                && holds(path, found, *blob)
        }
        _ => false,
    }
}

fn restore(path: &Path, wanted: Attributes) -> io::Result<Taken> {
    attributes::set_mode(path, wanted)?;
    attributes::set_time(path, wanted);
    Ok(Taken::Back)
}

fn take_back(Step { path, before, after, .. }: &Step, original: &Path) -> io::Result<Taken> {
    let path = as_path(path);
    let found = look_at(path)
        .or_else(|error| if error.kind() == ErrorKind::NotADirectory { Ok(None) } else { Err(error) })?;
    let is_ours = || is_as_delivered(after, path, found.as_ref());
    let remove = |found: &Metadata| match found.is_dir() {
        true => fs::remove_dir(path).map_err(|cause| match cause.kind() {
            ErrorKind::DirectoryNotEmpty => io::Error::other("it holds other files"),
            _ => cause,
        }),
        false => fs::remove_file(path),
    };
    match (*before, &found) {
        (Before::Nothing, None) => Ok(Taken::Already),
        (Before::Original { .. }, _) if look_at(original)?.is_none() => Ok(Taken::Already),
        (Before::Folder(wanted), Some(found)) if found.is_dir() => {
            if *after == After::Folder && !attributes::has_mode(found, wanted) {
                restore(path, wanted)
            } else {
                Ok(Taken::Already)
            }
        }
        (Before::Folder(wanted), None) => fs::create_dir(path).and_then(|()| {
            restore(path, Attributes { mode: wanted.mode.map(|mode| mode | 0o700), ..wanted })
        }),
        (Before::File { attributes, .. }, Some(found)) if attributes::of(found) == attributes => {
            Ok(Taken::Already)
        }
        (Before::File { attributes, .. }, _) if is_ours() => restore(path, attributes),
        (Before::Original { .. }, None) => move_file(original, path).map(|()| Taken::Back),
        (Before::Original { .. }, Some(found)) if is_ours() => {
            remove(found).and_then(|()| move_file(original, path)).map(|()| Taken::Back)
        }
        (Before::Nothing, Some(found)) if is_ours() => remove(found).map(|()| Taken::Back),
        _ => Ok(Taken::Touched),
    }
}

/// Takes all the job's pieces off the file's end, if nothing else has been added. `steps` are those at its path.
fn cut_pieces(path: &Path, mut steps: Vec<&Step>) -> io::Result<Taken> {
    steps.retain(|step| matches!(step.after, After::Longer(_)));
    let before = steps.first().map_or(Before::Nothing, |first| first.before);
    let start = if let Before::File { size, .. } = before { size } else { 0 };
    let Some(found) = look_at(path)?.filter(Metadata::is_file) else {
        return Ok(if before == Before::Nothing { Taken::Already } else { Taken::Touched });
    };
    let (mut file, mut end) = (File::options().read(true).write(true).open(path)?, found.len());
    for step in steps.iter().rev() {
        if let After::Longer(piece) = step.after
            && let Some(from) = end.checked_sub(piece.size).filter(|from| *from >= start)
            && blob_of(file.seek(SeekFrom::Start(from)).map(|_| (&file).take(piece.size))?)? == piece
        {
            end = from;
        }
    }
    match before {
        _ if end != start => Ok(Taken::Touched),
        Before::File { .. } if found.len() == start => Ok(Taken::Already),
        Before::File { attributes, .. } => {
            file.set_len(start).and_then(|()| file.sync_data()).and_then(|()| restore(path, attributes))
        }
        _ => fs::remove_file(path).map(|()| Taken::Back),
    }
}
