//! `potluck sim`: its flags and output, and its likeness to real nodes.

mod commands;
mod likeness;
