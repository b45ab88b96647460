//! An attempt's life at the seller: inputs, queue, run, and a result held until the buyer settles it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use potluck_proto::message::TradeMessage;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::message::trade::{Host, Report, Return, Stand, Ticket, User};
use potluck_proto::units::show_size;
use potluck_proto::{AttemptId, Blob, Ending, NodeId, Outcome, RunId, Task, Time, limits};

use super::contracts::ContractKey;
use super::machine::Machine;
use super::{Instruction, Seller};
use crate::context::Context;
use crate::timing::{GRACE, HEARTBEAT, LEASE};
use crate::{Errand, Output};

/// A buyer, and all that is held for it.
#[derive(Default)]
pub struct Client {
    attempts: BTreeMap<AttemptId, Hosted>,
    heard: Time,
    pub transient: bool,
}

struct Hosted {
    ticket: Ticket,
    stage: Stage,
}

enum Stage {
    Waiting { task: Arc<Task>, time: Option<Duration>, has_inputs: bool },
    Started { task: Arc<Task>, run: RunId, host: Host, wish: Wish },
    Ended { report: Box<Report>, at: Time, sent: Time },
}

impl Hosted {
    fn stand(&self) -> Stand {
        match &self.stage {
            Stage::Waiting { .. } => Stand::Waiting,
            Stage::Started { host, wish: Wish::Suspend, .. } => Stand::Suspended(host.clone()),
            Stage::Started { host, .. } => Stand::Running(host.clone()),
            Stage::Ended { .. } => Stand::Ended,
        }
    }
}

impl Seller {
    pub(super) fn hear_from(&mut self, context: &Context, buyer: NodeId) -> &mut Client {
        let client = self.clients.entry(buyer).or_default();
        client.heard = context.now;
        client
    }

    fn hosted(&mut self, buyer: NodeId, attempt: AttemptId) -> Option<&mut Hosted> {
        self.clients.get_mut(&buyer)?.attempts.get_mut(&attempt)
    }

    pub fn hosts(&self, buyer: NodeId, attempt: AttemptId) -> bool {
        self.clients.get(&buyer).is_some_and(|client| client.attempts.contains_key(&attempt))
    }

    pub fn take_run(
        &mut self,
        context: &mut Context,
        buyer: NodeId,
        ticket: Ticket,
        time: Option<Duration>,
        task: Arc<Task>,
    ) {
        let (key, attempt) = (ContractKey { buyer, id: ticket.order }, ticket.attempt);
        let held = &self.hear_from(context, buyer).attempts;
        if held.contains_key(&attempt) {
            return;
        }
        let has_room = (buyer == context.me || held.len() < limits::ATTEMPTS_PER_BUYER)
            && task.inputs.len() <= limits::FILES_PER_TASK;
        let contract = self.contracts.get_mut(&key).filter(|contract| {
            let places = contract.slots.len() + limits::BACKLOG_PER_CONTRACT as usize;
            has_room && contract.request.price == ticket.price && contract.queue.len() < places
        });
        let Some(contract) = contract else {
            return context.out.send(buyer, TradeMessage::Returned { attempt, why: Return::NoSlot });
        };
        contract.queue.push_back(attempt);
        let blobs: Vec<Blob> = if buyer == context.me { Vec::new() } else { task.blobs().collect() };
        let stage = Stage::Waiting { task, time, has_inputs: blobs.is_empty() };
        self.hear_from(context, buyer).attempts.insert(attempt, Hosted { ticket, stage });
        if let Some(excess) = self.excess_of(&blobs) {
            self.take_inputs(context, buyer, attempt, Err(excess));
        } else if !blobs.is_empty() {
            context.out.push(Output::Fetch {
                errand: Errand::Inputs { buyer, attempt },
                from: buyer,
                attempt,
                blobs,
            });
        }
        self.touched.insert(key);
    }

    /// Why a guest's inputs are not fetched, if none of the site's machines could hold them.
    fn excess_of(&self, inputs: &[Blob]) -> Option<String> {
        let size = inputs.iter().map(|blob| blob.size).reduce(u64::saturating_add)?;
        // A site that lends none just now hands its tasks back anyway.
        let lent = self.machines.values().map(Machine::lendable_disk).max().filter(|lent| *lent > 0)?;
        (size > lent)
            .then(|| format!("they are {}, and the node lends {} of disk", show_size(size), show_size(lent)))
    }

    pub fn take_inputs(
        &mut self,
        context: &mut Context,
        buyer: NodeId,
        attempt: AttemptId,
        result: Result<(), String>,
    ) {
        let Some(Hosted { ticket, stage: Stage::Waiting { has_inputs, .. } }) = self.hosted(buyer, attempt)
        else {
            return;
        };
        *has_inputs = true;
        let key = ContractKey { buyer, id: ticket.order };
        self.touched.insert(key);
        if let Err(cause) = result {
            self.dequeue(key, attempt);
            let name = self.name_of(context.me).unwrap_or_default();
            let outcome = Outcome::bare(Ending::HostFault(format!("its inputs did not arrive: {cause}")));
            self.report(context, buyer, attempt, Host { machine: context.me, name }, outcome);
        }
    }

    /// Fills the contract's empty slots from its queue.
    pub(super) fn start_attempts(&mut self, context: &mut Context, key: ContractKey) {
        let (Some(contract), Some(client)) = (self.contracts.get_mut(&key), self.clients.get_mut(&key.buyer))
        else {
            return;
        };
        let (order, is_stocked) = (&contract.request.order, contract.is_well_stocked());
        for slot in contract.slots.iter_mut().filter(|slot| slot.attempt.is_none()) {
            let ready = contract.queue.iter().enumerate().find_map(|(index, attempt)| {
                match &client.attempts.get(attempt)?.stage {
                    Stage::Waiting { task, time, has_inputs: true } => {
                        Some((index, *attempt, task.clone(), *time))
                    }
                    _ => None,
                }
            });
            let Some((index, attempt, task, time)) = ready else { break };
            let Some(machine) = self.machines.get_mut(&slot.machine) else { continue };
            machine.book.renew(slot.reservation, contract.expires);
            let Some(units) = machine.book.admit(slot.reservation, context.now) else { continue };
            contract.queue.remove(index);
            (slot.attempt, slot.since) = (Some(attempt), context.now);
            self.last_run = self.last_run.wrapping_add(1);
            let (run, host) =
                (RunId(self.last_run), Host { machine: slot.machine, name: machine.name().into() });
            self.runs.insert(run, (key.buyer, attempt));
            let launch = Launch {
                buyer: key.buyer,
                attempt,
                task: task.clone(),
                needs: order.needs.clone(),
                units,
                time,
                network: order.network || (order.gang && machine.listing().network),
                guest: key.buyer != context.me || order.user != User::Owner,
                at_home: key.buyer == context.me && slot.machine == context.me,
            };
            self.instructions.push(Instruction::Start {
                machine: slot.machine,
                run,
                launch: Box::new(launch),
            });
            tell(
                context,
                key.buyer,
                TradeMessage::Moved { attempt, stand: Stand::Running(host.clone()) },
                is_stocked,
            );
            let stage = Stage::Started { task, run, host, wish: Wish::Run };
            client.attempts.entry(attempt).and_modify(|hosted| hosted.stage = stage);
        }
    }

    /// Suspends, resumes or stops an attempt that has started. A stop is final.
    pub(super) fn steer(&mut self, context: &mut Context, buyer: NodeId, attempt: AttemptId, new_wish: Wish) {
        let Some(hosted) = self.hosted(buyer, attempt) else { return };
        let Stage::Started { run, host, wish, .. } = &mut hosted.stage else { return };
        if *wish == Wish::Stop {
            return;
        }
        *wish = new_wish;
        let instruction = Instruction::Steer { machine: host.machine, run: *run, wish: new_wish };
        if new_wish != Wish::Stop {
            context.out.send(buyer, TradeMessage::Moved { attempt, stand: hosted.stand() });
        }
        self.instructions.push(instruction);
    }

    pub fn take_exit(&mut self, context: &mut Context, run: RunId, outcome: Outcome) {
        self.end_probe(context, run, Some(&outcome));
        let Some((buyer, attempt)) = self.runs.remove(&run) else { return };
        let Some(Hosted { ticket, stage: Stage::Started { host, .. } }) = self.hosted(buyer, attempt) else {
            return;
        };
        let (key, price, host) = (ContractKey { buyer, id: ticket.order }, ticket.price, host.clone());
        let cpus = self.contracts.get(&key).map_or(1, |contract| contract.request.order.needs.cpus);
        context.ledger.work_off(buyer, price.cost_of(outcome.usage.wall.saturating_mul(cpus)));
        self.vacate(key, attempt);
        self.report(context, buyer, attempt, host, outcome);
    }

    /// A worker no longer has this run.
    pub fn lose_run(&mut self, context: &mut Context, run: RunId) {
        self.end_probe(context, run, None);
        if let Some(&(buyer, attempt)) = self.runs.get(&run)
            && let Some(hosted) = self.hosted(buyer, attempt)
        {
            let key = ContractKey { buyer, id: hosted.ticket.order };
            self.evict(context, key, attempt);
        }
    }

    fn report(
        &mut self,
        context: &mut Context,
        buyer: NodeId,
        attempt: AttemptId,
        host: Host,
        outcome: Outcome,
    ) {
        let Some(hosted) = self.hosted(buyer, attempt) else { return };
        let report = Box::new(Report { ticket: hosted.ticket, host, outcome, age: Duration::ZERO });
        let (key, news) =
            (ContractKey { buyer, id: report.ticket.order }, TradeMessage::Ended(report.clone()));
        hosted.stage = Stage::Ended { report, at: context.now, sent: context.now };
        tell(
            context,
            buyer,
            news,
            self.contracts.get(&key).is_some_and(|contract| contract.is_well_stocked()),
        );
    }

    /// Hands back an attempt that has not started. One that has is stopped if `even_if_started`.
    pub fn give_back(
        &mut self,
        context: &mut Context,
        buyer: NodeId,
        attempt: AttemptId,
        even_if_started: bool,
    ) {
        match self.hosted(buyer, attempt) {
            Some(Hosted { ticket, stage: Stage::Waiting { .. } }) => {
                let key = ContractKey { buyer, id: ticket.order };
                self.dequeue(key, attempt);
                self.forget(buyer, attempt);
                context.out.send(buyer, TradeMessage::Returned { attempt, why: Return::Asked });
            }
            _ if even_if_started => self.steer(context, buyer, attempt, Wish::Stop),
            _ => {}
        }
    }

    fn dequeue(&mut self, key: ContractKey, attempt: AttemptId) {
        self.contracts.entry(key).and_modify(|contract| contract.queue.retain(|queued| *queued != attempt));
    }

    pub(super) fn return_queue(&mut self, context: &mut Context, key: ContractKey) {
        let queue = self.contracts.get_mut(&key).map(|contract| std::mem::take(&mut contract.queue));
        for attempt in queue.unwrap_or_default() {
            self.forget(key.buyer, attempt);
            context.out.send(key.buyer, TradeMessage::Returned { attempt, why: Return::NoSlot });
        }
    }

    pub(super) fn forget(&mut self, buyer: NodeId, attempt: AttemptId) {
        let hosted = self.clients.get_mut(&buyer).and_then(|client| client.attempts.remove(&attempt));
        if let Some(Hosted { stage: Stage::Started { run, .. }, .. }) = hosted {
            self.runs.remove(&run);
        }
    }

    pub fn take_settled(&mut self, buyer: NodeId, attempts: Vec<AttemptId>) {
        for attempt in attempts {
            if matches!(self.hosted(buyer, attempt), Some(Hosted { stage: Stage::Ended { .. }, .. })) {
                self.forget(buyer, attempt);
            }
        }
    }

    pub fn take_poll(&mut self, context: &mut Context, buyer: NodeId, round: u64) {
        // A restarted buyer counts its rounds from zero again, and has none of the results.
        let resend_after = if round == 0 { Duration::ZERO } else { HEARTBEAT };
        let now = context.now;
        let client = self.hear_from(context, buyer);
        for hosted in client.attempts.values_mut() {
            if let Stage::Ended { report, at, sent } = &mut hosted.stage
                && now - *sent >= resend_after
            {
                (*sent, report.age) = (now, now - *at);
                context.out.send(buyer, TradeMessage::Ended(report.clone()));
            }
        }
        context.out.send(buyer, client.holding(Some(round)));
    }

    /// Reminds silent buyers of what is held for them, and in the end gives up on them.
    pub(super) fn look_after_silent_clients(&mut self, context: &mut Context) {
        let mut gone = Vec::new();
        for (&buyer, client) in &self.clients {
            let silence = context.now - client.heard;
            let patience = if client.transient || client.attempts.is_empty() { LEASE } else { GRACE };
            if silence >= context.stretched(patience) {
                gone.push(buyer);
            } else if silence > context.stretched(HEARTBEAT) * 2 && !client.attempts.is_empty() {
                context.out.send(buyer, client.holding(None));
            }
        }
        for buyer in gone.into_iter().filter(|&buyer| buyer != context.me).collect::<Vec<_>>() {
            self.evict_all(context, |other, _| other == buyer);
            self.clients.remove(&buyer);
        }
        self.clients.retain(|&buyer, client| buyer != context.me || !client.attempts.is_empty());
    }

    /// The machine that runs the buyer's attempt, and the run's id there.
    pub fn run_of(&self, buyer: NodeId, attempt: AttemptId) -> Option<(NodeId, RunId)> {
        match &self.clients.get(&buyer)?.attempts.get(&attempt)?.stage {
            Stage::Started { host, run, .. } => Some((host.machine, *run)),
            _ => None,
        }
    }

    /// No task runs, and no result waits for a buyer that is there to take it.
    pub fn is_drained(&self, now: Time) -> bool {
        self.clients.values().all(|client| {
            client.attempts.values().all(|hosted| match hosted.stage {
                Stage::Started { wish, .. } => wish != Wish::Run,
                Stage::Ended { .. } => now - client.heard >= LEASE,
                Stage::Waiting { .. } => true,
            })
        })
    }

    /// The blobs of a result that is held for `buyer`.
    pub fn result_blobs(&self, buyer: NodeId, attempt: AttemptId) -> Vec<Blob> {
        match self.clients.get(&buyer).and_then(|client| client.attempts.get(&attempt)) {
            Some(Hosted { stage: Stage::Ended { report, .. }, .. }) => report.outcome.blobs().collect(),
            _ => Vec::new(),
        }
    }

    pub fn blobs_in_use(&self, blobs: &mut Vec<Blob>) {
        for hosted in self.clients.values().flat_map(|client| client.attempts.values()) {
            match &hosted.stage {
                Stage::Waiting { task, .. } | Stage::Started { task, .. } => blobs.extend(task.blobs()),
                Stage::Ended { report, .. } => blobs.extend(report.outcome.blobs()),
            }
        }
    }
}

fn tell(context: &mut Context, buyer: NodeId, news: TradeMessage, can_wait: bool) {
    if can_wait {
        context.out.send_unhurried(context.now, buyer, news)
    } else {
        context.out.send(buyer, news)
    }
}

impl Client {
    fn holding(&self, round: Option<u64>) -> TradeMessage {
        let attempts = self.attempts.values().map(|hosted| (hosted.ticket, hosted.stand())).collect();
        TradeMessage::Holding { round, attempts }
    }
}
