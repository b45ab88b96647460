//! The settings in force: the config's, with what the machine decides where the config is silent.

use std::path::Path;

use potluck_config::Config;
use potluck_resources::monitor::{self, Monitor};

use crate::cache;
use crate::control::views::SettingView;

pub const MEASURED: &str = "this machine";

pub fn views(config: &Config, home: &Path) -> Vec<SettingView> {
    let (machine, mut filled) = (Monitor::new(home).sample(), config.clone());
    filled.node.name.get_or_insert_with(monitor::host_name);
    filled.resources.cpus.get_or_insert(machine.cpus);
    filled.resources.memory.get_or_insert(machine.memory);
    let disk = *filled.resources.disk.get_or_insert(machine.disk);
    filled.storage.cache = Some(cache::size(config, disk));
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
