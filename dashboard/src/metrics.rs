//! `/metrics`, for Prometheus. It needs no token, so it holds only numbers: no peer's or job's name.

use std::fmt;

use anyhow::Result;
use potluck_control::views::{LedgerView, PeerView, TaskCounts};
use potluck_proto::State;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::facts::Facts;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// One metric as it stands now, with a value for each value of its label.
#[derive(Debug)]
struct Reading {
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    label: Option<&'static str>,
    values: Vec<(&'static str, f64)>,
}

impl Collector for Reading {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut metric = encoder.encode_descriptor(self.name, self.help, None, self.kind)?;
        let Some(label) = self.label else { return ConstGauge::new(self.values[0].1).encode(metric) };
        self.values.iter().try_for_each(|&(labelled, value)| {
            let labels = [(label, labelled)];
            let series = metric.encode_family(&labels)?;
            match self.kind {
                Counter => ConstCounter::new(value).encode(series),
                _ => ConstGauge::new(value).encode(series),
            }
        })
    }
}

fn gauge(name: &'static str, help: &'static str, value: f64) -> Reading {
    Reading { kind: Gauge, name, help, label: None, values: vec![("", value)] }
}

fn family(
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    label: &'static str,
    values: &[(&'static str, f64)],
) -> Reading {
    Reading { kind, name, help, label: Some(label), values: values.into() }
}

pub fn render(facts: &Facts) -> Result<String> {
    let mut node = facts.node()?;
    let (status, peers, jobs, ledger) = (node.status()?, node.peers()?, node.jobs()?, node.ledger()?);
    let (totals, cpus) = (facts.source.totals()?, status.cpus);
    let peers = |counts: fn(&PeerView) -> bool| peers.iter().filter(|peer| counts(peer)).count() as f64;
    let tasks = |count: fn(TaskCounts) -> u64| jobs.iter().map(|job| count(job.tasks)).sum::<u64>() as f64;
    let jobs = |state| jobs.iter().filter(|job| job.state == state).count() as f64;
    let favours = |amount: fn(&LedgerView) -> f64| ledger.iter().map(amount).fold(0.0, |sum, it| sum + it);
    let readings = [
        gauge("uptime_seconds", "Time since the node started.", totals.uptime.as_secs_f64()),
        gauge("paused", "1 while the owner has paused lending.", status.paused.into()),
        gauge("warnings", "How many warnings `potluck status` shows.", status.warnings.len() as f64),
        gauge("workers", "Workers in this site.", status.workers.len() as f64),
        gauge("load_ratio", "How busy this machine's processors are.", f64::from(totals.load) / 100.0),
        gauge("borrowed_cpus", "CPUs that run this node's tasks elsewhere.", totals.borrowed.into()),
        family(
            Gauge,
            "cpus",
            "This site's CPUs.",
            "use",
            &[("own", cpus.own.into()), ("lent", cpus.lent.into()), ("free", cpus.free.into())],
        ),
        family(
            Gauge,
            "peers",
            "Peers that this node knows. The kinds overlap.",
            "kind",
            &[
                ("known", peers(|_| true)),
                ("connected", peers(|peer| peer.connected)),
                ("neighbour", peers(|peer| peer.neighbour)),
            ],
        ),
        family(
            Gauge,
            "jobs",
            "The owner's jobs.",
            "state",
            &[
                ("queued", jobs(State::Queued)),
                ("running", jobs(State::Running)),
                ("succeeded", jobs(State::Succeeded)),
                ("failed", jobs(State::Failed)),
                ("cancelled", jobs(State::Cancelled)),
            ],
        ),
        family(
            Gauge,
            "tasks",
            "The tasks of the owner's jobs.",
            "state",
            &[
                ("queued", tasks(|tasks| tasks.queued)),
                ("running", tasks(|tasks| tasks.running)),
                ("succeeded", tasks(|tasks| tasks.succeeded)),
                ("failed", tasks(|tasks| tasks.failed)),
                ("cancelled", tasks(|tasks| tasks.cancelled)),
            ],
        ),
        family(
            Counter,
            "runs",
            "Attempts that have ended on this machine, anyone's.",
            "ending",
            &[
                ("succeeded", totals.runs.succeeded as f64),
                ("failed", totals.runs.failed as f64),
                ("stopped", totals.runs.stopped as f64),
                ("host_fault", totals.runs.host_faults as f64),
            ],
        ),
        family(
            Counter,
            "favours",
            "Favours for work, without fees.",
            "direction",
            &[("given", favours(|it| it.given.as_f64())), ("received", favours(|it| it.received.as_f64()))],
        ),
        family(
            Counter,
            "file_bytes",
            "Files moved between this node and others.",
            "direction",
            &[("sent", status.bytes_sent as f64), ("received", status.bytes_received as f64)],
        ),
    ];
    let mut registry = Registry::with_prefix("potluck");
    registry.register("node", "The node", Info::new([("version", status.version), ("role", status.role)]));
    readings.into_iter().for_each(|reading| registry.register_collector(Box::new(reading)));
    let mut page = String::new();
    text::encode(&mut page, &registry)?;
    Ok(page)
}
