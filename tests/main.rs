//! End-to-end tests: the built binary, on real sockets, files and processes.

mod compose;
#[allow(dead_code, unused_imports)]
mod harness;
mod isolation;
mod jobs;
mod setup;
mod trade;
