//! A job with `--ranks`. Its tasks are its ranks, and they start together, fail together and start
//! again together. `reserving` gets the slots for a run, and `running` sees the run through.

mod reserving;
mod running;

use std::collections::BTreeMap;

use potluck_proto::{Blob, JobId, JobTerms, Seat, TaskNumber, Time};
pub use reserving::Line;
pub use running::Absence;

use super::Buyer;
use super::job::Lane;
use super::results::Finish;
use crate::Tries;

/// The task that is rank 0.
pub const LEADER: TaskNumber = 1;

pub struct Gang {
    phase: Phase,
    ranks: u32,
    /// Of each rank but the first.
    copies: u32,
    /// Runs so far, and those that count against `--retries`.
    tries: Tries,
    /// Reservations that ran out before they were complete.
    expiries: u32,
    uses_mpi: bool,
    /// A run that failed by a machine's fault. It stands if the other machines are too few.
    held: Option<Box<Run>>,
}

enum Phase {
    Queued,
    Reserving,
    Running(Box<Run>),
}

/// One try at the whole job.
struct Run {
    /// What all its seats share.
    seat: Seat,
    seated: BTreeMap<TaskNumber, u32>,
    /// For each rank, the first copy to succeed, or else the first to end.
    finishes: BTreeMap<TaskNumber, Finish>,
    absences: BTreeMap<TaskNumber, Absence>,
    stop: Option<Stop>,
}

/// The run is being called off. What that costs is decided when every rank is accounted for, since a
/// rank may crash from another's loss before the loss itself is known.
struct Stop {
    cause: Cause,
    next_reminder: Time,
}

#[derive(Clone, Copy)]
enum Cause {
    /// This task has no copy left.
    Rank(TaskNumber),
    Abort(TaskNumber, i32),
    /// The program turned out to use MPI, which this run's slots do not suit.
    Refit,
}

impl Gang {
    pub fn new(ranks: u32, terms: &JobTerms, tries: Tries) -> Self {
        let copies = terms.replicas.max(1);
        Self { phase: Phase::Queued, ranks, copies, tries, expiries: 0, uses_mpi: false, held: None }
    }

    /// Rank 0 takes none.
    fn slots(&self) -> u32 {
        self.slots_per_seller().saturating_mul(self.copies)
    }

    /// No seller gets two copies of a rank.
    pub fn slots_per_seller(&self) -> u32 {
        self.ranks.saturating_sub(1)
    }

    fn tasks(&self) -> std::ops::RangeInclusive<TaskNumber> {
        LEADER..=self.ranks.into()
    }

    /// How many slots to ask for on behalf of a lane with queued tasks.
    pub fn wants(&self, lane: &Lane) -> u32 {
        match (&self.phase, lane) {
            (Phase::Reserving, Lane::Main) => self.slots(),
            (Phase::Running(_), Lane::Home) => 1,
            _ => 0,
        }
    }

    /// Gives the next copy of a task its place, and returns that with the run's number.
    pub fn take_seat(&mut self, task: TaskNumber) -> Option<(Seat, u32)> {
        let run = self.run_mut()?;
        let copy = *run.seated.entry(task).and_modify(|seated| *seated += 1).or_default();
        Some((Seat { rank: (task - LEADER) as u32, copy, ..run.seat.clone() }, self.tries.attempts))
    }

    /// The ranks that have ended, and wait for the rest to get their results.
    pub fn finishes(&self) -> impl Iterator<Item = (TaskNumber, &Finish)> {
        self.run().into_iter().flat_map(|run| &run.finishes).map(|(&task, finish)| (task, finish))
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        let runs = self.run().into_iter().chain(self.held.as_deref());
        runs.flat_map(|run| run.finishes.values()).flat_map(|finish| finish.outcome.blobs())
    }

    fn run(&self) -> Option<&Run> {
        if let Phase::Running(run) = &self.phase { Some(run) } else { None }
    }

    fn run_mut(&mut self) -> Option<&mut Run> {
        if let Phase::Running(run) = &mut self.phase { Some(run) } else { None }
    }
}

impl Buyer {
    fn gang(&self, id: JobId) -> Option<&Gang> {
        self.jobs.get(&id)?.gang.as_ref()
    }

    fn gang_mut(&mut self, id: JobId) -> Option<&mut Gang> {
        self.jobs.get_mut(&id)?.gang.as_mut()
    }
}
