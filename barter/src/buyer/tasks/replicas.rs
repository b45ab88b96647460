//! A bag with `--replicas`: each task runs at several sellers. A task stays in its queue until enough
//! of them have it, and with `--agree` its successes are votes until enough are in.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::{
    Blob, Content, Ending, FileKind, Hash, JobTerms, NodeId, Outcome, OutputFile, TaskNumber, limits,
};

use super::redundancy::{Redundancy, TriedTask, wanted_once};
use crate::buyer::attempts::Stage;
use crate::buyer::finish::Finish;
use crate::buyer::job::Job;
use crate::buyer::queues::QueueKind;
use crate::buyer::runner::{Demand, JobView, Queued};

pub struct Replicas {
    wanted: u32,
    must_agree: bool,
    tasks: BTreeMap<TaskNumber, Replicated>,
}

#[derive(Default)]
struct Replicated {
    /// The sellers that have an attempt at the task, or have voted.
    sellers: BTreeSet<NodeId>,
    /// How many of them are not suspended.
    counting: u32,
    votes: Vec<Finish>,
}

impl Replicas {
    pub fn new(terms: &mut JobTerms) -> Self {
        terms.copies = false;
        Self { wanted: terms.replicas, must_agree: terms.agree, tasks: BTreeMap::new() }
    }

    /// The queue's first tasks. Looking no further keeps a fast seller from running far ahead of the rest.
    fn window(&self, queued: &Queued) -> impl Iterator<Item = (TaskNumber, Option<&Replicated>)> {
        let Queued { job, attempts, tasks, .. } = *queued;
        let (mut room, numbering) = (job.room_to_start(attempts), attempts.numbering(job.id));
        let width = if job.results.is_halting() { 0 } else { limits::PARTLY_REPLICATED_TASKS };
        tasks.iter().take(width).filter_map(move |task| {
            if numbering.is_none_or(|numbering| numbering.live(task) == 0) {
                room = room.checked_sub(1)?;
            }
            Some((task, self.tasks.get(&task)))
        })
    }

    /// The tasks that this seller could take a replica of.
    fn tasks_for(&self, queued: &Queued, seller: NodeId) -> impl Iterator<Item = TaskNumber> {
        let is_new = move |task: Option<&Replicated>| task.is_none_or(|task| !task.sellers.contains(&seller));
        self.window(queued).filter(move |(_, task)| is_new(*task)).map(|(number, _)| number)
    }

    /// Queues the task if it lacks a replica.
    fn replenish(&mut self, TriedTask { job, attempts, number, queue, .. }: TriedTask) {
        let (live, task) = (attempts.live(job.id, number), self.tasks.entry(number).or_default());
        let voters = task.votes.iter().map(|vote| vote.place.seller);
        task.sellers = live.clone().map(|attempt| attempt.seller).chain(voters).collect();
        let suspended = live.filter(|attempt| attempt.stage == Stage::Suspended).count();
        task.counting = task.sellers.len().saturating_sub(suspended) as u32;
        job.queues.remove(number);
        if let Some(queue) = queue.filter(|_| task.counting < self.wanted) {
            job.queues.insert(queue, number);
        }
        // Even a task that has all its replicas lets the window move on.
        job.queues.reconsider();
    }
}

impl Demand for Replicas {
    fn wanted(&self, queued: &Queued) -> u64 {
        if !self.spreads(queued.job, queued.kind) {
            return wanted_once(queued);
        }
        let lacking =
            |task: Option<&Replicated>| self.wanted.saturating_sub(task.map_or(0, |task| task.counting));
        self.window(queued).map(|(_, task)| u64::from(lacking(task))).sum()
    }

    fn next_task(&self, queued: &Queued, seller: NodeId) -> Option<TaskNumber> {
        if self.spreads(queued.job, queued.kind) {
            self.tasks_for(queued, seller).next()
        } else {
            queued.tasks.first().filter(|_| wanted_once(queued) > 0)
        }
    }

    fn may_send_ahead(&self, job: &Job, queue: &QueueKind) -> bool {
        !self.spreads(job, queue)
    }

    fn share(&self, queues: &[Queued], seller: NodeId) -> u32 {
        queues.iter().flat_map(|queued| self.tasks_for(queued, seller)).count() as u32
    }
}

impl Redundancy for Replicas {
    fn spreads(&self, job: &Job, queue: &QueueKind) -> bool {
        !job.terms.local && *queue != QueueKind::Home
    }

    fn requeue(&mut self, task: TriedTask) {
        if task.stays_home { task.requeue_if_idle() } else { self.replenish(task) }
    }

    fn note_attempt(&mut self, task: TriedTask) {
        if !task.stays_home {
            self.replenish(task);
        }
    }

    /// Holds a success until enough others match it. One that differs becomes a failure.
    fn combine(&mut self, task: TaskNumber, mut finish: Finish) -> Option<Finish> {
        if !self.must_agree || !finish.outcome.succeeded() {
            return Some(finish);
        }
        let votes = &mut self.tasks.entry(task).or_default().votes;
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
        (votes.len() >= self.wanted as usize).then(|| votes.swap_remove(0))
    }

    fn forget(&mut self, task: TaskNumber) {
        self.tasks.remove(&task);
    }

    fn too_few_nodes(&self, view: &JobView) -> Option<(String, &'static str)> {
        let open = view.main_order().filter(|_| self.must_agree)?;
        let (nodes, needed) = (open.within_price().count(), self.wanted as usize);
        let has_searched =
            !view.slots.borrows(view.context) || view.slots.has_searched_thoroughly(view.context.now, open);
        let notice = format!("--agree needs {needed} nodes that can run its tasks, and has {nodes}");
        (nodes < needed && has_searched).then_some((notice, "it cannot agree with itself"))
    }

    fn blobs(&self) -> Vec<Blob> {
        self.tasks.values().flat_map(|task| &task.votes).flat_map(|vote| vote.outcome.blobs()).collect()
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
    // A host of the first release reports only files, and no modes.
    let are_detailed = a.files.iter().chain(&b.files).all(|file| file.details.is_some());
    let counts = |file: &&OutputFile| match file.kind() {
        _ if file.flaw().is_some() => false,
        FileKind::File | FileKind::Changed | FileKind::Appended => true,
        FileKind::Deleted => file.text().is_empty(),
        FileKind::Link { .. } | FileKind::Folder => are_detailed,
        FileKind::Touched | FileKind::LeftBehind | FileKind::Missed => false,
    };
    let [a, b] = [a, b].map(|outcome| {
        let files = outcome.files.iter().filter(counts).map(|file| {
            let mode = file.attributes().mode.filter(|_| are_detailed);
            (&file.path, file.kind(), hash(&file.content), file.executable, mode)
        });
        files.collect::<BTreeSet<_>>()
    });
    a.symmetric_difference(&b).next().map(|(path, ..)| path.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buyer::samples::finish;

    fn two_that_must_agree() -> Replicas {
        Replicas::new(&mut JobTerms { replicas: 2, agree: true, ..JobTerms::default() })
    }

    fn vote(seller: u8, stdout: &str) -> Finish {
        let mut vote = finish(seller, 0);
        vote.outcome.stdout = Content::Inline(stdout.into());
        vote
    }

    #[test]
    fn a_seller_cannot_agree_with_itself() {
        let mut replicas = two_that_must_agree();
        assert!(replicas.combine(1, vote(1, "42")).is_none());
        assert!(replicas.combine(1, vote(1, "42")).is_none());
        assert!(replicas.combine(1, vote(2, "42")).unwrap().outcome.succeeded());
    }

    #[test]
    fn a_vote_that_differs_is_a_failure_that_names_both_nodes() {
        let mut replicas = two_that_must_agree();
        replicas.combine(1, vote(1, "42"));
        let reason = replicas.combine(1, vote(2, "43")).unwrap().failure_reason();
        assert_eq!(reason.unwrap(), "the replicas on node1 and node2 disagree on stdout");
    }
}
