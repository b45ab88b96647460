//! Whether a peer trades at all, and which guest yields when the owner needs a slot.

mod non_preemptive;
mod none;
mod preemptive;

use potluck_proto::Time;
use potluck_proto::settings::SchedulerKind;

/// A guest's task that stands in the owner's way.
#[derive(Clone, Copy, Debug)]
pub struct Guest {
    pub rank: f64,
    pub started: Time,
}

pub trait Scheduler {
    /// Whether this peer borrows and lends.
    fn trades(&self) -> bool;

    /// Whether a running guest ever yields.
    fn preempts(&self) -> bool {
        false
    }

    /// The index of the guest to suspend, or `None` to let them all finish their tasks.
    fn victim(&self, _guests: &[Guest]) -> Option<usize> {
        None
    }
}

pub fn of(kind: SchedulerKind) -> &'static dyn Scheduler {
    match kind {
        SchedulerKind::None => &none::Alone,
        SchedulerKind::NonPreemptive => &non_preemptive::NonPreemptive,
        SchedulerKind::Preemptive => &preemptive::Preemptive,
    }
}
