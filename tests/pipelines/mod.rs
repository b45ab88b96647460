//! The cache, streams, blocks of stdin, and stages that overlap.

mod blocks;
mod cache;
mod cache_against_reruns;
mod stages;
mod streams;

use crate::harness::*;
use crate::projects::Lab;

impl Lab {
    /// No node runs, and `run` starts one inside itself that has two CPUs.
    fn alone() -> Self {
        let lab = Self::stopped();
        Self { ada: lab.grid.node("ada").cpus(2).create(), ..lab }
    }

    /// For each task of the latest job, whether its result came from the cache.
    #[track_caller]
    fn hits(&self) -> Vec<bool> {
        let tasks = self.ada.json(["tasks", &self.last_job()]);
        tasks.as_array().unwrap().iter().map(|task| task["cached"].as_bool().unwrap()).collect()
    }
}
