//! Neither borrows nor lends. Guests from before a reload finish their tasks.

use super::Scheduler;

pub struct Alone;

impl Scheduler for Alone {
    fn trades(&self) -> bool {
        false
    }
}
