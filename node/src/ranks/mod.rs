//! What the processes of a job with `--ranks` get from their nodes.

mod environment;

pub use environment::{master_address, variables};
