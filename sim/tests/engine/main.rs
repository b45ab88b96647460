//! Whole peers on a virtual network, in virtual time. Each test reads as a scenario.

mod blame;
mod chaos;
mod checkpoints;
mod crashes;
mod features;
mod forgery;
mod graphs;
mod grid;
mod halting;
mod lending;
mod market;
mod members;
mod moves;
mod orders;
mod preemption;
mod probes;
mod ranks;
mod replicas;
mod restores;
mod scheduling;
mod sharing;
mod short_tasks;
mod sites;
mod stalls;
