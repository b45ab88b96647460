//! Which jobs follow which, for as long as they are remembered. A job also follows all that those
//! follow, but only direct edges are kept, so a chain costs what its length does.

use std::collections::BTreeSet;

use potluck_proto::JobId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub follower: JobId,
    pub earlier: JobId,
}

#[derive(Default)]
pub struct Lineage {
    by_follower: BTreeSet<(JobId, JobId)>,
    by_earlier: BTreeSet<(JobId, JobId)>,
}

fn paired_with(pairs: &BTreeSet<(JobId, JobId)>, job: JobId) -> impl Iterator<Item = JobId> {
    pairs.range((job, JobId(0))..=(job, JobId(u64::MAX))).map(|(_, other)| *other)
}

impl Lineage {
    pub fn link(&mut self, Edge { follower, earlier }: Edge) {
        self.by_earlier.insert((earlier, follower));
        self.by_follower.insert((follower, earlier));
    }

    pub fn unlink(&mut self, Edge { follower, earlier }: Edge) {
        self.by_earlier.remove(&(earlier, follower));
        self.by_follower.remove(&(follower, earlier));
    }

    pub fn earlier(&self, follower: JobId) -> impl Iterator<Item = JobId> {
        paired_with(&self.by_follower, follower)
    }

    pub fn followers(&self, earlier: JobId) -> impl Iterator<Item = JobId> {
        paired_with(&self.by_earlier, earlier)
    }

    /// The jobs that `start` follows, looking past only those that `goes_on` accepts.
    pub fn above(&self, start: JobId, goes_on: impl Fn(JobId) -> bool) -> BTreeSet<JobId> {
        walk(&self.by_follower, start, goes_on)
    }

    /// The jobs that follow `start`, looking past only those that `goes_on` accepts.
    pub fn below(&self, start: JobId, goes_on: impl Fn(JobId) -> bool) -> BTreeSet<JobId> {
        walk(&self.by_earlier, start, goes_on)
    }
}

fn walk(pairs: &BTreeSet<(JobId, JobId)>, start: JobId, goes_on: impl Fn(JobId) -> bool) -> BTreeSet<JobId> {
    let (mut reached, mut unvisited) = (BTreeSet::new(), vec![start]);
    while let Some(job) = unvisited.pop() {
        unvisited.extend(paired_with(pairs, job).filter(|next| reached.insert(*next) && goes_on(*next)));
    }
    reached
}
