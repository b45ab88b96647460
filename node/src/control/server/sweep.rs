//! Keeps storage within its bounds: forgets old jobs, and trims the file cache.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Server;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// How soon a disk that has filled gets the cache's room.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

impl Server {
    pub fn sweep(&self) -> Result<()> {
        let (size, retention) =
            self.driver.ask(|driver| (driver.cache_size(), driver.config().storage.keep_jobs))?;
        // First, since it needs no room on the disk.
        self.cache.trim(size)?;
        let mut hashes = Vec::new();
        {
            let _lifecycle = self.lifecycle.lock();
            for job in self.store.expired_jobs(retention)? {
                if self.store.follower_of(job)?.is_some() {
                    continue;
                }
                hashes.extend(self.store.forget_job(job)?);
                tracing::info!(%job, "forgot a job that is past [storage] keep_jobs");
            }
        }
        self.cache.release(hashes)
    }
}

pub async fn keep_sweeping(server: Arc<Server>) {
    let mut swept = Instant::now();
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let is_full = server.driver.pose(|driver| driver.lack_of_room().is_some()).await == Ok(true);
        if is_full || swept.elapsed() >= SWEEP_INTERVAL {
            let server = server.clone();
            match tokio::task::spawn_blocking(move || server.sweep()).await {
                // A full disk has been reported already.
                Ok(Err(error)) if !is_full => tracing::warn!("{error:#}"),
                _ => {}
            }
            swept = Instant::now();
        }
    }
}
