//! The owner of a node's jobs, as a pure state machine: which tasks exist, which are ready, and what
//! became of them. The market, which is `potluck_barter`, is told only that tasks are ready.
//!
//! A job's tasks come from a template, or are explicit and added in batches until the job is closed. Those
//! of a job of calls are turns, which its caller asks for by the number.
//! A job may follow jobs, and an explicit task may follow tasks. [`Jobs`] holds a few numbers for
//! each job. What is large stays on disk, and the driver is asked to load it once it may run.

mod intake;
mod interface;
mod job;
mod jobs;
mod lineage;
mod outbox;
mod output_index;
mod progress;
mod readiness;
mod ready_tasks;
mod task_graph;
mod timers;

pub use interface::{
    Added, Change, Description, FailedTasks, ForDriver, Intake, Load, LoadedTask, NotLoaded, Output, Refusal,
    Source, StoredJob, Work,
};
pub use job::Job;
pub use jobs::Jobs;
pub use lineage::Edge;
pub use output_index::OutputIndex;
pub use progress::{Date, End, Progress, Standing};
