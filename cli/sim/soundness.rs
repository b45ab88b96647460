//! The simulations of the engine itself: `chaos` and `rate`.

use std::process::ExitCode;

use clap::Args;
use potluck_proto::limits;
use potluck_sim::chaos::{Chaos, Violation};
use potluck_sim::rate::Rate;

use super::rows::{Results, put_fields};
use super::sweep::{Sweep, within};
use crate::output;

/// The violations that are spelled out. The row counts them all.
const SHOWN: usize = 10;

#[derive(Args)]
pub struct ChaosArgs {
    /// How many grids to try. Their seeds count up from --seed
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "100", value_parser = within(1..=limits::SIM_REPEATS))]
    runs: Vec<u32>,

    /// Let crashes lose committed writes, which the checker must notice
    #[arg(long)]
    lying_disk: bool,
}

impl ChaosArgs {
    pub fn run(self, sweep: &mut Sweep, status: &mut ExitCode) -> anyhow::Result<Results> {
        let mut violations = Vec::new();
        sweep.over("runs", &self.runs).over("lying_disk", &[self.lying_disk]);
        let results = sweep.run(&["violations", "crashes"], |row, setting| {
            let figures =
                Chaos { runs: row.get("runs"), lying_disk: self.lying_disk, bug: None }.run(&setting);
            row.put("violations", figures.violations.len())
                .put("trace_hash", format!("{:016x}", figures.trace_hash));
            put_fields!(row, figures; jobs, results, crashes);
            violations.extend(figures.violations);
            Ok(())
        })?;
        for Violation { seed, invariant, detail } in violations.iter().take(SHOWN) {
            output::notice(format_args!("seed {seed}: {invariant}: {detail}"));
        }
        if let Some(Violation { seed, .. }) = violations.first() {
            output::notice(format_args!(
                "to replay the first, give the same options with --runs 1 --seed {seed}"
            ));
            *status = ExitCode::FAILURE;
        }
        Ok(results)
    }
}

#[derive(Args)]
pub struct RateArgs {
    /// The size of the one job
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "100000", value_parser = within(1..=limits::SIM_TASKS))]
    tasks: Vec<u64>,

    /// How many other nodes run the tasks. With 0, the submitter does
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "0,1,16", value_parser = within(0..=limits::SIM_TRADERS))]
    sellers: Vec<u32>,

    /// The slots of each
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "4", value_parser = within(1..=limits::CPUS_PER_MACHINE))]
    slots: Vec<u32>,
}

impl RateArgs {
    pub fn run(self, sweep: &mut Sweep) -> anyhow::Result<Results> {
        sweep.over("tasks", &self.tasks).over("sellers", &self.sellers).over("slots", &self.slots);
        sweep.run(&["tasks_per_s", "messages_per_task"], |row, setting| {
            let figures =
                Rate { tasks: row.get("tasks"), sellers: row.get("sellers"), slots: row.get("slots") }
                    .run(&setting);
            put_fields!(row, figures; tasks_per_s, simulated_tasks_per_s, messages_per_task);
            Ok(())
        })
    }
}
