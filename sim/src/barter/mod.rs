//! Briquet and de Marneffe's bartering grid: what sharing saves its users, and what riding free gains.

mod grid;
mod replay;
mod riders;
mod trace;

pub use replay::{Replay, ReplayFigures};
pub use riders::{RiderFigures, Riders};
pub use trace::{Trace, TraceJob};
