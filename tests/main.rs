//! End-to-end tests: the built binary, on real sockets, files and processes.

mod chaos;
mod compatibility;
mod compose;
mod dashboard;
mod discovery;
mod harness;
mod isolation;
mod jobs;
mod library;
mod limits;
mod long_jobs;
mod manual;
mod members;
mod network;
mod parsers;
mod pipelines;
mod projects;
mod ranks;
mod setup;
mod simulation;
mod trade;
