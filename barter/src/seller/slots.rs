//! Moves each contract's slots toward its targets. A slot is one reservation on one machine; a busy
//! one changes hands when its task ends.

use std::collections::BTreeMap;

use potluck_proto::message::site::Wish;
use potluck_proto::{AttemptId, NodeId, Time};
use potluck_resources::reservations::{Holder, ReservationId};

use super::Seller;
use super::contracts::ContractKey;
use crate::context::Context;

#[derive(Clone, Copy)]
pub struct Slot {
    pub machine: NodeId,
    pub reservation: ReservationId,
    pub attempt: Option<AttemptId>,
    /// When its attempt started.
    pub since: Time,
    pub suspended: bool,
}

impl Seller {
    pub(super) fn follow_targets(&mut self, context: &mut Context) {
        let mut keys: Vec<ContractKey> = self.contracts.keys().copied().collect();
        for &key in &keys {
            self.release_surplus(key);
        }
        keys.sort_by_key(|key| key.buyer != context.me);
        for &key in &keys {
            let targets =
                self.contracts.get(&key).map(|contract| contract.targets.clone()).unwrap_or_default();
            for (machine, target) in targets {
                let active = self.contracts.get(&key).map_or(target, |contract| contract.active(machine));
                for _ in active..target {
                    if !(self.add_slot(context, key, machine)
                        || (self.make_room(context, key, machine) && self.add_slot(context, key, machine)))
                    {
                        break;
                    }
                }
            }
        }
        self.touched.extend(keys);
    }

    fn release_surplus(&mut self, key: ContractKey) {
        let Some(contract) = self.contracts.get(&key) else { return };
        let (mut held, mut surplus) = (BTreeMap::new(), Vec::new());
        for (index, slot) in
            contract.slots.iter().enumerate().rev().filter(|(_, slot)| slot.attempt.is_none())
        {
            // A suspended task counts, as it has the first claim on its contract's CPUs.
            let count = || contract.slots.iter().filter(|other| other.machine == slot.machine).count() as u32;
            let held = held.entry(slot.machine).or_insert_with(count);
            if *held > contract.target(slot.machine) {
                *held -= 1;
                surplus.push(index);
            }
        }
        surplus.into_iter().for_each(|index| self.release_slot(key, index));
    }

    pub(super) fn release_slot(&mut self, key: ContractKey, index: usize) {
        let Some(contract) = self.contracts.get_mut(&key) else { return };
        let slot = contract.slots.swap_remove(index);
        self.machines.entry(slot.machine).and_modify(|machine| machine.book.release(slot.reservation));
        self.stale_listings = true;
        self.touched.insert(key);
    }

    /// Resumes a suspended task if the contract has one on this machine, and else reserves a new slot.
    fn add_slot(&mut self, context: &mut Context, key: ContractKey, id: NodeId) -> bool {
        let (Some(contract), Some(machine)) = (self.contracts.get_mut(&key), self.machines.get_mut(&id))
        else {
            return false;
        };
        if let Some(slot) = contract.slots.iter_mut().find(|slot| slot.machine == id && slot.suspended) {
            if !machine.book.resume(slot.reservation) {
                return false;
            }
            slot.suspended = false;
            if let Some(attempt) = slot.attempt {
                self.steer(context, key.buyer, attempt, Wish::Run);
            }
        } else {
            let needs = &contract.request.order.needs;
            let Some(reservation) = machine.book.reserve(contract.holder, needs, contract.expires) else {
                return false;
            };
            contract.slots.push(Slot {
                machine: id,
                reservation,
                attempt: None,
                since: context.now,
                suspended: false,
            });
        }
        self.stale_listings = true;
        true
    }

    /// The attempt has left its slot, which takes the next one unless it is owed to somebody else.
    pub(super) fn vacate(&mut self, key: ContractKey, attempt: AttemptId) {
        let Some(contract) = self.contracts.get_mut(&key) else { return };
        let Some(index) = contract.slots.iter().position(|slot| slot.attempt == Some(attempt)) else {
            return;
        };
        contract.slots[index].attempt = None;
        let Slot { machine, suspended, .. } = contract.slots[index];
        let has_suspended = contract.holder == Holder::Guest
            && contract.slots.iter().any(|slot| slot.machine == machine && slot.suspended);
        if suspended || has_suspended || contract.active(machine) > contract.target(machine) {
            self.release_slot(key, index);
            self.stale_slots = true;
        }
        self.touched.insert(key);
    }
}
