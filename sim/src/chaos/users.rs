//! The grid's users: they submit and cancel jobs, and add batches of tasks to those that grow.

use std::collections::BTreeMap;
use std::time::Duration;

use potluck_engine::jobs::Added;
use potluck_proto::{Favours, GPUS, JobId, TaskNumber};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::checker::Checker;
use super::grid::MEMORY;
use crate::world::{FileUse, Job, JobOptions, Node, Notice, World};

/// The chance that a user never gets an answer that the node has given, and so asks again.
const LOST_ANSWER: f64 = 0.2;
/// A new job follows some of this many of the latest, which are the likeliest not to have ended.
const RECENT: usize = 3;

#[derive(Default)]
pub(super) struct Users {
    acknowledged: Vec<(Node, JobId)>,
    /// Those whose users have more to say.
    growing: BTreeMap<JobId, GrowingJob>,
}

struct GrowingJob {
    /// The node that has acknowledged it.
    node: Option<Node>,
    /// For each task, the tasks that it follows.
    tasks: Vec<Vec<TaskNumber>>,
    batch_size: usize,
    /// The tasks that the user knows the node to have.
    confirmed: usize,
    /// If not, the user goes away after the last batch.
    closes: bool,
}

impl Users {
    pub fn submit(&mut self, world: &mut World, checker: &mut Checker, node: Node) {
        self.submit_after(world, checker, node, Vec::new());
    }

    /// Submits a job that follows a recent one, and perhaps others of the same node.
    pub fn submit_follower(&mut self, world: &mut World, checker: &mut Checker) {
        let recent = &self.acknowledged[self.acknowledged.len().saturating_sub(RECENT)..];
        let Some(&(node, earlier)) = recent.choose(&mut world.rng) else { return };
        let of_node = self.acknowledged.iter().filter(|(owner, _)| *owner == node).map(|(_, job)| *job);
        let after = of_node.filter(|job| *job == earlier || world.rng.random_bool(0.2)).collect();
        if world.engine(node).is_some() {
            self.submit_after(world, checker, node, after);
        }
    }

    fn submit_after(&mut self, world: &mut World, checker: &mut Checker, node: Node, after: Vec<JobId>) {
        let rng = &mut world.rng;
        let mut job = draw_job(rng);
        let growing = (job.terms.ranks.is_none() && rng.random_bool(0.4)).then(|| GrowingJob {
            node: None,
            tasks: draw_graph(rng, std::mem::take(&mut job.tasks)),
            batch_size: rng.random_range(1..=6),
            confirmed: 0,
            closes: rng.random_bool(0.8),
        });
        let idle_limit = growing.as_ref().map(|_| Duration::from_secs(rng.random_range(3..30)));
        let files = [FileUse::None, FileUse::Input, FileUse::View][rng.random_range(0..3)];
        let id = world.submit_with(
            node,
            job,
            JobOptions { after: after.clone(), idle_limit, files, ..JobOptions::default() },
        );
        checker.jobs.note_submission(id, after);
        self.growing.extend(growing.map(|growing| (id, growing)));
    }

    pub fn cancel_one(&mut self, world: &mut World, checker: &mut Checker) {
        if let Some(&(node, job)) = self.acknowledged.choose(&mut world.rng) {
            checker.jobs.note_cancel(job);
            world.cancel(node, job);
        }
    }

    /// Each user of a growing job sends what comes next, or what has had no answer.
    pub fn go_on(&mut self, world: &mut World, checker: &mut Checker) {
        self.growing.retain(|id, job| job.send_next(*id, world, checker));
    }

    /// Returns the job, if its user has been answered and goes on at once.
    pub fn hear(&mut self, rng: &mut ChaCha8Rng, node: Node, notice: &Notice) -> Option<JobId> {
        let id = match *notice {
            Notice::Acknowledged(id) => {
                self.acknowledged.push((node, id));
                self.growing.get_mut(&id)?.node = Some(node);
                id
            }
            Notice::TasksAcknowledged { job: id, last } if !rng.random_bool(LOST_ANSWER) => {
                let job = self.growing.get_mut(&id)?;
                job.confirmed = job.confirmed.max(last as usize);
                id
            }
            Notice::CloseAcknowledged(id) if !rng.random_bool(LOST_ANSWER) => {
                self.growing.remove(&id);
                return None;
            }
            _ => return None,
        };
        rng.random::<bool>().then_some(id)
    }

    pub fn go_on_with(&mut self, world: &mut World, checker: &mut Checker, id: JobId) {
        if self.growing.get(&id).is_some_and(|job| !job.send_next(id, world, checker)) {
            self.growing.remove(&id);
        }
    }
}

impl GrowingJob {
    /// Returns whether the user has any more to do.
    fn send_next(&self, id: JobId, world: &mut World, checker: &mut Checker) -> bool {
        let Some(node) = self.node else { return true };
        let answer = if self.confirmed < self.tasks.len() {
            let end = self.tasks.len().min(self.confirmed + self.batch_size);
            checker.jobs.note_tasks(id, &self.tasks[..end]);
            world.add_tasks(node, id, self.confirmed as u64 + 1, &self.tasks[self.confirmed..end])
        } else if self.closes {
            checker.jobs.note_close(id);
            world.close(node, id).map(|answer| answer.map(|()| Added::Taken))
        } else {
            return false;
        };
        let Some(Err(refusal)) = answer else { return true };
        checker.check_refusal(id, &refusal);
        false
    }
}

fn draw_job(rng: &mut ChaCha8Rng) -> Job {
    let work = Duration::from_millis(*[10, 1000, 6000].choose(rng).expect("there are some"));
    let mut job = Job::new(rng.random_range(1..16), work);
    job.failure_rate = if rng.random_bool(0.3) { 0.2 } else { 0.0 };
    let terms = &mut job.terms;
    (terms.needs.cpus, terms.needs.memory) = (rng.random_range(1..=2), rng.random_range(0..MEMORY * 2 / 3));
    terms.needs.counted.extend(rng.random_bool(0.15).then(|| (GPUS.into(), 1)));
    (terms.tries, terms.priority) = (rng.random_range(1..=3), rng.random_range(0..2));
    terms.at_once = rng.random_bool(0.1).then_some(3);
    terms.budget = rng.random_bool(0.25).then(|| Favours(rng.random_range(0..30_000_000)));
    if rng.random_bool(0.15) {
        job.tasks = if terms.needs.cpus == 1 && terms.needs.memory <= MEMORY / 2 { 3 } else { 2 };
        (terms.ranks, terms.at_once, terms.tries) = (Some(job.tasks as u32), None, u32::MAX);
    }
    // Whatever an admin's settings say, so that every job can find a seller.
    terms.max_price = Some(Favours(u64::MAX));
    job
}

/// In some jobs no task follows another, and in some most follow two or three.
fn draw_graph(rng: &mut ChaCha8Rng, tasks: u64) -> Vec<Vec<TaskNumber>> {
    let most = rng.random_range(0..=3);
    let draw_earlier = |task: TaskNumber| {
        let count = if task == 1 { 0 } else { rng.random_range(0..=most) };
        (0..count).map(|_| rng.random_range(1..task)).collect()
    };
    (1..=tasks).map(draw_earlier).collect()
}
