//! Drives engines as the daemon does, with a pretend network, disk and launcher.

mod disk;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use disk::Disk;
use potluck_engine::barter::{self, Account, Barter, TaskResult};
use potluck_engine::{Engine, Input, Settings};
use potluck_proto::message::trade::User;
use potluck_proto::*;
pub use world::{Faults, Grid};

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// A node's place in its grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node(usize);

/// What a node is like before it starts.
pub struct Spec {
    pub listing: Listing,
    pub settings: Settings,
    pub site: Option<Node>,
}

impl Spec {
    pub fn label(&mut self, name: &str) {
        self.listing.labels.insert(name.into(), "yes".into());
    }

    pub fn price(&mut self, price: f64) {
        self.settings.barter.price = price.try_into().unwrap();
    }
}

/// How long a task takes on the named machine, and how it ends.
type Script = Arc<dyn Fn(&str, TaskNumber) -> (Duration, Outcome)>;

pub struct Job {
    pub count: u64,
    pub terms: JobTerms,
    pub user: User,
    script: Script,
}

impl Job {
    /// Tasks that all succeed after the same time.
    pub fn of(count: u64, time: f64) -> Self {
        Self::scripted(count, move |_, _| (time, exit(0)))
    }

    pub fn scripted(count: u64, script: impl Fn(&str, TaskNumber) -> (f64, Outcome) + 'static) -> Self {
        let script = Arc::new(move |node: &str, task| {
            let (time, outcome) = script(node, task);
            (seconds(time), outcome)
        });
        Self { count, terms: JobTerms::default(), user: User::Owner, script }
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

    pub fn requiring(self, requirement: &str) -> Self {
        self.with(|terms| terms.require = Some(requirement.parse().unwrap()))
    }
}

pub fn exit(code: i32) -> Outcome {
    Outcome::bare(Ending::Exited(code))
}

pub fn missing(program: &str) -> Outcome {
    Outcome { missing_program: Some(program.into()), ..exit(127) }
}

/// Job ids are unique in the whole grid, so that a machine can look up an attempt's script.
#[derive(Clone, Copy, Debug)]
pub struct Submitted {
    pub node: Node,
    pub id: JobId,
}

struct Tasks(u64);

impl Bag for Tasks {
    fn task_count(&self) -> u64 {
        self.0
    }

    fn task(&self, _: TaskNumber, _: u32) -> Task {
        Task::new(Command::Direct(Vec::new()))
    }

    fn uses_slot(&self) -> bool {
        false
    }

    fn home_only(&self) -> TaskSet {
        TaskSet::new()
    }

    fn fates(&self, _: TaskNumber, _: u32, paths: &[&RelativePath]) -> Vec<Fate> {
        vec![Fate::Replace; paths.len()]
    }
}

impl Grid {
    /// Starts a peer that has the first node as its contact.
    pub fn peer(&mut self, name: &str, cpus: u32) -> Node {
        self.peer_with(name, cpus, |_| {})
    }

    pub fn peer_with(&mut self, name: &str, cpus: u32, change: impl FnOnce(&mut Spec)) -> Node {
        let total = Amounts { cpus, memory: 100, disk: 100, ..Amounts::default() };
        let (free, lendable) = (total.clone(), total.clone());
        let listing = Listing { name: name.into(), total, free, lendable, ..Listing::default() };
        let mut spec = Spec { listing, settings: Settings::default(), site: None };
        spec.settings.barter.accountant = settings::AccountantKind::Time;
        spec.settings.discovery.contacts = vec!["0".into()];
        change(&mut spec);
        self.add(spec)
    }

    pub fn reconfigure(&mut self, node: Node, change: impl FnOnce(&mut Spec)) {
        let spec = self.spec_mut(node);
        change(spec);
        let (settings, listing) = (spec.settings.clone(), spec.listing.clone());
        self.input(node, Input::Reconfigure(Box::new(settings)));
        self.input(node, barter::Input::Machine(Box::new(listing)));
    }

    pub fn cancel(&mut self, job: Submitted) {
        self.input(job.node, barter::Input::Cancel(job.id));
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
        assert_eq!(self.results(job).len() as u64, self.job(job.id).count);
        time
    }

    pub fn state(&self, job: Submitted) -> Option<State> {
        self.disk(job.node).job(job.id).end.as_ref().map(|(state, _)| *state)
    }

    pub fn results(&self, job: Submitted) -> Vec<&TaskResult> {
        self.disk(job.node).job(job.id).results.values().collect()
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

    /// The job's processes in the whole grid.
    pub fn processes_of(&self, job: Submitted) -> usize {
        self.nodes().map(|node| self.running(node, job)).sum()
    }

    pub fn cost(&self, job: Submitted) -> f64 {
        self.disk(job.node).job(job.id).cost.as_f64()
    }

    pub fn barter(&self, node: Node) -> &Barter {
        self.engine(node).and_then(Engine::as_peer).expect("a running peer").barter()
    }

    pub fn notices(&self, job: Submitted) -> String {
        self.barter(job.node).job(job.id).unwrap().notices.join("\n")
    }

    /// What `node` has on disk about `peer`.
    pub fn account(&self, node: Node, peer: Node) -> Account {
        let card = Card { id: self.id(peer), name: String::new(), addresses: Vec::new() };
        self.disk(node).accounts.get(&card.id).cloned().unwrap_or(Account::new(card))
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
}
