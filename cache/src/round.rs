//! One transaction on the cache. Within it, what is found of this machine's files is found once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use potluck_proto::reads::Surroundings;
use potluck_proto::{Hash, Outcome, TaskNumber};
use potluck_resources::blobs::BlobStore;

use crate::facts::{Examiner, Standing};
use crate::files::{Disk, Files, Inputs, View};
use crate::lookup::Verdict;
use crate::shelf::Shelf;
use crate::subject::Subject;
use crate::{keeping, lookup};

#[derive(Clone)]
pub struct ResultCache {
    pub folder: PathBuf,
    /// In bytes.
    pub limit: u64,
}

pub struct Round<'a> {
    pub(crate) examiner: Examiner<'a>,
    pub(crate) disk: Disk,
    /// The node's own.
    pub(crate) store: &'a BlobStore,
    pub(crate) limit: u64,
}

/// A round, for the tasks of one subject.
pub struct Sitting<'a> {
    pub(crate) round: &'a Round<'a>,
    pub(crate) subject: Subject<'a>,
    pub(crate) view: Option<View<'a>>,
    /// How the groups of facts stand that are the same for every task.
    pub(crate) groups: RefCell<HashMap<(Hash, bool), Vec<Standing>>>,
}

impl ResultCache {
    /// Other nodes wait meanwhile.
    pub fn round<T>(&self, store: &BlobStore, act: impl FnOnce(&Round) -> Result<T>) -> Result<T> {
        let round = || {
            let shelf = Shelf::open(&self.folder)?;
            let value = act(&Round {
                examiner: Examiner::new(&shelf),
                disk: Disk::default(),
                store,
                limit: self.limit,
            })?;
            shelf.close(self.limit).map(|()| value)
        };
        round().with_context(|| format!("cannot use the cache in {}", self.folder.display()))
    }
}

impl<'a> Round<'a> {
    pub fn on(&'a self, subject: Subject<'a>) -> Sitting<'a> {
        Sitting { round: self, view: subject.source.map(View::of), subject, groups: RefCell::default() }
    }
}

impl Sitting<'_> {
    /// With `pin`, a hit's outputs are put in the node's store, each after it has been pinned.
    pub fn look_up(&self, task: TaskNumber, pin: Option<&mut dyn FnMut(Hash)>) -> Result<Verdict> {
        lookup::look_up(self, task, pin)
    }

    /// Keeps the outcome of a task that has succeeded. If it cannot, returns why, as a clause about the task.
    pub fn keep(&self, task: TaskNumber, outcome: &Outcome) -> Result<Option<String>> {
        keeping::keep(self, task, outcome)
    }

    /// Those that `path` is among, for a task that had these surroundings. Nothing if this job's would not.
    pub(crate) fn files<'f>(
        &'f self,
        inputs: &'f Inputs,
        around: Surroundings,
        path: &[u8],
    ) -> Option<&'f dyn Files> {
        match around {
            _ if path.starts_with(b".") => Some(inputs),
            Surroundings::View => Some(self.view.as_ref()?),
            Surroundings::Home if self.subject.survey.is_owners() => Some(&self.round.disk),
            Surroundings::Home | Surroundings::Host => None,
        }
    }
}
