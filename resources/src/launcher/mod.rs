//! Runs tasks. The node holds a [`Pool`] of launchers: small processes, one for each slot in use,
//! that start a task far more cheaply than the node could, hold it to its limits, and clean up after
//! it even if the node is killed.

mod calls;
mod capture;
mod cgroup;
mod checkpoint;
mod collect;
mod command;
mod complaints;
mod connection;
mod describe;
mod descriptors;
mod ended;
mod enforce;
mod folder;
mod gather;
mod leftovers;
mod locale;
mod measure;
mod next_task;
mod orders;
mod outside;
mod pace;
mod paths;
mod policy;
mod pool;
mod pressure;
mod priority;
mod project;
mod roster;
mod run;
mod serve;
mod sight;
mod signals;
mod spares;
mod spawn;
mod stage;
mod stdin;
mod supervise;
mod task_limits;
mod times;
mod tree;
mod untouched;
mod variables;

pub use measure::cpu_with_tasks;
pub use orders::{CHANNEL_DESCRIPTOR, Launch, SUBCOMMAND};
pub use policy::{Hosting, Policy, PoolSettings};
pub use pool::{Pool, TurnKeys};
pub use roster::SavedCopy;
pub use serve::serve;
