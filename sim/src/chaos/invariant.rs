//! The promises that a grid must keep, and the record of those that it has broken.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    NoJobLost,
    OneResult,
    NoOversubscription,
    WithinBudget,
    ReceiptsCountOnce,
    NoLeak,
    EveryJobEnds,
    NoPanic,
    NoTaskLost,
    NoEarlyStart,
    NoStartAfterFailure,
    FilesArrive,
    NoLateRead,
    NoExpelledGuest,
    ListsAgree,
    ChangesHold,
}

impl fmt::Display for Invariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoJobLost => "an acknowledged job is lost",
            Self::OneResult => "a task does not have exactly one result",
            Self::NoOversubscription => "a machine is oversubscribed",
            Self::WithinBudget => "a budget is exceeded",
            Self::ReceiptsCountOnce => "two ledgers disagree",
            Self::NoLeak => "a reservation or a process is left over",
            Self::EveryJobEnds => "a job does not end as it should",
            Self::NoPanic => "a node panicked",
            Self::NoTaskLost => "an acknowledged task is lost, or added twice",
            Self::NoEarlyStart => "a task starts before all that it follows has succeeded",
            Self::NoStartAfterFailure => "a task starts although what it follows has failed",
            Self::FilesArrive => "a task starts, or a result counts, without its files",
            Self::NoLateRead => "a host reads the project of a job that has ended",
            Self::NoExpelledGuest => "a node runs a guest of one whom it knows to be expelled",
            Self::ListsAgree => "two members are left with different lists",
            Self::ChangesHold => "an admin's change is undone, or an expelled admin's takes effect",
        })
    }
}

/// The first breach of each invariant.
#[derive(Default)]
pub(super) struct Breaches(pub BTreeMap<Invariant, String>);

impl Breaches {
    pub fn add(&mut self, invariant: Invariant, detail: impl FnOnce() -> String) {
        self.0.entry(invariant).or_insert_with(detail);
    }

    pub fn require(&mut self, holds: bool, invariant: Invariant, detail: impl FnOnce() -> String) {
        if !holds {
            self.add(invariant, detail);
        }
    }
}
