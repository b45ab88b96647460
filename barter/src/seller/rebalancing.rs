//! Moves each contract's slots toward its targets.

use potluck_proto::NodeId;
use potluck_proto::message::site::Wish;

use super::contract::{ContractKey, Steering};
use super::contracts::Contracts;
use super::machines::Machines;
use super::preemption;
use crate::context::Context;

/// Changes the slots, and returns what must be done to their attempts to match.
pub fn follow_targets(
    context: &Context,
    contracts: &mut Contracts,
    machines: &mut Machines,
) -> Vec<Steering> {
    contracts.iter_mut().for_each(|contract| contract.slots.release_surplus(machines));
    let mut keys = contracts.keys();
    keys.sort_by_key(|key| key.buyer != context.me);
    let mut round = Round { context, contracts, machines, steerings: Vec::new() };
    for key in keys {
        round.fill(key);
        round.contracts.mark_changed(key);
    }
    round.steerings
}

struct Round<'a> {
    context: &'a Context,
    contracts: &'a mut Contracts,
    machines: &'a mut Machines,
    steerings: Vec<Steering>,
}

impl Round<'_> {
    fn fill(&mut self, key: ContractKey) {
        let Some(slots) = self.contracts.get(key).map(|contract| &contract.slots) else { return };
        let lacking = |(&machine, &target): (&NodeId, &u32)| (machine, slots.active(machine)..target);
        for (machine, lacking) in slots.targets.iter().map(lacking).collect::<Vec<_>>() {
            for _ in lacking {
                if !self.contracts.may_grow(self.context, key, machine) {
                    break;
                }
                let is_added = self.add_slot(key, machine)
                    || (self.make_room(key, machine) && self.add_slot(key, machine));
                if !is_added {
                    break;
                }
            }
        }
    }

    /// Resumes a suspended task if the contract has one on this machine, and else reserves a new slot.
    fn add_slot(&mut self, key: ContractKey, machine: NodeId) -> bool {
        let Some(contract) = self.contracts.get_mut(key) else { return false };
        if contract.slots.has_suspended(machine) {
            let Some(attempt) = contract.slots.resume(machine, self.machines) else { return false };
            self.steerings.push(Steering { key, attempt, wish: Wish::Run });
        } else {
            let (holder, needs) = (contract.holder, &contract.order().needs);
            let Some(booking) = self.machines.reserve(machine, holder, needs, contract.expires) else {
                return false;
            };
            contract.slots.add(self.context.now, booking);
        }
        true
    }

    /// Frees enough on the machine for one more slot of the contract, or else touches nothing.
    fn make_room(&mut self, key: ContractKey, machine: NodeId) -> bool {
        let plan = preemption::for_one_more_slot(self.context, self.contracts, self.machines, key, machine);
        let Some(plan) = plan else { return false };
        plan.iter().for_each(|steering| self.contracts.give_way(*steering, self.machines));
        self.steerings.extend(plan);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seller::fixtures::{Scene, attempt, key_of, request};

    #[test]
    fn the_owners_slot_suspends_a_guest_which_resumes_when_the_slot_is_given_up() {
        let mut scene = Scene::new(1);
        scene.occupy(1, request(1));
        scene.ask(0, request(1));
        let steering = |wish| [Steering { key: key_of(1), attempt: attempt(1), wish }];
        assert_eq!(scene.rebalance(), steering(Wish::Suspend));
        assert_eq!((scene.machines.cpus().own, scene.machines.cpus().lent), (1, 0));
        scene.ask(0, request(0));
        assert_eq!(scene.rebalance(), steering(Wish::Run));
        assert_eq!((scene.machines.cpus().own, scene.machines.cpus().lent), (0, 1));
    }
}
