//! Watches from outside what nodes promise, commit and run, and trusts none of their own counts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use potluck_engine::barter::Record;
use potluck_engine::{Engine, Peer};
use potluck_proto::message::trade::Totals;
use potluck_proto::{Amounts, Favours, JobId, State, TaskNumber};

use crate::world::{Node, Notice, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    NoJobLost,
    OneResult,
    NoOversubscription,
    WithinBudget,
    ReceiptsCountOnce,
    NoLeak,
    EveryJobEnds,
    NoPanic,
}

impl fmt::Display for Invariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoJobLost => "an acknowledged job is lost",
            Self::OneResult => "a task does not have exactly one result",
            Self::NoOversubscription => "a machine is oversubscribed",
            Self::WithinBudget => "a budget is exceeded",
            Self::ReceiptsCountOnce => "two ledgers disagree",
            Self::NoLeak => "a reservation or a process is left over",
            Self::EveryJobEnds => "a job does not end as it should",
            Self::NoPanic => "a node panicked",
        })
    }
}

#[derive(Default)]
pub(super) struct Checker {
    pub breaches: BTreeMap<Invariant, String>,
    acknowledged: BTreeMap<JobId, Node>,
    results: BTreeSet<(JobId, TaskNumber)>,
    cancelled: BTreeSet<JobId>,
}

impl Checker {
    pub fn jobs(&self) -> usize {
        self.acknowledged.len()
    }

    pub fn results(&self) -> usize {
        self.results.len()
    }

    pub fn allow_cancelled(&mut self, job: JobId) {
        self.cancelled.insert(job);
    }

    pub fn breach(&mut self, invariant: Invariant, detail: impl FnOnce() -> String) {
        self.breaches.entry(invariant).or_insert_with(detail);
    }

    fn require(&mut self, holds: bool, invariant: Invariant, detail: impl FnOnce() -> String) {
        if !holds {
            self.breach(invariant, detail);
        }
    }

    pub fn observe(&mut self, world: &World, node: Node, notice: &Notice) {
        match notice {
            Notice::Acknowledged(job) => _ = self.acknowledged.insert(*job, node),
            Notice::Running(_) => self.check_machine(world, node),
            Notice::Committed(Record::Result(result)) => {
                let (job, task) = (result.job, result.task);
                let is_first = self.results.insert((job, task));
                self.require(is_first, Invariant::OneResult, || format!("task {task} of job {job} has two"));
            }
            Notice::Committed(Record::Cost { job, cost }) => {
                let budget = world.job(*job).terms.budget.unwrap_or(*cost);
                self.require(*cost <= budget, Invariant::WithinBudget, || {
                    format!("job {job} paid {cost} of {budget}")
                });
            }
            Notice::Committed(Record::Account(account)) => {
                let (payer, earned) = (world.node(account.card.id), account.earned);
                let paid = paid(world, payer, node);
                self.require(paid.covers(earned), Invariant::ReceiptsCountOnce, || {
                    mismatch(payer, paid, node, earned)
                });
            }
            _ => {}
        }
    }

    fn check_machine(&mut self, world: &World, node: Node) {
        let (mut used, mut lent, mut units) = (Amounts::default(), Amounts::default(), Vec::new());
        for (_, process) in world.processes(node) {
            let needs = &process.launch.needs;
            let held = Amounts { cpus: if process.is_suspended { 0 } else { needs.cpus }, ..needs.clone() };
            used.add(&held);
            if process.launch.guest {
                lent.add(&held);
            }
            units.extend(
                process
                    .launch
                    .units
                    .iter()
                    .flat_map(|(name, units)| units.iter().map(move |unit| (name, unit))),
            );
        }
        let listing = &world.spec(node).listing;
        for (held, limit) in [(used, &listing.total), (lent, &listing.lendable)] {
            let fits = held.least(limit) == held;
            self.require(fits, Invariant::NoOversubscription, || {
                format!("n{} has {held:?} of {limit:?}", node.0)
            });
        }
        let is_shared = units.iter().collect::<BTreeSet<_>>().len() < units.len();
        self.require(!is_shared, Invariant::NoOversubscription, || {
            format!("two tasks on n{} share a GPU", node.0)
        });
    }

    /// Returns whether the verdict on a healed grid is in. What is undone counts only once it is overdue.
    pub fn conclude(&mut self, world: &World, is_overdue: bool) -> bool {
        let mut unfinished = self.unfinished(world);
        let is_finished = unfinished.is_empty();
        unfinished.retain(|invariant, _| is_overdue || *invariant == Invariant::NoJobLost);
        unfinished.into_iter().for_each(|(invariant, detail)| self.breach(invariant, || detail));
        is_finished || !self.breaches.is_empty()
    }

    fn unfinished(&self, world: &World) -> BTreeMap<Invariant, String> {
        let mut faults = Self::default();
        for (&id, &node) in &self.acknowledged {
            let Some(stored) = world.disk(node).jobs.get(&id) else {
                faults.breach(Invariant::NoJobLost, || format!("n{} no longer has job {id}", node.0));
                continue;
            };
            let (job, done) =
                (world.job(id), stored.past.done.iter().map(|range| range.end - range.start).sum::<u64>());
            let may_stop_short = match stored.end {
                Some(State::Cancelled) => self.cancelled.contains(&id),
                Some(State::Failed) => job.terms.budget.is_some(),
                _ => false,
            };
            let has_ended = match stored.end {
                Some(State::Succeeded) => stored.past.failed == 0,
                Some(State::Failed) if job.failure_rate > 0.0 => true,
                _ => may_stop_short,
            };
            let state = || {
                format!("job {id} of n{} is {:?}, with {done} of {} results", node.0, stored.end, job.tasks)
            };
            faults.require(has_ended, Invariant::EveryJobEnds, || {
                let status =
                    world.engine(node).and_then(Engine::as_peer).and_then(|peer| peer.barter().job(id));
                format!("{}; {status:?}, on {:?}", state(), job.terms)
            });
            faults.require(done == job.tasks || may_stop_short || !has_ended, Invariant::OneResult, state);
        }
        for node in world.nodes() {
            let holdings = world
                .engine(node)
                .and_then(Engine::as_peer)
                .map(Peer::barter)
                .map(|barter| barter.holdings());
            let is_empty =
                holdings.is_none_or(|holdings| holdings.is_empty()) && world.processes(node).count() == 0;
            faults.require(is_empty, Invariant::NoLeak, || format!("n{} is not empty", node.0));
            faults.check_ledger(world, node);
        }
        faults.breaches
    }

    fn check_ledger(&mut self, world: &World, payer: Node) {
        let mut all_paid = Favours::ZERO;
        for payee in world.nodes() {
            let paid = paid(world, payer, payee);
            let earned = world
                .disk(payee)
                .accounts
                .get(&world.id(payer))
                .map(|account| account.earned)
                .unwrap_or_default();
            self.require(paid == earned, Invariant::ReceiptsCountOnce, || {
                mismatch(payer, paid, payee, earned)
            });
            all_paid += paid.work + paid.fees;
        }
        // Otherwise a job could pass its budget without its cost showing it.
        let costs: Favours = world.disk(payer).jobs.values().map(|job| job.past.cost).sum();
        let detail = || format!("n{} paid {all_paid}, and its jobs cost {costs}", payer.0);
        self.require(costs == all_paid, Invariant::WithinBudget, detail);
    }
}

fn paid(world: &World, payer: Node, payee: Node) -> Totals {
    world.disk(payer).accounts.get(&world.id(payee)).map(|account| account.paid).unwrap_or_default()
}

fn mismatch(payer: Node, paid: Totals, payee: Node, earned: Totals) -> String {
    let [paid, earned] = [paid, earned].map(|totals| totals.work + totals.fees);
    format!("n{} paid {paid}, and n{} counts {earned}", payer.0, payee.0)
}
