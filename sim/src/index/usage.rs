//! The machines' loads and prices, which the paper also makes up.

use potluck_proto::{Favours, Listing};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

pub(super) const HIGHEST_PRICE: u64 = 10_000_000;
pub(super) const HIGHEST_LOAD: u8 = 80;

pub(super) fn usage(rng: &mut ChaCha8Rng) -> (u8, Favours) {
    (rng.random_range(5..=HIGHEST_LOAD), Favours(rng.random_range(0..=HIGHEST_PRICE)))
}

/// The next load and price. The new price makes sure that the update is published.
pub(super) fn drift(listing: &Listing, rng: &mut ChaCha8Rng) -> (u8, Favours) {
    let load = listing.load.saturating_add_signed(rng.random_range(-5..=5));
    let price = listing.price.0.saturating_add_signed(rng.random_range(-100_000..=100_000));
    (load.min(HIGHEST_LOAD), Favours(price.min(HIGHEST_PRICE)))
}
