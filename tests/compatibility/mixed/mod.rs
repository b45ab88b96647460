//! Grids in which some nodes run the released commit's binary, and the others today's.

mod closing;
mod commands;
mod features;
mod reaching;
mod releases;
mod searching;
mod trading;
mod upgrading;
