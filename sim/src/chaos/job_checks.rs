//! Holds what nodes start and commit against what their users asked for and were told.

use std::collections::BTreeMap;

use potluck_engine::barter::Record;
use potluck_engine::jobs::Refusal;
use potluck_proto::{AttemptId, JobId, State, TaskNumber};

use super::invariant::{Breaches, Invariant};
use crate::world::{Node, Notice, World};

#[derive(Default)]
pub(super) struct JobChecks {
    jobs: BTreeMap<JobId, KnownJob>,
}

/// All that has been seen of one job.
#[derive(Default)]
struct KnownJob {
    /// The node that has acknowledged it.
    owner: Option<Node>,
    after: Vec<JobId>,
    /// For each explicit task that its user has sent, the tasks that it follows.
    sent_tasks: Vec<Vec<TaskNumber>>,
    acknowledged_tasks: usize,
    was_asked_to_close: bool,
    was_asked_to_cancel: bool,
    /// Whether each task that has a result has succeeded.
    results: BTreeMap<TaskNumber, bool>,
    end: Option<State>,
}

impl JobChecks {
    pub fn acknowledged(&self) -> usize {
        self.jobs.values().filter(|job| job.owner.is_some()).count()
    }

    pub fn results(&self) -> usize {
        self.jobs.values().map(|job| job.results.len()).sum()
    }

    pub fn note_submission(&mut self, job: JobId, after: Vec<JobId>) {
        self.job(job).after = after;
    }

    /// `tasks` are all that have been sent so far.
    pub fn note_tasks(&mut self, job: JobId, tasks: &[Vec<TaskNumber>]) {
        let sent = &mut self.job(job).sent_tasks;
        sent.extend(tasks.iter().skip(sent.len()).cloned());
    }

    pub fn note_close(&mut self, job: JobId) {
        self.job(job).was_asked_to_close = true;
    }

    pub fn note_cancel(&mut self, job: JobId) {
        self.job(job).was_asked_to_cancel = true;
    }

    fn job(&mut self, id: JobId) -> &mut KnownJob {
        self.jobs.entry(id).or_default()
    }

    /// A user who sends each batch in turn may only be refused because the job is over.
    pub fn check_refusal(job: JobId, refusal: &Refusal, breaches: &mut Breaches) {
        let invariant = match refusal {
            Refusal::Abandoned(_) | Refusal::Ended { .. } => return,
            Refusal::NoSuchJob(_) => Invariant::NoJobLost,
            _ => Invariant::NoTaskLost,
        };
        breaches.add(invariant, || format!("the user of job {job} was told that {refusal}"));
    }

    pub fn observe(&mut self, node: Node, notice: &Notice, breaches: &mut Breaches) {
        match notice {
            Notice::Acknowledged(job) => self.job(*job).owner = Some(node),
            Notice::TasksAcknowledged { job, last } => {
                let acknowledged = &mut self.job(*job).acknowledged_tasks;
                *acknowledged = (*last as usize).max(*acknowledged);
            }
            Notice::Started(attempt) => self.check_start(*attempt, breaches),
            Notice::Committed(Record::Result(result)) => {
                let (job, task) = (result.job, result.task);
                let is_first = self.job(job).results.insert(task, result.succeeded).is_none();
                breaches
                    .require(is_first, Invariant::OneResult, || format!("task {task} of job {job} has two"));
            }
            Notice::Committed(Record::JobEnded { job, state, .. }) => self.job(*job).end = Some(*state),
            _ => {}
        }
    }

    /// Only a success that is on disk counts, as a crash could undo any other.
    fn check_start(&self, AttemptId { job: id, task, .. }: AttemptId, breaches: &mut Breaches) {
        let mut check = |has_succeeded: Option<bool>, kind: &str, earlier: u64| {
            let invariant = match has_succeeded {
                Some(true) => return,
                Some(false) => Invariant::NoStartAfterFailure,
                None => Invariant::NoEarlyStart,
            };
            breaches.add(invariant, || format!("task {task} of job {id} follows {kind} {earlier}"));
        };
        let job = &self.jobs[&id];
        for earlier in &job.after {
            check(self.jobs[earlier].end.map(|state| state == State::Succeeded), "job", earlier.0);
        }
        for earlier in job.sent_tasks.get(task as usize - 1).into_iter().flatten() {
            check(job.results.get(earlier).copied(), "task", *earlier);
        }
    }

    /// What must be true of every acknowledged job once the grid has healed.
    pub fn check_ends(&self, world: &World, breaches: &mut Breaches) {
        for (&id, known) in &self.jobs {
            let Some(node) = known.owner else { continue };
            let Some(details) = world.disk(node).details.get(&id) else {
                breaches.add(Invariant::NoJobLost, || format!("n{} no longer has job {id}", node.0));
                continue;
            };
            let (kept, sent) = (details.tasks.len(), known.sent_tasks.len());
            breaches.require(
                (known.acknowledged_tasks..=sent).contains(&kept),
                Invariant::NoTaskLost,
                || {
                    let acknowledged = known.acknowledged_tasks;
                    format!("job {id} has {kept} tasks, of {sent} sent and {acknowledged} acknowledged")
                },
            );
            self.check_end(world, node, id, breaches);
        }
    }

    fn check_end(&self, world: &World, node: Node, id: JobId, breaches: &mut Breaches) {
        let (known, job, disk) = (&self.jobs[&id], world.job(id), world.disk(node));
        let (stored, details) = (&disk.jobs[&id], &disk.details[&id]);
        let total = job.tasks + details.tasks.len() as u64;
        let done: u64 = stored.past.done.iter().map(|tasks| tasks.end - tasks.start).sum();
        let follows_a_failure = known
            .after
            .iter()
            .any(|earlier| self.jobs[earlier].end.is_some_and(|end| end != State::Succeeded));
        let may_stop_short = match stored.end {
            Some(State::Cancelled) => known.was_asked_to_cancel || follows_a_failure,
            Some(State::Failed) => job.terms.budget.is_some(),
            _ => false,
        };
        // A growing job has all its tasks only when its user says so.
        let is_complete = job.tasks > 0 || (known.was_asked_to_close && !details.is_abandoned);
        let has_ended = match stored.end {
            Some(State::Succeeded) => stored.past.failed == 0 && is_complete && !follows_a_failure,
            Some(State::Failed) if job.failure_rate > 0.0 || details.is_abandoned => true,
            _ => may_stop_short,
        };
        let state = || format!("job {id} of n{} is {:?}, with {done} of {total} results", node.0, stored.end);
        breaches.require(has_ended, Invariant::EveryJobEnds, || {
            let status =
                world.engine(node).and_then(|engine| Some(engine.job_status(engine.jobs().get(id)?)));
            format!("{}; {status:?}, on {:?}", state(), job.terms)
        });
        breaches.require(done == total || may_stop_short || !has_ended, Invariant::OneResult, state);
    }
}
