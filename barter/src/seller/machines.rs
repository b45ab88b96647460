//! The site's machines: their descriptions, the owner's terms for them, and their reservations.

use std::collections::BTreeMap;

use potluck_proto::units::show_size;
use potluck_proto::{Amounts, Blob, Favours, Listing, NodeId, Time};
use potluck_resources::reservations::{Holder, ReservationId, Reservations};

#[derive(Default)]
pub struct Machines {
    machines: BTreeMap<NodeId, Machine>,
    paused: bool,
    draining: bool,
    /// The listings may differ from those that were last published.
    changed: bool,
}

#[derive(Default)]
pub struct Machine {
    described: Listing,
    price: Favours,
    paused: bool,
    book: Reservations,
}

/// A reservation, and the machine whose book has it.
#[derive(Clone, Copy, PartialEq)]
pub struct Booking {
    pub machine: NodeId,
    reservation: ReservationId,
}

/// How much of a machine's description has changed.
#[derive(Debug, PartialEq)]
pub enum Change {
    LiveFigures,
    /// The memory or disk that it can lend, which drifts with what is free.
    Room,
    Terms,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteCpus {
    pub total: u32,
    pub own: u32,
    pub lent: u32,
}

impl Machines {
    pub fn new(paused: bool) -> Self {
        Self { paused, ..Self::default() }
    }

    pub fn get(&self, id: NodeId) -> Option<&Machine> {
        self.machines.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Machine)> {
        self.machines.iter().map(|(&id, machine)| (id, machine))
    }

    /// Adds the machine, or updates it. Its limits follow at the next [`Self::apply_terms`].
    pub fn describe(&mut self, id: NodeId, listing: Listing, paused: bool) -> Change {
        self.changed = true;
        self.machines.entry(id).or_default().update(listing, paused)
    }

    pub fn remove(&mut self, id: NodeId) {
        self.machines.remove(&id);
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// Whether the machine, or the whole site, is paused.
    pub fn bars_guests(&self, id: NodeId) -> bool {
        self.get(id).is_some_and(|machine| self.paused || machine.paused)
    }

    /// Sets each machine's price, and the limits of its book.
    pub fn apply_terms(&mut self, price: Favours, trades: bool) {
        for machine in self.machines.values_mut() {
            let lends = trades && !self.paused && !machine.paused && !machine.is_yielding();
            let Listing { total, lendable, .. } = &machine.described;
            let (total, lendable) = match (self.draining, lends) {
                (true, _) => Default::default(),
                (false, true) => (total.clone(), lendable.clone()),
                (false, false) => (total.clone(), Amounts::default()),
            };
            machine.book.set_limits(total, lendable);
            machine.price = price;
        }
        self.changed = true;
    }

    pub fn reserve(&mut self, id: NodeId, holder: Holder, needs: &Amounts, expires: Time) -> Option<Booking> {
        let reservation = self.machines.get_mut(&id)?.book.reserve(holder, needs, expires)?;
        self.changed = true;
        Some(Booking { machine: id, reservation })
    }

    /// Reserves for a guest with the CPUs of another booking, which is suspended if that succeeds.
    pub fn reserve_in_place_of(&mut self, other: Booking, needs: &Amounts, expires: Time) -> Option<Booking> {
        let book = self.book_of(other)?;
        let reservation = book.reserve_in_place_of(other.reservation, Holder::Guest, needs, expires)?;
        self.changed = true;
        Some(Booking { reservation, ..other })
    }

    /// Renews the booking and checks it before a start. Returns the counted units that the task gets.
    pub fn admit(&mut self, booking: Booking, now: Time, expires: Time) -> Option<Vec<(String, Vec<u32>)>> {
        let book = self.book_of(booking)?;
        book.renew(booking.reservation, expires);
        book.admit(booking.reservation, now)
    }

    pub fn suspend(&mut self, booking: Booking) {
        if let Some(book) = self.book_of(booking) {
            book.suspend(booking.reservation);
            self.changed = true;
        }
    }

    /// Takes the booking's CPUs again, if they are free.
    pub fn resume(&mut self, booking: Booking) -> bool {
        let has_resumed = self.book_of(booking).is_some_and(|book| book.resume(booking.reservation));
        self.changed |= has_resumed;
        has_resumed
    }

    pub fn release(&mut self, booking: Booking) {
        if let Some(book) = self.book_of(booking) {
            book.release(booking.reservation);
            self.changed = true;
        }
    }

    fn book_of(&mut self, booking: Booking) -> Option<&mut Reservations> {
        self.machines.get_mut(&booking.machine).map(|machine| &mut machine.book)
    }

    /// Whether the listings are due to be published again.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// Fails if a guest's inputs are more than any machine lends of its disk.
    pub fn could_hold(&self, inputs: &[Blob]) -> Result<(), String> {
        let Some(size) = inputs.iter().map(|blob| blob.size).reduce(u64::saturating_add) else {
            return Ok(());
        };
        let lent = self.machines.values().map(|machine| machine.described.lendable.disk).max().unwrap_or(0);
        // A site that lends none just now hands its tasks back anyway.
        if lent == 0 || size <= lent {
            return Ok(());
        }
        Err(format!("they are {}, and the node lends {} of disk", show_size(size), show_size(lent)))
    }

    /// The peer's own machine comes first.
    pub fn listings(&self, me: NodeId) -> Vec<Listing> {
        let workers = self.iter().filter(|(id, _)| *id != me).map(|(_, machine)| machine);
        self.get(me).into_iter().chain(workers).map(Machine::listing).collect()
    }

    pub fn name_of(&self, id: NodeId) -> Option<String> {
        self.get(id).map(|machine| machine.name().into())
    }

    pub fn cpus(&self) -> SiteCpus {
        let mut cpus = SiteCpus::default();
        for book in self.machines.values().map(|machine| &machine.book) {
            cpus.total += book.limit(Holder::Owner).cpus;
            cpus.own += book.used().cpus - book.lent().cpus;
            cpus.lent += book.lent().cpus;
        }
        cpus
    }
}

impl Machine {
    fn update(&mut self, listing: Listing, paused: bool) -> Change {
        fn terms(listing: &Listing) -> impl PartialEq {
            let Listing { name, labels, total, lendable, network, refuses_probes, yielding, .. } = listing;
            (
                name,
                labels,
                total,
                lendable.cpus,
                &lendable.counted,
                network,
                refuses_probes,
                yielding,
                listing.features(),
            )
        }
        let change = if terms(&self.described) != terms(&listing) || self.paused != paused {
            Change::Terms
        } else if self.described.lendable != listing.lendable {
            Change::Room
        } else {
            Change::LiveFigures
        };
        (self.described, self.paused) = (listing, paused);
        change
    }

    pub fn book(&self) -> &Reservations {
        &self.book
    }

    pub fn is_yielding(&self) -> bool {
        self.described.yielding
    }

    pub fn name(&self) -> &str {
        &self.described.name
    }

    /// The description, with the site's price and without what is reserved.
    pub fn listing(&self) -> Listing {
        let mut listing = Listing {
            free: self.book.room(Holder::Owner).least(&self.described.free),
            lendable: self.book.limit(Holder::Guest),
            price: self.price,
            ..self.described.clone()
        };
        listing.set_features(&self.described.features());
        listing
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::Hash;

    use super::*;
    use crate::seller::fixtures::{listing, node, site};

    #[test]
    fn only_new_terms_count_as_new_terms() {
        let mut machines = site(2);
        let (mut busier, mut fuller) = (listing(2), listing(2));
        busier.free.cpus = 0;
        fuller.lendable.memory = 1;
        assert_eq!(machines.describe(node(0), busier, false), Change::LiveFigures);
        assert_eq!(machines.describe(node(0), fuller.clone(), false), Change::Room);
        assert_eq!(machines.describe(node(0), fuller, true), Change::Terms);
    }

    #[test]
    fn a_paused_site_serves_only_its_owner_and_a_draining_one_nobody() {
        let mut machines = site(4);
        let takers = |machines: &mut Machines| {
            machines.apply_terms(Favours::ZERO, true);
            [Holder::Owner, Holder::Guest]
                .map(|holder| machines.reserve(node(0), holder, &Amounts::cpus(1), Time::ZERO).is_some())
        };
        assert_eq!(takers(&mut machines), [true, true]);
        machines.set_paused(true);
        assert_eq!(takers(&mut machines), [true, false]);
        assert_eq!(machines.cpus(), SiteCpus { total: 4, own: 2, lent: 1 });
        machines.drain();
        assert_eq!(takers(&mut machines), [false, false]);
    }

    #[test]
    fn inputs_must_fit_the_disk_that_is_lent() {
        let blob = |size| Blob { hash: Hash::of(b""), size };
        assert_eq!(site(1).could_hold(&[blob(60), blob(40)]), Ok(()));
        assert!(site(1).could_hold(&[blob(60), blob(41)]).unwrap_err().contains("the node lends"));
    }
}
