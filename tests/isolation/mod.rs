//! Launchers and their sandbox, driven through a pool of the real binary.

mod bench;
mod commands;
mod files;
mod processes;
