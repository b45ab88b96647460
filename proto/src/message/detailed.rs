//! Carries the details of files beside a released message, which has no place for them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Message, SiteMessage, TradeMessage};
use crate::calls::Turn;
use crate::v1::{Freeze, ThawError};
use crate::{Feature, Outcome, Task, TaskDetails, v2};

#[derive(Serialize, Deserialize)]
pub enum FrozenDetails {
    OfTask(v2::TaskDetails),
    /// In the order of an outcome's files.
    OfFiles(Vec<Option<v2::FileDetails>>),
    OfTurn(v2::TaskDetails, Turn),
}

impl FrozenDetails {
    pub(super) fn of(message: &Message) -> Option<Self> {
        if let Some(task) = task_in(message) {
            let details = task.details.as_ref()?;
            return Some(match details.turn.clone() {
                None => Self::OfTask(details.freeze()),
                Some(turn) => Self::OfTurn(details.freeze(), turn),
            });
        }
        let files = &outcome_in(message).filter(|outcome| is_detailed(outcome))?.files;
        Some(Self::OfFiles(files.iter().map(|file| file.details.freeze()).collect()))
    }

    /// A message that holds neither a task nor an outcome stays as it is.
    pub(super) fn add_to(self, mut message: Message) -> Result<Message, ThawError> {
        match self {
            Self::OfTask(details) => {
                if let Some(task) = task_to_edit(&mut message) {
                    task.details = Some(Freeze::thaw(details)?);
                }
            }
            Self::OfTurn(details, turn) => {
                if let Some(task) = task_to_edit(&mut message) {
                    task.details = Some(TaskDetails { turn: Some(turn), ..Freeze::thaw(details)? });
                }
            }
            Self::OfFiles(details) => {
                let files = outcome_to_edit(&mut message).into_iter().flat_map(|outcome| &mut outcome.files);
                for (file, details) in files.zip(details) {
                    file.details = Freeze::thaw(details)?;
                }
            }
        }
        Ok(message)
    }
}

/// The one that its details call for, if it has any.
pub(super) fn feature(message: &Message) -> Option<Feature> {
    match task_in(message) {
        Some(task) if task.turn().is_some() => Some(Feature::CALLS),
        Some(task) => task.details.is_some().then_some(Feature::FILE_DETAILS),
        None => outcome_in(message).is_some_and(is_detailed).then_some(Feature::FILE_DETAILS),
    }
}

/// A task can do without its details, but not without its view or its turn. An outcome has none unless its task had.
pub(super) fn without_details(mut message: Message) -> Option<Message> {
    task_to_edit(&mut message).filter(|task| task.view().is_none() && task.turn().is_none())?.details = None;
    Some(message)
}

fn is_detailed(outcome: &Outcome) -> bool {
    outcome.files.iter().any(|file| file.details.is_some())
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
