//! The results of `--cache`. Each is kept with *facts*: what its task found at every path that it used. It stands in
//! for another run of its command for as long as those hold.
//!
//! A [`ResultCache`] is a folder that several nodes may use at once. A [`Subject`] is the tasks that are asked about,
//! and a [`Round`] is one transaction of looking them up or keeping their results.

mod facts;
mod files;
mod keeping;
mod lookup;
mod round;
mod shelf;
mod subject;

pub use lookup::Verdict;
pub use round::{ResultCache, Round, Sitting};
pub use subject::{Subject, Survey};
