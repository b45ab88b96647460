//! What one job pays for its attempts, and how much more it is willing to.

mod deadline;
mod purse;
mod spending;

pub use deadline::{Deadline, Progress};
pub use purse::Purse;
pub use spending::{Bill, Spending};
