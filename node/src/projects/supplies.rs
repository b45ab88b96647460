//! The projects of clients' jobs are on their clients' machines. This notes what hosts want of them, and waits for it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use potluck_project::Mirror;
use potluck_proto::via::Want;
use potluck_proto::{JobId, limits};
use potluck_store::{ClientTable, Store};

/// A client that has not asked for this long has gone.
const PRESENCE: Duration = Duration::from_secs(15);
const HOSTS_WAIT: Duration = Duration::from_secs(2);
const CLIENTS_WAIT: Duration = Duration::from_millis(200);
const WANTS_AT_ONCE: usize = 64;

#[derive(Default)]
pub struct Supplies {
    jobs: Mutex<HashMap<JobId, Demand>>,
    changed: Condvar,
}

#[derive(Default)]
struct Demand {
    wanted: BTreeSet<Want>,
    client_seen: Option<Instant>,
}

impl Supplies {
    /// Asks for those that it `lacks`. Returns whether some are still to come from a client that is there.
    pub fn are_on_their_way(&self, job: JobId, mut wants: Vec<Want>, lacks: impl Fn(&Want) -> bool) -> bool {
        let (mut jobs, deadline) = (self.jobs.lock(), Instant::now() + HOSTS_WAIT);
        wants.retain(lacks);
        if wants.is_empty() {
            return false;
        }
        let demand = jobs.entry(job).or_default();
        let room = limits::WANTS_PER_JOB.saturating_sub(demand.wanted.len());
        demand.wanted.extend(wants.iter().take(room).cloned());
        if demand.client_seen.is_none_or(|seen| seen.elapsed() > PRESENCE) {
            return false;
        }
        self.changed.notify_all();
        let is_lacking = |jobs: &mut HashMap<JobId, Demand>| {
            room == 0
                || jobs.get(&job).is_some_and(|demand| wants.iter().any(|want| demand.wanted.contains(want)))
        };
        self.changed.wait_while_until(&mut jobs, is_lacking, deadline).timed_out()
    }

    /// For the job's client, which is thereby known to be there.
    pub fn wanted(&self, job: JobId, waits: bool) -> Vec<Want> {
        let mut jobs = self.jobs.lock();
        jobs.entry(job).or_default().client_seen = Some(Instant::now());
        let has_none = |jobs: &mut HashMap<JobId, Demand>| {
            waits && jobs.get(&job).is_none_or(|demand| demand.wanted.is_empty())
        };
        self.changed.wait_while_for(&mut jobs, has_none, CLIENTS_WAIT);
        jobs.get(&job).into_iter().flat_map(|demand| &demand.wanted).take(WANTS_AT_ONCE).cloned().collect()
    }

    /// They are in the store.
    pub fn note<'w>(&self, job: JobId, supplied: impl Iterator<Item = &'w Want>) {
        let mut jobs = self.jobs.lock();
        let demand = jobs.entry(job).or_default();
        supplied.for_each(|want| _ = demand.wanted.remove(want));
        self.changed.notify_all();
    }

    /// A task that wants something asks again when its client is back.
    pub fn free_unused(&self) {
        self.jobs
            .lock()
            .retain(|_, demand| demand.client_seen.is_some_and(|seen| seen.elapsed() <= PRESENCE));
    }
}

pub struct Stored {
    pub store: Arc<Store>,
    pub job: JobId,
}

impl Mirror for Stored {
    fn has(&self, want: &Want) -> bool {
        ClientTable(&self.store).has_supply(self.job, want).unwrap_or(false)
    }

    /// What cannot be read is given as nothing, which is no sound supply.
    fn get(&self, want: &Want) -> Option<Vec<u8>> {
        ClientTable(&self.store).supply(self.job, want).unwrap_or(Some(Vec::new()))
    }
}
