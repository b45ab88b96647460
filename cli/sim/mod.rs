//! `potluck sim`: turns flags into experiments, runs each combination of their values, and shows the rows.

mod barter;
mod discovery;
mod input;
mod plot;
mod reserve;
mod rows;
mod soundness;
mod sweep;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use potluck_config::Config;
use sweep::Sweep;

#[derive(Args)]
// So that a negative number is refused as out of range, and not as an unknown flag.
#[command(after_help = EXAMPLES, mut_subcommands = |experiment: clap::Command| experiment.allow_negative_numbers(true))]
pub struct SimArgs {
    #[command(subcommand)]
    experiment: Experiment,

    /// The same seed gives the same output
    #[arg(long, global = true, value_delimiter = ',', default_value = "1", help_heading = SHARED)]
    seed: Vec<u64>,

    /// Give every node the settings in this config.toml
    #[arg(long, global = true, value_name = "FILE", help_heading = SHARED)]
    config: Option<PathBuf>,

    /// Also draw the rows
    #[arg(long, global = true, value_name = "FILE.svg", help_heading = SHARED)]
    plot: Option<PathBuf>,

    /// Print CSV in place of a table
    #[arg(long, global = true, help_heading = SHARED)]
    csv: bool,
}

const SHARED: &str = "Options of every simulation";
const EXAMPLES: &str = "\
A comma list of values is a sweep, with one row for each combination.

Examples:
  potluck sim flood --nodes 100,1000 --ttl 3,4,5 --plot flood.svg
  potluck sim barter --sites 8 --cores 16 --scheduler none,preemptive
  potluck sim chaos --runs 500 --config config.toml";

#[derive(Subcommand)]
enum Experiment {
    /// What a flood finds, and the load that it makes
    #[command(after_help = "Example:\n  potluck sim flood --nodes 100,1000 --ttl 3,4,5 --plot flood.svg")]
    Flood(discovery::FloodArgs),
    /// The range index, under load and as the grid grows
    #[command(after_help = "Example:\n  potluck sim index --nodes 100,500")]
    Index(discovery::IndexArgs),
    /// What learning from sales adds to a flood
    #[command(after_help = "Example:\n  potluck sim evolve --evolution none,plum")]
    Evolve(discovery::EvolveArgs),
    /// Waiting times under each policy, or what free riders get
    #[command(after_help = "Example:\n  potluck sim barter --sites 8 --cores 16 --scheduler none,preemptive")]
    Barter(barter::BarterArgs),
    /// Parallel jobs on weak and strong peers, with reservations and without
    #[command(after_help = "Example:\n  potluck sim reserve --workload sort --ranks 4,8")]
    Reserve(reserve::ReserveArgs),
    /// Crash, cut and freeze a grid, and check that it keeps its promises
    #[command(after_help = "Example:\n  potluck sim chaos --runs 500")]
    Chaos(soundness::ChaosArgs),
    /// The most tasks a second that one submitter's engine can handle
    #[command(after_help = "Example:\n  potluck sim rate --sellers 1,16")]
    Rate(soundness::RateArgs),
}

pub fn run(args: SimArgs, json: bool) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(!(json && args.csv), "give --json or --csv, not both");
    let config = args.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    args.plot.as_deref().map(plot::check_path).transpose()?;
    let mut sweep = Sweep::new(args.seed, config);
    let mut status = ExitCode::SUCCESS;
    let results = match args.experiment {
        Experiment::Flood(args) => args.run(&mut sweep),
        Experiment::Index(args) => args.run(&mut sweep),
        Experiment::Evolve(args) => args.run(&mut sweep),
        Experiment::Barter(args) => args.run(&mut sweep),
        Experiment::Reserve(args) => args.run(&mut sweep),
        Experiment::Chaos(args) => args.run(&mut sweep, &mut status),
        Experiment::Rate(args) => args.run(&mut sweep),
    }?;
    if let Some(path) = &args.plot {
        plot::draw(&results, path)?;
    }
    match (json, args.csv) {
        (true, _) => crate::output::json(&results.rows)?,
        (_, true) => rows::print_csv(&results.rows)?,
        _ => rows::print_table(&results.rows)?,
    }
    Ok(status)
}
