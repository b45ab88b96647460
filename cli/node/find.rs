//! `find`: lists the nodes that match, once or as they appear.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use potluck_client::views::FoundView;
use potluck_client::{Client, Find};
use potluck_proto::settings::Method;
use potluck_proto::units::{show_duration, show_size};
use potluck_proto::{Requirement, limits};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{Context, output};

const HEADER: [&str; 8] = ["NAME", "HOPS", "FREE CPUS", "FREE MEMORY", "LOAD", "PRICE", "SYSTEM", "LABELS"];

#[derive(clap::Args)]
pub struct FindArgs {
    /// Comparisons and labels, joined by &&, || and ! [default: every node]
    #[arg(value_name = "EXPR")]
    requirement: Option<Requirement>,

    /// How to search [default: the node's [discovery] method]
    #[arg(long, value_parser = methods())]
    method: Option<Method>,

    /// How many hops a flood may travel
    #[arg(long, value_name = "HOPS", value_parser = potluck_config::parse_ttl)]
    ttl: Option<u8>,

    /// Only nodes where this command succeeds, run as a guest's task would be
    #[arg(long, value_name = "COMMAND", value_parser = parse_probe)]
    probe: Option<String>,

    /// Go on, and show each node that comes to match, until Ctrl-C
    #[arg(long)]
    watch: bool,
}

fn methods() -> impl TypedValueParser<Value = Method> {
    PossibleValuesParser::new(["auto", "flood", "index", "gossip"])
        .try_map(|name| serde_json::from_value::<Method>(name.into()))
}

pub fn parse_probe(command: &str) -> Result<String, String> {
    if command.trim().is_empty() || command.len() > limits::PROBE_BYTES {
        return Err(format!("a probe is a command of 1 to {} bytes", limits::PROBE_BYTES));
    }
    Ok(command.into())
}

pub fn find(context: &Context, args: FindArgs) -> anyhow::Result<ExitCode> {
    let FindArgs { requirement, method, ttl, probe, watch: goes_on } = args;
    let (mut client, find) = (context.connect()?, Find { requirement, method, ttl, probe });
    if goes_on {
        return watch(context, client, find);
    }
    let found = client.find(find)?;
    found.warnings.iter().for_each(output::notice);
    if context.json || !found.nodes.is_empty() {
        output::rows(context, &found.nodes, HEADER, cells)?;
    }
    let took = show_duration(Duration::try_from_secs_f64(found.seconds).unwrap_or_default());
    let search = format!("method {}, messages {}, time {took}", found.method, found.messages);
    if found.nodes.is_empty() {
        output::notice(format_args!("no node matches ({search}); `potluck find` alone lists them all"));
        return Ok(ExitCode::FAILURE);
    }
    if !context.json {
        output::notice(format_args!("found {} ({search})", found.nodes.len()));
    }
    Ok(ExitCode::SUCCESS)
}

/// Under `--json` the output is still one value: an array with a row on each line, closed at the end.
fn watch(context: &Context, mut client: Client, find: Find) -> anyhow::Result<ExitCode> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let mut found = client.find_more(find.clone())?;
    found.warnings.iter().for_each(output::notice);
    if context.json {
        output::line("[")?;
    }
    output::notice("watching for nodes that match; Ctrl-C stops");
    let mut is_first = true;
    let ending = loop {
        for node in &found.nodes {
            if context.json {
                let separator = if std::mem::take(&mut is_first) { "" } else { "," };
                writeln!(
                    output::WithoutControls(io::stdout()),
                    "{separator}{}",
                    serde_json::to_string(node)?
                )?;
            } else {
                let [name, _, cpus, memory, _, price, system, labels] = cells(node);
                let row = format!("{name}  {cpus} cpus and {memory} free  price {price}  {system}  {labels}");
                output::line(row.trim_end())?;
            }
        }
        if interrupted.load(Ordering::Relaxed) {
            break Ok(ExitCode::from(crate::INTERRUPTED));
        }
        match client.find_more(find.clone()) {
            Ok(more) => found = more,
            Err(error) => break Err(error.into()),
        }
    };
    if context.json {
        output::line("]")?;
    }
    ending
}

fn cells(node: &FoundView) -> [String; 8] {
    let labels: Vec<_> = node.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    [
        node.name.clone(),
        node.hops.to_string(),
        format!("{} of {}", node.free_cpus, node.cpus),
        format!("{} of {}", show_size(node.free_memory), show_size(node.memory)),
        format!("{}%", node.load),
        node.price.to_string(),
        format!("{} {}", node.os, node.arch),
        labels.join(" "),
    ]
}
