//! The owner gets each slot as soon as its guest's task ends.

use super::{Guest, Scheduler};

pub struct NonPreemptive;

impl Scheduler for NonPreemptive {
    fn trades(&self) -> bool {
        true
    }

    fn victim(&self, _: &[Guest]) -> Option<usize> {
        None
    }
}
