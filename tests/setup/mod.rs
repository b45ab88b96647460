//! Setting up a grid, and keeping it together.

mod admission;
mod daemon;
mod demo;
mod doctor;
mod homes;
mod lab_machines;
mod membership;
mod usage;
