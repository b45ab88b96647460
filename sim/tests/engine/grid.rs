//! Shorthand for scenarios in a [`World`] of whole engines. It keeps what nodes start and commit, and
//! refuses what must never happen.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use potluck_engine::barter::{Account, Barter, Record, TaskResult};
use potluck_engine::jobs::{Added, Refusal};
use potluck_engine::{Engine, Input, Settings};
use potluck_proto::message::trade::User;
use potluck_proto::settings::AccountantKind;
use potluck_proto::{
    Amounts, Ending, JobFeatures, JobId, JobTerms, Listing, Message, Offer, Outcome, State, TaskNumber,
};
use potluck_sim::world::{self, JobOptions, Notice, Process, Script, World};
pub use potluck_sim::world::{Node, Spec};

const COMMIT: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(3600);

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub fn exit(code: i32) -> Outcome {
    Outcome::bare(Ending::Exited(code))
}

pub fn missing(program: &str) -> Outcome {
    Outcome { missing_program: Some(program.into()), ..exit(127) }
}

pub fn set_label(spec: &mut Spec, name: &str) {
    spec.listing.labels.insert(name.into(), "yes".into());
}

pub fn set_price(spec: &mut Spec, price: f64) {
    spec.settings.barter.price = price.try_into().unwrap();
}

pub struct Job {
    pub count: u64,
    pub terms: JobTerms,
    pub user: User,
    pub features: JobFeatures,
    after: Vec<JobId>,
    idle_limit: Option<Duration>,
    script: Script,
}

impl Job {
    /// Tasks that all succeed after the same time.
    pub fn of(count: u64, time: f64) -> Self {
        Self::scripted(count, move |_, _| (time, exit(0)))
    }

    /// The script gives the seconds that a task takes on the named machine, and how it ends.
    pub fn scripted(count: u64, script: impl Fn(&str, TaskNumber) -> (f64, Outcome) + 'static) -> Self {
        let script = Box::new(move |node: &str, task| {
            let (time, outcome) = script(node, task);
            (seconds(time), outcome)
        });
        Self {
            count,
            terms: JobTerms::default(),
            user: User::Owner,
            features: JobFeatures::default(),
            after: Vec::new(),
            idle_limit: None,
            script,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut JobTerms)) -> Self {
        change(&mut self.terms);
        self
    }

    /// Its tasks are ranks, with this many copies of each but the first.
    pub fn ranked(self, copies: u32) -> Self {
        let ranks = Some(self.count as u32);
        self.with(|terms| (terms.ranks, terms.replicas) = (ranks, copies))
    }

    pub fn after(self, jobs: &[Submitted]) -> Self {
        Self { after: jobs.iter().map(|job| job.id).collect(), ..self }
    }

    /// It is open for tasks until it is closed, or has been left alone for so many seconds.
    pub fn growing(self, idle_limit: f64) -> Self {
        Self { idle_limit: Some(seconds(idle_limit)), ..self }
    }

    pub fn requiring(self, requirement: &str) -> Self {
        self.with(|terms| terms.require = Some(requirement.parse().unwrap()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Submitted {
    pub node: Node,
    pub id: JobId,
}

/// What has been committed of a job.
#[derive(Default)]
struct History {
    results: BTreeMap<TaskNumber, TaskResult>,
    end: Option<(State, Option<String>)>,
}

pub struct Grid {
    /// Every start of a task: its job, its number and the machine.
    pub starts: Vec<(JobId, TaskNumber, Node)>,
    world: World,
    histories: BTreeMap<JobId, History>,
}

impl Deref for Grid {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Grid {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Grid {
    pub fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        (world.commit_time, world.commits_are_steady) = (COMMIT, true);
        // So that a job's age, or a task's start, can lie before a node's start.
        world.run_for(PATIENCE);
        Self { starts: Vec::new(), world, histories: BTreeMap::new() }
    }

    /// Starts a peer that has the first node as its contact.
    pub fn peer(&mut self, name: &str, cpus: u32) -> Node {
        self.peer_with(name, cpus, |_| {})
    }

    pub fn peer_with(&mut self, name: &str, cpus: u32, change: impl FnOnce(&mut Spec)) -> Node {
        let mut spec = Spec { listing: Listing::default(), ..Spec::new(&Settings::default(), cpus) };
        spec.set_resources(Amounts { cpus, memory: 100, disk: 100, ..Amounts::default() });
        spec.settings.barter.accountant = AccountantKind::Time;
        spec.settings.discovery.contacts = vec![Node(0).address()];
        change(&mut spec);
        let node = self.world.add_named(name, spec);
        self.world.start(node);
        node
    }

    pub fn reconfigure(&mut self, node: Node, change: impl FnOnce(&mut Spec)) {
        let mut spec = self.spec(node).clone();
        change(&mut spec);
        self.world.reconfigure(node, |settings| *settings = spec.settings);
        self.world.describe(node, |listing| *listing = spec.listing);
        self.read_notices();
    }

    pub fn input(&mut self, node: Node, input: impl Into<Input>) {
        self.world.input(node, input);
        self.read_notices();
    }

    pub fn inject(&mut self, from: Node, to: Node, message: Message) {
        self.input(to, Input::Message { from: self.id(from), message });
    }

    pub fn submit(&mut self, node: Node, job: Job) -> Submitted {
        let Job { count, terms, user, features, after, idle_limit, script } = job;
        let job = world::Job { terms, ..world::Job::new(count, Duration::ZERO) };
        let id = self.world.submit_at_once(
            node,
            job,
            JobOptions { user, features, after, idle_limit, script: Some(script), ..JobOptions::default() },
        );
        self.histories.insert(id, History::default());
        self.read_notices();
        Submitted { node, id }
    }

    pub fn cancel(&mut self, job: Submitted) {
        self.world.cancel(job.node, job.id);
    }

    /// Adds one task for each list of tasks to follow.
    pub fn add(
        &mut self,
        job: Submitted,
        first: TaskNumber,
        follows: &[&[TaskNumber]],
    ) -> Result<Added, Refusal> {
        let follows: Vec<_> = follows.iter().map(|after| after.to_vec()).collect();
        self.world.add_tasks(job.node, job.id, first, &follows).expect("the node is awake")
    }

    /// Takes back the job's end and its failures.
    pub fn retry_ended(&mut self, job: Submitted) -> Result<u64, Refusal> {
        let history = self.histories.get_mut(&job.id).unwrap();
        history.results.retain(|_, result| result.succeeded);
        history.end = None;
        self.world.with_jobs(job.node, |jobs| jobs.retry(job.id)).expect("the node is awake")
    }

    pub fn run_for(&mut self, time: f64) {
        let end = self.now() + seconds(time);
        self.read_notices();
        while self.world.step(end) {
            self.read_notices();
        }
    }

    /// Returns the seconds that it took.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) -> f64 {
        let start = self.now();
        self.read_notices();
        while !condition(self) {
            assert!(self.world.step(start + PATIENCE), "gave up waiting for {what}");
            self.read_notices();
        }
        (self.now() - start).as_secs_f64()
    }

    /// Runs until the job's end is on disk, and returns how long that took.
    #[track_caller]
    pub fn finish(&mut self, job: Submitted) -> f64 {
        self.run_until("the job to end", |grid| grid.state(job).is_some())
    }

    /// Asserts that every task of the job succeeds.
    #[track_caller]
    pub fn succeed(&mut self, job: Submitted) -> f64 {
        let time = self.finish(job);
        assert_eq!(self.state(job), Some(State::Succeeded));
        let added = self.disk(job.node).details[&job.id].tasks.len() as u64;
        assert_eq!(self.results(job).len() as u64, self.job(job.id).tasks + added);
        time
    }

    /// Waits for every receipt to be banked, and checks that nothing is left reserved or running.
    #[track_caller]
    pub fn settle(&mut self) {
        let pairs: Vec<(Node, Node)> = self.nodes().flat_map(|a| self.nodes().map(move |b| (a, b))).collect();
        self.run_until("the ledgers to agree and the machines to empty", |grid| {
            let peers = || grid.nodes().filter_map(|node| grid.engine(node)?.as_peer());
            pairs.iter().all(|&(a, b)| grid.account(a, b).paid == grid.account(b, a).earned)
                && peers().all(|peer| peer.barter().holdings().is_empty())
                && grid.nodes().all(|node| grid.processes(node).is_empty())
        });
    }

    pub fn state(&self, job: Submitted) -> Option<State> {
        self.end(job).map(|(state, _)| *state)
    }

    /// The job's last state, and the reason for it.
    pub fn end(&self, job: Submitted) -> Option<&(State, Option<String>)> {
        self.histories[&job.id].end.as_ref()
    }

    pub fn results(&self, job: Submitted) -> Vec<&TaskResult> {
        self.histories[&job.id].results.values().collect()
    }

    /// How many of the job's results each machine gave.
    pub fn shares(&self, job: Submitted) -> BTreeMap<&str, u64> {
        let mut shares = BTreeMap::new();
        self.results(job).iter().for_each(|result| *shares.entry(&*result.node).or_default() += 1);
        shares
    }

    /// Where each of the job's attempts at a task started, in order.
    pub fn hosts(&self, job: Submitted, task: TaskNumber) -> Vec<Node> {
        self.starts.iter().filter(|start| (start.0, start.1) == (job.id, task)).map(|start| start.2).collect()
    }

    pub fn processes(&self, node: Node) -> Vec<&Process> {
        self.world.processes(node).map(|(_, process)| process).collect()
    }

    /// How many of the job's tasks are using the node's processors.
    pub fn running(&self, node: Node, job: Submitted) -> usize {
        let active = self.world.processes(node).filter(|(_, process)| !process.is_suspended);
        active.filter(|(_, process)| process.launch.attempt.job == job.id).count()
    }

    /// The job's processes in the whole grid.
    pub fn processes_of(&self, job: Submitted) -> usize {
        self.nodes().map(|node| self.running(node, job)).sum()
    }

    pub fn cost(&self, job: Submitted) -> f64 {
        self.disk(job.node).jobs[&job.id].past.cost.as_f64()
    }

    pub fn barter(&self, node: Node) -> &Barter {
        self.engine(node).and_then(Engine::as_peer).expect("a running peer").barter()
    }

    pub fn notices(&self, job: Submitted) -> String {
        self.barter(job.node).job(job.id).unwrap().notices.join("\n")
    }

    /// What `why` says of the seller.
    pub fn obstacles(&self, job: Submitted, seller: Node) -> String {
        let machines = self.barter(seller).listings();
        let offer = Offer { seller: self.card(seller).clone(), machines, finders: Vec::new(), hops: 1 };
        self.barter(job.node).obstacles(job.id, &offer).join("\n")
    }

    /// What `node` has on disk about `peer`.
    pub fn account(&self, node: Node, peer: Node) -> Account {
        let stored = self.disk(node).accounts.get(&self.id(peer));
        stored.cloned().unwrap_or_else(|| Account::new(self.card(peer).clone()))
    }

    fn read_notices(&mut self) {
        for (node, notice) in self.world.take_notices() {
            match notice {
                Notice::Started(attempt) => self.starts.push((attempt.job, attempt.task, node)),
                Notice::Running(_) => self.assert_not_oversubscribed(node),
                Notice::Committed(record) => self.keep(record),
                _ => {}
            }
        }
    }

    fn assert_not_oversubscribed(&self, node: Node) {
        let (processes, total) = (self.processes(node), &self.spec(node).listing.total);
        let active = processes.iter().filter(|process| !process.is_suspended);
        let cpus: u32 = active.map(|process| process.launch.needs.cpus).sum();
        let memory: u64 = processes.iter().map(|process| process.launch.needs.memory).sum();
        assert!(cpus <= total.cpus && memory <= total.memory, "oversubscribed");
    }

    fn keep(&mut self, record: Record) {
        match record {
            Record::Result(result) => {
                let job = self.histories.get_mut(&result.job).unwrap();
                assert!(job.end.is_none(), "a result came after its job's end");
                assert!(job.results.insert(result.task, *result).is_none(), "a task has two results");
            }
            Record::Reopened { job, task, .. } => {
                let result = self.histories.get_mut(&job).unwrap().results.remove(&task);
                assert!(result.is_some_and(|result| !result.succeeded));
            }
            Record::JobEnded { job, state, reason } => {
                self.histories.get_mut(&job).unwrap().end = Some((state, reason))
            }
            _ => {}
        }
    }
}
