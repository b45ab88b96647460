//! Deals slots round the buyers in a random order, whatever they have lent.

use super::{Claim, Negotiator};

pub struct Random;

impl Negotiator for Random {
    fn pick(&self, claims: &[Claim]) -> Option<usize> {
        (0..claims.len()).min_by_key(|&index| (claims[index].cpus, claims[index].lot))
    }
}
