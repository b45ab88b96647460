//! The simulations of trade: a workload on a grid of sites, and free riders.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use potluck_proto::settings::{AccountantKind, NegotiatorKind, SchedulerKind};
use potluck_proto::{limits, units};
use potluck_sim::Setting;
use potluck_sim::barter::{Replay, Riders, Trace};

use super::input::read_file;
use super::rows::{Results, Row, put_fields};
use super::sweep::{Sweep, choice, within};
use crate::output;

const RIDERS: &str = "Free riders";

#[derive(Args)]
pub struct BarterArgs {
    /// A trace in the Standard Workload Format, plain or gzipped [default: made-up bags of tasks]
    #[arg(long, value_name = "FILE")]
    swf: Option<PathBuf>,

    /// How many sites the users are dealt to
    #[arg(long, value_name = "S", value_delimiter = ',', default_value = "16", value_parser = within(1..=limits::SIM_TRADERS))]
    sites: Vec<u32>,

    /// Each site's or lender's cores [default: the config's, or 4]
    #[arg(long, value_name = "C", value_delimiter = ',', value_parser = within(1..=limits::CPUS_PER_MACHINE))]
    cores: Vec<u32>,

    /// [default: the config's, or preemptive]
    #[arg(long, value_delimiter = ',', value_parser = choice::<SchedulerKind>(&["none", "non-preemptive", "preemptive"]))]
    scheduler: Vec<SchedulerKind>,

    /// [default: the config's, or favours]
    #[arg(long, value_delimiter = ',', value_parser = choice::<NegotiatorKind>(&["none", "random", "favours"]))]
    negotiator: Vec<NegotiatorKind>,

    /// [default: the config's, or relative-power]
    #[arg(long, value_delimiter = ',', value_parser = choice::<AccountantKind>(&["perfect", "time", "relative-power"]))]
    accountant: Vec<AccountantKind>,

    /// The chance that an attempt fails, and is tried again
    #[arg(long, value_name = "SHARE", value_delimiter = ',', default_value = "0", value_parser = within(0.0..=0.99))]
    failure_rate: Vec<f64>,

    /// The time between heartbeats. A real node's 2s is slow to simulate [default: a 200th of the trace]
    #[arg(long, value_name = "DURATION", value_delimiter = ',', value_parser = heartbeat)]
    heartbeat: Vec<f64>,

    /// Whether tasks save checkpoints, and so move when they are suspended. Saving and loading take 10s each
    #[arg(long, value_name = "BOOL", value_delimiter = ',', num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    checkpoints: Vec<bool>,

    /// Simulate this many lenders and free riders, in place of a workload
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = within(2..=limits::SIM_TRADERS), help_heading = RIDERS)]
    #[arg(conflicts_with_all = ["swf", "sites", "failure_rate", "heartbeat", "checkpoints"])]
    peers: Vec<u32>,

    /// The share of them that lend nothing
    #[arg(long, value_name = "SHARE", value_delimiter = ',', default_value = "0.5", value_parser = within(0.0..=1.0))]
    #[arg(requires = "peers", help_heading = RIDERS)]
    free_riders: Vec<f64>,

    /// In each turn a lender is idle, or with even odds wants all that it can get
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "500", value_parser = within(1..=limits::SIM_REPEATS))]
    #[arg(requires = "peers", help_heading = RIDERS)]
    turns: Vec<u32>,
}

fn heartbeat(text: &str) -> Result<f64, String> {
    let seconds = units::parse_duration(text).map_err(|error| error.to_string())?.as_secs_f64();
    within(2.0..=1e6)(&seconds.to_string())
}

impl BarterArgs {
    pub fn run(self, sweep: &mut Sweep) -> anyhow::Result<Results> {
        if self.peers.is_empty() { self.replay(sweep) } else { self.ride(sweep) }
    }

    fn sweep_policies(&self, sweep: &mut Sweep) {
        let (cores, barter) = (sweep.config.resources.cpus.unwrap_or(4).max(1), sweep.config.barter.clone());
        sweep.over_or("cores", &self.cores, cores).over_or("scheduler", &self.scheduler, barter.scheduler);
        sweep.over_or("negotiator", &self.negotiator, barter.negotiator);
        sweep.over_or("accountant", &self.accountant, barter.accountant);
    }

    fn replay(&self, sweep: &mut Sweep) -> anyhow::Result<Results> {
        let read = |path: &PathBuf| read_file(path, Trace::read);
        let (given, lend) = (self.swf.as_ref().map(read).transpose()?, sweep.config.lend.cpus);
        if let Some(Trace { skipped: skipped @ 1.., .. }) = &given {
            output::notice(format_args!(
                "jobs skipped for having no run time, processors or submit time: {skipped}"
            ));
        }
        self.sweep_policies(sweep.over("sites", &self.sites));
        sweep
            .over("failure_rate", &self.failure_rate)
            .over_or("heartbeat_s", &self.heartbeat, 0.0)
            .over("checkpoints", &self.checkpoints);
        sweep.run(&["mean_wait_s", "messages_per_task", "lent_share", "wasted_share"], |row, setting| {
            let (sites, cores): (u32, u32) = (row.get("sites"), row.get("cores"));
            let made_up = given.is_none().then(|| Trace::synthetic(sites, cores, setting.seed));
let trace = given.as_ref().or(made_up.as_ref()).expect("there is one or the other");
            let total = trace.tasks();
            anyhow::ensure!(total <= limits::SIM_TASKS, "that makes {total} tasks, over the limit of {}", limits::SIM_TASKS);
            let (lendable, failure_rate) = (lend.of(cores.into()) as u32, row.get("failure_rate"));
            let heartbeat = (!self.heartbeat.is_empty()).then(|| Duration::from_secs_f64(row.get("heartbeat_s")));
            let figures = Replay { trace, sites, cores, lendable, failure_rate, heartbeat, has_checkpoints: row.get("checkpoints") }.run(&with_policies(row, setting));
            anyhow::ensure!(figures.tasks == total, "only {} of {total} tasks ended; please report this", figures.tasks);
            row.put("heartbeat_s", figures.heartbeat.as_secs_f64()).put("tasks", total).put("skipped", trace.skipped);
            put_fields!(row, figures; mean_wait_s, longest_wait_s, messages_per_task, lent_share, wasted_share, favours_paid);
            Ok(())
        })
    }

    fn ride(&self, sweep: &mut Sweep) -> anyhow::Result<Results> {
        self.sweep_policies(
            sweep
                .over("peers", &self.peers)
                .over("free_riders", &self.free_riders)
                .over("turns", &self.turns),
        );
        sweep.run(&["free_rider_share", "early_free_rider_share"], |row, setting| {
            let (peers, share, turns, cores) =
                (row.get("peers"), row.get("free_riders"), row.get("turns"), row.get("cores"));
            let figures = Riders { peers, share, turns, cores }.run(&with_policies(row, setting));
            put_fields!(row, figures; free_rider_share, early_free_rider_share, messages_per_task);
            Ok(())
        })
    }
}

fn with_policies<'a>(row: &Row, mut setting: Setting<'a>) -> Setting<'a> {
    let barter = &mut setting.settings.barter;
    (barter.scheduler, barter.negotiator) = (row.get("scheduler"), row.get("negotiator"));
    barter.accountant = row.get("accountant");
    setting
}
