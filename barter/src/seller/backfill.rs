//! Lets guests' tasks use the CPUs that a gang holds while it waits for the rest of its slots.
//!
//! Such a *stopgap* slot is outside its contract's targets, and lasts for one task. The gang keeps its reservation and its
//! memory. When its rank arrives, a task that is still in the stopgap is suspended, as it would be for the owner.

use potluck_proto::Time;
use potluck_proto::message::site::Wish;
use potluck_resources::reservations::Holder;
use rand::Rng;

use super::contract::{Contract, ContractKey, Steering};
use super::contracts::Contracts;
use super::machines::{Booking, Machines};
use super::slots::{Slot, Tenure};
use crate::context::{Context, is_due};
use crate::policy::negotiator::{self, Claim};
use crate::policy::scheduler;
use crate::timing::BACKFILL_AFTER;

#[derive(Default)]
pub struct Backfill {
    pairs: Vec<Pair>,
    /// When a gang's slot will have been idle for long enough.
    next_look: Option<Time>,
}

#[derive(Clone, Copy)]
struct Pair {
    gang: (ContractKey, Booking),
    stopgap: (ContractKey, Booking),
}

impl Backfill {
    /// Gives gangs back the CPUs that they now need, or that are no longer used. Returns the tasks to suspend for it.
    /// Nothing else may reserve between the release of a stopgap and this.
    pub fn take_back(&mut self, contracts: &mut Contracts, machines: &mut Machines) -> Vec<Steering> {
        let mut steerings = Vec::new();
        self.pairs.retain(|&Pair { gang, stopgap }| {
            let slot = |(key, booking): (ContractKey, Booking)| {
                contracts.get(key).and_then(|contract| Some((contract, *contract.slots.get(booking)?)))
            };
            let is_needed = slot(gang).map(|(contract, _)| contract.queue.len() > contract.slots.usable());
            let used = slot(stopgap).filter(|(_, slot)| !slot.suspended);
            let is_wanted =
                used.is_some_and(|(contract, slot)| slot.attempt.is_some() || !contract.has_surplus());
            if is_wanted && is_needed == Some(false) {
                return true;
            }
            let attempt = used.and_then(|(_, slot)| slot.attempt).filter(|_| is_needed.is_some());
            if let Some(steering) =
                attempt.map(|attempt| Steering { key: stopgap.0, attempt, wish: Wish::Suspend })
            {
                contracts.give_way(steering, machines);
                steerings.push(steering);
            }
            for (key, booking) in [stopgap, gang] {
                contracts.get_mut(key).into_iter().for_each(|it| it.slots.end_backfill(booking, machines));
                contracts.note_freed_slot(key);
            }
            false
        });
        steerings
    }

    /// `has_news` if the slots have been dealt or filled anew.
    pub fn fill_if_due(
        &mut self,
        context: &mut Context,
        contracts: &mut Contracts,
        machines: &mut Machines,
        has_news: bool,
    ) {
        let is_due = is_due(&mut self.next_look, context.now);
        if !(is_due || has_news) || !scheduler::of(context.settings.scheduler).preempts() {
            return;
        }
        let idle = contracts.iter().filter(|contract| contract.is_gathering()).flat_map(|contract| {
            let own = contract.slots.all().iter().filter(|slot| slot.tenure == Tenure::Own);
            own.map(|slot| (contract.key, contract.order().needs.cpus, *slot))
        });
        for (key, cpus, Slot { booking, since, .. }) in idle.collect::<Vec<_>>() {
            let from = since + context.stretched(BACKFILL_AFTER);
            if from > context.now {
                self.next_look = Time::earliest([self.next_look, Some(from)]);
            } else if let Some(stopgap) = fill(context, contracts, machines, booking, cpus) {
                contracts.get_mut(key).into_iter().for_each(|gang| gang.slots.note_backfill(booking));
                self.pairs.push(Pair { gang: (key, booking), stopgap });
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_look
    }
}

/// Passes the `cpus` of the gang's booking to the contract that has the best claim and fits, if there is one.
fn fill(
    context: &mut Context,
    contracts: &mut Contracts,
    machines: &mut Machines,
    gangs: Booking,
    cpus: u32,
) -> Option<(ContractKey, Booking)> {
    let machine = gangs.machine;
    let mut room = machines.get(machine)?.book().room(Holder::Guest);
    room.cpus = cpus;
    let could_use = |contract: &&Contract| {
        let order = contract.order();
        contract.holder == Holder::Guest
            && !order.gang
            && !order.spare
            && room.fits(&order.needs) > 0
            && contract.demand(context) as usize > contract.slots.all().len()
            && contract.matches.contains(machine)
            && !contract.slots.has_suspended(machine)
            && contracts.may_grow(context, contract.key, machine)
    };
    let candidates: Vec<&Contract> = contracts.iter().filter(could_use).collect();
    let claim = |contract: &&Contract| Claim {
        rank: context.ledger.rank(contract.key.buyer),
        cpus: contract.cpus_on(|_| true),
        lot: context.rng.next_u64(),
    };
    let claims: Vec<Claim> = candidates.iter().map(claim).collect();
    let key = candidates[negotiator::of(context.settings.negotiator).pick(&claims)?].key;
    let contract = contracts.get_mut(key)?;
    let booking = machines.reserve_in_place_of(gangs, &contract.order().needs, contract.expires)?;
    contract.slots.add_stopgap(context.now, booking);
    contracts.mark_changed(key);
    Some((key, booking))
}
