//! Asks for nothing and grants nothing.

use super::{Claim, Negotiator};

pub struct Silent;

impl Negotiator for Silent {
    fn negotiates(&self) -> bool {
        false
    }

    fn pick(&self, _: &[Claim]) -> Option<usize> {
        None
    }
}
