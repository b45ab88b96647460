//! The snapshots of jobs of calls. Such a job gets another whenever its project has changed, and no table names them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use potluck_proto::{Blob, JobId};

use super::SharedJob;
use crate::cache::Uploads;

/// Each by its number, with what keeps its files in the store.
type OfJob = BTreeMap<u64, (Arc<SharedJob>, Uploads)>;

#[derive(Default)]
pub struct Generations(Mutex<HashMap<JobId, OfJob>>);

impl Generations {
    pub(super) fn add(&self, number: u64, job: Arc<SharedJob>, uploads: Uploads) {
        self.0.lock().entry(job.id).or_default().insert(number, (job, uploads));
    }

    /// The one that was taken then, or else the latest. An interpreter may keep a file open for long after its
    /// snapshot has been released.
    pub(super) fn find(&self, job: JobId, taken: Option<i64>) -> Option<Arc<SharedJob>> {
        let all = self.0.lock();
        let mut own = all.get(&job)?.values().map(|(job, _)| job);
        own.clone().rfind(|job| Some(job.source.sharing().taken) == taken).or(own.next_back()).cloned()
    }

    pub fn has_snapshot(&self, job: JobId, blob: Blob) -> bool {
        let is_it = |(job, _): &(Arc<SharedJob>, _)| job.source.sharing().blobs.first() == Some(&blob);
        self.0.lock().get(&job).is_some_and(|own| own.values().any(is_it))
    }

    pub fn release_before(&self, job: JobId, oldest: u64) {
        self.0.lock().entry(job).and_modify(|own| own.retain(|number, _| *number >= oldest));
    }

    pub fn end(&self, job: JobId) {
        self.0.lock().remove(&job);
    }
}
