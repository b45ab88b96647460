//! A node in the foreground, steered by signals.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use potluck_config::{Config, create_folder, load_or_create_key};
use tokio::signal::unix::{SignalKind, signal};

use crate::driver::DriverHandle;
use crate::startup::{Node, Plan, runtime};

/// Runs a peer, or with `site` a worker of the peer at that address, until SIGTERM or SIGINT.
/// With `drain`, the first such signal gives running tasks that long to end. In any case it lets them save checkpoints.
pub fn run(home: &Path, site: Option<String>, drain: Option<Duration>) -> Result<()> {
    let home = std::path::absolute(home)?;
    let config = Config::load(&home)?;
    create_folder(&home)?;
    let key = load_or_create_key(&home)?;
    let runtime = runtime()?;
    let result = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let node = Node::start(Plan { lasting_home: home.clone(), home, config, key, site, only_job: None }).await?;
        let (driver, status) = (node.handle(), node.status());
        let addresses = status.addresses.join(" ");
        tracing::info!(name = status.name, id = %status.id, role = status.role, addresses, "the node is serving");
        status.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = terminate.recv() => driver.drain_or_stop(drain),
                    _ = interrupt.recv() => driver.drain_or_stop(drain),
                    _ = hangup.recv() => reload(driver.clone()),
                }
            }
        });
        node.run().await;
        tracing::info!("the node has stopped");
        Ok(())
    });
    runtime.shutdown_background();
    result
}

fn reload(driver: DriverHandle) {
    tokio::task::spawn_blocking(move || match driver.reload() {
        Ok(notices) => notices.iter().for_each(|notice| tracing::warn!("{notice}")),
        Err(error) => tracing::error!("the configuration stays as it was: {error:#}"),
    });
}
