//! Rides out a full disk: nothing new starts, no task takes the blame, and results wait where they are.

use std::collections::BTreeMap;
use std::path::PathBuf;

use potluck_proto::units::show_size;
use potluck_proto::{AttemptId, limits};
use potluck_store::free_space;

pub struct DiskRoom {
    home: PathBuf,
    is_full: bool,
    /// Results that stay with their sellers until they fit here, and the bytes that each needs.
    awaited: BTreeMap<AttemptId, u64>,
}

impl DiskRoom {
    pub fn new(home: PathBuf) -> Self {
        Self { home, is_full: false, awaited: BTreeMap::new() }
    }

    /// As of the last [`Self::check`].
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Whether even small writes would fail at this moment.
    pub fn is_exhausted(&self) -> bool {
        free_space(&self.home).is_some_and(|free| free < limits::FULL_DISK_BYTES)
    }

    pub fn await_result(&mut self, attempt: AttemptId, bytes: u64) {
        self.awaited.insert(attempt, bytes);
    }

    pub fn stop_awaiting(&mut self, attempt: AttemptId) {
        self.awaited.remove(&attempt);
    }

    /// Measures the disk, and returns whether [`Self::is_full`] has changed.
    pub fn check(&mut self) -> bool {
        self.judge(free_space(&self.home))
    }

    fn judge(&mut self, free: Option<u64>) -> bool {
        let needed = self.smallest_awaited().unwrap_or(0).max(limits::FULL_DISK_BYTES);
        let is_full = free.is_some_and(|free| free < needed);
        if is_full == self.is_full {
            return false;
        }
        self.is_full = is_full;
        match self.lack() {
            Some(lack) => tracing::error!("{lack}"),
            None => tracing::info!("there is room on the disk again"),
        }
        true
    }

    /// A sentence for the user, while the disk is full.
    pub fn lack(&self) -> Option<String> {
        self.is_full.then(|| {
            let result =
                self.smallest_awaited().map(|bytes| format!(" for a result of {}", show_size(bytes)));
            format!(
                "no space left{} on the disk that holds {}; work resumes once there is room",
                result.unwrap_or_default(),
                self.home.display()
            )
        })
    }

    fn smallest_awaited(&self) -> Option<u64> {
        self.awaited.values().min().copied()
    }
}

#[cfg(test)]
mod tests {
    use potluck_proto::JobId;

    use super::*;

    const LITTLE: u64 = limits::FULL_DISK_BYTES;

    fn attempt(task: u64) -> AttemptId {
        AttemptId { job: JobId(1), task, number: 1, nonce: 0, seal: 0 }
    }

    #[test]
    fn only_a_change_is_news_and_a_disk_that_keeps_no_count_is_not_full() {
        let mut room = DiskRoom::new("/home".into());
        let changes = [Some(LITTLE), Some(LITTLE - 1), Some(0), None].map(|free| room.judge(free));
        assert_eq!(changes, [false, true, false, true]);
        assert_eq!(room.lack(), None);
    }

    #[test]
    fn the_disk_is_full_while_no_awaited_result_fits() {
        let mut room = DiskRoom::new("/home".into());
        room.await_result(attempt(1), 10 * LITTLE);
        room.await_result(attempt(2), 2 * LITTLE);
        room.judge(Some(3 * LITTLE));
        assert!(!room.is_full());

        room.stop_awaiting(attempt(2));
        room.judge(Some(3 * LITTLE));
        assert!(room.lack().unwrap().contains(&format!("for a result of {}", show_size(10 * LITTLE))));
    }
}
