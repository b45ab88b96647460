//! What a lender sees of guests, and can do about them: `guests`, `evict` and `cache`.

use std::time::{Duration, Instant};

use potluck_client::lending::GuestView;
use potluck_proto::limits;
use potluck_proto::units::{count, show_size, show_some};

use crate::Context;
use crate::output::{self, local_time};

/// A guest that is still there after this is saving a checkpoint.
const ENDING_TIME: Duration = Duration::from_secs(3);
const SHOWN_COMMAND_CHARS: usize = 100;

#[derive(clap::Subcommand)]
pub enum CacheCommand {
    /// Free all of it that no running guest needs
    #[command(after_help = "Example:\n  potluck cache clear")]
    Clear,
}

pub fn guests(context: &Context, all: bool) -> anyhow::Result<()> {
    let mut node = context.connect()?;
    show(context, &node.guests(if all { u64::MAX } else { 0 })?)?;
    let workers = node.status()?.workers;
    if !workers.is_empty() {
        output::notice(format_args!(
            "these are this machine's; each worker lists its own: {}",
            show_some(&workers)
        ));
    }
    Ok(())
}

fn show(context: &Context, guests: &[GuestView]) -> std::io::Result<()> {
    output::rows(context, guests, ["ID", "BUYER", "STATE", "STARTED", "CPU SECONDS", "COMMAND"], |guest| {
        let cut = guest
            .command
            .char_indices()
            .nth(SHOWN_COMMAND_CHARS)
            .map(|(at, _)| format!("{}...", &guest.command[..at]));
        [
            guest.id.to_string(),
            guest.buyer.clone(),
            guest.state.to_string(),
            local_time(guest.started, "%F %T"),
            format!("{:.1}", guest.cpu_seconds),
            cut.unwrap_or_else(|| guest.command.clone()),
        ]
    })
}

pub fn evict(context: &Context, target: &str) -> anyhow::Result<()> {
    let mut node = context.connect()?;
    let (mut evicted, began) = (node.evict(target)?, Instant::now());
    let is_evicted = |guest: &GuestView| evicted.iter().any(|it| it.id == guest.id);
    while node.guests(0)?.iter().any(is_evicted) && began.elapsed() < ENDING_TIME {
        std::thread::sleep(Duration::from_millis(20));
    }
    if !evicted.is_empty() {
        evicted = node.guests(u64::MAX)?.into_iter().filter(is_evicted).collect();
    }
    if context.json {
        output::json(&evicted)?;
    }
    let saving = evicted.iter().filter(|guest| !guest.state.has_ended()).count() as u64;
    match evicted.first() {
        Some(guest) => output::notice(format_args!(
            "evicted {} of {}, node {}",
            count(evicted.len() as u64, "guest"),
            guest.buyer,
            guest.buyer_id
        )),
        None => output::notice(format_args!(
            "no guest of {target} runs on this machine; a task that it has handed to another site with --via counts as that site's"
        )),
    }
    if saving > 0 {
        output::notice(format_args!("{saving} may first save a checkpoint, for up to [lend] max_grace"));
    }
    let what =
        if evicted.is_empty() { "gets no slot in this site for" } else { "may have those CPUs again in" };
    output::notice(format_args!(
        "that member {what} {} s; to limit it for longer, use [lend.members]",
        limits::EVICTION_PAUSE.as_secs()
    ));
    Ok(())
}

pub fn cache(context: &Context, command: Option<CacheCommand>) -> anyhow::Result<()> {
    let mut node = context.connect()?;
    let cache = if command.is_some() { node.clear_cache()? } else { node.cache()? };
    if context.json {
        output::json(&cache)?;
    } else if command.is_none() {
        let projects =
            cache.projects.iter().map(|it| [format!("shared projects of {}", it.buyer), show_size(it.bytes)]);
        let files = ["tasks' inputs and outputs".into(), show_size(cache.files)];
        let total =
            ["in all".into(), format!("{} of at most {}", show_size(cache.bytes), show_size(cache.limit))];
        output::table(["HELD", "SIZE"], [files].into_iter().chain(projects).chain([total]))?;
    }
    match command {
        Some(_) if cache.bytes == 0 => output::notice(format_args!("freed {}", show_size(cache.freed))),
        Some(_) => output::notice(format_args!(
            "freed {}; {} is still needed by running guests, or by results that wait for their buyers",
            show_size(cache.freed),
            show_size(cache.bytes)
        )),
        None => {}
    }
    Ok(())
}
