//! Pays for as long as the slot was in use.

use std::time::Duration;

use super::{Accountant, Work};

pub struct Elapsed;

impl Accountant for Elapsed {
    fn credit(&self, work: &Work) -> Duration {
        work.elapsed
    }
}
