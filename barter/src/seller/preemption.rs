//! Chooses the guests that give way in mid-task. Suspending frees CPUs and loses nothing, so a guest
//! is killed only for what a stopped process still holds.

use potluck_proto::message::site::Wish;
use potluck_proto::{Amounts, AttemptId, NodeId};
use potluck_resources::reservations::Holder;

use super::contract::{ContractKey, Steering};
use super::contracts::Contracts;
use super::machines::Machines;
use crate::context::Context;
use crate::policy::scheduler::{self, Guest};

struct Candidate {
    key: ContractKey,
    attempt: AttemptId,
    holds: Amounts,
    guest: Guest,
    is_rank: bool,
    suspended: bool,
    /// Its contract would keep the slot in the present deal.
    entitled: bool,
}

/// What would free enough on the machine for one more slot of the contract, if anything would.
pub fn for_one_more_slot(
    context: &Context,
    contracts: &Contracts,
    machines: &Machines,
    key: ContractKey,
    machine: NodeId,
) -> Option<Vec<Steering>> {
    let (contract, scheduler) = (contracts.get(key)?, scheduler::of(context.settings.scheduler));
    let order = contract.order();
    let preempts = contract.holder == Holder::Owner && !order.spare && !order.gang && scheduler.preempts();
    let mut room = machines.get(machine)?.book().room(contract.holder);
    let mut candidates = guests_on(context, contracts, machine, preempts);
    candidates.retain(|guest| guest.key != key && (preempts || (guest.suspended && !guest.entitled)));
    let mut plan = Vec::new();
    while room.fits(&order.needs) == 0 {
        let missing = Amounts { cpus: 0, ..order.needs.less(&room) };
        let only_cpus = missing.memory == 0 && missing.disk == 0 && missing.counted.values().all(|&n| n == 0);
        let helps = |guest: &Candidate| {
            if only_cpus { guest.holds.cpus > 0 } else { missing.less(&guest.holds) != missing }
        };
        let best_class = candidates.iter().filter(|guest| helps(guest)).map(Candidate::class).min()?;
        let choices: Vec<usize> = (0..candidates.len())
            .filter(|&index| helps(&candidates[index]) && candidates[index].class() == best_class)
            .collect();
        let guests: Vec<Guest> = choices.iter().map(|&index| candidates[index].guest).collect();
        // Guests that are suspended already are not the scheduler's to spare.
        let choice = scheduler.victim(&guests).or((!preempts).then_some(0))?;
        let victim = candidates.swap_remove(choices[choice]);
        if only_cpus {
            room.add(&Amounts::cpus(victim.holds.cpus));
            plan.push(victim.give_up_cpus());
        } else {
            room.add(&victim.holds);
            plan.push(victim.steered(Wish::Stop));
        }
    }
    Some(plan)
}

/// Suspends the guests of machines that yield. Those lend nothing meanwhile, so none resumes.
pub fn for_yielding_machines(context: &Context, contracts: &Contracts, machines: &Machines) -> Vec<Steering> {
    let yielding = machines.iter().filter(|(_, machine)| machine.is_yielding());
    let guests = yielding.flat_map(|(id, _)| guests_on(context, contracts, id, true));
    guests.filter(|guest| !guest.suspended).map(|guest| guest.give_up_cpus()).collect()
}

fn guests_on(
    context: &Context,
    contracts: &Contracts,
    machine: NodeId,
    also_running: bool,
) -> Vec<Candidate> {
    let mut guests = Vec::new();
    for contract in contracts.iter().filter(|contract| contract.holder == Holder::Guest) {
        let (key, slots) = (contract.key, &contract.slots);
        if !also_running && !slots.has_suspended(machine) {
            continue;
        }
        let rank = context.ledger.rank(key.buyer);
        let entitled = slots.on(machine).count() as u32 <= slots.target(machine);
        guests.extend(slots.on(machine).filter_map(|slot| {
            Some(Candidate {
                key,
                attempt: slot.attempt?,
                holds: contract.held_by(slot),
                guest: Guest { rank, started: slot.since },
                is_rank: contract.order().gang,
                suspended: slot.suspended,
                entitled,
            })
        }));
    }
    guests
}

impl Candidate {
    /// The scheduler chooses within the lowest class: the suspended, then those over their share.
    fn class(&self) -> (bool, bool) {
        (!self.suspended, self.entitled)
    }

    /// A suspended rank would hold up the rest of its job, on every machine, so a rank is evicted.
    fn give_up_cpus(&self) -> Steering {
        self.steered(if self.is_rank { Wish::Stop } else { Wish::Suspend })
    }

    fn steered(&self, wish: Wish) -> Steering {
        Steering { key: self.key, attempt: self.attempt, wish }
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::message::trade::Order;

    use super::*;
    use crate::seller::fixtures::{Scene, key_of, node, request};

    /// What becomes of a guest that has the only CPU and 60 of 100 bytes, if `asker` wants a slot.
    fn fate(change_guest: fn(&mut Order), asker: u8, memory: u64) -> Option<Vec<Wish>> {
        let (mut scene, mut guest, mut newcomer) = (Scene::new(1), request(1), request(1));
        (guest.order.needs.memory, newcomer.order.needs.memory) = (60, memory);
        change_guest(&mut guest.order);
        scene.occupy(1, guest);
        scene.ask(asker, newcomer);
        let plan =
            for_one_more_slot(&scene.context, &scene.contracts, &scene.machines, key_of(asker), node(0));
        Some(plan?.iter().map(|steering| steering.wish).collect())
    }

    #[test]
    fn a_guest_is_suspended_for_its_cpus_and_evicted_for_its_memory_or_for_being_a_rank() {
        assert_eq!(fate(|_| {}, 0, 40), Some(vec![Wish::Suspend]));
        assert_eq!(fate(|_| {}, 0, 41), Some(vec![Wish::Stop]));
        assert_eq!(fate(|order| order.gang = true, 0, 40), Some(vec![Wish::Stop]));
    }

    #[test]
    fn nobody_gives_way_to_another_guest_or_in_vain() {
        assert_eq!(fate(|_| {}, 2, 40), None);
        assert_eq!(fate(|_| {}, 0, 101), None);
    }
}
