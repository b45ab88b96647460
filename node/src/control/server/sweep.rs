//! Keeps storage within its bounds: forgets old jobs, and trims the file cache.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use potluck_proto::units::count;

use super::steering::Steering;
use crate::cache::Cache;
use crate::driver::DriverHandle;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// How soon a disk that has filled gets the cache's room.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Sweeper {
    cache: Cache,
    jobs: Arc<Steering>,
    driver: DriverHandle,
}

impl Sweeper {
    pub fn new(cache: Cache, jobs: Arc<Steering>, driver: DriverHandle) -> Self {
        Self { cache, jobs, driver }
    }

    pub fn sweep(&self) -> Result<()> {
        let bounds = self.driver.storage_bounds()?;
        // First, since it needs no room on the disk.
        self.cache.trim(bounds.cache_bytes)?;
        self.jobs.forget_expired(bounds.keep_jobs, |job, kept| match kept {
            0 => tracing::info!(%job, "forgot a job that is past [storage] keep_jobs"),
            _ => tracing::warn!(%job, "forgot a job that is past [storage] keep_jobs, and dropped {}", count(kept, "kept file")),
        })
    }

    pub async fn keep_sweeping(self) {
        let mut swept = Instant::now();
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let is_full = self.driver.is_disk_full().await.unwrap_or(false);
            if is_full || swept.elapsed() >= SWEEP_INTERVAL {
                let sweeper = self.clone();
                match tokio::task::spawn_blocking(move || sweeper.sweep()).await {
                    // A full disk has been reported already.
                    Ok(Err(error)) if !is_full => tracing::warn!("{error:#}"),
                    _ => {}
                }
                swept = Instant::now();
            }
        }
    }
}
