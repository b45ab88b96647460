//! Tries addresses once, without starting a node.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use potluck_config::Config;
use potluck_control::views::ContactView;
use potluck_network::{Credentials, Event, Network};
use potluck_proto::Key;

use crate::settings;
use crate::startup::runtime;

pub fn try_contacts(config: &Config, key: Key) -> Result<Vec<ContactView>> {
    run(dial(config, key, Credentials::default(), &config.discovery.contacts))?
}

/// Does not wait for a resolver that has been given up on.
pub fn run<T>(dials: impl Future<Output = T>) -> Result<T> {
    let runtime = runtime()?;
    let outcome = runtime.block_on(dials);
    runtime.shutdown_background();
    Ok(outcome)
}

/// One view for each address, in order.
pub async fn dial(
    config: &Config,
    key: Key,
    credentials: Credentials,
    addresses: &[String],
) -> Result<Vec<ContactView>> {
    let settings = settings::for_network(config, &key, false).context("there is no grid secret")?;
    let (network, mut events) = Network::start_with(settings, credentials).await?;
    addresses.iter().for_each(|address| network.reach(address.clone()));
    let mut results = BTreeMap::new();
    while !addresses.iter().all(|address| results.contains_key(address)) {
        match events.recv().await.context("the network stopped")? {
            Event::Reached { address, peer } => results.insert(address, (Some(peer), None)),
            Event::Unreached { address, cause } => results.insert(address, (None, Some(cause))),
            _ => None,
        };
    }
    let view = |address: &String| {
        let (id, error) = results[address].clone();
        ContactView { address: address.clone(), id, error }
    };
    Ok(addresses.iter().map(view).collect())
}
