//! The simulation of parallel jobs, with reservations and without.

use anyhow::Context;
use clap::Args;
use potluck_sim::reserve::{Reserve, Workload};

use super::rows::Results;
use super::sweep::{Sweep, within};

#[derive(Args)]
pub struct ReserveArgs {
    /// A sort goes at the pace of its slowest rank, and a search for primes hands out its work
    #[arg(long, value_delimiter = ',', default_value = "sort", value_parser = ["sort", "primes"])]
    workload: Vec<String>,

    /// Each job's processes, of which the first only coordinates
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "4", value_parser = within(2..=16u32))]
    ranks: Vec<u32>,

    /// 8.6 or 33.5 million keys; the numbers to 1,000 or to 10,000
    #[arg(long, value_delimiter = ',', default_value = "large", value_parser = ["small", "large"])]
    size: Vec<String>,
}

impl ReserveArgs {
    pub fn run(self, sweep: &mut Sweep) -> anyhow::Result<Results> {
        sweep.over("workload", &self.workload).over("ranks", &self.ranks).over("size", &self.size);
        sweep.run(
            &["managed_s", "unmanaged_s", "managed_overhead_s", "unmanaged_overhead_s"],
            |row, setting| {
                let workload =
                    if row.value("workload") == "sort" { Workload::Sort } else { Workload::Primes };
                let reserve =
                    Reserve { workload, is_large: row.value("size") == "large", ranks: row.get("ranks") };
                let run = |is_managed| {
                    reserve
                        .run(&setting, is_managed)
                        .context("the jobs never end; the [barter] settings must let peers trade")
                };
                let ways = [("managed", run(true)?), ("unmanaged", run(false)?)];
                ways.iter()
                    .for_each(|(way, figures)| _ = row.put(&format!("{way}_s"), figures.mean().total()));
                for (way, figures) in ways {
                    for (peers, times) in
                        [("", figures.mean()), ("_weak", figures.weak), ("_strong", figures.strong)]
                    {
                        row.put(&format!("{way}{peers}_s"), times.total());
                        row.put(&format!("{way}{peers}_run_s"), times.run);
                        row.put(&format!("{way}{peers}_overhead_s"), times.overhead);
                    }
                }
                Ok(())
            },
        )
    }
}
