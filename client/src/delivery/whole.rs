//! Puts files in place, each whole or not at all. A batch is downloaded and synced first, so that the turn
//! in which it is judged and named is short.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use potluck_bag::Mention;
use potluck_proto::{OutputFile, TaskNumber};

use super::age::Age;
use super::destination::{download, is_null_device, stamp};
use super::replaced::OldContents;
use super::staged::{Staged, look_at};
use super::verdict::{Claim, Contest, Verdict};
use super::{Round, UndeliveredReason, sync};
use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Whole<'a> {
    pub task: TaskNumber,
    pub file: &'a OutputFile,
    pub claim: Claim,
}

/// A file that has reached the folder.
#[derive(Default)]
pub struct Placed {
    pub kept_old: bool,
}

pub type Outcome<T> = std::result::Result<T, UndeliveredReason>;

/// What is left to do for one file.
enum Step {
    Nothing,
    Create(Staged),
    Replace { staged: Staged, old: Box<Metadata>, in_place: bool, kept_old: Option<PathBuf> },
}

/// One outcome for each file of the batch.
pub fn place(round: &mut Round, batch: &[Whole]) -> Result<Vec<Outcome<Placed>>> {
    let staged = stage(round, batch)?;
    let is_contested = |staged: &Staged| staged.target().exists();
    let mentions = match staged.iter().flatten().flatten().any(is_contested) {
        true => {
            let files: Vec<_> = batch.iter().map(|whole| (whole.task, &whole.file.path)).collect();
            super::mentions::of(round.connection, &files)?
        }
        false => vec![Mention::default(); batch.len()],
    };

    let _turn = round.take_turn()?;
    let mut old_contents = OldContents::new(round.state, round.connection);
    let files = batch.iter().zip(mentions).zip(staged);
    let steps = files.map(|((whole, mention), staged)| match staged? {
        Some(staged) => prepare(round, whole, mention, staged, &mut old_contents),
        None => Ok(Step::Nothing),
    });
    let steps: Vec<_> = steps.collect();
    let old_are_safe = old_contents.sync();
    let finish = |(whole, step): (&Whole, Outcome<Step>)| match (step?, &old_are_safe) {
        (Step::Replace { kept_old: Some(_), .. }, Err(cause)) => {
            Err(io::Error::other(cause.to_string()).into())
        }
        (step, _) => take(round, whole, step),
    };
    Ok(batch.iter().zip(steps).map(finish).collect())
}

/// Nothing is staged for a file that goes to `/dev/null`.
fn stage(round: &mut Round, batch: &[Whole]) -> Result<Vec<Outcome<Option<Staged>>>> {
    let mut staged = Vec::new();
    for Whole { file, claim, .. } in batch {
        round.baseline.check_way_to(file.path.as_path());
        staged.push(match round.destination.resolve(file.path.as_path()) {
            Ok(target) if is_null_device(&target) => Ok(None),
            Ok(target) => match download(round.connection, file, &target) {
                Ok(staged) => Ok(Some(staged)),
                Err(error) => Err(error.of_one_file()?.into()),
            },
            Err(_) if *claim != Claim::Output && round.destination.folder().join(&file.path).is_symlink() => {
                Err(claim.refusal())
            }
            Err(cause) => Err(cause.into()),
        });
    }
    sync::staged(&mut staged, Option::as_ref);
    Ok(staged)
}

fn prepare(
    round: &Round,
    &Whole { task, file, claim }: &Whole,
    mention: Mention,
    staged: Staged,
    old_contents: &mut OldContents,
) -> Outcome<Step> {
    let (path, target) = (file.path.as_path(), staged.target());
    let Some(found) = look_at(target)? else {
        return match claim {
            Claim::Change => Err(claim.refusal()),
            _ if round.baseline.age_of_link(task, path) == Age::Newer => {
                Err(UndeliveredReason::ChangedSinceSubmission)
            }
            _ => Ok(Step::Create(staged)),
        };
    };
    let standing = round.baseline.standing(task, path, &found);
    match (Contest { claim, file, mention, target, found: &found, standing }).verdict()? {
        Verdict::Present => Ok(Step::Nothing),
        Verdict::Replace { keeps_old: false, in_place } => {
            Ok(Step::Replace { staged, old: found.into(), in_place, kept_old: None })
        }
        Verdict::Replace { keeps_old: true, in_place } => {
            let kept_old = Some(old_contents.keep(task, path, target, &found)?);
            Ok(Step::Replace { staged, old: found.into(), in_place, kept_old })
        }
    }
}

fn take(round: &Round, whole: &Whole, step: Step) -> Outcome<Placed> {
    let (placed, kept_old) = match step {
        Step::Nothing => return Ok(Placed::default()),
        Step::Create(staged) => (staged.put_in_place(None), None),
        Step::Replace { staged, old, in_place, kept_old } => {
            let placed = match look_at(staged.target())? {
                Some(now) if !is_still(&now, &old, kept_old.is_some()) => {
                    Err(ErrorKind::AlreadyExists.into())
                }
                _ if in_place => staged.overwrite(),
                _ => staged.put_in_place(Some(&old)),
            };
            // A write in place that failed has already damaged the file.
            if let Some(kept_old) = kept_old.as_ref().filter(|_| placed.is_err() && !in_place) {
                let _ = std::fs::remove_file(kept_old);
            }
            (placed, kept_old)
        }
    };
    match placed {
        Ok(placed) => {
            round.baseline.note_delivered(whole.task, &placed);
            Ok(Placed { kept_old: kept_old.is_some() })
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            // It may have been another task of the same batch.
            let path = whole.file.path.as_path();
            let now = round.destination.folder().join(path).metadata();
            now.map_or(Ok(()), |now| round.baseline.standing(whole.task, path, &now).check_not_newer())?;
            Err(UndeliveredReason::ChangedSinceSubmission)
        }
        Err(cause) => Err(cause.into()),
    }
}

/// Whether the file is as it was judged. Keeping its content by a hard link has moved its change time.
fn is_still(now: &Metadata, judged: &Metadata, was_kept: bool) -> bool {
    let content = |file: &Metadata| (file.ino(), file.size(), file.mtime(), file.mtime_nsec());
    if was_kept { content(now) == content(judged) } else { stamp(now) == stamp(judged) }
}
