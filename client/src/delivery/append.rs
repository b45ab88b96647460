//! Appends what tasks wrote with `>>`, exactly once, even if a `wait` is killed or several run at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use potluck_control::Delivery;
use potluck_proto::{Attributes, Blob, OutputFile, RelativePath, TaskNumber};
use rustix::fs::OFlags;

use super::baseline::blob_of;
use super::destination::{check_plain, is_null_device};
use super::plan::{Entry, Plan, Progress, open_to_append, settle};
use super::record::History;
use super::staged::look_at;
use super::{Mark, Round, UndeliveredReason, attributes, sync};
use crate::connection::Connection;
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub task: TaskNumber,
    pub file: &'a OutputFile,
    /// How much of the file was there before the task.
    pub skip: u64,
    /// Where it goes, if not where its path leads from the job's folder.
    pub target: Option<&'a Path>,
}

type Key = (TaskNumber, RelativePath);

impl Piece<'_> {
    fn key(&self) -> Key {
        (self.task, self.file.path.clone())
    }

    /// Whether the task's file still begins with what the task was given. If not, the task has rewritten it.
    /// Where that content is unknown, the file in `folder` stands in for it.
    pub fn only_adds(&self, connection: &Connection, sent: Option<Blob>, folder: &Path) -> Result<bool> {
        if self.skip == 0 {
            return Ok(true);
        }
        let mut beginning = blake3::Hasher::new();
        connection.download(&self.file.content, 0..self.skip, &mut beginning)?;
        let here = || {
            let path = Some(folder.join(&self.file.path)).filter(|path| path.is_file())?;
            blob_of(File::open(path).ok()?.take(self.skip)).ok()
        };
        let beginning = Blob { hash: beginning.finalize().into(), size: beginning.count() };
        Ok(beginning.size == self.skip && sent.or_else(here).is_none_or(|sent| sent == beginning))
    }
}

/// Returns the pieces that were not appended, each with the reason.
pub fn append<'a>(round: &mut Round, pieces: &[Piece<'a>]) -> Result<Vec<(Piece<'a>, UndeliveredReason)>> {
    if pieces.is_empty() {
        return Ok(Vec::new());
    }
    let modes = pieces.iter().map(|piece| (piece.key(), piece.file.attributes())).collect();
    let mut appender = Appender { round, modes, outcomes: BTreeMap::new(), marks: Vec::new() };
    let cause = match appender.append(pieces) {
        Ok(()) => None,
        Err(error) => Some(error.of_one_file()?),
    };
    let left = pieces.iter().filter_map(|piece| match appender.outcomes.remove(&piece.key()) {
        Some(outcome) => Some((*piece, outcome.err()?)),
        None => Some((*piece, copy_of(cause.as_ref()?).into())),
    });
    Ok(left.collect())
}

struct Appender<'r, 'd> {
    round: &'r mut Round<'d>,
    /// What each task left its file with.
    modes: BTreeMap<Key, Attributes>,
    outcomes: BTreeMap<Key, std::result::Result<(), UndeliveredReason>>,
    /// What the node has yet to be told.
    marks: Vec<Mark>,
}

/// A file that pieces are planned for.
struct Target {
    inode: u64,
    /// With those pieces.
    length: u64,
    history: History,
    /// Why a piece could not be written, which puts the later ones out of place.
    fault: Option<io::Error>,
}

impl Appender<'_, '_> {
    fn append(&mut self, pieces: &[Piece]) -> Result<()> {
        let connection = self.round.connection;
        let state = self.round.state.as_ref().map_err(|cause| Error::Local(copy_of(cause)))?;
        let plan = Plan::take(state, connection, self.round.submitted)?;
        if !plan.entries().map_err(Error::Local)?.is_empty() {
            drop(self.round.take_turn()?);
            plan.entries().map_err(Error::Local)?.iter().for_each(|entry| self.note(entry));
            self.tell_node()?;
        }
        let bytes = plan.begin().map_err(Error::Local)?;
        let mut entries = self.download(pieces, &bytes)?;
        if !entries.is_empty() {
            let _turn = self.round.take_turn()?;
            settle(&mut entries, &bytes);
            let mut targets = self.lay_out(&mut entries);
            plan.commit(&entries).map_err(Error::Local)?;
            self.write(&mut entries, &mut targets, &bytes);
            plan.update(&entries);
        }
        entries.iter().for_each(|entry| self.note(entry));
        // Otherwise the plan stays, and tells the next delivery what is done.
        self.tell_node()?;
        plan.discard();
        Ok(())
    }

    fn note(&mut self, entry: &Entry) {
        let (delivery, outcome) = match entry.progress {
            Progress::Absent => return,
            Progress::Written => (Delivery::Done, Ok(())),
            Progress::Begun | Progress::InDoubt => (Delivery::Kept, Err(UndeliveredReason::AppendInDoubt)),
        };
        self.marks.push((entry.task, entry.path.clone(), delivery));
        self.outcomes.insert((entry.task, entry.path.clone()), outcome);
    }

    fn fail(&mut self, key: Key, cause: io::Error) {
        self.outcomes.insert(key, Err(cause.into()));
    }

    fn tell_node(&mut self) -> Result<()> {
        match std::mem::take(&mut self.marks) {
            marks if marks.is_empty() => Ok(()),
            marks => self.round.connection.ask(|client, job| client.mark(job, marks.clone())),
        }
    }

    /// Writes the pieces that are still due to `bytes`.
    fn download(&mut self, pieces: &[Piece], mut bytes: &File) -> Result<Vec<Entry>> {
        let (connection, mut entries) = (self.round.connection, Vec::new());
        let states = current_states(connection, pieces)?;
        for piece @ &Piece { task, file, skip, target } in pieces {
            let (progress, at) = match states.get(&piece.key()) {
                Some(Delivery::Waiting) => (Progress::Absent, 0),
                Some(Delivery::Appending { at }) => (Progress::Begun, *at),
                Some(Delivery::Kept) => {
                    self.outcomes.insert(piece.key(), Err(UndeliveredReason::AppendInDoubt));
                    continue;
                }
                None | Some(Delivery::Done) => {
                    self.outcomes.insert(piece.key(), Ok(()));
                    continue;
                }
            };
            let offset = bytes.stream_position().map_err(Error::Local)?;
            let resolve = || self.round.destination.resolve(file.path.as_path());
            let target = target.map(Path::to_owned).map_or_else(resolve, Ok).map_err(Error::Local);
            let target = target.and_then(|target| {
                connection.download(&file.content, skip..u64::MAX, &mut bytes).map(|()| target)
            });
            match target {
                Err(error) => self.fail(piece.key(), error.of_one_file()?),
                Ok(target) => entries.push(Entry {
                    task,
                    path: file.path.clone(),
                    progress: if is_null_device(&target) { Progress::Written } else { progress },
                    target: target.as_os_str().as_bytes().into(),
                    inode: None,
                    at,
                    offset,
                    size: file.content.size().saturating_sub(skip),
                }),
            }
        }
        Ok(entries)
    }

    /// Gives each piece that is absent its place. Several paths may lead to one file, so those go by inode.
    fn lay_out(&mut self, entries: &mut [Entry]) -> Targets {
        let mut targets = Targets::default();
        for entry in entries.iter_mut().filter(|entry| entry.progress == Progress::Absent) {
            match self.target(entry, &mut targets) {
                Ok(target) => {
                    (entry.progress, entry.inode, entry.at) =
                        (Progress::Begun, Some(target.inode), target.length);
                    target.length += entry.size;
                }
                Err(cause) => self.fail((entry.task, entry.path.clone()), cause),
            }
        }
        targets
    }

    fn target<'t>(&self, entry: &Entry, targets: &'t mut Targets) -> io::Result<&'t mut Target> {
        if !targets.by_path.contains_key(entry.target()) {
            let before = look_at(entry.target())?;
            before.as_ref().map_or(Ok(()), check_plain)?;
            let found = open_to_append(entry.target(), OFlags::CREATE)?.metadata()?;
            let history = self.round.baseline.history_after_append(entry.task, before.as_ref());
            let target = Target { inode: found.ino(), length: found.len(), history, fault: None };
            targets.by_inode.entry((found.dev(), found.ino())).or_insert(target);
            targets.by_path.insert(entry.target().into(), (found.dev(), found.ino()));
        }
        // Before the bytes, which may be private. Its owner must go on appending.
        let wanted = self.modes[&(entry.task, entry.path.clone())];
        attributes::set_mode(
            entry.target(),
            Attributes { mode: wanted.mode.map(|mode| mode | 0o600), ..wanted },
        )?;
        Ok(targets.at(entry.target()))
    }

    fn write(&mut self, entries: &mut [Entry], targets: &mut Targets, bytes: &File) {
        for entry in entries.iter_mut().filter(|entry| entry.progress == Progress::Begun) {
            let target = targets.at(entry.target());
            if target.fault.is_none() {
                let file = open_to_append(entry.target(), OFlags::CREATE);
                target.fault = file.and_then(|file| entry.append(&file, bytes, 0)).err();
            }
            entry.progress = if target.fault.is_none() { Progress::Written } else { Progress::Absent };
            if let Some(fault) = &target.fault {
                target.length -= entry.size;
                self.fail((entry.task, entry.path.clone()), copy_of(fault));
            }
        }
        let paths: BTreeSet<_> = targets.by_path.keys().cloned().collect();
        let are_safe = sync::paths(&paths).is_ok();
        let _ = self.round.destination.sync_names();
        for entry in entries.iter().filter(|entry| paths.contains(entry.target())) {
            let _ = attributes::set_mode(entry.target(), self.modes[&(entry.task, entry.path.clone())]);
        }
        for entry in entries.iter_mut().filter(|entry| entry.progress == Progress::Written && !are_safe) {
            entry.progress = Progress::InDoubt;
        }
        for path in &paths {
            let target = targets.at(path);
            // Any other length means that another program has written too.
            if let Some(found) = path.metadata().ok().filter(|found| found.len() == target.length) {
                self.round.baseline.record.set_history(&found, target.history);
            }
        }
    }
}

#[derive(Default)]
struct Targets {
    by_path: HashMap<PathBuf, (u64, u64)>,
    by_inode: HashMap<(u64, u64), Target>,
}

impl Targets {
    fn at(&mut self, path: &Path) -> &mut Target {
        self.by_inode.get_mut(&self.by_path[path]).expect("each path has its target")
    }
}

fn copy_of(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

/// What was seen before the plan was taken may be out of date.
fn current_states(connection: &Connection, pieces: &[Piece]) -> Result<BTreeMap<Key, Delivery>> {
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
