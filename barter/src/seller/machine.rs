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
        let (old, new) = (&self.described, &listing);
        let same = (&old.name, &old.labels, &old.total, &old.lendable, old.network, self.paused)
            == (&new.name, &new.labels, &new.total, &new.lendable, new.network, paused);
        (self.described, self.paused) = (listing, paused);
        !same
    }

    pub fn apply_terms(&mut self, price: Favours, lends: bool) {
        self.price = price;
        let lendable = if lends { self.described.lendable.clone() } else { Amounts::default() };
        self.book.set_limits(self.described.total.clone(), lendable);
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
