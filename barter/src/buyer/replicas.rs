//! A bag with `--replicas`: each task runs at several sellers. A task stays in its lane until enough
//! of them have it, and with `--agree` its successes are votes until enough are in.

use std::collections::BTreeSet;

use potluck_proto::{Blob, Content, Ending, Hash, JobId, NodeId, Outcome, TaskNumber, limits};

use super::Buyer;
use super::attempts::Stage;
use super::job::{Job, Lane};
use super::results::Finish;
use crate::context::Context;

#[derive(Default)]
pub struct Replicas {
    /// The sellers that have an attempt at the task, or have voted.
    sellers: BTreeSet<NodeId>,
    /// Those of them that are not suspended.
    counting: u32,
    votes: Vec<Finish>,
}

impl Replicas {
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.votes.iter().flat_map(|vote| vote.outcome.blobs())
    }
}

impl Job {
    pub fn replicates(&self, lane: &Lane) -> bool {
        self.terms.replicas > 1 && self.terms.ranks.is_none() && !self.terms.local && *lane != Lane::Home
    }

    /// The lane's first tasks. Looking no further keeps a fast seller from running far ahead of the rest.
    fn window(&self, lane: &Lane) -> impl Iterator<Item = (TaskNumber, Option<&Replicas>)> {
        let mut take_offs = self.room_to_start();
        let tasks = self.lanes.get(lane).into_iter().flat_map(|lane| lane.tasks.iter());
        tasks.take(limits::PARTLY_REPLICATED_TASKS).filter_map(move |task| {
            let progress = self.progress.get(&task);
            if progress.is_none_or(|progress| progress.live == 0) {
                take_offs = take_offs.checked_sub(1)?;
            }
            Some((task, progress.map(|progress| &progress.replicas)))
        })
    }

    pub fn replicas_wanted(&self, lane: &Lane) -> u64 {
        let counting = |replicas: Option<&Replicas>| replicas.map_or(0, |replicas| replicas.counting);
        self.window(lane).map(|(_, it)| u64::from(self.terms.replicas.saturating_sub(counting(it)))).sum()
    }

    /// The tasks that this seller could take a replica of.
    pub fn replicas_for(&self, lane: &Lane, seller: NodeId) -> impl Iterator<Item = TaskNumber> {
        let is_new = move |it: &Option<&Replicas>| it.is_none_or(|it| !it.sellers.contains(&seller));
        self.window(lane).filter(move |(_, replicas)| is_new(replicas)).map(|(task, _)| task)
    }
}

impl Buyer {
    /// Queues the task if it lacks a replica. Returns false if it is not one that has replicas.
    pub(super) fn replenish(&mut self, id: JobId, task: TaskNumber) -> bool {
        if self.jobs.get(&id).is_none_or(|job| !job.replicates(&Lane::Main) || job.stays_home(task)) {
            return false;
        }
        let live = || self.attempts_in(id, task..=task).filter(|attempt| !attempt.withdrawn);
        let mut sellers: BTreeSet<NodeId> = live().map(|attempt| attempt.seller).collect();
        let suspended = live().filter(|attempt| matches!(attempt.stage, Stage::Suspended)).count();
        let Some(job) = self.jobs.get_mut(&id) else { return true };
        let Some(replicas) = job.progress.get_mut(&task).map(|task| &mut task.replicas) else { return true };
        sellers.extend(replicas.votes.iter().map(|vote| vote.place.seller));
        let counting = sellers.len().saturating_sub(suspended) as u32;
        (replicas.sellers, replicas.counting) = (sellers, counting);
        job.dequeue(task);
        if let Some(lane) = job.lane_for(task).filter(|_| counting < job.terms.replicas) {
            job.enqueue(task, lane);
        }
        self.touched_jobs.insert(id);
        true
    }

    /// Holds a success until enough others match it. One that differs becomes a failure.
    pub(super) fn vote(&mut self, id: JobId, task: TaskNumber, mut finish: Finish) -> Option<Finish> {
        let job = self.jobs.get_mut(&id)?;
        if !job.terms.agree || !finish.outcome.succeeded() {
            return Some(finish);
        }
        let votes = &mut job.progress.get_mut(&task)?.replicas.votes;
        if let Some(first) = votes.first()
            && let Some(what) = difference(&first.outcome, &finish.outcome)
        {
            let reason = format!("the replicas on {} and {} disagree on {what}", first.node, finish.node);
            finish.outcome.ending = Ending::BadOutput(reason);
            votes.clear();
            return Some(finish);
        }
        // A seller that was given up for lost may come back with a second result.
        if votes.iter().all(|vote| vote.place.seller != finish.place.seller) {
            votes.push(finish);
        }
        if votes.len() >= job.terms.replicas as usize {
            return Some(votes.swap_remove(0));
        }
        self.requeue(id, task);
        None
    }

    /// Says so, if the job's tasks must agree and too few nodes could run them.
    pub(super) fn lacks_voters(&self, context: &Context, id: JobId) -> Option<String> {
        let (job, open) = self.jobs.get(&id).filter(|job| job.terms.agree).zip(self.main_order(id))?;
        let nodes = open.deals.values().filter(|deal| deal.capacity > 0 && deal.price <= open.max_price);
        let (nodes, needed) = (nodes.count(), job.terms.replicas as usize);
        let has_searched =
            !self.borrows(context) || self.market.has_searched_thoroughly(context.now, &open.order.require);
        (nodes < needed && has_searched)
            .then(|| format!("--agree needs {needed} nodes that can run its tasks, and has {nodes}"))
    }
}

/// Stderr is left out, since it often holds times and paths.
fn difference(a: &Outcome, b: &Outcome) -> Option<String> {
    let hash = |content: &Content| match content {
        Content::Inline(bytes) => Hash::of(bytes),
        Content::Stored(blob) => blob.hash,
    };
    if hash(&a.stdout) != hash(&b.stdout) {
        return Some("stdout".into());
    }
    let [a, b] = [a, b].map(|outcome| {
        let files = outcome.files.iter();
        files.map(|file| (&file.path, hash(&file.content), file.executable)).collect::<BTreeSet<_>>()
    });
    a.symmetric_difference(&b).next().map(|(path, ..)| path.to_string())
}
