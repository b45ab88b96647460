//! `node` and `worker`: sets up logging, and hands the process to the daemon.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::anyhow;
use signal_hook::consts::SIGTERM;
use tracing_subscriber::EnvFilter;

use super::log_filter::with_moved_modules;
use crate::Context;

const FILTER_VARIABLE: &str = "POTLUCK_LOG";
/// Libraries speak up only when something is wrong.
/// Kademlia warns that it has no peers, as the first node of any grid has none.
const DEFAULT_FILTER: &str = "warn,potluck=info,libp2p_kad=error";

#[derive(clap::Args)]
pub struct DaemonArgs {
    /// How log lines on stderr are written
    #[arg(long, env = "POTLUCK_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// On SIGTERM or Ctrl-C, give running tasks this long to end; a second signal stops at once
    #[arg(long, env = "POTLUCK_DRAIN", value_name = "DURATION", value_parser = potluck_proto::units::parse_duration)]
    drain: Option<std::time::Duration>,

    /// Also stop when stdin closes, so that the node cannot outlive the program that started it
    #[arg(long)]
    stop_with_stdin: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn parse_site(address: &str) -> Result<String, String> {
    potluck_config::check_dial_address(address).map(|()| address.into())
}

pub fn run(context: &Context, args: DaemonArgs, site: Option<String>) -> anyhow::Result<ExitCode> {
    start_logging(args.log_format)?;
    if args.stop_with_stdin {
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            signal_hook::low_level::raise(SIGTERM)
        });
    }
    if site.is_none() {
        crate::deliveries::start(context.home.clone());
    }
    match potluck_node::run(&context.home, site, args.drain) {
        // A log collector expects every line to be JSON, the last one most of all.
        Err(error) if args.log_format == LogFormat::Json => {
            tracing::error!("{error:#}");
            Ok(crate::ERROR.into())
        }
        ended => ended.map(|()| ExitCode::SUCCESS),
    }
}

fn start_logging(format: LogFormat) -> anyhow::Result<()> {
    let written = std::env::var(FILTER_VARIABLE).ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::try_new(with_moved_modules(written.as_deref().unwrap_or(DEFAULT_FILTER)))
        .map_err(|cause| anyhow!("{FILTER_VARIABLE}: {cause}; write a filter like {DEFAULT_FILTER}"))?;
    // It warns of each request that a view leaves to the kernel.
    let filter = filter.add_directive("fuser=error".parse()?);
    // Reporting a failed write would panic, so a closed log would take the node down.
    let logs = tracing_subscriber::fmt().log_internal_errors(false).with_writer(io::stderr);
    let logs = logs.with_env_filter(filter);
    match format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}
