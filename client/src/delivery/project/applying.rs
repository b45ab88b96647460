//! Makes the changes that the rules allow, unless the user or another task has been there first. Folders come
//! first and deletions last. Each stage is judged, written in the journal, and then done, within one turn.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use bstr::BString;
use potluck_project::{Effect, Hold, Sharing, Snapshot, Zone};
use potluck_proto::place::{as_path, split, upwards};
use potluck_proto::{Attributes, FileKind, TaskNumber};

use super::journal::{After, Before, Journal, Step};
use crate::delivery::append::{Piece, append};
use crate::delivery::baseline::{Writer, holds};
use crate::delivery::destination::{check_plain, download};
use crate::delivery::outcomes::Outcomes;
use crate::delivery::staged::{Staged, look_at};
use crate::delivery::verdict::Claim;
use crate::delivery::whole::{Outcome, Placed, Whole};
use crate::delivery::{Report, Round, UndeliveredReason, attributes, sync};
use crate::error::{Error, Result};

pub struct Change<'a> {
    pub task: TaskNumber,
    pub effect: Effect<'a>,
    pub only_over_delivered: bool,
}

/// One thing to be so at one path.
struct Wish<'c> {
    change: &'c Change<'c>,
    path: BString,
    after: After,
    staged: Option<Staged>,
}

pub struct Applier<'r, 'd> {
    round: &'r mut Round<'d>,
    journal: &'r mut Journal,
    sharing: &'r Sharing,
    snapshot: &'r Snapshot,
    /// Those that have gained or lost names.
    changed_folders: BTreeSet<PathBuf>,
    /// Those that have been found to lie behind no link, since the last stage began.
    real_folders: HashSet<BString>,
}

impl<'c> Wish<'c> {
    fn of(change: &'c Change, after: After) -> Self {
        Self { change, path: change.effect.path.clone(), after, staged: None }
    }
}

impl<'r, 'd> Applier<'r, 'd> {
    pub fn new(
        round: &'r mut Round<'d>,
        journal: &'r mut Journal,
        sharing: &'r Sharing,
        snapshot: &'r Snapshot,
    ) -> Self {
        Self {
            round,
            journal,
            sharing,
            snapshot,
            changed_folders: BTreeSet::new(),
            real_folders: HashSet::new(),
        }
    }

    pub fn apply<'a>(
        mut self,
        changes: &'a [Change<'a>],
        outcomes: &mut Outcomes<'a>,
        report: &mut Report,
    ) -> Result<()> {
        let of_kind = |is: fn(FileKind) -> bool| {
            Vec::from_iter(changes.iter().filter(|change| is(change.effect.file.kind())))
        };
        let mut note = |outcomes: &mut Outcomes<'a>, change: &Change<'a>, outcome: Outcome<()>| {
            let whole = Whole { task: change.task, file: change.effect.file, claim: Claim::Output };
            outcomes.note(&whole, outcome.map(|()| Placed::default()), report);
        };
        let written = of_kind(|kind| kind != FileKind::Deleted);
        let in_place_of_folders = written.iter().filter(|it| {
            it.effect.file.kind() != FileKind::Folder && self.snapshot.has_folder(&it.effect.path)
        });
        self.delete(&Vec::from_iter(in_place_of_folders.copied()))?;
        let folders = self.make_folders(&written)?;
        for batch in
            of_kind(|kind| matches!(kind, FileKind::File | FileKind::Changed)).chunks(sync::batch_size())
        {
            batch
                .iter()
                .zip(self.place_files(batch)?)
                .for_each(|(change, outcome)| note(outcomes, change, outcome));
        }
        let links = of_kind(|kind| matches!(kind, FileKind::Link { .. }));
        let wishes = links.iter().map(|link| Ok(Wish::of(link, After::Link(link.effect.file.text().into()))));
        links
            .iter()
            .zip(self.stage(wishes.collect())?)
            .for_each(|(link, outcome)| note(outcomes, link, outcome));

        let appended = of_kind(|kind| kind == FileKind::Appended);
        let wishes = appended
            .iter()
            .map(|change| Ok(Wish::of(change, After::Longer(change.effect.file.content.identity()))));
        let mut pieces = Vec::new();
        for (change, noted) in appended.iter().zip(self.stage(wishes.collect())?) {
            match noted {
                Ok(()) => pieces.push(Piece {
                    task: change.task,
                    file: change.effect.file,
                    skip: 0,
                    target: Some(as_path(&change.effect.path)),
                }),
                refused => note(outcomes, change, refused),
            }
        }
        outcomes.note_appends(&pieces, append(self.round, &pieces)?);

        let mut held = outcomes.tasks_with_held_writes();
        held.extend(folders.iter().filter(|(_, made)| made.is_err()).map(|(folder, _)| folder.task));
        let (waiting, due): (Vec<_>, Vec<_>) =
            of_kind(|kind| kind == FileKind::Deleted).into_iter().partition(|it| held.contains(&it.task));
        waiting
            .into_iter()
            .for_each(|change| note(outcomes, change, Err(UndeliveredReason::Held(Hold::AfterHeldWrite))));
        // Nothing goes before what takes its place would outlast a power cut.
        self.sync()?;
        due.iter().zip(self.delete(&due)?).for_each(|(change, outcome)| note(outcomes, change, outcome));
        self.sync()?;
        for (change, made) in folders.into_iter().rev() {
            let (path, wanted) = (as_path(&change.effect.path), change.effect.file.attributes());
            let closed = made.and_then(|()| Ok(attributes::set_mode(path, wanted)?));
            note(outcomes, change, closed.inspect(|()| attributes::set_time(path, wanted)));
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        let mut folders = std::mem::take(&mut self.changed_folders);
        folders.retain(|folder| folder.is_dir());
        sync::paths(&folders).map_err(Error::Local)
    }

    /// Those that tasks made or changed, which it returns, and any on the way to `written` that are missing.
    fn make_folders<'a>(&mut self, written: &[&'a Change<'a>]) -> Result<Vec<(&'a Change<'a>, Outcome<()>)>> {
        let is_folder = |change: &Change| change.effect.file.kind() == FileKind::Folder;
        let mut wanted = BTreeMap::new();
        wanted.extend(
            written.iter().filter(|it| is_folder(it)).map(|it| ((&it.effect.path[..], it.task), *it)),
        );
        let mut looked_at: HashSet<&[u8]> = wanted.keys().map(|(path, _)| *path).collect();
        for change in written {
            let is_missing = |folder: &&'a [u8]| {
                looked_at.insert(*folder)
                    && matches!(self.sharing.scope.zone(folder), Zone::Project(root) if root < folder.len())
                    && as_path(folder).symlink_metadata().is_err()
            };
            wanted.extend(
                upwards(&change.effect.path)
                    .skip(1)
                    .take_while(is_missing)
                    .map(|folder| ((folder, change.task), *change)),
            );
        }
        let wishes = wanted
            .iter()
            .map(|((path, _), change)| Ok(Wish { path: (*path).into(), ..Wish::of(change, After::Folder) }));
        let made = self.stage(wishes.collect())?;
        let own = wanted.into_iter().zip(made).filter(|(((path, _), change), _)| *path == change.effect.path);
        Ok(own.map(|((_, change), outcome)| (change, outcome)).collect())
    }

    fn place_files(&mut self, batch: &[&Change]) -> Result<Vec<Outcome<()>>> {
        let mut wishes = Vec::new();
        for change in batch {
            let Effect { path, file, .. } = &change.effect;
            let downloaded = self
                .check_way_to(path)
                .map_err(Error::Local)
                .and_then(|()| download(self.round.connection, file, as_path(path)));
            wishes.push(match downloaded {
                Ok(staged) => Ok(Wish {
                    staged: Some(staged),
                    ..Wish::of(change, After::File(file.content.identity(), file.attributes()))
                }),
                Err(error) => Err(error.of_one_file()?.into()),
            });
        }
        sync::staged(&mut wishes, |wish| wish.staged.as_ref());
        self.stage(wishes)
    }

    /// Removes what each task could see at the change's path. One outcome for each, with its first obstacle.
    fn delete(&mut self, changes: &[&Change]) -> Result<Vec<Outcome<()>>> {
        let (mut wishes, mut counts) = (Vec::new(), Vec::new());
        for change in changes {
            let seen = self.snapshot.subtree(&change.effect.path);
            counts.push(seen.len());
            wishes.extend(
                seen.into_iter().map(|(path, _)| Ok(Wish { path, ..Wish::of(change, After::Nothing) })),
            );
        }
        let mut outcomes = self.stage(wishes)?.into_iter();
        Ok(counts
            .into_iter()
            .map(|count| Vec::from_iter(outcomes.by_ref().take(count)).into_iter().collect())
            .collect())
    }

    fn stage(&mut self, wishes: Vec<Outcome<Wish>>) -> Result<Vec<Outcome<()>>> {
        if wishes.is_empty() {
            return Ok(Vec::new());
        }
        let _turn = self.round.take_turn()?;
        let unusable = |journal: &Journal, cause| Error::file("write to", journal.folder(), cause);
        self.journal.catch_up().map_err(|cause| unusable(self.journal, cause))?;
        let planned = Vec::from_iter(
            wishes.into_iter().map(|wish| wish.and_then(|wish| Ok((self.plan(&wish)?, wish)))),
        );
        self.journal.commit().map_err(|cause| unusable(self.journal, cause))?;
        self.real_folders.clear();
        let take = |planned: Outcome<(Option<usize>, Wish)>| match planned? {
            (None, _) => Ok(()),
            (Some(number), wish) => {
                self.take(number, wish).inspect_err(|_| _ = self.journal.failed.insert(number))
            }
        };
        Ok(planned.into_iter().map(take).collect())
    }

    /// A link that a host has sent, or that the user has made since, must not lead a write elsewhere.
    fn check_way_to(&mut self, path: &[u8]) -> io::Result<()> {
        let folder = split(path).0;
        if !self.real_folders.contains(bstr::BStr::new(folder)) {
            if as_path(folder).canonicalize()? != as_path(folder) {
                return Err(io::Error::other("a folder on the way to it has become a link"));
            }
            self.real_folders.insert(folder.into());
        }
        Ok(())
    }

    /// The number of the step that makes the wish true, or nothing if it is so already.
    fn plan(&mut self, Wish { change, path, after, .. }: &Wish) -> Outcome<Option<usize>> {
        let found = match look_at(as_path(path)) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => None,
            found => found?,
        };
        let is_own = |step: &Step| step.task == change.task;
        // A delivery that was cut short may have come this far.
        let begun = self
            .journal
            .at_path(path)
            .rfind(|(_, step)| is_own(step) && step.after == *after)
            .map(|(number, _)| number);
        let other =
            self.journal.at_path(path).rfind(|(number, step)| *number >= self.journal.seen && !is_own(step));
        let other = other.map(|(_, step)| step);
        let before = match (after, &found) {
            (After::Nothing, None) if other.is_none_or(|other| other.after == After::Nothing) => {
                return Ok(None);
            }
            (After::Longer(_), None) => Before::Nothing,
            (After::Longer(_), Some(file)) => check_plain(file)
                .map(|()| Before::File { size: file.len(), attributes: attributes::of(file) })?,
            _ if other.is_some_and(|other| is_same_outcome(&other.after, after)) => return Ok(None),
            _ if other.is_some() => return Err(UndeliveredReason::OtherTaskWasFirst),
            (After::Folder, Some(folder)) if folder.is_dir() => {
                if self.snapshot.has_folder(path) {
                    Before::taking(Some(folder))
                } else {
                    return Ok(begun);
                }
            }
            (After::Link(target), Some(_))
                if fs::read_link(as_path(path))
                    .is_ok_and(|now| now.as_os_str() == as_path(target).as_os_str()) =>
            {
                return Ok(None);
            }
            (After::File(blob, _), Some(file)) if file.is_file() && holds(as_path(path), file, *blob) => {
                if begun.is_none() && self.check_right(change, path, file).is_err() {
                    return Ok(None);
                }
                Before::File { size: file.len(), attributes: attributes::of(file) }
            }
            (After::File(..) | After::Link(_), Some(folder)) if folder.is_dir() => {
                return Err(UndeliveredReason::NotEmpty);
            }
            (After::File(..), Some(file)) if file.is_file() && file.nlink() > 1 => {
                let text =
                    "it has other names (hard links) that may or may not be meant to change; remove it first";
                return Err(io::Error::other(text).into());
            }
            (_, Some(found)) => {
                self.check_right(change, path, found).map(|()| Before::taking(Some(found)))?
            }
            (_, None) if change.only_over_delivered => return Err(UndeliveredReason::Held(Hold::ReadOnly)),
            (_, None) => Before::Nothing,
        };
        Ok(Some(begun.unwrap_or_else(|| {
            self.journal.plan(Step { task: change.task, path: path.clone(), before, after: after.clone() })
        })))
    }

    /// Whether the task may take away what is there.
    fn check_right(&self, change: &Change, path: &[u8], found: &Metadata) -> Outcome<()> {
        let standing = self.round.baseline.standing(change.task, as_path(path), found);
        match self.snapshot.seen(path) {
            _ if change.only_over_delivered && standing.writer != Writer::EarlierJob => {
                Err(UndeliveredReason::Held(Hold::ReadOnly))
            }
            Some(seen)
                if seen.is_untouched(as_path(path), found, self.sharing.taken)
                    || standing.writer == Writer::EarlierJob =>
            {
                Ok(())
            }
            Some(_) => standing.check_not_newer().and(Err(UndeliveredReason::ChangedSinceSubmission)),
            None if change.effect.naming.is_output() && found.is_file() => standing.check_not_newer(),
            None => standing.check_not_newer().and(Err(UndeliveredReason::NameTaken)),
        }
    }

    fn take(&mut self, number: usize, Wish { change, path, after, staged }: Wish) -> Outcome<()> {
        self.check_way_to(&path)?;
        let (target, before) = (as_path(&path), self.journal.steps[number].before);
        self.changed_folders.extend(target.parent().map(Path::to_owned));
        let found = look_at(target)?;
        let is_done = |found: &Metadata| match &after {
            After::File(blob, _) => found.is_file() && holds(target, found, *blob),
            _ => after == After::Folder && found.is_dir(),
        };
        let stays = matches!(before, Before::File { .. }) || found.as_ref().is_some_and(is_done);
        if let (Before::Original { .. }, false) = (before, stays) {
            self.journal.put_aside(number)?;
            self.changed_folders.insert(self.journal.folder().into());
        }
        let wanted =
            if path == change.effect.path { change.effect.file.attributes() } else { Attributes::default() };
        match (after, staged) {
            (After::Nothing, _) if matches!(before, Before::Folder(_)) => {
                self.real_folders.remove(&path);
                return fs::remove_dir(target).map_err(|cause| {
                    if cause.kind() == ErrorKind::DirectoryNotEmpty {
                        UndeliveredReason::NotEmpty
                    } else {
                        cause.into()
                    }
                });
            }
            (After::Nothing | After::Longer(_), _) => return Ok(()),
            (After::Folder, _) => {
                if !stays {
                    fs::create_dir(target)?;
                }
                // It gets its own mode once its files are in it.
                return Ok(attributes::set_mode(
                    target,
                    Attributes { mode: wanted.mode.map(|mode| mode | 0o700), ..wanted },
                )?);
            }
            (After::Link(text), _) => {
                symlink(as_path(&text), target).inspect(|()| attributes::set_time(target, wanted))?
            }
            (After::File(..), Some(staged)) if !stays => {
                let old = self.journal.original(number).symlink_metadata().ok().filter(Metadata::is_file);
                old.iter().try_for_each(|old| staged.take_after(old))?;
                let mode = wanted.mode.or(old.and_then(|old| attributes::of(&old).mode));
                staged.with(Attributes { mode, ..wanted })?.put_in_place(None)?;
            }
            (After::File(..), _) => {
                attributes::set_mode(target, wanted).inspect(|()| attributes::set_time(target, wanted))?
            }
        }
        self.round.baseline.note_delivered(change.task, &target.symlink_metadata()?);
        Ok(())
    }
}

/// Two tasks that leave the same thing at a path agree.
fn is_same_outcome(a: &After, b: &After) -> bool {
    if let (After::File(a, _), After::File(b, _)) = (a, b) { a == b } else { a == b }
}
