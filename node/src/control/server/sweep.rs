//! Keeps storage within its bounds: forgets old jobs, and trims the file cache.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use potluck_proto::units::count;
use potluck_view::ChunkCache;

use super::steering::Steering;
use crate::cache::Cache;
use crate::driver::DriverHandle;
use crate::projects::Projects;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// A stream could otherwise pass the cache's limit by all that a minute brings.
const SWEEP_AFTER_BYTES: u64 = 256 << 20;
/// How soon a disk that has filled gets the cache's room.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Sweeper {
    pub(super) cache: Cache,
    pub(super) chunks: Arc<ChunkCache>,
    pub(super) projects: Arc<Projects>,
    pub(super) jobs: Arc<Steering>,
    pub(super) driver: DriverHandle,
}

impl Sweeper {
    /// Chunks of shared projects may take half of the cache. Returns what they leave of it.
    fn bound_chunks(&self, cache_bytes: u64) -> u64 {
        self.chunks.set_limit(cache_bytes / 2);
        cache_bytes.saturating_sub(self.chunks.bytes())
    }

    pub fn sweep(&self) -> Result<()> {
        let bounds = self.driver.storage_bounds()?;
        // First, since it needs no room on the disk.
        self.cache.trim(self.bound_chunks(bounds.cache_bytes))?;
        self.projects.free_unused();
        self.jobs.forget_expired(bounds.keep_jobs, |job, kept| match kept {
            0 => tracing::info!(%job, "forgot a job that is past [storage] keep_jobs"),
            _ => tracing::warn!(%job, "forgot a job that is past [storage] keep_jobs, and dropped {}", count(kept, "kept file")),
        })
    }

    async fn keep_removing_blocks(self) {
        while let Ok(hashes) = self.driver.spent_blocks().await {
            let cache = self.cache.clone();
            // Any that stay are trimmed with the cache.
            let _ = tokio::task::spawn_blocking(move || cache.release(hashes)).await;
        }
    }

    pub async fn keep_sweeping(self) {
        tokio::spawn(self.clone().keep_removing_blocks());
        let (mut swept, mut moved_by_then) = (Instant::now(), 0);
        let sweeper = self.clone();
        tokio::task::spawn_blocking(move || {
            sweeper.driver.storage_bounds().map(|bounds| sweeper.bound_chunks(bounds.cache_bytes))
        });
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let projects = self.projects.clone();
            // They wait for the next turn if this fails.
            let _ = tokio::task::spawn_blocking(move || projects.commit_reads()).await;
            let is_full = self.driver.is_disk_full().await.unwrap_or(false);
            let driver = self.driver.clone();
            let status = tokio::task::spawn_blocking(move || driver.status()).await.ok().and_then(Result::ok);
            let moved = status.map_or(moved_by_then, |status| status.bytes_received + status.bytes_sent);
            if is_full || moved > moved_by_then + SWEEP_AFTER_BYTES || swept.elapsed() >= SWEEP_INTERVAL {
                let sweeper = self.clone();
                match tokio::task::spawn_blocking(move || sweeper.sweep()).await {
                    // A full disk has been reported already.
                    Ok(Err(error)) if !is_full => tracing::warn!("{error:#}"),
                    _ => {}
                }
                (swept, moved_by_then) = (Instant::now(), moved);
            }
        }
    }
}
