//! Sorts the files of a page of results by the way that each goes.

use std::collections::HashSet;

use bstr::ByteSlice;
use potluck_bag::Mention;
use potluck_control::Delivery;
use potluck_control::views::{FileView, ResultView};
use potluck_proto::{Fate, FileKind, Flaw, OutputFile, RelativePath, State, TaskNumber, printable};

use super::append::Piece;
use super::verdict::Claim;
use super::whole::Whole;
use super::{Round, UndeliveredReason};
use crate::error::Result;

#[derive(Default)]
pub struct Routes<'a> {
    pub whole: Vec<Whole<'a>>,
    pub pieces: Vec<Piece<'a>>,
    pub folders: Vec<Whole<'a>>,
    pub links: Vec<Whole<'a>>,
    pub left: Vec<(TaskNumber, &'a OutputFile, UndeliveredReason)>,
}

impl<'a> Routes<'a> {
    pub fn of(round: &mut Round, results: &'a [ResultView]) -> Result<Self> {
        let changed = changed_deliveries(round, results)?;
        // `undecided` are those whose way depends on what the command says of them.
        let (mut routes, mut undecided) = (Self::default(), Vec::new());
        for result in results {
            let task = result.task.task;
            for view @ FileView { file, fate, .. } in due(result) {
                match fate {
                    Fate::Replace => routes.add(Whole { task, file, claim: Claim::Output }),
                    Fate::Arrive => routes.add(Whole { task, file, claim: Claim::Arrival }),
                    Fate::Keep if !changed.contains(&(task, &file.path)) => {
                        routes.left.push((task, file, why_kept(file)));
                    }
                    Fate::Keep | Fate::Append { .. } => undecided.push((task, view)),
                }
            }
        }
        let mentions = match undecided.iter().all(|(_, view)| view.fate == Fate::Append { skip: 0 }) {
            true => vec![Mention::default(); undecided.len()],
            false => {
                let paths: Vec<_> = undecided.iter().map(|(task, view)| (*task, &view.file.path)).collect();
                super::mentions::of(round.connection, &paths)?
            }
        };
        for ((task, FileView { file, fate, .. }), mention) in undecided.into_iter().zip(mentions) {
            match *fate {
                Fate::Append { skip } => {
                    routes.add_piece(round, Piece { task, file, skip, target: None }, mention)?
                }
                _ if mention.is_own => routes.whole.push(Whole { task, file, claim: Claim::Change }),
                _ => routes.left.push((task, file, UndeliveredReason::NotAnOutput)),
            }
        }
        Ok(routes)
    }

    fn add(&mut self, whole: Whole<'a>) {
        match whole.file.kind() {
            FileKind::Folder => self.folders.push(whole),
            FileKind::Link { .. } => self.links.push(whole),
            _ if whole.file.is_file() => self.whole.push(whole),
            _ => self.left.push((whole.task, whole.file, why_kept(whole.file))),
        }
    }

    /// A file that its task has rewritten, and not only added to, comes whole.
    fn add_piece(&mut self, round: &Round, piece: Piece<'a>, mention: Mention) -> Result<()> {
        let Piece { task, file, .. } = piece;
        match piece.only_adds(round.connection, mention.sent, round.destination.folder()) {
            Ok(true) => self.pieces.push(piece),
            Ok(false) => self.whole.push(Whole { task, file, claim: Claim::Output }),
            Err(error) => self.left.push((task, file, error.of_one_file()?.into())),
        }
        Ok(())
    }
}

pub fn why_kept(file: &OutputFile) -> UndeliveredReason {
    match (file.kind(), file.flaw()) {
        (FileKind::LeftBehind, _) => UndeliveredReason::LeftOnHost(printable(&file.text().to_str_lossy())),
        (_, Some(Flaw::Unfinished)) => UndeliveredReason::Unfinished,
        (_, Some(Flaw::Outside)) => UndeliveredReason::Outside,
        (_, None) => UndeliveredReason::NotAnOutput,
    }
}

fn due(result: &ResultView) -> impl Iterator<Item = &FileView> {
    result.files.iter().filter(|view| view.delivery != Delivery::Done)
}

/// The files that are no outputs, and whose names belong to files that a job has delivered.
fn changed_deliveries<'a>(
    round: &Round,
    results: &'a [ResultView],
) -> Result<HashSet<(TaskNumber, &'a RelativePath)>> {
    let look_at = |path: &RelativePath| round.destination.folder().join(path).metadata();
    let mut changed = HashSet::new();
    for result in results.iter().filter(|result| result.task.state == State::Succeeded) {
        let sound = due(result).filter(|view| view.file.is_file() && view.file.flaw().is_none());
        let kept = sound.filter(|view| view.fate == Fate::Keep && look_at(&view.file.path).is_ok());
        changed.extend(kept.map(|view| (result.task.task, &view.file.path)));
    }
    if !changed.is_empty() {
        // In the middle of another delivery's turn, a file and its record may disagree.
        let _turn = round.take_turn()?;
        changed.retain(|(_, path)| {
            look_at(path).is_ok_and(|found| round.baseline.record.history(&found).is_some())
        });
    }
    Ok(changed)
}
