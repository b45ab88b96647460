//! Rides out a full disk: nothing new starts, no task takes the blame, and results wait where they are.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use potluck_engine::barter::{self, Errand};
use potluck_proto::units::show_size;
use potluck_proto::{AttemptId, Blob, Ending, JobId, Outcome, limits};
use potluck_resources::blobs::BlobStore;
use potluck_store::free_space;

use super::{Driver, Remote};
use potluck_network::transfer::TransferError;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Room {
    pub is_full: bool,
    /// Results that stay with their sellers until they fit here, and the bytes that each needs.
    awaited: BTreeMap<AttemptId, u64>,
}

impl Driver {
    pub(super) fn check_room(&mut self) {
        let needed = self.room.awaited.values().min().map_or(0, |bytes| *bytes).max(limits::FULL_DISK_BYTES);
        let is_full = free_space(&self.parts.home).is_some_and(|free| free < needed);
        if std::mem::replace(&mut self.room.is_full, is_full) != is_full {
            self.handle(barter::Input::DiskFull(is_full));
            match self.lack_of_room() {
                Some(lack) => tracing::error!("{lack}"),
                None => {
                    tracing::info!("there is room on the disk again");
                    // The sandbox's trial fails on a full disk.
                    self.parts.machine.prepare(&mut self.parts.pool, &self.parts.config, &self.parts.home);
                }
            }
        }
    }

    pub fn lack_of_room(&self) -> Option<String> {
        let result =
            self.room.awaited.values().min().map(|bytes| format!(" for a result of {}", show_size(*bytes)));
        self.room.is_full.then(|| {
            format!(
                "no space left{} on the disk that holds {}; work resumes once there is room",
                result.unwrap_or_default(),
                self.parts.home.display()
            )
        })
    }

    /// The task's own files are gone by now, so a disk that is still full is not its doing.
    pub(super) fn blame_a_full_disk(&mut self, outcome: &mut Outcome) {
        if free_space(&self.parts.home).is_some_and(|free| free < limits::FULL_DISK_BYTES) {
            if !self.room.is_full {
                self.describe_machine();
            }
            let fault = Ending::HostFault(self.lack_of_room().unwrap_or_default());
            *outcome = Outcome { usage: outcome.usage, ..Outcome::bare(fault) };
        }
    }

    fn wants_results_of(&self, job: JobId) -> bool {
        self.barter().is_some_and(|barter| barter.job(job).is_some())
    }
}

impl Remote {
    /// If a result did not fit on the disk, waits until it would. Returns whether to fetch it again.
    pub(super) async fn wait_for_room(&self, errand: Errand, error: &TransferError, blobs: &[Blob]) -> bool {
        let (Errand::Results(attempt), TransferError::Disk { path, cause }) = (errand, error) else {
            return false;
        };
        if cause.kind() != ErrorKind::StorageFull {
            return false;
        }
        let store = BlobStore::at(path);
        let lacking = blobs.iter().filter(|blob| !store.has(**blob));
        let bytes = lacking.map(|blob| blob.size).fold(0, u64::saturating_add);
        self.tell(move |driver| {
            driver.room.awaited.insert(attempt, bytes);
            driver.check_room();
        });
        let is_wanted = loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let is_wanted = self.pose(move |driver| driver.wants_results_of(attempt.job)).await == Ok(true);
            if !is_wanted || free_space(path).is_none_or(|free| free >= bytes) {
                break is_wanted;
            }
        };
        self.tell(move |driver| {
            driver.room.awaited.remove(&attempt);
        });
        is_wanted
    }
}
