//! This node's jobs of calls, for as long as their callers are connected.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use potluck_control::calls::{Arrival, CallsOpening, Generation};
use potluck_project::Sharing;
use potluck_proto::calls::Turn;
use potluck_proto::{
    Bag, Command, Fate, Feature, Features, JobFeatures, JobId, NodeId, RelativePath, Task, TaskDetails,
    TaskNumber, TaskSet,
};

#[derive(Default)]
pub struct CallJobs(Mutex<HashMap<JobId, Arc<CallJob>>>);

/// To the market it is a bag in which every turn is that of the latest generation.
pub struct CallJob {
    pub opening: CallsOpening,
    caller: UnixStream,
    turn: Mutex<Task>,
}

impl CallJobs {
    pub fn insert(&self, id: JobId, job: Arc<CallJob>) {
        self.0.lock().insert(id, job);
    }

    pub fn remove(&self, id: JobId) {
        self.0.lock().remove(&id);
    }

    pub fn get(&self, id: JobId) -> Result<Arc<CallJob>> {
        self.0.lock().get(&id).cloned().with_context(|| format!("job {id} takes no calls"))
    }

    /// Gives the caller its end of a turn's socket. If that fails, the turn finds its socket closed.
    pub fn announce(&self, id: JobId, arrival: Arrival, socket: impl AsFd) {
        if let Err(error) = self.get(id).and_then(|job| Ok(arrival.send(&job.caller, socket)?)) {
            tracing::debug!(job = %id, "a turn did not reach its caller: {error}");
        }
    }
}

impl CallJob {
    pub fn new(opening: CallsOpening, caller: UnixStream) -> Self {
        let turn = Task::new(Command::Refused("its caller has not said how to start an interpreter".into()));
        Self { opening, caller, turn: turn.into() }
    }

    /// `sharing` has the generation's snapshot.
    pub fn renew(&self, Generation { number, interpreter, command }: Generation, sharing: Option<&Sharing>) {
        let CallsOpening { folder, environment, umask, .. } = &self.opening;
        let details = TaskDetails {
            umask: *umask,
            view: sharing.map(|sharing| sharing.scope.terms(folder, sharing.taken).into()),
            turn: Some(Turn { interpreter, generation: number, folder: folder.clone() }),
            ..TaskDetails::default()
        };
        let turn =
            Task { env: environment.clone(), details: Some(details), ..Task::new(Command::Direct(command)) };
        *self.turn.lock() = turn.or_refusal();
    }
}

impl Bag for CallJob {
    fn task_count(&self) -> u64 {
        0
    }

    fn task(&self, _: TaskNumber, _: u32) -> Task {
        self.turn.lock().clone()
    }

    fn uses_slot(&self) -> bool {
        false
    }

    fn home_only(&self) -> TaskSet {
        TaskSet::new()
    }

    /// No word names a call's files, and the project's rules need none.
    fn fates(&self, _: TaskNumber, _: u32, paths: &[&RelativePath]) -> Vec<Fate> {
        vec![Fate::Keep; paths.len()]
    }

    fn features(&self) -> JobFeatures {
        let mut required = Features::default().with(Feature::CALLS);
        if self.opening.sharing.is_some() {
            required = required.with(Feature::VIEWS).with(Feature::view_mounts());
        }
        JobFeatures { required, optional: Features::default() }
    }

    fn hosts(&self) -> Option<&[NodeId]> {
        self.opening.hosts.as_deref()
    }
}
