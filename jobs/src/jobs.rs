//! All of a node's jobs, and what passes between them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use potluck_bag::{ExplicitTask, Recipe};
use potluck_barter::{self as barter, Record};
use potluck_proto::message::trade::User;
use potluck_proto::{JobId, State, TaskNumber, Time};

use crate::interface::{
    Added, FORGOTTEN, ForDriver, Intake, LoadedTask, NotLoaded, Output, Refusal, StoredJob, Work,
};
use crate::job::Job;
use crate::lineage::{Edge, Lineage};
use crate::outbox::{Outbox, Sequel};
use crate::progress::Date;
use crate::readiness::Readiness;
use crate::timers::Timers;

/// Between a read that the disk failed and the next try.
const READ_AGAIN: Duration = Duration::from_secs(1);

const OWN_INPUTS: &str =
    "its tasks get their inputs as they were when added, and no outputs of the jobs that it follows";
const CALLS_LOST: &str = "the node stopped, and calls do not outlast that";

/// A driver sets the time, calls any method, and then drains [`Self::poll_output`]. A request's
/// effect is on disk once the writes that have come out by then are.
#[derive(Default)]
pub struct Jobs {
    jobs: BTreeMap<JobId, Job>,
    lineage: Lineage,
    /// The jobs that have yet to take the outputs of those that they follow.
    held: BTreeSet<JobId>,
    waiting: Readiness<JobId>,
    /// When each open job counts as abandoned.
    idle: Timers,
    failed_reads: Timers,
    last_unmarked: Option<JobId>,
    out: Outbox,
}

impl Jobs {
    pub fn set_time(&mut self, now: Time) {
        self.out.now = now;
    }

    /// Sets the date at `Time::ZERO`, which moves when the wall clock jumps.
    pub fn set_epoch(&mut self, epoch: Date) {
        self.out.epoch = epoch;
    }

    /// Jobs up to this one date from release 0.1.0, whose attempts carry no mark of their job.
    pub fn set_last_unmarked(&mut self, job: JobId) {
        self.last_unmarked = Some(job);
    }

    /// The date of the latest writes, and so of any job's end among them.
    pub fn date(&self) -> Date {
        self.out.date()
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.out.pop()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest([self.idle.next_deadline(), self.failed_reads.next_deadline()])
    }

    pub fn tick(&mut self) {
        while let Some(job) = self.idle.pop_due(self.out.now).and_then(|id| self.jobs.get_mut(&id)) {
            job.close(&mut self.out, true);
        }
        while let Some(job) = self.failed_reads.pop_due(self.out.now).and_then(|id| self.jobs.get_mut(&id)) {
            if job.is_in_market() {
                job.take_tasks(&mut self.out, Vec::new());
            } else {
                job.ask_for_work(&mut self.out);
            }
        }
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    /// Another user's job looks like one that does not exist.
    pub fn of_user(&self, user: User, id: JobId) -> Result<&Job, Refusal> {
        self.get(id).filter(|job| job.description().user == user).ok_or(Refusal::NoSuchJob(id))
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values()
    }

    /// What holds the job up before it reaches the market, or why it ended.
    pub fn notices(&self, id: JobId) -> Vec<String> {
        let Some(job) = self.get(id) else { return Vec::new() };
        let awaited: Vec<String> = self.waiting.awaited_by(id).iter().map(JobId::to_string).collect();
        let noun = if awaited.len() == 1 { "job" } else { "jobs" };
        let waiting =
            (!awaited.is_empty()).then(|| format!("waiting for {noun} {} to succeed", awaited.join(", ")));
        let reason = job.committed().end.as_ref().and_then(|end| end.reason.as_deref());
        let own_inputs = job.has_added_inputs() && self.lineage.earlier(id).next().is_some();
        [waiting, own_inputs.then(|| OWN_INPUTS.into()), job.fault().cloned()]
            .into_iter()
            .flatten()
            .chain(reason.into_iter().flat_map(str::lines).filter(|line| !line.is_empty()).map(String::from))
            .collect()
    }

    /// Whether a new job may follow this one.
    pub fn check_can_follow(&self, user: User, earlier: JobId) -> Result<(), Refusal> {
        let job = self.of_user(user, earlier)?;
        match job.end_state() {
            _ if job.intake() == Intake::Abandoned => Err(Refusal::FollowsAbandoned(earlier)),
            _ if job.intake() == Intake::Turns => Err(Refusal::FollowsCalls(earlier)),
            Some(State::Failed) => Err(Refusal::FollowsFailed(earlier)),
            Some(State::Cancelled) => Err(Refusal::FollowsCancelled(earlier)),
            _ => Ok(()),
        }
    }

    /// Whether each of that many tasks may follow the task of its number in this job. Returns the jobs whose end
    /// this one waited for.
    pub fn check_can_follow_each(&self, user: User, earlier: JobId, own: u64) -> Result<Vec<JobId>, Refusal> {
        let job = self.of_user(user, earlier)?;
        match (job.intake(), job.committed().total) {
            (Intake::Turns, _) => Err(Refusal::FollowsCalls(earlier)),
            (Intake::Abandoned, _) => Err(Refusal::FollowsAbandoned(earlier)),
            (Intake::Open { .. }, _) => Err(Refusal::FollowsOpen(earlier)),
            (_, theirs) if theirs != own => Err(Refusal::Unpaired { job: earlier, theirs, own }),
            _ => Ok(self.followed_whole(earlier).collect()),
        }
    }

    fn followed_whole(&self, id: JobId) -> impl Iterator<Item = JobId> {
        let after_each = self.get(id).and_then(Job::after_each);
        self.lineage.earlier(id).filter(move |earlier| Some(*earlier) != after_each)
    }

    /// Takes a job that is on disk, after those that it follows. Without its work, that is asked for
    /// when the job may start. With it, attempts from before a restart are recognised from the first message on.
    pub fn take_up(&mut self, stored: StoredJob, work: Option<Work>) {
        let id = stored.description.id;
        for &earlier in &stored.after {
            self.lineage.link(Edge { follower: id, earlier });
        }
        self.held.extend(stored.is_held.then_some(id));
        let job = self.jobs.entry(id).or_insert(Job::new(stored));
        match work {
            _ if job.end_state().is_some() => return,
            Some(work) if !job.is_held() => job.start(&mut self.out, work, Some(id) > self.last_unmarked),
            _ if job.intake() == Intake::Turns => self.end(id, State::Cancelled, Some(CALLS_LOST.into())),
            _ => self.queue(id),
        }
        self.attend(id);
    }

    /// A client has shown that it is still there, so an open job is not abandoned.
    pub fn attend(&mut self, id: JobId) {
        let job = self.get(id).filter(|job| job.end_state().is_none());
        if let Some(Intake::Open { idle_limit }) = job.map(Job::intake) {
            self.idle.set(id, self.out.now + idle_limit);
        }
    }

    /// `first` is the number of the batch's first task, so a repeated batch adds nothing. An empty one
    /// only keeps the job open.
    pub fn add(&mut self, id: JobId, first: TaskNumber, tasks: Vec<ExplicitTask>) -> Result<Added, Refusal> {
        self.attend(id);
        self.jobs.get_mut(&id).ok_or(Refusal::NoSuchJob(id))?.add(&mut self.out, first, tasks)
    }

    pub fn add_parts(&mut self, id: JobId, parts: Vec<Arc<Recipe>>) -> Result<Added, Refusal> {
        self.attend(id);
        self.jobs.get_mut(&id).ok_or(Refusal::NoSuchJob(id))?.add_parts(&mut self.out, parts)
    }

    pub fn add_turns(&mut self, id: JobId, turns: u64) -> Result<(), Refusal> {
        self.jobs.get_mut(&id).ok_or(Refusal::NoSuchJob(id))?.add_turns(&mut self.out, turns)
    }

    /// Ends a job of calls, and any turn that it still has.
    pub fn end_turns(&mut self, id: JobId) {
        self.jobs.entry(id).and_modify(|job| job.end_turns(&mut self.out));
    }

    pub fn close(&mut self, id: JobId) -> Result<(), Refusal> {
        let job = self.jobs.get_mut(&id).ok_or(Refusal::NoSuchJob(id))?;
        if job.intake() == Intake::Abandoned {
            return Err(Refusal::Abandoned(id));
        }
        job.close(&mut self.out, false);
        self.idle.clear(id);
        Ok(())
    }

    pub fn cancel(&mut self, id: JobId) {
        match self.get(id) {
            Some(job) if job.is_in_market() => self.out.tell_market(barter::Input::Cancel(id)),
            _ => self.end(id, State::Cancelled, None),
        }
    }

    /// Queues the job's failed and cancelled tasks again, and returns how many they are.
    pub fn retry(&mut self, id: JobId) -> Result<u64, Refusal> {
        let obstacle = self.obstacle(id);
        let job = self.jobs.get_mut(&id).ok_or(Refusal::NoSuchJob(id))?;
        if job.intake() == Intake::Turns {
            return Err(Refusal::CallsAreGone(id));
        } else if job.end_state().is_none() {
            return Ok(job.retry_failed(&mut self.out));
        }
        let tasks = job.unsuccessful();
        // An open job may have been cancelled between two batches, with no task left to run.
        if tasks > 0 || job.end_state() == Some(State::Cancelled) {
            obstacle.map_or(Ok(()), |cause| Err(Refusal::Blocked { job: id, cause }))?;
            job.restart(&mut self.out);
            self.queue(id);
            self.attend(id);
        }
        Ok(tasks)
    }

    /// Whether the job may be forgotten. If so, returns the edges that must be stored as it goes, so that
    /// its followers still follow what it did, and a held one can tell what it has lost.
    pub fn plan_to_forget(&self, id: JobId) -> Result<Vec<Edge>, Refusal> {
        let job = self.get(id).ok_or(Refusal::NoSuchJob(id))?;
        if job.end_state().is_none() || job.committed().end.is_none() {
            return Err(Refusal::NotEnded(id));
        }
        let is_held = |job| self.held.contains(&job);
        // Only a job with a lower id than some held one can lead to it.
        let last_held = self.held.last().copied();
        let mut held = self.lineage.below(id, |job| !is_held(job) && Some(job) < last_held);
        held.retain(|job| is_held(*job));
        let by_task =
            self.lineage.below(id, |job| self.get(job).is_some_and(|job| job.after_each().is_some()));
        let by_task =
            by_task.iter().filter(|job| self.get(**job).is_some_and(|job| job.after_each().is_some()));
        if let Some(&follower) = held.iter().chain(by_task).find(|job| self.jobs[job].end_state().is_none()) {
            return Err(Refusal::Awaited { job: id, follower });
        }
        let mut edges: Vec<_> = held.into_iter().map(|follower| Edge { follower, earlier: id }).collect();
        let earlier: Vec<_> = self.lineage.earlier(id).filter(|job| self.jobs.contains_key(job)).collect();
        for follower in self.lineage.followers(id).filter(|job| !is_held(*job)) {
            edges.extend(earlier.iter().map(|&earlier| Edge { follower, earlier }));
        }
        Ok(edges)
    }

    /// The job has gone from the disk, and the edges of [`Self::plan_to_forget`] are there.
    pub fn forget(&mut self, id: JobId, edges: Vec<Edge>) {
        self.jobs.remove(&id);
        self.held.remove(&id);
        for earlier in self.lineage.earlier(id).collect::<Vec<_>>() {
            self.lineage.unlink(Edge { follower: id, earlier });
        }
        for follower in self.lineage.followers(id).collect::<Vec<_>>() {
            self.lineage.unlink(Edge { follower, earlier: id });
        }
        edges.into_iter().for_each(|edge| self.lineage.link(edge));
    }

    /// Answers `Load::Job`.
    pub fn loaded(&mut self, id: JobId, round: u32, work: Result<Work, NotLoaded>) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.wants_load_of(round)) else { return };
        match work {
            Ok(work) => {
                job.start(&mut self.out, work, Some(id) > self.last_unmarked);
                self.held.remove(&id);
            }
            Err(NotLoaded::Impossible(reason)) => self.end(id, State::Failed, Some(reason)),
            Err(NotLoaded::Fault(fault)) => {
                job.set_fault(fault);
                self.failed_reads.set(id, self.out.now + READ_AGAIN);
            }
        }
    }

    /// Answers `Load::Tasks`. An error is the disk's, and the tasks are asked for again.
    pub fn tasks_loaded(
        &mut self,
        id: JobId,
        round: u32,
        tasks: Result<Vec<(TaskNumber, LoadedTask)>, String>,
    ) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.wants_load_of(round)) else { return };
        match tasks {
            Ok(tasks) => job.take_tasks(&mut self.out, tasks),
            Err(fault) => {
                job.set_fault(fault);
                self.failed_reads.set(id, self.out.now + READ_AGAIN);
            }
        }
    }

    /// Takes in the market's records, and returns the number under which they are to be written. That
    /// write must go out before any further output of this layer.
    pub fn observe(&mut self, records: &[Record]) -> u64 {
        let (sequence, mut concerned) = (self.out.next_sequence(), BTreeSet::new());
        for record in records {
            if let Some(job) = job_of(record).and_then(|id| self.jobs.get_mut(&id)) {
                job.observe(&self.out, record);
                concerned.insert(job.id());
            }
        }
        // All of them first, since acting on one writes more.
        concerned.iter().for_each(|id| self.jobs[id].show_once_durable(&mut self.out));
        for record in records {
            if let Record::Result(result) = record {
                concerned.extend(self.tell_followers(result.job, result.task..result.task + 1));
            }
        }
        for id in concerned {
            self.jobs.entry(id).and_modify(|job| job.advance(&mut self.out));
        }
        for record in records {
            if let Record::JobEnded { job, state, .. } = record {
                self.after_end(*job, *state);
            }
        }
        sequence
    }

    /// Every write up to this one is on disk.
    pub fn durable(&mut self, sequence: u64) {
        while let Some(sequel) = self.out.next_sequel(sequence) {
            match sequel {
                Sequel::Load(load) => self.out.tell_driver(ForDriver::Load(load)),
                Sequel::Show(id, progress) => _ = self.jobs.entry(id).and_modify(|job| job.show(progress)),
                Sequel::Grow { job, total } => {
                    self.jobs.entry(job).and_modify(|job| job.grow(&mut self.out, total));
                }
                Sequel::Admit { job, first, tasks } => {
                    self.jobs.entry(job).and_modify(|job| job.admit(&mut self.out, first, tasks));
                }
            }
        }
    }

    /// Lets a job wait for those that it follows, or asks for its work if there are none.
    fn queue(&mut self, id: JobId) {
        if let Some(reason) = self.obstacle(id) {
            return self.end(id, State::Cancelled, Some(reason));
        }
        let is_unfinished = |job: &JobId| self.jobs.get(job).is_some_and(|job| job.end_state().is_none());
        let unfinished = Vec::from_iter(self.followed_whole(id).filter(is_unfinished));
        if !self.waiting.wait(id, unfinished) {
            self.jobs[&id].ask_for_work(&mut self.out);
        }
    }

    /// Why a held job cannot start, if that is settled. The oldest cause is the one to mend first, unless
    /// there is one that cannot be mended.
    fn obstacle(&self, id: JobId) -> Option<String> {
        self.get(id).filter(|job| job.is_held())?;
        let cause = |earlier| obstacle(earlier, self.get(earlier));
        let is_blocked = |job| self.get(job).is_some_and(Job::is_held) && cause(job).is_some();
        let mut earlier = self.lineage.above(id, is_blocked);
        earlier.retain(|job| Some(*job) != self.jobs[&id].after_each());
        let forgotten = earlier.iter().filter(|job| self.get(**job).is_none());
        forgotten.chain(&earlier).copied().find_map(cause)
    }

    /// Ends a job that the market does not have.
    fn end(&mut self, id: JobId, state: State, reason: Option<String>) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.end_state().is_none()) {
            job.end(&mut self.out, state, reason);
            self.after_end(id, state);
        }
    }

    /// Returns the jobs whose tasks follow these one by one.
    fn tell_followers(&mut self, id: JobId, tasks: Range<TaskNumber>) -> Vec<JobId> {
        let is_by_task = |job: &JobId| self.get(*job).is_some_and(|job| job.after_each() == Some(id));
        let followers = Vec::from_iter(self.lineage.followers(id).filter(is_by_task));
        for follower in &followers {
            self.jobs.entry(*follower).and_modify(|job| job.stop_awaiting(tasks.clone()));
        }
        followers
    }

    fn after_end(&mut self, id: JobId, state: State) {
        for follower in self.tell_followers(id, 1..TaskNumber::MAX) {
            self.jobs.entry(follower).and_modify(|job| job.advance(&mut self.out));
        }
        self.waiting.withdraw(id);
        self.idle.clear(id);
        self.failed_reads.clear(id);
        if state == State::Succeeded {
            return self
                .waiting
                .succeed(id)
                .iter()
                .for_each(|ready| self.jobs[ready].ask_for_work(&mut self.out));
        }
        let reason = obstacle(id, self.get(id));
        // These have left the graph with their own followers, so this goes one level deep.
        for follower in self.waiting.fail(id) {
            self.end(follower, State::Cancelled, reason.clone());
        }
    }
}

/// Why a job that follows `id` cannot start, if that is settled.
fn obstacle(id: JobId, earlier: Option<&Job>) -> Option<String> {
    let fate = match earlier.map(Job::end_state) {
        None => FORGOTTEN,
        Some(Some(State::Failed)) => "failed",
        Some(Some(State::Cancelled)) => "was cancelled",
        Some(_) => return None,
    };
    Some(format!("it was to follow job {id}, which {fate}"))
}

fn job_of(record: &Record) -> Option<JobId> {
    match record {
        Record::Result(result) => Some(result.job),
        Record::Reopened { job, .. } | Record::Cost { job, .. } | Record::JobEnded { job, .. } => Some(*job),
        Record::Retrying { .. }
        | Record::Checkpoint { .. }
        | Record::Setback { .. }
        | Record::Account(_)
        | Record::Paused(_) => None,
    }
}
