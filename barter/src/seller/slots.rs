//! One contract's slots, and how many it should have on each machine. A slot is one reservation on one
//! machine; a busy one changes hands when its task ends.

use std::collections::BTreeMap;

use potluck_proto::{AttemptId, NodeId, Time};

use super::machines::{Booking, Machines};

#[derive(Default)]
pub struct Slots {
    held: Vec<Slot>,
    pub targets: BTreeMap<NodeId, u32>,
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub booking: Booking,
    pub attempt: Option<AttemptId>,
    /// When it was reserved, and then when its attempt started.
    pub since: Time,
    /// No attempt has started in it yet.
    pub is_unused: bool,
    pub suspended: bool,
    pub tenure: Tenure,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    Own,
    /// It is a gang's, and a stopgap has its CPUs for now.
    Backfilled,
    /// It has the CPUs of a gang's slot, and so does not count against the targets.
    Stopgap,
}

impl Slot {
    pub fn machine(&self) -> NodeId {
        self.booking.machine
    }

    fn is_usable(&self) -> bool {
        self.attempt.is_none() && self.tenure != Tenure::Backfilled
    }
}

impl Slots {
    pub fn all(&self) -> &[Slot] {
        &self.held
    }

    pub fn get(&self, booking: Booking) -> Option<&Slot> {
        self.position(booking).map(|index| &self.held[index])
    }

    pub fn on(&self, machine: NodeId) -> impl Iterator<Item = &Slot> {
        self.held.iter().filter(move |slot| slot.machine() == machine)
    }

    /// Those that count against the target.
    fn dealt_on(&self, machine: NodeId) -> impl Iterator<Item = &Slot> {
        self.on(machine).filter(|slot| slot.tenure != Tenure::Stopgap)
    }

    /// Those in which an attempt could start now.
    pub fn vacant(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.held.iter_mut().filter(|slot| slot.is_usable())
    }

    /// How many those are.
    pub fn usable(&self) -> usize {
        self.held.iter().filter(|slot| slot.is_usable()).count()
    }

    pub fn target(&self, machine: NodeId) -> u32 {
        self.targets.get(&machine).copied().unwrap_or(0)
    }

    /// Those of its own that are not suspended.
    pub fn active(&self, machine: NodeId) -> u32 {
        self.dealt_on(machine).filter(|slot| !slot.suspended).count() as u32
    }

    /// Those that will take another task.
    pub fn lasting(&self) -> u32 {
        let stopgaps = self.held.iter().filter(|slot| slot.tenure == Tenure::Stopgap).count() as u32;
        self.targets.iter().map(|(&machine, &target)| self.active(machine).min(target)).sum::<u32>()
            + stopgaps
    }

    pub fn add(&mut self, now: Time, booking: Booking) {
        self.push(now, booking, Tenure::Own);
    }

    pub fn add_stopgap(&mut self, now: Time, booking: Booking) {
        self.push(now, booking, Tenure::Stopgap);
    }

    fn push(&mut self, since: Time, booking: Booking, tenure: Tenure) {
        self.held.push(Slot { booking, attempt: None, since, suspended: false, is_unused: true, tenure });
    }

    pub fn occupy(&mut self, booking: Booking, attempt: AttemptId, now: Time) {
        if let Some(slot) = self.get_mut(booking) {
            (slot.attempt, slot.since, slot.is_unused) = (Some(attempt), now, false);
        }
    }

    /// Whether the machine's slots stay with the contract when their tasks end, and not for a suspended one.
    pub fn are_kept_on(&self, machine: NodeId) -> bool {
        !self.has_suspended(machine) && self.active(machine) <= self.target(machine)
    }

    pub fn note_backfill(&mut self, booking: Booking) {
        self.get_mut(booking).into_iter().for_each(|slot| slot.tenure = Tenure::Backfilled);
    }

    /// The slot becomes an ordinary one. It is released if it is a vacant stopgap, or a gang's that cannot have its CPUs back.
    pub fn end_backfill(&mut self, booking: Booking, machines: &mut Machines) {
        let Some(index) = self.position(booking) else { return };
        let slot = &mut self.held[index];
        let stays = match std::mem::replace(&mut slot.tenure, Tenure::Own) {
            Tenure::Backfilled => machines.resume(booking),
            _ => slot.attempt.is_some(),
        };
        if !stays {
            machines.release(self.held.swap_remove(index).booking);
        }
    }

    pub fn has_suspended(&self, machine: NodeId) -> bool {
        self.on(machine).any(|slot| slot.suspended)
    }

    pub fn suspend(&mut self, attempt: AttemptId, machines: &mut Machines) {
        if let Some(slot) = self.held.iter_mut().find(|slot| slot.attempt == Some(attempt)) {
            slot.suspended = true;
            machines.suspend(slot.booking);
        }
    }

    /// Gives a suspended attempt on the machine its CPUs again, if they are free.
    pub fn resume(&mut self, machine: NodeId, machines: &mut Machines) -> Option<AttemptId> {
        let slot = self.held.iter_mut().find(|slot| slot.machine() == machine && slot.suspended)?;
        slot.suspended = !machines.resume(slot.booking);
        slot.attempt.filter(|_| !slot.suspended)
    }

    /// Releases the vacant slots that are over the targets.
    pub fn release_surplus(&mut self, machines: &mut Machines) {
        let (mut counts, mut surplus) = (BTreeMap::new(), Vec::new());
        let is_spare = |slot: &Slot| slot.attempt.is_none() && slot.tenure != Tenure::Stopgap;
        for (index, slot) in self.held.iter().enumerate().rev().filter(|(_, slot)| is_spare(slot)) {
            let machine = slot.machine();
            // A suspended task counts, as it has the first claim on its contract's CPUs.
            let count = counts.entry(machine).or_insert_with(|| self.dealt_on(machine).count() as u32);
            if *count > self.target(machine) {
                *count -= 1;
                surplus.push(index);
            }
        }
        for index in surplus {
            machines.release(self.held.swap_remove(index).booking);
        }
    }

    /// Releases the attempt's slot, and returns whether it had one.
    pub fn release(&mut self, attempt: AttemptId, machines: &mut Machines) -> bool {
        let Some(index) = self.index_of(attempt) else { return false };
        machines.release(self.held.swap_remove(index).booking);
        true
    }

    /// The attempt has left its slot, which takes the next one unless it is owed to somebody else.
    /// Returns whether it was released.
    pub fn vacate(&mut self, attempt: AttemptId, machines: &mut Machines) -> bool {
        let Some(index) = self.index_of(attempt) else { return false };
        let machine = self.held[index].machine();
        let is_stopgap = self.held[index].tenure == Tenure::Stopgap;
        if is_stopgap || !self.are_kept_on(machine) {
            return self.release(attempt, machines);
        }
        self.held[index].attempt = None;
        false
    }

    /// The machine has gone, and its book with it.
    pub fn lose_machine(&mut self, machine: NodeId) {
        self.held.retain(|slot| slot.machine() != machine);
    }

    fn position(&self, booking: Booking) -> Option<usize> {
        self.held.iter().position(|slot| slot.booking == booking)
    }

    fn get_mut(&mut self, booking: Booking) -> Option<&mut Slot> {
        self.position(booking).map(|index| &mut self.held[index])
    }

    fn index_of(&self, attempt: AttemptId) -> Option<usize> {
        self.held.iter().position(|slot| slot.attempt == Some(attempt))
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::Amounts;
    use potluck_resources::reservations::Holder;

    use super::*;
    use crate::seller::fixtures::{attempt, node, site};

    /// Three slots, as is their target, of which two run tasks 1 and 2.
    fn two_of_three_busy() -> (Slots, Machines) {
        let (mut slots, mut machines) = (Slots::default(), site(3));
        slots.targets.insert(node(0), 3);
        while let Some(booking) = machines.reserve(node(0), Holder::Guest, &Amounts::cpus(1), Time::ZERO) {
            slots.add(Time::ZERO, booking);
        }
        slots.vacant().zip(1..=2).for_each(|(slot, task)| slot.attempt = Some(attempt(task)));
        (slots, machines)
    }

    #[test]
    fn a_lower_target_takes_vacant_slots_at_once_and_busy_ones_as_their_tasks_end() {
        let (mut slots, mut machines) = two_of_three_busy();
        slots.targets.insert(node(0), 1);
        slots.release_surplus(&mut machines);
        assert_eq!((machines.cpus().lent, slots.lasting()), (2, 1));
        assert!(slots.vacate(attempt(1), &mut machines));
        assert!(!slots.vacate(attempt(2), &mut machines));
        assert_eq!((machines.cpus().lent, slots.vacant().count()), (1, 1));
    }

    #[test]
    fn a_suspended_task_gets_the_cpus_of_the_next_that_ends() {
        let (mut slots, mut machines) = two_of_three_busy();
        slots.suspend(attempt(1), &mut machines);
        machines.reserve(node(0), Holder::Owner, &Amounts::cpus(1), Time::ZERO).unwrap();
        assert_eq!(slots.resume(node(0), &mut machines), None);
        assert!(slots.vacate(attempt(2), &mut machines));
        assert_eq!(slots.resume(node(0), &mut machines), Some(attempt(1)));
    }
}
