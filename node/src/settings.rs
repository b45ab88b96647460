//! The settings in force: the config's, with what the machine decides where the config is silent, and
//! each part's share of them.

use std::path::Path;

use potluck_config::Config;
use potluck_control::views::SettingView;
use potluck_engine::Settings;
use potluck_network::{Admission, NetworkSettings};
use potluck_proto::frame::VERSIONS;
use potluck_proto::settings::Role;
use potluck_proto::{Key, limits};
use potluck_resources::monitor::{self, Monitor};

pub const MEASURED: &str = "this machine";

pub fn views(config: &Config, home: &Path) -> Vec<SettingView> {
    let (machine, mut filled) = (Monitor::new(home).sample(), config.clone());
    filled.node.name.get_or_insert_with(monitor::host_name);
    filled.resources.cpus.get_or_insert(machine.cpus);
    filled.resources.memory.get_or_insert(machine.memory);
    let disk = *filled.resources.disk.get_or_insert(machine.disk);
    filled.storage.cache = Some(cache_size(config, disk));
    let views = config.values().zip(filled.values()).map(|((key, written), (_, value))| {
        let source = match config.origins.0.get(&key) {
            _ if written != value => MEASURED.into(),
            Some(origin) => origin.to_string(),
            None => "default".into(),
        };
        SettingView { key, value: value.to_string(), source }
    });
    views.collect()
}

/// The most that is cached, where tasks may use `disk` bytes.
pub(crate) fn cache_size(config: &Config, disk: u64) -> u64 {
    config.storage.cache.unwrap_or(limits::FILE_CACHE_BYTES.min(disk / 10))
}

pub(crate) fn admission(config: &Config) -> Admission {
    Admission { allow: config.grid.allow.clone(), deny: config.grid.deny.clone() }
}

pub(crate) fn for_engine(config: &Config) -> Settings {
    Settings { barter: config.barter.clone(), discovery: config.discovery.clone() }
}

pub(crate) fn name(config: &Config) -> String {
    config.node.name.clone().unwrap_or_else(monitor::host_name)
}

/// Nothing without a grid secret.
pub(crate) fn for_network(config: &Config, key: &Key, listens: bool) -> Option<NetworkSettings> {
    let if_listening = |addresses: &Vec<String>| if listens { addresses.clone() } else { Vec::new() };
    Some(NetworkSettings {
        key: key.clone(),
        name: name(config),
        secret: config.grid.secret?,
        listen: if_listening(&config.node.listen),
        advertise: if_listening(&config.node.advertise),
        admission: admission(config),
        serves: listens && config.discovery.role == Role::Peer,
        relays: listens && (config.discovery.serve_contacts || config.discovery.role == Role::Contact),
        versions: VERSIONS,
    })
}
