//! Carries the details of files beside a released message, which has no place for them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Message, SiteMessage, TradeMessage};
use crate::calls::Turn;
use crate::checkpoint::FrozenCheckpointing;
use crate::v1::{self, Freeze, ThawError};
use crate::{Feature, Outcome, Task, TaskDetails, v2};

#[derive(Serialize, Deserialize)]
pub enum FrozenDetails {
    OfTask(v2::TaskDetails),
    /// In the order of an outcome's files.
    OfFiles(Vec<Option<v2::FileDetails>>),
    OfTurn(v2::TaskDetails, Turn),
    OfPipelineTask {
        details: v2::TaskDetails,
        stdin: Option<v1::Blob>,
        notes_reads: bool,
    },
    OfFilesAndReads(Vec<Option<v2::FileDetails>>, v1::Content),
    OfCheckpointingTask {
        details: v2::TaskDetails,
        stdin: Option<v1::Blob>,
        checkpointing: FrozenCheckpointing,
    },
    OfFilesAndCheckpoint(Vec<Option<v2::FileDetails>>, v1::Blob),
}

impl FrozenDetails {
    pub(super) fn of(message: &Message) -> Option<Self> {
        if let Some(task) = task_in(message) {
            let details = task.details.as_ref()?;
            return Some(match details.turn.clone() {
                None if let Some(checkpointing) = &details.checkpointing => Self::OfCheckpointingTask {
                    details: details.freeze(),
                    stdin: details.stdin.freeze(),
                    checkpointing: checkpointing.freeze(),
                },
                None if is_of_pipeline(task) => Self::OfPipelineTask {
                    details: details.freeze(),
                    stdin: details.stdin.freeze(),
                    notes_reads: details.notes_reads,
                },
                None => Self::OfTask(details.freeze()),
                Some(turn) => Self::OfTurn(details.freeze(), turn),
            });
        }
        let outcome = outcome_in(message).filter(|outcome| is_detailed(outcome))?;
        let files = outcome.files.iter().map(|file| file.details.freeze()).collect();
        Some(match &outcome.reads {
            None if let Some(checkpoint) = outcome.checkpoint => {
                Self::OfFilesAndCheckpoint(files, checkpoint.freeze())
            }
            None => Self::OfFiles(files),
            Some(reads) => Self::OfFilesAndReads(files, reads.freeze()),
        })
    }

    /// A message that holds neither a task nor an outcome stays as it is.
    pub(super) fn add_to(self, message: Message) -> Result<Message, ThawError> {
        match self {
            Self::OfTask(details) => Ok(with_task_details(message, Freeze::thaw(details)?)),
            Self::OfTurn(details, turn) => {
                Ok(with_task_details(message, TaskDetails { turn: Some(turn), ..Freeze::thaw(details)? }))
            }
            Self::OfPipelineTask { details, stdin, notes_reads } => {
                let stdin = Freeze::thaw(stdin)?;
                Ok(with_task_details(message, TaskDetails { stdin, notes_reads, ..Freeze::thaw(details)? }))
            }
            Self::OfCheckpointingTask { details, stdin, checkpointing } => {
                let (stdin, checkpointing) = (Freeze::thaw(stdin)?, Some(Freeze::thaw(checkpointing)?));
                Ok(with_task_details(message, TaskDetails { stdin, checkpointing, ..Freeze::thaw(details)? }))
            }
            Self::OfFiles(files) => with_outcome_details(message, files, None, None),
            Self::OfFilesAndReads(files, reads) => with_outcome_details(message, files, Some(reads), None),
            Self::OfFilesAndCheckpoint(files, saved) => {
                with_outcome_details(message, files, None, Some(saved))
            }
        }
    }
}

fn with_task_details(mut message: Message, details: TaskDetails) -> Message {
    if let Some(task) = task_to_edit(&mut message) {
        task.details = Some(details);
    }
    message
}

fn with_outcome_details(
    mut message: Message,
    files: Vec<Option<v2::FileDetails>>,
    reads: Option<v1::Content>,
    checkpoint: Option<v1::Blob>,
) -> Result<Message, ThawError> {
    if let Some(outcome) = outcome_to_edit(&mut message) {
        (outcome.reads, outcome.checkpoint) = (Freeze::thaw(reads)?, Freeze::thaw(checkpoint)?);
        for (file, details) in outcome.files.iter_mut().zip(files) {
            file.details = Freeze::thaw(details)?;
        }
    }
    Ok(message)
}

/// The one that its details call for, if it has any.
pub(super) fn feature(message: &Message) -> Option<Feature> {
    match task_in(message) {
        Some(task) if task.turn().is_some() => Some(Feature::CALLS),
        Some(task) if task.checkpointing().is_some() => Some(Feature::CHECKPOINTS),
        Some(task) if is_of_pipeline(task) => Some(Feature::PIPELINES),
        None if outcome_in(message).is_some_and(|outcome| outcome.checkpoint.is_some()) => {
            Some(Feature::CHECKPOINTS)
        }
        None if outcome_in(message).is_some_and(|outcome| outcome.reads.is_some()) => {
            Some(Feature::PIPELINES)
        }
        Some(task) => task.details.is_some().then_some(Feature::FILE_DETAILS),
        None => outcome_in(message).is_some_and(is_detailed).then_some(Feature::FILE_DETAILS),
    }
}

/// A task can do without its details, but not without its view, its turn, its stdin or its checkpoints. An outcome has none unless its task had.
pub(super) fn without_details(mut message: Message) -> Option<Message> {
    let is_plain = |task: &&mut Task| {
        task.view().is_none()
            && task.turn().is_none()
            && !is_of_pipeline(task)
            && task.checkpointing().is_none()
    };
    task_to_edit(&mut message).filter(is_plain)?.details = None;
    Some(message)
}

fn is_of_pipeline(task: &Task) -> bool {
    task.stdin().is_some() || task.notes_reads()
}

fn is_detailed(outcome: &Outcome) -> bool {
    outcome.reads.is_some()
        || outcome.checkpoint.is_some()
        || outcome.files.iter().any(|file| file.details.is_some())
}

fn task_in(message: &Message) -> Option<&Task> {
    match message {
        Message::Trade(TradeMessage::Run { task, .. }) => Some(task),
        Message::Site(SiteMessage::Start { launch, .. }) => Some(&launch.task),
        _ => None,
    }
}

fn task_to_edit(message: &mut Message) -> Option<&mut Task> {
    match message {
        Message::Trade(TradeMessage::Run { task, .. }) => Some(Arc::make_mut(task)),
        Message::Site(SiteMessage::Start { launch, .. }) => Some(Arc::make_mut(&mut launch.task)),
        _ => None,
    }
}

fn outcome_in(message: &Message) -> Option<&Outcome> {
    match message {
        Message::Trade(TradeMessage::Ended(report)) => Some(&report.outcome),
        Message::Site(SiteMessage::Exited { outcome, .. }) => Some(outcome),
        _ => None,
    }
}

fn outcome_to_edit(message: &mut Message) -> Option<&mut Outcome> {
    match message {
        Message::Trade(TradeMessage::Ended(report)) => Some(&mut report.outcome),
        Message::Site(SiteMessage::Exited { outcome, .. }) => Some(outcome),
        _ => None,
    }
}
