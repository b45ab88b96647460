//! Takes resources back from guests in mid-task. Suspending frees CPUs and loses nothing, so a guest
//! is killed only for what a stopped process still holds.

use potluck_proto::message::TradeMessage;
use potluck_proto::message::site::Wish;
use potluck_proto::message::trade::Return;
use potluck_proto::{Amounts, AttemptId, NodeId};
use potluck_resources::reservations::Holder;

use super::Seller;
use super::contracts::ContractKey;
use super::slots::Slot;
use crate::context::Context;
use crate::policy::scheduler::{self, Guest};

struct Candidate {
    key: ContractKey,
    slot: Slot,
    attempt: AttemptId,
    holds: Amounts,
    guest: Guest,
    /// Its contract would keep the slot in the present deal.
    entitled: bool,
}

impl Seller {
    /// Frees enough on the machine for one more slot of the contract, or else touches nothing.
    pub(super) fn make_room(&mut self, context: &mut Context, key: ContractKey, machine: NodeId) -> bool {
        let Some(plan) = self.choose_victims(context, key, machine) else { return false };
        for (victim, wish) in plan {
            if wish == Wish::Stop {
                self.evict(context, victim.key, victim.attempt);
            } else {
                self.suspend(context, &victim);
            }
        }
        true
    }

    /// Suspends the guests of machines that yield. Those lend nothing meanwhile, so none resumes.
    pub(super) fn step_aside(&mut self, context: &mut Context) {
        let yielding = self.machines.iter().filter(|(_, machine)| machine.is_yielding());
        let guests: Vec<Candidate> =
            yielding.flat_map(|(&id, _)| self.guests_on(context, id, true)).collect();
        for guest in guests.iter().filter(|guest| !guest.slot.suspended) {
            self.suspend(context, guest);
        }
    }

    fn choose_victims(
        &self,
        context: &Context,
        key: ContractKey,
        machine: NodeId,
    ) -> Option<Vec<(Candidate, Wish)>> {
        let contract = self.contracts.get(&key)?;
        let needs = &contract.request.order.needs;
        let order = &contract.request.order;
        let preempts = contract.holder == Holder::Owner
            && !order.spare
            && !order.gang
            && scheduler::of(context.settings.scheduler).preempts();
        let mut room = self.machines.get(&machine)?.book.room(contract.holder);
        let mut candidates = self.guests_on(context, machine, preempts);
        candidates
            .retain(|guest| guest.key != key && (preempts || (guest.slot.suspended && !guest.entitled)));
        let mut plan = Vec::new();
        while room.fits(needs) == 0 {
            let missing = Amounts { cpus: 0, ..needs.less(&room) };
            let only_cpus =
                missing.memory == 0 && missing.disk == 0 && missing.counted.values().all(|&n| n == 0);
            let helps = |guest: &Candidate| {
                if only_cpus { guest.holds.cpus > 0 } else { missing.less(&guest.holds) != missing }
            };
            let best_class = candidates.iter().filter(|guest| helps(guest)).map(Candidate::class).min()?;
            let choices: Vec<usize> = (0..candidates.len())
                .filter(|&index| helps(&candidates[index]) && candidates[index].class() == best_class)
                .collect();
            let guests: Vec<Guest> = choices.iter().map(|&index| candidates[index].guest).collect();
            // Guests that are suspended already are not the scheduler's to spare.
            let choice =
                scheduler::of(context.settings.scheduler).victim(&guests).or((!preempts).then_some(0))?;
            let victim = candidates.swap_remove(choices[choice]);
            room.add(&if only_cpus { Amounts::cpus(victim.holds.cpus) } else { victim.holds.clone() });
            plan.push((victim, if only_cpus { Wish::Suspend } else { Wish::Stop }));
        }
        Some(plan)
    }

    fn guests_on(&self, context: &Context, machine: NodeId, also_running: bool) -> Vec<Candidate> {
        let mut guests = Vec::new();
        for (&key, contract) in self.contracts.iter().filter(|(_, contract)| contract.holder == Holder::Guest)
        {
            if !also_running && !contract.slots.iter().any(|slot| slot.suspended) {
                continue;
            }
            let (rank, needs) = (context.ledger.rank(key.buyer), &contract.request.order.needs);
            let held = contract.slots.iter().filter(|slot| slot.machine == machine);
            let entitled = held.clone().count() as u32 <= contract.target(machine);
            guests.extend(held.filter_map(|&slot| {
                let attempt = slot.attempt?;
                let holds = Amounts { cpus: if slot.suspended { 0 } else { needs.cpus }, ..needs.clone() };
                let guest = Guest { rank, started: slot.since };
                Some(Candidate { key, slot, attempt, holds, guest, entitled })
            }));
        }
        guests
    }

    fn suspend(&mut self, context: &mut Context, victim: &Candidate) {
        // A suspended rank would hold up the rest of its job, on every machine.
        if self.contracts.get(&victim.key).is_some_and(|contract| contract.request.order.gang) {
            return self.evict(context, victim.key, victim.attempt);
        }
        let slots = self.contracts.get_mut(&victim.key).into_iter().flat_map(|contract| &mut contract.slots);
        slots.filter(|slot| slot.attempt == Some(victim.attempt)).for_each(|slot| slot.suspended = true);
        self.machines
            .entry(victim.slot.machine)
            .and_modify(|machine| machine.book.suspend(victim.slot.reservation));
        self.steer(context, victim.key.buyer, victim.attempt, Wish::Suspend);
    }

    /// Kills the attempt and hands it back. Its slot is free at once.
    pub(super) fn evict(&mut self, context: &mut Context, key: ContractKey, attempt: AttemptId) {
        self.steer(context, key.buyer, attempt, Wish::Stop);
        let slots = self.contracts.get(&key).map_or(&[][..], |contract| &contract.slots);
        if let Some(index) = slots.iter().position(|slot| slot.attempt == Some(attempt)) {
            self.release_slot(key, index);
            self.stale_slots = true;
        }
        self.forget(key.buyer, attempt);
        context.out.send(key.buyer, TradeMessage::Returned { attempt, why: Return::Evicted });
    }

    /// Evicts every attempt whose buyer and machine pass the test.
    pub(super) fn evict_all(&mut self, context: &mut Context, test: impl Fn(NodeId, NodeId) -> bool) {
        let mut doomed = Vec::new();
        for (&key, contract) in &self.contracts {
            let slots = contract.slots.iter().filter(|slot| test(key.buyer, slot.machine));
            doomed.extend(slots.filter_map(|slot| Some((key, slot.attempt?))));
        }
        for (key, attempt) in doomed {
            self.evict(context, key, attempt);
        }
    }
}

impl Candidate {
    /// The scheduler chooses within the lowest class: the suspended, then those over their share.
    fn class(&self) -> (bool, bool) {
        (!self.slot.suspended, self.entitled)
    }
}
