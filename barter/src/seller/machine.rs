//! One of the site's machines: its description and its reservations.

use potluck_proto::{Amounts, Favours, Listing};
use potluck_resources::reservations::{Holder, Reservations};

#[derive(Default)]
pub struct Machine {
    described: Listing,
    price: Favours,
    pub paused: bool,
    pub book: Reservations,
}

/// How much of a machine's description has changed.
#[derive(PartialEq)]
pub enum Change {
    LiveFigures,
    /// The memory or disk that it can lend, which drifts with what is free.
    Room,
    Terms,
}

impl Machine {
    pub fn update(&mut self, listing: Listing, paused: bool) -> Change {
        fn terms(listing: &Listing) -> impl PartialEq {
            let Listing { name, labels, total, lendable, network, refuses_probes, yielding, .. } = listing;
            (name, labels, total, lendable.cpus, &lendable.counted, network, refuses_probes, yielding)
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

    pub fn apply_terms(&mut self, price: Favours, lends: bool) {
        self.price = price;
        let lendable =
            if lends && !self.is_yielding() { self.described.lendable.clone() } else { Amounts::default() };
        self.book.set_limits(self.described.total.clone(), lendable);
    }

    pub fn lendable_disk(&self) -> u64 {
        self.described.lendable.disk
    }

    pub fn is_yielding(&self) -> bool {
        self.described.yielding
    }

    pub fn name(&self) -> &str {
        &self.described.name
    }

    /// The description, with the site's price and without what is reserved.
    pub fn listing(&self) -> Listing {
        Listing {
            free: self.book.room(Holder::Owner).least(&self.described.free),
            lendable: self.book.limit(Holder::Guest),
            price: self.price,
            ..self.described.clone()
        }
    }
}
