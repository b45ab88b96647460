//! A site is a peer and the workers that lend it their machines. The peer's seller books their slots
//! like its own; a worker only starts, steers and reports runs.

mod foreman;
mod worker;

pub use foreman::Foreman;
pub use worker::{Worker, WorkerStanding};
