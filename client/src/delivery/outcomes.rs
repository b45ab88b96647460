//! What has become of the files of one page of results.

use std::collections::HashSet;
use std::path::Path;

use potluck_control::Delivery;
use potluck_control::views::ResultView;
use potluck_proto::{FileKind, OutputFile, RelativePath, TaskNumber};

use super::append::Piece;
use super::whole::{Outcome, Placed, Whole};
use super::{Mark, Replaced, Report, Undelivered, UndeliveredReason, attributes, kept};
use crate::connection::Connection;

pub struct Outcomes<'a> {
    /// What a link of the same task may lead to.
    pub arrived: HashSet<(TaskNumber, &'a RelativePath)>,
    /// What the node has yet to be told.
    marks: Vec<Mark>,
    left: Vec<(TaskNumber, &'a OutputFile, UndeliveredReason)>,
}

impl<'a> Outcomes<'a> {
    pub fn new(
        results: &'a [ResultView],
        left: Vec<(TaskNumber, &'a OutputFile, UndeliveredReason)>,
    ) -> Self {
        let done = results.iter().flat_map(|result| {
            // A folder may be done only because one of its name was here.
            let files = result.files.iter().filter(|view| view.file.kind() != FileKind::Folder);
            files
                .filter(|view| view.delivery == Delivery::Done)
                .map(|view| (result.task.task, &view.file.path))
        });
        Self { arrived: done.collect(), marks: Vec::new(), left }
    }

    pub fn note(
        &mut self,
        &Whole { task, file, .. }: &Whole<'a>,
        outcome: Outcome<Placed>,
        report: &mut Report,
    ) {
        let path = file.path.clone();
        match outcome {
            Ok(placed) => {
                report.replaced.extend(placed.kept_old.then(|| Replaced { task, path: path.clone() }));
                self.marks.push((task, path, Delivery::Done));
                self.arrived.insert((task, &file.path));
            }
            Err(reason @ UndeliveredReason::CannotWrite(_)) => self.left.push((task, file, reason)),
            Err(reason) => {
                self.marks.push((task, path, Delivery::Kept));
                self.left.push((task, file, reason));
            }
        }
    }

    /// For a file that no later delivery would treat otherwise, with no reason if nobody misses it.
    pub fn settle(&mut self, task: TaskNumber, file: &'a OutputFile, reason: Option<UndeliveredReason>) {
        self.marks.push((
            task,
            file.path.clone(),
            if reason.is_some() { Delivery::Kept } else { Delivery::Done },
        ));
        self.left.extend(reason.map(|reason| (task, file, reason)));
    }

    /// The tasks that have had a write held back.
    pub fn tasks_with_held_writes(&self) -> HashSet<TaskNumber> {
        self.left.iter().filter(|(_, file, _)| file.guards_deletions()).map(|(task, ..)| *task).collect()
    }

    pub fn note_appends(&mut self, pieces: &[Piece<'a>], failed: Vec<(Piece<'a>, UndeliveredReason)>) {
        self.arrived.extend(pieces.iter().map(|piece| (piece.task, &piece.file.path)));
        for (Piece { task, file, .. }, reason) in failed {
            self.arrived.remove(&(task, &file.path));
            self.left.push((task, file, reason));
        }
    }

    pub fn take_marks(&mut self) -> Vec<Mark> {
        std::mem::take(&mut self.marks)
    }

    pub fn keep_rest(mut self, connection: &Connection, folder: &Path, report: &mut Report) {
        self.left.retain(|(_, file, _)| !is_folder_that_is_there(file, folder));
        let files: Vec<_> = self.left.iter().map(|(task, file, _)| (*task, *file)).collect();
        let holding = kept::holding(&files);
        for ((task, file, reason), lost) in self.left.into_iter().zip(kept::keep(connection, &files)) {
            // The files in a folder speak for it.
            if file.kind() == FileKind::Deleted || !holding.contains(&(task, file.path.as_path())) {
                let leaves_old = folder.join(&file.path).symlink_metadata().is_ok();
                report.undelivered.push(Undelivered {
                    task,
                    path: file.path.clone(),
                    reason,
                    lost,
                    is_deletion: file.kind() == FileKind::Deleted,
                    leaves_old,
                });
            }
        }
    }
}

fn is_folder_that_is_there(file: &OutputFile, folder: &Path) -> bool {
    file.kind() == FileKind::Folder
        && (folder.join(&file.path).metadata())
            .is_ok_and(|found| found.is_dir() && attributes::has_mode(&found, file.attributes()))
}
