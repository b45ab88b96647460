//! The owner gets each slot as soon as its guest's task ends.

use super::Scheduler;

pub struct NonPreemptive;

impl Scheduler for NonPreemptive {
    fn trades(&self) -> bool {
        true
    }
}
