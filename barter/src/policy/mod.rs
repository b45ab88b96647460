//! The three replaceable policies. Each is one trait with one small file for each choice, and none
//! keeps state, so any can be swapped while tasks run.

pub mod accountant;
pub mod negotiator;
pub mod scheduler;
