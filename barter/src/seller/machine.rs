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

impl Machine {
    /// Returns whether more than its live figures changed.
    pub fn update(&mut self, listing: Listing, paused: bool) -> bool {
        fn terms(listing: &Listing) -> impl PartialEq {
            let Listing { name, labels, total, lendable, network, refuses_probes, yielding, .. } = listing;
            (name, labels, total, lendable, network, refuses_probes, yielding)
        }
        let same = terms(&self.described) == terms(&listing) && self.paused == paused;
        (self.described, self.paused) = (listing, paused);
        !same
    }

    pub fn apply_terms(&mut self, price: Favours, lends: bool) {
        self.price = price;
        let lendable =
            if lends && !self.is_yielding() { self.described.lendable.clone() } else { Amounts::default() };
        self.book.set_limits(self.described.total.clone(), lendable);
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
