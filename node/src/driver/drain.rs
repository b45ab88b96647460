//! Stops a node once its running tasks have ended and their results have been collected.

use std::time::Duration;

use potluck_engine::barter;
use potluck_proto::{Amounts, Listing};

use super::Driver;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

impl Driver {
    /// After `patience`, the node stops whatever still runs.
    pub fn drain(&mut self, patience: Option<Duration>) {
        tracing::info!("draining: no more tasks start here, and the node stops when the running ones end");
        self.draining = true;
        self.handle(barter::Input::Drain { at_once: false });
        self.describe_machine();
        let remote = self.parts.remote.clone();
        tokio::spawn(async move {
            let drained = async {
                while remote.pose(|driver| driver.engine().is_drained()).await == Ok(false) {
                    tokio::time::sleep(CHECK_INTERVAL).await;
                }
            };
            if tokio::time::timeout(patience.unwrap_or(Duration::MAX), drained).await.is_err() {
                tracing::warn!("the time to drain is over; the tasks that still run are handed back");
            }
            remote.tell(Driver::stop);
        });
    }

    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// A machine that drains, or whose disk is full, offers nothing. Its peer's own buyer is told apart.
    pub(super) fn unless_closed(&self, mut listing: Listing) -> Listing {
        if self.draining || self.room.is_full {
            listing.lendable = Amounts::default();
            if self.parts.site.is_some() {
                (listing.total.cpus, listing.free.cpus) = (0, 0);
            }
        }
        listing
    }
}
