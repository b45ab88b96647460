//! The simulations of search: `flood`, `index` and `evolve`.

use std::path::PathBuf;

use clap::Args;
use potluck_proto::limits;
use potluck_proto::settings::Evolution;
use potluck_sim::evolve::Evolve;
use potluck_sim::flood::{Classes, Flood};
use potluck_sim::index::{Index, Top500};

use super::input::read_file;
use super::rows::{Results, put_fields};
use super::sweep::{Sweep, choice, within};
use crate::output;

#[derive(Args)]
struct Size {
    /// The size of the grid, up to 100000
    #[arg(long, required = true, value_name = "N", value_delimiter = ',', value_parser = within(2..=limits::SIM_NODES))]
    nodes: Vec<u32>,
}

#[derive(Args)]
pub struct FloodArgs {
    #[command(flatten)]
    size: Size,

    /// How many hops a query travels [default: the config's, or 4]
    #[arg(long, value_name = "HOPS", value_delimiter = ',', value_parser = within(1..=limits::TTL))]
    ttl: Vec<u8>,

    /// How many neighbours each node chooses [default: the config's, or 4]
    #[arg(long, value_name = "V", value_delimiter = ',', value_parser = within(1..=limits::NEIGHBOURS))]
    neighbours: Vec<usize>,

    /// How many classes of resource there are: 5 log2(N)^2, 40 + 5 sqrt(N), or 100
    #[arg(long, value_delimiter = ',', default_value = "a", ignore_case = true, value_parser = choice::<String>(&["a", "b", "c"]))]
    classes: Vec<String>,

    /// Whether queries cross a link only from the node that chose it, as in the paper, or as in a real grid
    #[arg(long, value_delimiter = ',', default_value = "directed", value_parser = ["directed", "both"])]
    links: Vec<String>,

    /// How many floods to average [default: from 2000 in a small grid to 300 in a large one]
    #[arg(long, value_name = "Q", value_delimiter = ',', value_parser = within(1..=limits::SIM_REPEATS))]
    queries: Vec<u32>,
}

impl FloodArgs {
    pub fn run(self, sweep: &mut Sweep) -> anyhow::Result<Results> {
        let (ttl, neighbours) = (sweep.config.discovery.ttl.unwrap_or(4), sweep.config.discovery.neighbours);
        sweep.over("nodes", &self.size.nodes).over_or("ttl", &self.ttl, ttl);
        sweep.over_or("neighbours", &self.neighbours, neighbours).over("classes", &self.classes);
        sweep.over("links", &self.links).over_or("queries", &self.queries, 0);
        sweep.run(&["success", "results", "load", "hit_ratio"], |row, mut setting| {
            let nodes: u32 = row.get("nodes");
            if self.queries.is_empty() {
                row.put("queries", (2_000_000 / nodes).clamp(300, 2000));
            }
            let classes = match &*row.get::<String>("classes") {
                "a" => Classes::Logarithmic,
                "b" => Classes::SquareRoot,
                _ => Classes::Constant,
            };
            setting.settings.discovery.neighbours = row.get("neighbours");
            let (ttl, queries, directed) =
                (row.get("ttl"), row.get("queries"), row.value("links") == "directed");
            let figures = Flood { nodes, ttl, classes, queries, directed }.run(&setting);
            put_fields!(row, figures; success, results, load, hit_ratio);
            Ok(())
        })
    }
}

#[derive(Args)]
pub struct IndexArgs {
    #[command(flatten)]
    size: Size,

    /// A TOP500 list, as CSV, to draw the machines from [default: a made-up one]
    #[arg(long, value_name = "FILE")]
    top500: Option<PathBuf>,

    /// The lookups that each broker makes in a second, and as many updates
    #[arg(long, value_delimiter = ',', default_value = "1", value_parser = within(0.01..=10_000.0))]
    rate: Vec<f64>,

    /// The messages that may wait at a node, which sends 500 a second
    #[arg(long, value_name = "K", value_delimiter = ',', default_value = "10000", value_parser = within(1..=limits::SIM_REPEATS))]
    queue: Vec<u32>,

    /// The most nodes that make lookups and updates
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "128", value_parser = within(1..=limits::SIM_NODES))]
    brokers: Vec<u32>,

    /// How many of each a broker makes
    #[arg(long, value_name = "Q", value_delimiter = ',', default_value = "10", value_parser = within(1..=1000u32))]
    queries: Vec<u32>,

    /// How many sellers a lookup wants, or 0 for all that match
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "0", value_parser = within(0..=limits::SIM_NODES))]
    wanted: Vec<u32>,

    /// The share of nodes that crash each minute, while as many join: 0.01 is 1%, and 0.5 the most
    #[arg(long, value_name = "SHARE", value_delimiter = ',', default_value = "0", value_parser = within(0.0..=0.5))]
    churn: Vec<f64>,
}

impl IndexArgs {
    pub fn run(self, sweep: &mut Sweep) -> anyhow::Result<Results> {
        let list = match &self.top500 {
            Some(path) => read_file(path, Top500::read)?,
            None => Top500::synthetic(),
        };
        if list.skipped > 0 {
            output::notice(format_args!(
                "computers left out for an unknown processor, speed or system: {}",
                list.skipped
            ));
        }
        sweep.over("nodes", &self.size.nodes).over("rate", &self.rate).over("queue", &self.queue);
        sweep.over("brokers", &self.brokers).over("queries", &self.queries);
        sweep.over("wanted", &self.wanted).over("churn", &self.churn);
        let plotted = &["success", "hops", "latency_s", "response_s", "messages_per_update", "busiest_share"];
        sweep.run(plotted, |row, setting| {
            let (nodes, rate, queue) = (row.get("nodes"), row.get("rate"), row.get("queue"));
            let (brokers, queries) = (row.get::<u32>("brokers").min(nodes), row.get("queries"));
            let (wanted, churn) = (Some(row.get::<u32>("wanted")).filter(|wanted| *wanted > 0), row.get("churn"));
            let figures = Index { nodes, list: &list, brokers, queries, rate, queue, wanted, churn }.run(&setting);
            row.put("brokers", brokers);
            put_fields!(row, figures; success, recall, hops, messages_per_update, messages_per_lookup, messages);
            put_fields!(row, figures; latency_s, response_s, busiest_share, routing_share, dropped_share);
            put_fields!(row, figures; busiest_ratio);
            Ok(())
        })
    }
}

#[derive(Args)]
pub struct EvolveArgs {
    #[command(flatten)]
    size: Size,

    /// [default: the config's, or plum]
    #[arg(long, value_delimiter = ',', value_parser = choice::<Evolution>(&["none", "plum", "wave", "undertow"]))]
    evolution: Vec<Evolution>,

    /// How many hops a query travels [default: the config's, or 3]
    #[arg(long, value_name = "HOPS", value_delimiter = ',', value_parser = within(1..=limits::TTL))]
    ttl: Vec<u8>,

    /// How often each buyer searches. Demand shifts half-way
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "100", value_parser = within(10..=limits::SIM_REPEATS))]
    rounds: Vec<u32>,
}

impl EvolveArgs {
    pub fn run(self, sweep: &mut Sweep) -> anyhow::Result<Results> {
        let (evolution, ttl) = (sweep.config.discovery.evolution, sweep.config.discovery.ttl.unwrap_or(3));
        sweep.over("nodes", &self.size.nodes).over_or("evolution", &self.evolution, evolution);
        sweep.over_or("ttl", &self.ttl, ttl).over("rounds", &self.rounds);
        sweep.run(&["success", "hops", "messages_per_query", "success_after_shift"], |row, mut setting| {
            setting.settings.discovery.evolution = row.get("evolution");
            let figures = Evolve { nodes: row.get("nodes"), ttl: row.get("ttl"), rounds: row.get("rounds") }
                .run(&setting);
            put_fields!(row, figures; success, hops, messages_per_query, upkeep_per_query);
            put_fields!(row, figures; success_before_shift, success_after_shift, success_at_end);
            Ok(())
        })
    }
}
