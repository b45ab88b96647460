//! Decides which task must go when tasks that stated no need have taken more than is spare.

use std::collections::BTreeMap;

use potluck_proto::{Amounts, RunId, limits};

use super::orders::{Eviction, Space, Store};

/// What some tasks may use together.
#[derive(Clone, Copy)]
pub struct Budget {
    pub cpus: u32,
    pub space: Space,
}

impl Budget {
    const UNLIMITED: Self = Self { cpus: 1, space: Space::UNLIMITED };

    pub fn of(amounts: &Amounts) -> Self {
        Self { cpus: amounts.cpus.max(1), space: Space::of(amounts) }
    }
}

struct Claim {
    guest: bool,
    cpus: u32,
    stated: Space,
    held: Space,
    evicted: bool,
}

pub struct Pressure {
    pub all: Budget,
    pub guests: Budget,
    claims: BTreeMap<RunId, Claim>,
}

impl Default for Pressure {
    fn default() -> Self {
        Self { all: Budget::UNLIMITED, guests: Budget::UNLIMITED, claims: BTreeMap::new() }
    }
}

impl Pressure {
    fn budget(&self, guest: bool) -> Budget {
        if guest { self.guests } else { self.all }
    }

    /// Gives the most that the task could use if it were alone.
    pub fn admit(&mut self, run: RunId, needs: &Amounts, guest: bool) -> Space {
        let (stated, held) = (Space::of(needs), Space::default());
        self.claims.insert(run, Claim { guest, cpus: needs.cpus.max(1), stated, held, evicted: false });
        self.ceiling(guest)
    }

    pub fn ceiling(&self, guest: bool) -> Space {
        self.budget(guest).space
    }

    pub fn update(&mut self, run: RunId, held: Space) {
        self.claims.entry(run).and_modify(|claim| claim.held = held);
    }

    pub fn held_by_guests(&self) -> Amounts {
        let sum =
            |store| self.claims.values().filter(|claim| claim.guest).map(|claim| claim.held.get(store)).sum();
        Amounts { memory: sum(Store::Memory), disk: sum(Store::Disk), ..Amounts::default() }
    }

    pub fn release(&mut self, run: RunId) {
        self.claims.remove(&run);
    }

    /// The next task to end, if any. `free` is what the machine itself has left.
    pub fn evict(&mut self, free: Space) -> Option<(RunId, Eviction)> {
        let (run, eviction) =
            [Store::Memory, Store::Disk].into_iter().find_map(|store| self.victim(store, free.get(store)))?;
        self.claims.get_mut(&run)?.evicted = true;
        Some((run, eviction))
    }

    fn victim(&self, store: Store, free: u64) -> Option<(RunId, Eviction)> {
        let staying = |guests_only: bool| {
            self.claims.iter().filter(move |(_, claim)| !claim.evicted && (claim.guest || !guests_only))
        };
        let furthest_over = |guests_only, least: u64| {
            let unstated = staying(guests_only)
                .filter(|(_, it)| it.stated.get(store) == 0 && it.held.get(store) >= least);
            unstated.max_by_key(|(_, claim)| self.over_share(claim, store))
        };
        for guests_only in [true, false] {
            // A reservation is not spare, used or not.
            let taken =
                staying(guests_only).map(|(_, claim)| claim.stated.get(store).max(claim.held.get(store)));
            if taken.fold(0, u64::saturating_add) > self.budget(guests_only).space.get(store)
                && let Some((run, claim)) = furthest_over(guests_only, 1)
            {
                let is_for_owner = claim.guest && !guests_only && staying(false).any(|(_, it)| !it.guest);
                return Some((*run, Eviction { store, is_for_owner }));
            }
        }
        let leaving = self.claims.values().filter(|claim| claim.evicted).map(|claim| claim.held.get(store));
        let short =
            leaving.fold(free, u64::saturating_add) < limits::SPARE_BYTES.min(self.all.space.get(store) / 16);
        let (run, claim) = furthest_over(false, limits::RELIEF_BYTES).filter(|_| short)?;
        // One that is over its share may have filled the machine by itself, and would do so again.
        Some((*run, Eviction { store, is_for_owner: claim.guest && self.over_share(claim, store) <= 0 }))
    }

    /// A task's share of memory and disk is its share of the CPUs.
    fn over_share(&self, claim: &Claim, store: Store) -> i128 {
        let budget = self.budget(claim.guest);
        let share = i128::from(budget.space.get(store)) * i128::from(claim.cpus) / i128::from(budget.cpus);
        i128::from(claim.held.get(store)) - share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// Eight CPUs and 16 GiB, of which guests get four and 8. Each task is (guest, CPUs, stated, held).
    fn machine(tasks: &[(bool, u32, u64, u64)]) -> Pressure {
        let budget = |cpus, memory| Budget { cpus, space: Space { memory, disk: u64::MAX } };
        let mut pressure =
            Pressure { all: budget(8, 16 * GIB), guests: budget(4, 8 * GIB), ..Pressure::default() };
        for (run, (guest, cpus, stated, held)) in (0..).map(RunId).zip(tasks) {
            pressure.admit(run, &Amounts { memory: stated * GIB, ..Amounts::cpus(*cpus) }, *guest);
            pressure.update(run, Space { memory: held * GIB, disk: 0 });
        }
        pressure
    }

    fn evicted(mut pressure: Pressure, free_memory: u64) -> Vec<u64> {
        let free = Space { memory: free_memory, disk: u64::MAX };
        std::iter::from_fn(|| pressure.evict(free)).map(|(run, _)| run.0).collect()
    }

    #[test]
    fn spare_memory_is_anyones() {
        assert_eq!(evicted(machine(&[(true, 1, 0, 7), (true, 1, 0, 1), (false, 1, 0, 7)]), GIB), []);
    }

    #[test]
    fn the_task_furthest_over_its_share_goes_though_another_holds_more() {
        assert_eq!(evicted(machine(&[(true, 3, 0, 6), (true, 1, 0, 3)]), GIB), [1]);
    }

    #[test]
    fn a_reservation_is_kept_free_for_its_task() {
        assert_eq!(evicted(machine(&[(true, 1, 6, 0), (true, 1, 0, 3)]), GIB), [1]);
        assert_eq!(evicted(machine(&[(false, 1, 12, 0), (true, 1, 0, 4), (false, 1, 0, 1)]), GIB), [1]);
    }

    #[test]
    fn a_guest_goes_for_the_owner_unless_it_or_other_guests_took_the_room() {
        let is_for_owner =
            |tasks, memory| machine(tasks).evict(Space { memory, disk: u64::MAX }).unwrap().1.is_for_owner;
        assert!(is_for_owner(&[(false, 1, 12, 0), (true, 1, 0, 5)], GIB));
        assert!(is_for_owner(&[(true, 1, 0, 1)], 0));
        assert!(!is_for_owner(&[(true, 1, 0, 7)], 0));
        assert!(!is_for_owner(&[(true, 1, 6, 0), (true, 1, 0, 3), (false, 1, 1, 0)], GIB));
        assert!(!is_for_owner(&[(false, 1, 12, 0), (false, 1, 0, 5)], GIB));
    }

    #[test]
    fn a_machine_that_other_programs_filled_loses_one_task() {
        assert_eq!(evicted(machine(&[(true, 1, 4, 4), (true, 1, 0, 2), (false, 1, 0, 1)]), 0), [1]);
        assert_eq!(evicted(machine(&[(true, 1, 0, 0)]), 0), []);
    }
}
