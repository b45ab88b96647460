//! Checks a home, its machine and its grid, with or without a running node, and says how to mend each fault.

mod apparmor;
mod findings;
mod gpus;
mod grid;
mod machine;

use std::path::Path;

use potluck_client::{Client, ClientError};
use potluck_config::{CONFIG_FILE, Config};
use potluck_control::views::{SettingView, StatusView};

use crate::settings;
pub use apparmor::profile as apparmor_profile;
use findings::Findings;
pub use findings::{Finding, Verdict};
pub use gpus::advice as gpu_advice;

pub fn examine(home: &Path) -> Vec<Finding> {
    let mut findings = Findings::default();
    let config = Config::load(home);
    let path = home.join(CONFIG_FILE);
    match &config {
        Ok(_) if path.exists() => findings.add("config", Verdict::Ok, path.display()),
        Ok(_) => findings.add(
            "config",
            Verdict::Ok,
            format_args!("there is no {}, so the defaults apply", path.display()),
        ),
        Err(error) => findings.add("config", Verdict::Problem, error),
    }
    let status = check_node(&mut findings, home, config.as_ref().ok());
    if let Ok(config) = &config {
        grid::check(&mut findings, home, config, status.as_ref());
        machine::check_sandbox(&mut findings, home, config, status.as_ref());
        machine::check_views(&mut findings, home, config);
        gpus::check(&mut findings, home, config);
    }
    machine::check_disks(&mut findings, home);
    if machine::check_home(&mut findings, home) {
        machine::check_database(&mut findings, home);
    }
    machine::check_clock(&mut findings, home);
    findings.0
}

/// Has a guest use CUDA on each of the machine's GPUs.
pub fn try_cuda(home: &Path) -> Vec<Finding> {
    let mut findings = Findings::default();
    match Config::load(home) {
        Ok(config) => gpus::try_cuda(&mut findings, home, &config),
        Err(error) => findings.add("config", Verdict::Problem, error),
    }
    findings.0
}

fn check_node(findings: &mut Findings, home: &Path, config: Option<&Config>) -> Option<StatusView> {
    match Client::connect(home).and_then(|mut node| Ok((node.status()?, node.settings().ok()))) {
        Ok((status, in_force)) => {
            findings.add("node", Verdict::Ok, format_args!("{} runs as a {}", status.name, status.role));
            status.warnings.iter().for_each(|warning| findings.add("node", Verdict::Warning, warning));
            let stale = config.zip(in_force).map(|(config, in_force)| unapplied(config, home, in_force));
            if let Some(keys) = stale.filter(|keys| !keys.is_empty()) {
                let advice = "run `potluck reload`, and restart the node if it says so";
                findings.add(
                    "node",
                    Verdict::Warning,
                    format_args!("{} changed in the file; {advice}", keys.join(", ")),
                );
            }
            return Some(status);
        }
        Err(error @ ClientError::NotRunning(_)) => findings.add("node", Verdict::Warning, error),
        Err(error) => findings.add("node", Verdict::Problem, error),
    }
    None
}

/// The node's environment and machine need not be this command's, so what comes from those is left out.
fn unapplied(config: &Config, home: &Path, in_force: Vec<SettingView>) -> Vec<String> {
    let differs = |(written, used): &(SettingView, SettingView)| {
        let sources = [&written.source, &used.source];
        written.value != used.value
            && !sources.iter().any(|source| source.starts_with("POTLUCK_"))
            && sources != [settings::MEASURED; 2]
    };
    settings::views(config, home)
        .into_iter()
        .zip(in_force)
        .filter(differs)
        .map(|(view, _)| view.key)
        .collect()
}
