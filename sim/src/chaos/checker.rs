//! Watches from outside what nodes promise, commit and run, and trusts none of their own counts.

use std::collections::BTreeSet;

use potluck_engine::barter::Record;
use potluck_engine::jobs::Refusal;
use potluck_engine::{Engine, Peer};
use potluck_proto::message::trade::Totals;
use potluck_proto::{Amounts, Blob, Favours, JobId};

use super::admins::Admins;
use super::invariant::{Breaches, Invariant};
use super::job_checks::JobChecks;
use crate::world::{Node, Notice, World};

#[derive(Default)]
pub(super) struct Checker {
    pub breaches: Breaches,
    pub jobs: JobChecks,
    pub admins: Admins,
    ended: BTreeSet<JobId>,
}

impl Checker {
    pub fn check_refusal(&mut self, job: JobId, refusal: &Refusal) {
        JobChecks::check_refusal(job, refusal, &mut self.breaches);
    }

    pub fn observe(&mut self, world: &World, node: Node, notice: &Notice) {
        let breaches = &mut self.breaches;
        self.jobs.observe(node, notice, breaches);
        match notice {
            Notice::Running(_) => {
                check_machine(world, node, breaches);
                check_files(
                    world,
                    node,
                    world.processes(node).flat_map(|(_, it)| it.launch.task.blobs()),
                    breaches,
                );
            }
            Notice::Committed(Record::Result(result)) => {
                check_files(world, node, result.outcome.blobs(), breaches)
            }
            Notice::Committed(Record::JobEnded { job, .. }) => _ = self.ended.insert(*job),
            Notice::Read { buyer, job } if *buyer != node && world.spec(node).site != Some(*buyer) => {
                breaches.require(!self.ended.contains(job), Invariant::NoLateRead, || {
                    format!("n{} read job {job}", node.0)
                });
            }
            Notice::Committed(Record::Cost { job, cost }) => {
                let budget = world.job(*job).terms.budget.unwrap_or(*cost);
                breaches.require(*cost <= budget, Invariant::WithinBudget, || {
                    format!("job {job} paid {cost} of {budget}")
                });
            }
            Notice::Committed(Record::Account(account)) => {
                let (payer, earned) = (world.node(account.card.id), account.earned);
                let paid = paid(world, payer, node);
                breaches.require(paid.covers(earned), Invariant::ReceiptsCountOnce, || {
                    mismatch(payer, paid, node, earned)
                });
            }
            _ => {}
        }
    }

    pub fn check_ledgers(&mut self, world: &World) {
        world.nodes().for_each(|node| check_ledger(world, node, &self.admins, &mut self.breaches));
    }

    /// Returns whether the verdict on a healed grid is in. What is undone counts only once it is overdue.
    pub fn conclude(&mut self, world: &World, is_overdue: bool) -> bool {
        let mut unfinished = Breaches::default();
        self.jobs.check_ends(world, &mut unfinished);
        self.admins.check_lists(world, &mut unfinished);
        for node in world.nodes() {
            check_empty(world, node, &mut unfinished);
            check_ledger(world, node, &self.admins, &mut unfinished);
        }
        let is_finished = unfinished.0.is_empty();
        for (invariant, detail) in unfinished.0 {
            if is_overdue || matches!(invariant, Invariant::NoJobLost | Invariant::NoTaskLost) {
                self.breaches.add(invariant, || detail);
            }
        }
        is_finished || !self.breaches.0.is_empty()
    }
}

fn check_machine(world: &World, node: Node, breaches: &mut Breaches) {
    let (mut used, mut lent, mut units) = (Amounts::default(), Amounts::default(), Vec::new());
    for (_, process) in world.processes(node) {
        let needs = &process.launch.needs;
        let held = Amounts { cpus: if process.is_suspended { 0 } else { needs.cpus }, ..needs.clone() };
        used.add(&held);
        if process.launch.guest {
            lent.add(&held);
        }
        units.extend(
            process.launch.units.iter().flat_map(|(name, units)| units.iter().map(move |unit| (name, unit))),
        );
    }
    let listing = &world.spec(node).listing;
    for (held, limit) in [(used, &listing.total), (lent, &listing.lendable)] {
        let fits = held.least(limit) == held;
        breaches.require(fits, Invariant::NoOversubscription, || {
            format!("n{} has {held:?} of {limit:?}", node.0)
        });
    }
    let is_shared = units.iter().collect::<BTreeSet<_>>().len() < units.len();
    breaches.require(!is_shared, Invariant::NoOversubscription, || {
        format!("two tasks on n{} share a GPU", node.0)
    });
}

fn check_files(world: &World, node: Node, mut blobs: impl Iterator<Item = Blob>, breaches: &mut Breaches) {
    breaches.require(blobs.all(|blob| world.has_file(node, blob)), Invariant::FilesArrive, || {
        format!("n{} lacks one", node.0)
    });
}

fn check_empty(world: &World, node: Node, breaches: &mut Breaches) {
    let barter = world.engine(node).and_then(Engine::as_peer).map(Peer::barter);
    let is_empty =
        barter.is_none_or(|barter| barter.holdings().is_empty()) && world.processes(node).count() == 0;
    breaches.require(is_empty, Invariant::NoLeak, || format!("n{} is not empty", node.0));
}

fn check_ledger(world: &World, payer: Node, admins: &Admins, breaches: &mut Breaches) {
    let mut all_paid = Favours::ZERO;
    for payee in world.nodes() {
        let paid = paid(world, payer, payee);
        let earned = world
            .disk(payee)
            .accounts
            .get(&world.id(payer))
            .map(|account| account.earned)
            .unwrap_or_default();
        // A receipt that was on its way when one side was put out never arrives.
        let is_cut = admins.visitors.iter().any(|it| [payer, payee].contains(it))
            && (world.has_cut_off(payer, payee) || world.has_cut_off(payee, payer));
        breaches.require(paid == earned || is_cut, Invariant::ReceiptsCountOnce, || {
            mismatch(payer, paid, payee, earned)
        });
        all_paid += paid.work + paid.fees;
    }
    // Otherwise a job could pass its budget without its cost showing it.
    let costs: Favours = world.disk(payer).jobs.values().map(|job| job.past.cost).sum();
    let detail = || format!("n{} paid {all_paid}, and its jobs cost {costs}", payer.0);
    breaches.require(costs == all_paid, Invariant::WithinBudget, detail);
}

fn paid(world: &World, payer: Node, payee: Node) -> Totals {
    world.disk(payer).accounts.get(&world.id(payee)).map(|account| account.paid).unwrap_or_default()
}

fn mismatch(payer: Node, paid: Totals, payee: Node, earned: Totals) -> String {
    let [paid, earned] = [paid, earned].map(|totals| totals.work + totals.fees);
    format!("n{} paid {paid}, and n{} counts {earned}", payer.0, payee.0)
}
