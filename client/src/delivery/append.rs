//! Appends what tasks wrote with `>>`, exactly once, even if a `wait` is killed or two run at once.
//!
//! Under a lock on the job's folder, the node is first told where each piece will begin. Whoever later
//! finds a piece in that state compares it with what is there, and adds only what is missing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use potluck_control::Delivery;
use potluck_proto::{OutputFile, RelativePath, TaskNumber};

use super::destination::Destination;
use crate::connection::Connection;
use crate::error::{Error, Result};

pub struct Piece<'a> {
    pub task: TaskNumber,
    pub file: &'a OutputFile,
    /// How much of the file was there before the task.
    pub skip: u64,
}

impl Piece<'_> {
    fn size(&self) -> u64 {
        self.file.content.size().saturating_sub(self.skip)
    }

    fn mark(&self, delivery: Delivery) -> (TaskNumber, RelativePath, Delivery) {
        (self.task, self.file.path.clone(), delivery)
    }
}

/// Returns the pieces that could not be written, each with the cause.
pub fn append<'a>(
    connection: &Connection,
    destination: &Destination,
    pieces: Vec<Piece<'a>>,
) -> Result<Vec<(Piece<'a>, std::io::Error)>> {
    if pieces.is_empty() {
        return Ok(Vec::new());
    }
    let locked =
        std::fs::create_dir_all(destination.folder()).and_then(|()| File::open(destination.folder()));
    let _lock = match locked.and_then(|folder| folder.lock().map(|()| folder)) {
        Ok(lock) => lock,
        Err(cause) => {
            return Ok(pieces
                .into_iter()
                .map(|piece| (piece, std::io::Error::other(cause.to_string())))
                .collect());
        }
    };
    let states = current_states(connection, &pieces)?;
    let (mut fresh, mut done, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    let mut settle = |piece: Piece<'a>, outcome: Result<()>| {
        match outcome {
            Ok(()) => done.push(piece.mark(Delivery::Done)),
            Err(error) => failed.push((piece, error.of_one_file()?)),
        }
        Ok::<_, Error>(())
    };
    for piece in pieces {
        match states.get(&(piece.task, piece.file.path.clone())) {
            None | Some(Delivery::Done | Delivery::Kept) => {}
            Some(Delivery::Waiting) => fresh.push(piece),
            Some(Delivery::Appending { at }) => match already_written(connection, destination, &piece, *at) {
                Ok(None) => fresh.push(piece),
                Ok(Some(written)) => {
                    let outcome = write(connection, destination, &piece, written);
                    settle(piece, outcome)?;
                }
                Err(error) => settle(piece, Err(error))?,
            },
        }
    }
    let mut lengths = HashMap::new();
    let intents = fresh.iter().map(|piece| {
        let on_disk =
            || destination.folder().join(&piece.file.path).metadata().map_or(0, |found| found.len());
        let length = lengths.entry(&piece.file.path).or_insert_with(on_disk);
        piece.mark(Delivery::Appending { at: std::mem::replace(length, *length + piece.size()) })
    });
    let intents: Vec<_> = intents.collect();
    let refusal = match connection.ask(|client, job| client.mark(job, intents.clone())) {
        Ok(()) => None,
        Err(error) => Some(error.of_one_file()?.to_string()),
    };
    for piece in fresh {
        let outcome = match &refusal {
            None => write(connection, destination, &piece, 0),
            Some(cause) => Err(Error::Refused(cause.clone())),
        };
        settle(piece, outcome)?;
    }
    // Pieces that stay marked as begun are compared with the file by the next `wait`.
    let paths: BTreeSet<_> = done.iter().map(|(_, path, _)| path).collect();
    let sync = |path: &&RelativePath| destination.open_to_append(path)?.sync_data();
    if paths.iter().try_for_each(sync).and_then(|()| destination.sync_names(paths)).is_err() {
        done.clear();
    }
    done.extend(failed.iter().map(|(piece, _)| piece.mark(Delivery::Waiting)));
    if let Err(error) = connection.ask(|client, job| client.mark(job, done.clone())) {
        error.of_one_file()?;
    }
    Ok(failed)
}

/// What was seen before the lock was taken may be out of date.
fn current_states(
    connection: &Connection,
    pieces: &[Piece],
) -> Result<BTreeMap<(TaskNumber, RelativePath), Delivery>> {
    let mut tasks: Vec<_> = pieces.iter().map(|piece| piece.task).collect();
    tasks.sort_unstable();
    let (mut states, mut known_to) = (BTreeMap::new(), 0);
    for task in tasks {
        if task > known_to {
            for result in connection.ask(|client, job| client.results(job, task))? {
                known_to = result.task.task;
                states
                    .extend(result.files.into_iter().map(|view| ((known_to, view.file.path), view.delivery)));
            }
        }
    }
    Ok(states)
}

/// How much of the piece stands at `at`, or `None` if what is there is something else.
fn already_written(
    connection: &Connection,
    destination: &Destination,
    piece: &Piece,
    at: u64,
) -> Result<Option<u64>> {
    let mut found = blake3::Hasher::new();
    let mut file = destination.open_to_append(&piece.file.path).map_err(Error::Local)?;
    file.seek(SeekFrom::Start(at)).map_err(Error::Local)?;
    let length = found.update_reader(file.take(piece.size())).map_err(Error::Local)?.count();
    let mut expected = blake3::Hasher::new();
    connection.download(&piece.file.content, piece.skip..piece.skip + length, &mut expected)?;
    Ok(Some(length).filter(|length| *length > 0 && found.finalize() == expected.finalize()))
}

/// Appends all but the first `written` bytes of the piece. If that fails, none of it stays.
fn write(connection: &Connection, destination: &Destination, piece: &Piece, written: u64) -> Result<()> {
    let mut file = destination.open_to_append(&piece.file.path).map_err(Error::Local)?;
    let length = file.metadata().map_err(Error::Local)?.len();
    let outcome = connection.download(&piece.file.content, piece.skip + written..u64::MAX, &mut file);
    if outcome.is_err() {
        file.set_len(length.saturating_sub(written)).map_err(Error::Local)?;
    }
    outcome
}
