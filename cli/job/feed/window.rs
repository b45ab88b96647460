//! Holds a stream's input back while its output is not being taken, so that neither piles up on a disk.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use potluck_proto::TaskNumber;

/// Tasks that may be ahead of the output beside two for each that runs, and the stdin that they may have together.
const SPARE_TASKS: usize = 2000;
const SPARE_BYTES: u64 = 64 << 20;
/// However large the blocks are, this many can run at once from the start.
const LEAST_TASKS: usize = 4;

#[derive(Default)]
pub struct Window {
    state: Mutex<State>,
    moved: Condvar,
}

#[derive(Default)]
struct State {
    /// The size of each task's stdin, until its output has been taken.
    untaken: BTreeMap<TaskNumber, u64>,
    bytes: u64,
    most_running: usize,
    is_closed: bool,
}

impl State {
    fn room(&self) -> usize {
        let spare = match self.bytes.checked_div(self.untaken.len() as u64) {
            Some(mean) => ((SPARE_BYTES / mean.max(1)) as usize).clamp(LEAST_TASKS, SPARE_TASKS),
            None => SPARE_TASKS,
        };
        (spare + 2 * self.most_running).saturating_sub(self.untaken.len())
    }
}

impl Window {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many tasks may be added, once any may. Nothing if the window has been closed.
    pub fn await_room(&self) -> Option<usize> {
        let state = self.moved.wait_while(self.lock(), |state| state.room() == 0 && !state.is_closed);
        Some(state.unwrap_or_else(PoisonError::into_inner))
            .filter(|state| !state.is_closed)
            .map(|state| state.room())
    }

    /// Call it before they are added.
    pub fn note_added(&self, first: TaskNumber, sizes: impl Iterator<Item = u64>) {
        let mut state = self.lock();
        for (task, size) in (first..).zip(sizes) {
            state.untaken.insert(task, size);
            state.bytes += size;
        }
    }

    pub fn note_taken(&self, tasks: &[TaskNumber], running: u64) {
        let mut state = self.lock();
        state.bytes -= tasks.iter().filter_map(|task| state.untaken.remove(task)).sum::<u64>();
        state.most_running = state.most_running.max(running as usize);
        self.moved.notify_all();
    }

    /// Nobody takes output any more.
    pub fn close(&self) {
        self.lock().is_closed = true;
        self.moved.notify_all();
    }
}
