//! Gives the launcher of a very short task its next one ahead, so that the slot does not stand idle while this
//! node hears of the end.
//!
//! The launcher alone decides whether that run starts. Until it has, the attempt is in no queue and cannot be handed
//! back, or it could run twice.

use std::collections::BTreeMap;

use potluck_proto::message::site::Wish;
use potluck_proto::message::trade::Return;
use potluck_proto::{AttemptId, NodeId, RunId, Task};

use super::attempts::Attempts;
use super::contract::{Contract, ContractKey, Steering};
use super::contracts::Contracts;
use super::machines::{Booking, Machines};
use super::runs::Runs;
use super::slots::Tenure;
use crate::context::Context;

/// By the run that each follows, until that one has ended. It is None once the launcher has decided.
#[derive(Default)]
pub struct NextRuns(BTreeMap<RunId, Option<Next>>);

struct Next {
    key: ContractKey,
    attempt: AttemptId,
    run: RunId,
    booking: Booking,
    interest: Interest,
}

/// Whether its buyer still wants it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Interest {
    Stands,
    Retracted,
    Cancelled,
    /// Nothing is held for the buyer any more.
    Forgotten,
}

/// Other tasks need something from the node as they start or end.
fn is_plain(task: &Task) -> bool {
    task.view().is_none() && task.checkpointing().is_none() && task.turn().is_none() && task.seat.is_none()
}

impl NextRuns {
    pub fn line_up(
        &mut self,
        context: &Context,
        contract: &mut Contract,
        attempts: &Attempts,
        machines: &mut Machines,
        runs: &mut Runs,
    ) {
        if !contract.has_long_queue() || !contract.slots.are_kept_on(context.me) {
            return;
        }
        let key = contract.key;
        let unfollowed =
            contract.slots.on(context.me).filter(|slot| slot.tenure == Tenure::Own).filter_map(|slot| {
                let (after, task) = attempts.running(key.buyer, slot.attempt?)?;
                (is_plain(task) && !self.0.contains_key(&after)).then_some((after, slot.booking))
            });
        for (after, booking) in unfollowed.collect::<Vec<_>>() {
            let ready = attempts.first_ready(contract);
            let Some(ready) = ready.filter(|it| is_plain(&it.task) && contract.has_long_queue()) else {
                return;
            };
            let Some(launch) = contract.launch(context, machines, booking, ready) else { continue };
            let (attempt, run) = (launch.attempt, runs.line_up(after, launch));
            self.0.insert(after, Some(Next { key, attempt, run, booking, interest: Interest::Stands }));
        }
    }

    /// Returns false if the attempt is not lined up.
    pub fn note_withdrawal(&mut self, buyer: NodeId, attempt: AttemptId, even_if_started: bool) -> bool {
        let wish = if even_if_started { Interest::Cancelled } else { Interest::Retracted };
        let mut lined_up = self.0.values_mut().flatten().filter(|next| next.interest != Interest::Forgotten);
        let Some(next) = lined_up.find(|next| (next.key.buyer, next.attempt) == (buyer, attempt)) else {
            return false;
        };
        if next.interest < wish {
            next.interest = wish;
        }
        true
    }

    pub fn forget_buyer(&mut self, buyer: NodeId) {
        let its = self.0.values_mut().flatten().filter(|next| next.key.buyer == buyer);
        its.for_each(|next| next.interest = Interest::Forgotten);
    }

    /// The run takes over the slot of the one before, and whatever was last decided about that.
    pub fn take_start(
        &mut self,
        context: &mut Context,
        after: RunId,
        contracts: &mut Contracts,
        attempts: &mut Attempts,
        runs: &mut Runs,
    ) {
        let Some(Next { key, attempt, run, booking, interest }) =
            self.0.get_mut(&after).and_then(Option::take)
        else {
            return;
        };
        let place =
            attempts.started_as(after).filter(|_| interest != Interest::Forgotten).and_then(|before| {
                let contract = contracts.get_mut(key)?;
                Some((before.host, contract.slots.get(booking)?.suspended, contract))
            });
        let Some((host, is_suspended, contract)) = place else {
            runs.steer(context.me, run, Wish::Stop);
            if interest != Interest::Forgotten {
                attempts.hand_back(context, key.buyer, attempt, Return::Evicted);
            }
            return;
        };
        contract.slots.occupy(booking, attempt, context.now);
        let can_wait = interest == Interest::Stands && contract.has_long_queue();
        attempts.note_start(context, (key.buyer, attempt), run, host, can_wait);
        if interest == Interest::Cancelled {
            attempts.cancel(runs, key.buyer, attempt);
        } else if is_suspended {
            attempts.steer(context, runs, Steering { key, attempt, wish: Wish::Suspend });
        }
    }

    /// The attempt is first in its queue again.
    pub fn take_refusal(
        &mut self,
        context: &mut Context,
        after: RunId,
        contracts: &mut Contracts,
        attempts: &mut Attempts,
    ) {
        let Some(Next { key, attempt, interest, .. }) = self.0.get_mut(&after).and_then(Option::take) else {
            return;
        };
        match (interest, contracts.get_mut(key)) {
            (Interest::Forgotten, _) => {}
            (Interest::Stands, Some(contract)) => {
                contract.queue.push_front(attempt);
                contracts.mark_changed(key);
            }
            (Interest::Stands, None) => attempts.hand_back(context, key.buyer, attempt, Return::NoSlot),
            _ => attempts.hand_back(context, key.buyer, attempt, Return::Asked),
        }
    }

    /// A run that has not started by the end of the one before never will.
    pub fn take_exit(
        &mut self,
        context: &mut Context,
        run: RunId,
        contracts: &mut Contracts,
        attempts: &mut Attempts,
    ) {
        self.take_refusal(context, run, contracts, attempts);
        self.0.remove(&run);
    }
}
