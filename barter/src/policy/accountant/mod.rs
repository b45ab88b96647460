//! How much work a buyer credits a seller with for one attempt.

mod perfect;
mod relative_power;
mod time;

use std::time::Duration;

use potluck_proto::settings::AccountantKind;

/// One attempt, as the buyer knows it. Times are core time: seconds on the clock times CPUs reserved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// What the seller says that it took, cut to what the buyer's own clock allows.
    pub elapsed: Duration,
    /// The processor time that the seller measured.
    pub cpu: Duration,
    pub succeeded: bool,
    /// The mean for this job's tasks on the buyer's own machines, once one has succeeded there.
    pub baseline: Option<Duration>,
    /// This seller's earlier successes in this job.
    pub earlier: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub tasks: u32,
    pub elapsed: Duration,
    pub credited: Duration,
}

pub trait Accountant {
    /// The core time to pay for, at the contract's price.
    fn credit(&self, work: &Work) -> Duration;
}

pub fn of(kind: AccountantKind) -> &'static dyn Accountant {
    match kind {
        AccountantKind::Perfect => &perfect::Perfect,
        AccountantKind::Time => &time::Elapsed,
        AccountantKind::RelativePower => &relative_power::RelativePower,
    }
}
