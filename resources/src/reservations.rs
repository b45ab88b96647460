//! One machine's book of reservations. It never promises more than the machine has, nor guests more
//! than the owner lends.

use std::collections::{BTreeMap, BTreeSet};

use potluck_proto::{Amounts, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReservationId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Owner,
    Guest,
}

#[derive(Debug)]
struct Reservation {
    holder: Holder,
    /// What it holds now. A suspended reservation holds no CPUs.
    held: Amounts,
    cpus: u32,
    units: Vec<(String, Vec<u32>)>,
    expires: Time,
}

#[derive(Debug, Default)]
pub struct Reservations {
    total: Amounts,
    lendable: Amounts,
    used: Amounts,
    lent: Amounts,
    taken_units: BTreeMap<String, BTreeSet<u32>>,
    entries: BTreeMap<ReservationId, Reservation>,
    issued: u64,
}

impl Reservations {
    /// Lower limits end nothing; they only refuse new reservations until enough are released.
    pub fn set_limits(&mut self, total: Amounts, lendable: Amounts) {
        (self.total, self.lendable) = (total, lendable);
    }

    /// The most that `holder` could have on an empty machine.
    pub fn limit(&self, holder: Holder) -> Amounts {
        match holder {
            Holder::Owner => self.total.clone(),
            Holder::Guest => self.total.least(&self.lendable),
        }
    }

    /// What `holder` could still reserve.
    pub fn room(&self, holder: Holder) -> Amounts {
        let free = self.total.less(&self.used);
        match holder {
            Holder::Owner => free,
            Holder::Guest => free.least(&self.lendable.less(&self.lent)),
        }
    }

    pub fn used(&self) -> &Amounts {
        &self.used
    }

    pub fn lent(&self) -> &Amounts {
        &self.lent
    }

    pub fn reserve(&mut self, holder: Holder, needs: &Amounts, expires: Time) -> Option<ReservationId> {
        if self.room(holder).fits(needs) == 0 {
            return None;
        }
        let units = needs.counted.iter().map(|(name, count)| (name.clone(), self.take_units(name, *count)));
        let units = units.collect();
        self.hold(holder, needs);
        self.issued += 1;
        let id = ReservationId(self.issued);
        self.entries
            .insert(id, Reservation { holder, held: needs.clone(), cpus: needs.cpus, units, expires });
        Some(id)
    }

    pub fn renew(&mut self, id: ReservationId, expires: Time) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.expires = expires;
        }
    }

    /// The check before a start. Returns the counted units that the task gets, or nothing if the
    /// reservation has expired or is suspended.
    pub fn admit(&self, id: ReservationId, now: Time) -> Option<Vec<(String, Vec<u32>)>> {
        let entry =
            self.entries.get(&id).filter(|entry| now < entry.expires && entry.held.cpus == entry.cpus)?;
        Some(entry.units.clone())
    }

    pub fn release(&mut self, id: ReservationId) {
        let Some(entry) = self.entries.remove(&id) else { return };
        self.let_go(entry.holder, &entry.held);
        for (name, units) in entry.units {
            self.taken_units.entry(name).or_default().retain(|unit| !units.contains(unit));
        }
    }

    /// Suspends `other` and reserves, or else changes nothing.
    pub fn reserve_in_place_of(
        &mut self,
        other: ReservationId,
        holder: Holder,
        needs: &Amounts,
        expires: Time,
    ) -> Option<ReservationId> {
        let (lender, cpus) = self.entries.get(&other).map(|entry| (entry.holder, entry.held.cpus))?;
        self.suspend(other);
        let reserved = self.reserve(holder, needs, expires);
        if reserved.is_none() {
            self.hold(lender, &Amounts::cpus(cpus));
            self.entries.entry(other).and_modify(|entry| entry.held.cpus = cpus);
        }
        reserved
    }

    /// Frees the CPUs. A stopped process keeps everything else.
    pub fn suspend(&mut self, id: ReservationId) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let (holder, cpus) = (entry.holder, std::mem::take(&mut entry.held.cpus));
        self.let_go(holder, &Amounts::cpus(cpus));
    }

    /// Takes the CPUs again, if they are free.
    pub fn resume(&mut self, id: ReservationId) -> bool {
        let Some(entry) = self.entries.get(&id) else { return false };
        let (holder, missing) = (entry.holder, entry.cpus - entry.held.cpus);
        if self.room(holder).cpus < missing {
            return false;
        }
        self.hold(holder, &Amounts::cpus(missing));
        self.entries.entry(id).and_modify(|entry| entry.held.cpus = entry.cpus);
        true
    }

    fn take_units(&mut self, name: &str, count: u32) -> Vec<u32> {
        let taken = self.taken_units.entry(name.into()).or_default();
        let units: Vec<u32> = (0..).filter(|unit| !taken.contains(unit)).take(count as usize).collect();
        taken.extend(&units);
        units
    }

    fn hold(&mut self, holder: Holder, amounts: &Amounts) {
        self.used.add(amounts);
        if holder == Holder::Guest {
            self.lent.add(amounts);
        }
    }

    fn let_go(&mut self, holder: Holder, amounts: &Amounts) {
        self.used.subtract(amounts);
        if holder == Holder::Guest {
            self.lent.subtract(amounts);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use potluck_proto::GPUS;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn machine() -> Reservations {
        let mut book = Reservations::default();
        let total = Amounts { cpus: 4, memory: 100, disk: 100, counted: [(GPUS.into(), 2)].into() };
        book.set_limits(total.clone(), Amounts { cpus: 3, memory: 50, ..total });
        book
    }

    fn later() -> Time {
        Time::ZERO + Duration::from_secs(10)
    }

    #[test]
    fn an_expired_reservation_admits_no_start_until_it_is_renewed() {
        let mut book = machine();
        let id = book.reserve(Holder::Guest, &Amounts::cpus(1), later()).unwrap();
        assert!(book.admit(id, Time::ZERO).is_some());
        assert!(book.admit(id, later()).is_none());
        book.renew(id, later() + Duration::from_secs(1));
        assert!(book.admit(id, later()).is_some());
    }

    #[test]
    fn no_two_tasks_get_the_same_gpu() {
        let mut book = machine();
        let needs = Amounts { counted: [(GPUS.into(), 1)].into(), ..Amounts::cpus(1) };
        let reserve = |book: &mut Reservations| book.reserve(Holder::Owner, &needs, later());
        let (first, second) = (reserve(&mut book).unwrap(), reserve(&mut book).unwrap());
        assert_eq!(book.admit(second, Time::ZERO), Some(vec![(GPUS.into(), vec![1])]));
        assert_eq!(reserve(&mut book), None);
        book.release(first);
        let third = reserve(&mut book).unwrap();
        assert_eq!(book.admit(third, Time::ZERO), Some(vec![(GPUS.into(), vec![0])]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn nothing_is_oversubscribed_or_leaked(
            steps in prop::collection::vec((0..4u8, any::<bool>(), 1..4u32, 0..60u64, any::<usize>()), 1..60)
        ) {
            let mut book = machine();
            let mut ids = Vec::new();
            for (action, guest, cpus, memory, pick) in steps {
                let holder = if guest { Holder::Guest } else { Holder::Owner };
                match (action, ids.get(pick % ids.len().max(1)).copied()) {
                    (1, Some(id)) => book.release(id),
                    (2, Some(id)) => book.suspend(id),
                    (3, Some(id)) => drop(book.resume(id)),
                    _ => ids.extend(book.reserve(holder, &Amounts { memory, ..Amounts::cpus(cpus) }, later())),
                }
                let sum = |only_guests: bool| {
                    let entries = book.entries.values().filter(|entry| !only_guests || entry.holder == Holder::Guest);
                    entries.fold((0, 0), |sum, entry| (sum.0 + entry.held.cpus, sum.1 + entry.held.memory))
                };
                let (all, guests) = (sum(false), sum(true));
                prop_assert!(all.0 <= 4 && all.1 <= 100 && guests.0 <= 3 && guests.1 <= 50);
            }
            ids.into_iter().for_each(|id| book.release(id));
            prop_assert_eq!(book.room(Holder::Guest), book.limit(Holder::Guest));
            prop_assert_eq!(book.room(Holder::Owner), book.limit(Holder::Owner));
        }
    }
}
