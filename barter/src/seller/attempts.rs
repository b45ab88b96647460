//! An attempt's life at the seller: inputs, queue, run, and a result held until the buyer settles it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use potluck_proto::checkpoint::{CheckpointMessage, Saved};
use potluck_proto::message::TradeMessage;
use potluck_proto::message::site::Wish;
use potluck_proto::message::trade::{AttemptReport, Host, Return, Stand, Ticket};
use potluck_proto::{AttemptId, Blob, Message, NodeId, Outcome, RunId, Task, Time, limits};

use super::contract::{Contract, ContractKey, Ready, Steering};
use super::machines::Machines;
use super::runs::Runs;
use super::slots::Slot;
use crate::context::Context;
use crate::timing::{GRACE, HEARTBEAT, LEASE};

#[derive(Default)]
pub struct Attempts {
    buyers: BTreeMap<NodeId, HeldForBuyer>,
    by_run: BTreeMap<RunId, (NodeId, AttemptId)>,
}

#[derive(Default)]
struct HeldForBuyer {
    attempts: BTreeMap<AttemptId, Hosted>,
    heard: Time,
    transient: bool,
}

struct Hosted {
    ticket: Ticket,
    stage: Stage,
    /// The latest copy of its checkpoint, while it runs.
    saved: Option<Saved>,
    /// It has lost its slot, and goes on only to save its checkpoint.
    is_evicted: bool,
}

enum Stage {
    Waiting { task: Arc<Task>, time: Option<Duration>, has_inputs: bool },
    Started { task: Arc<Task>, run: RunId, host: Host, wish: Wish },
    Ended { report: Box<AttemptReport>, at: Time, sent: Time },
}

/// The attempt behind a run.
pub struct Started {
    pub key: ContractKey,
    pub ticket: Ticket,
    pub host: Host,
    pub has_checkpoints: bool,
    pub saved: Option<Blob>,
    pub is_evicted: bool,
}

impl Started {
    pub fn eviction(&self) -> Steering {
        Steering { key: self.key, attempt: self.ticket.attempt, wish: Wish::Stop }
    }
}

impl Attempts {
    pub fn has_buyers(&self) -> bool {
        !self.buyers.is_empty()
    }

    pub fn buyers(&self) -> impl Iterator<Item = NodeId> {
        self.buyers.keys().copied()
    }

    pub fn hear_from(&mut self, now: Time, buyer: NodeId) {
        self.heard_from(now, buyer);
    }

    pub fn note_request(&mut self, now: Time, buyer: NodeId, transient: bool) {
        self.heard_from(now, buyer).transient = transient;
    }

    fn heard_from(&mut self, now: Time, buyer: NodeId) -> &mut HeldForBuyer {
        let held = self.buyers.entry(buyer).or_default();
        held.heard = now;
        held
    }

    fn get(&self, buyer: NodeId, attempt: AttemptId) -> Option<&Hosted> {
        self.buyers.get(&buyer)?.attempts.get(&attempt)
    }

    fn get_mut(&mut self, buyer: NodeId, attempt: AttemptId) -> Option<&mut Hosted> {
        self.buyers.get_mut(&buyer)?.attempts.get_mut(&attempt)
    }

    pub fn hosts(&self, buyer: NodeId, attempt: AttemptId) -> bool {
        self.get(buyer, attempt).is_some()
    }

    pub fn has_room(&self, me: NodeId, buyer: NodeId, task: &Task) -> bool {
        let held = self.buyers.get(&buyer).map_or(0, |held| held.attempts.len());
        (buyer == me || held < limits::ATTEMPTS_PER_BUYER) && task.inputs.len() <= limits::FILES_PER_TASK
    }

    /// Takes the attempt in, and returns the inputs that it waits for.
    pub fn admit(
        &mut self,
        context: &Context,
        buyer: NodeId,
        ticket: Ticket,
        time: Option<Duration>,
        task: Arc<Task>,
    ) -> Vec<Blob> {
        let inputs: Vec<Blob> = if buyer == context.me { Vec::new() } else { task.blobs().collect() };
        let stage = Stage::Waiting { task, time, has_inputs: inputs.is_empty() };
        self.heard_from(context.now, buyer)
            .attempts
            .insert(ticket.attempt, Hosted { ticket, stage, saved: None, is_evicted: false });
        inputs
    }

    /// The fetch of the attempt's inputs is over. Returns its contract, if it still waits.
    pub fn note_inputs(&mut self, buyer: NodeId, attempt: AttemptId) -> Option<ContractKey> {
        let hosted = self.get_mut(buyer, attempt)?;
        let Stage::Waiting { has_inputs, .. } = &mut hosted.stage else { return None };
        *has_inputs = true;
        Some(ContractKey { buyer, id: hosted.ticket.order })
    }

    /// The attempt's contract, if it has not started.
    pub fn waits_under(&self, buyer: NodeId, attempt: AttemptId) -> Option<ContractKey> {
        let hosted = self.get(buyer, attempt)?;
        matches!(hosted.stage, Stage::Waiting { .. })
            .then_some(ContractKey { buyer, id: hosted.ticket.order })
    }

    /// Fills the chosen ones of the contract's vacant slots from its queue.
    pub fn start_queued(
        &mut self,
        context: &mut Context,
        contract: &mut Contract,
        machines: &mut Machines,
        runs: &mut Runs,
        is_chosen: impl Fn(&Slot) -> bool,
    ) {
        let (buyer, can_wait) = (contract.key.buyer, contract.has_long_queue());
        let chosen = contract.slots.vacant().filter(|slot| is_chosen(slot)).map(|slot| slot.booking);
        for booking in chosen.collect::<Vec<_>>() {
            let Some(ready) = self.first_ready(contract) else { break };
            let Some(launch) = contract.launch(context, machines, booking, ready) else { continue };
            let attempt = launch.attempt;
            contract.slots.occupy(booking, attempt, context.now);
            let host = Host {
                machine: booking.machine,
                name: machines.name_of(booking.machine).unwrap_or_default(),
            };
            self.note_start(context, (buyer, attempt), runs.start(booking.machine, launch), host, can_wait);
        }
    }

    pub fn first_ready(&self, contract: &Contract) -> Option<Ready> {
        let held = self.buyers.get(&contract.key.buyer)?;
        contract.queue.iter().enumerate().find_map(|(index, id)| match &held.attempts.get(id)?.stage {
            Stage::Waiting { task, time, has_inputs: true } => {
                Some(Ready { index, task: task.clone(), time: *time })
            }
            _ => None,
        })
    }

    /// Tells the buyer too.
    pub fn note_start(
        &mut self,
        context: &mut Context,
        (buyer, attempt): (NodeId, AttemptId),
        run: RunId,
        host: Host,
        can_wait: bool,
    ) {
        let Some(hosted) = self.get_mut(buyer, attempt) else { return };
        let Stage::Waiting { task, .. } = &hosted.stage else { return };
        tell(context, buyer, TradeMessage::Moved { attempt, stand: Stand::Running(host.clone()) }, can_wait);
        hosted.stage = Stage::Started { task: task.clone(), run, host, wish: Wish::Run };
        self.by_run.insert(run, (buyer, attempt));
    }

    /// The attempt's run and task, unless it is suspended or told to stop.
    pub fn running(&self, buyer: NodeId, attempt: AttemptId) -> Option<(RunId, &Task)> {
        match &self.get(buyer, attempt)?.stage {
            Stage::Started { run, task, wish: Wish::Run, .. } => Some((*run, task)),
            _ => None,
        }
    }

    /// Suspends, resumes or evicts an attempt that has started, and tells its buyer.
    pub fn steer(&mut self, context: &mut Context, runs: &mut Runs, steering: Steering) {
        let Steering { key: ContractKey { buyer, .. }, attempt, wish } = steering;
        let Some(hosted) = self.get_mut(buyer, attempt) else { return };
        let has_obeyed = hosted.steer(runs, wish);
        if wish == Wish::Stop && hosted.has_checkpoints() {
            hosted.is_evicted = true;
        } else if wish == Wish::Stop {
            self.hand_back(context, buyer, attempt, Return::Evicted);
        } else if has_obeyed {
            context.out.send(buyer, TradeMessage::Moved { attempt, stand: hosted.stand() });
        }
    }

    /// Stops an attempt for its buyer. It keeps its slot until its run has ended, and is reported then.
    pub fn cancel(&mut self, runs: &mut Runs, buyer: NodeId, attempt: AttemptId) {
        if let Some(hosted) = self.get_mut(buyer, attempt) {
            hosted.steer(runs, Wish::Stop);
        }
    }

    pub fn hand_back(&mut self, context: &mut Context, buyer: NodeId, attempt: AttemptId, why: Return) {
        let hosted = self.buyers.get_mut(&buyer).and_then(|held| held.attempts.remove(&attempt));
        if let Some(Hosted { stage: Stage::Started { run, .. }, .. }) = hosted {
            self.by_run.remove(&run);
        }
        context.out.send(buyer, TradeMessage::Returned { attempt, why });
    }

    pub fn started_as(&self, run: RunId) -> Option<Started> {
        let &(buyer, attempt) = self.by_run.get(&run)?;
        let hosted = self.get(buyer, attempt)?;
        let Hosted { ticket, stage: Stage::Started { host, .. }, saved, is_evicted } = hosted else {
            return None;
        };
        Some(Started {
            key: ContractKey { buyer, id: ticket.order },
            ticket: *ticket,
            host: host.clone(),
            has_checkpoints: hosted.has_checkpoints(),
            saved: saved.map(|copy| copy.blob),
            is_evicted: *is_evicted,
        })
    }

    /// Those that have started, and whose tasks save checkpoints.
    pub fn with_checkpoints(&self) -> Vec<Started> {
        self.by_run.keys().filter_map(|run| self.started_as(*run)).filter(|it| it.has_checkpoints).collect()
    }

    /// The attempt's contract, if it stands still and could go on elsewhere.
    pub fn could_move(&self, buyer: NodeId, attempt: AttemptId) -> Option<ContractKey> {
        let hosted = self.get(buyer, attempt).filter(|hosted| hosted.has_checkpoints())?;
        matches!(hosted.stand(), Stand::Suspended(_))
            .then_some(ContractKey { buyer, id: hosted.ticket.order })
    }

    pub fn take_saved(&mut self, context: &mut Context, run: RunId, blob: Blob) {
        let Some(&(buyer, attempt)) = self.by_run.get(&run) else { return };
        if let Some(hosted) = self.get_mut(buyer, attempt) {
            hosted.saved = Some(Saved::after(hosted.saved, blob));
            hosted.offer_copy(context, buyer);
        }
    }

    /// Reports the outcome, and holds it until the buyer settles it.
    pub fn end(
        &mut self,
        context: &mut Context,
        buyer: NodeId,
        attempt: AttemptId,
        host: Host,
        outcome: Outcome,
        can_wait: bool,
    ) {
        let Some(hosted) = self.get_mut(buyer, attempt) else { return };
        let report = Box::new(AttemptReport { ticket: hosted.ticket, host, outcome, age: Duration::ZERO });
        tell(context, buyer, TradeMessage::Ended(report.clone()), can_wait);
        let ended = Stage::Ended { report, at: context.now, sent: context.now };
        hosted.saved = None;
        if let Stage::Started { run, .. } = std::mem::replace(&mut hosted.stage, ended) {
            self.by_run.remove(&run);
        }
    }

    pub fn take_settled(&mut self, buyer: NodeId, attempts: Vec<AttemptId>) {
        let Some(held) = self.buyers.get_mut(&buyer) else { return };
        for attempt in attempts {
            if matches!(held.attempts.get(&attempt), Some(Hosted { stage: Stage::Ended { .. }, .. })) {
                held.attempts.remove(&attempt);
            }
        }
    }

    pub fn take_poll(&mut self, context: &mut Context, buyer: NodeId, round: u64) {
        // A restarted buyer counts its rounds from zero again, and has none of the results.
        let resend_after = if round == 0 { Duration::ZERO } else { HEARTBEAT };
        let now = context.now;
        let held = self.heard_from(now, buyer);
        for hosted in held.attempts.values_mut() {
            hosted.offer_copy(context, buyer);
            if let Stage::Ended { report, at, sent } = &mut hosted.stage
                && now - *sent >= resend_after
            {
                (*sent, report.age) = (now, now - *at);
                context.out.send(buyer, TradeMessage::Ended(report.clone()));
            }
        }
        context.out.send(buyer, held.holding(Some(round)));
    }

    /// Reminds silent buyers of what is held for them, and returns those to give up on.
    pub fn check_on_buyers(&mut self, context: &mut Context) -> Vec<NodeId> {
        let mut gone = Vec::new();
        for (&buyer, held) in &self.buyers {
            let silence = context.now - held.heard;
            let patience = if held.transient || held.attempts.is_empty() { LEASE } else { GRACE };
            if silence >= context.stretched(patience) {
                gone.extend((buyer != context.me).then_some(buyer));
            } else if silence > context.stretched(HEARTBEAT) * 2 && !held.attempts.is_empty() {
                context.out.send(buyer, held.holding(None));
            }
        }
        self.buyers.retain(|&buyer, held| buyer != context.me || !held.attempts.is_empty());
        gone
    }

    /// Drops what is still held for the buyer. Its runs must have been evicted.
    pub fn forget_buyer(&mut self, buyer: NodeId) {
        self.buyers.remove(&buyer);
        self.by_run.retain(|_, (other, _)| *other != buyer);
    }

    /// The machine that runs the buyer's attempt, and the run's id there.
    pub fn run_of(&self, buyer: NodeId, attempt: AttemptId) -> Option<(NodeId, RunId)> {
        match &self.get(buyer, attempt)?.stage {
            Stage::Started { host, run, .. } => Some((host.machine, *run)),
            _ => None,
        }
    }

    /// No task runs, and no result waits for a buyer that is there to take it.
    pub fn is_drained(&self, now: Time) -> bool {
        self.buyers.values().all(|held| {
            held.attempts.values().all(|hosted| match hosted.stage {
                Stage::Started { wish, .. } => wish != Wish::Run && !hosted.has_checkpoints(),
                Stage::Ended { .. } => now - held.heard >= LEASE,
                Stage::Waiting { .. } => true,
            })
        })
    }

    /// For a buyer that is there to take them.
    pub fn has_checkpoints_to_save(&self, now: Time) -> bool {
        let present = self.buyers.values().filter(|held| now - held.heard < LEASE);
        present.flat_map(|held| held.attempts.values()).any(|hosted| match &hosted.stage {
            Stage::Ended { report, .. } => report.outcome.checkpoint.is_some(),
            _ => hosted.has_checkpoints(),
        })
    }

    /// The blobs of a result or a checkpoint that is held for `buyer`.
    pub fn result_blobs(&self, buyer: NodeId, attempt: AttemptId) -> Vec<Blob> {
        match self.get(buyer, attempt) {
            Some(Hosted { stage: Stage::Ended { report, .. }, .. }) => report.outcome.blobs().collect(),
            hosted => Vec::from_iter(hosted.and_then(|hosted| hosted.saved).map(|copy| copy.blob)),
        }
    }

    pub fn blobs_in_use(&self, blobs: &mut Vec<Blob>) {
        for hosted in self.buyers.values().flat_map(|held| held.attempts.values()) {
            blobs.extend(hosted.saved.map(|copy| copy.blob));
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

impl HeldForBuyer {
    fn holding(&self, round: Option<u64>) -> TradeMessage {
        let attempts = self.attempts.values().map(|hosted| (hosted.ticket, hosted.stand())).collect();
        TradeMessage::Holding { round, attempts }
    }
}

impl Hosted {
    fn has_checkpoints(&self) -> bool {
        matches!(&self.stage, Stage::Started { task, .. } if task.checkpointing().is_some())
    }

    fn offer_copy(&self, context: &mut Context, buyer: NodeId) {
        if let Some(copy) = self.saved {
            let offer = CheckpointMessage::OfAttempt { attempt: self.ticket.attempt, copy };
            context.out.send_message(buyer, Message::Checkpoint(offer));
        }
    }

    /// Returns false unless it has a run that can still be steered. A stop is final.
    fn steer(&mut self, runs: &mut Runs, new_wish: Wish) -> bool {
        let Stage::Started { run, host, wish, .. } = &mut self.stage else { return false };
        if *wish == Wish::Stop {
            return false;
        }
        *wish = new_wish;
        runs.steer(host.machine, *run, new_wish);
        true
    }

    fn stand(&self) -> Stand {
        match &self.stage {
            Stage::Waiting { .. } => Stand::Waiting,
            Stage::Started { host, wish: Wish::Suspend, .. } => Stand::Suspended(host.clone()),
            Stage::Started { host, .. } => Stand::Running(host.clone()),
            Stage::Ended { .. } => Stand::Ended,
        }
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::Ending;

    use super::*;
    use crate::seller::fixtures::{attempt, context, node, sent, task, ticket};

    /// Task 1 of node 1 has ended, and task 2 waits.
    fn one_ended_and_one_waiting() -> (Attempts, Context) {
        let (mut attempts, mut context) = (Attempts::default(), context());
        for number in [1, 2] {
            attempts.admit(&context, node(1), ticket(number), None, task());
        }
        let host = Host { machine: node(0), name: String::new() };
        attempts.end(&mut context, node(1), attempt(1), host, Outcome::bare(Ending::Exited(0)), false);
        assert!(matches!(sent(&mut context)[..], [TradeMessage::Ended(_)]));
        (attempts, context)
    }

    #[test]
    fn a_result_is_reported_again_until_it_is_settled() {
        let (mut attempts, mut context) = one_ended_and_one_waiting();
        context.now = Time::ZERO + HEARTBEAT;
        attempts.take_poll(&mut context, node(1), 1);
        assert!(matches!(&sent(&mut context)[0], TradeMessage::Ended(report) if report.age == HEARTBEAT));
        attempts.take_settled(node(1), vec![attempt(1), attempt(2)]);
        attempts.take_poll(&mut context, node(1), 0);
        let holding = TradeMessage::Holding { round: Some(0), attempts: vec![(ticket(2), Stand::Waiting)] };
        assert_eq!(sent(&mut context), [holding]);
    }

    #[test]
    fn a_silent_buyer_is_reminded_and_given_up_sooner_if_it_is_transient() {
        let (mut attempts, mut context) = one_ended_and_one_waiting();
        context.now = Time::ZERO + LEASE;
        assert_eq!(attempts.check_on_buyers(&mut context), []);
        assert!(matches!(sent(&mut context)[..], [TradeMessage::Holding { round: None, .. }]));
        attempts.note_request(Time::ZERO, node(1), true);
        assert_eq!(attempts.check_on_buyers(&mut context), [node(1)]);
    }
}
