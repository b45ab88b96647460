//! Pays for the processor time that the task used, up to what was reserved.

use std::time::Duration;

use super::{Accountant, Work};

pub struct Perfect;

impl Accountant for Perfect {
    fn credit(&self, work: &Work) -> Duration {
        work.cpu.min(work.elapsed)
    }
}
