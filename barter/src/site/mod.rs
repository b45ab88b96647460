//! A site is a peer and the workers that lend it their machines. The peer's seller books their slots
//! like its own; a worker only starts, steers and reports runs.

mod pool;
mod worker;

pub use pool::WorkerPool;
pub use worker::{Worker, WorkerStanding};
