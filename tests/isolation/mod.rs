//! Launchers and their sandbox, driven through a pool of the real binary, and through real nodes.

mod bench;
mod commands;
mod containers;
mod expectations;
mod files;
mod gpus;
mod guards;
mod hosts;
mod limits;
mod missing;
mod nodes;
mod processes;
mod programs;
