//! Checks a home, its machine and its grid, with or without a running node, and says how to mend each fault.

mod grid;
mod machine;

use std::fmt::Display;
use std::path::Path;

use potluck_config::{CONFIG_FILE, Config};
use serde::Serialize;

use crate::control::views::{SettingView, StatusView};
use crate::control::{Client, ClientError};
use crate::settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// The node works, but less well than it could.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    /// What was found and, unless all is well, what to do.
    pub detail: String,
}

#[derive(Default)]
struct Report(Vec<Finding>);

impl Report {
    fn add(&mut self, check: &'static str, verdict: Verdict, detail: impl Display) {
        self.0.push(Finding { check, verdict, detail: detail.to_string() });
    }
}

pub fn examine(home: &Path) -> Vec<Finding> {
    let mut report = Report::default();
    let config = Config::load(home);
    let path = home.join(CONFIG_FILE);
    match &config {
        Ok(_) if path.exists() => report.add("config", Verdict::Ok, path.display()),
        Ok(_) => report.add(
            "config",
            Verdict::Ok,
            format_args!("there is no {}, so the defaults apply", path.display()),
        ),
        Err(error) => report.add("config", Verdict::Problem, error),
    }
    let status = check_node(&mut report, home, config.as_ref().ok());
    if let Ok(config) = &config {
        grid::check(&mut report, home, config, status.as_ref());
        machine::check_sandbox(&mut report, home, config, status.as_ref());
    }
    machine::check_disks(&mut report, home);
    machine::check_database(&mut report, home);
    machine::check_clock(&mut report, home);
    report.0
}

fn check_node(report: &mut Report, home: &Path, config: Option<&Config>) -> Option<StatusView> {
    match Client::connect(home).and_then(|mut node| Ok((node.status()?, node.settings().ok()))) {
        Ok((status, in_force)) => {
            report.add("node", Verdict::Ok, format_args!("{} runs as a {}", status.name, status.role));
            status.warnings.iter().for_each(|warning| report.add("node", Verdict::Warning, warning));
            let stale = config.zip(in_force).map(|(config, in_force)| unapplied(config, home, in_force));
            if let Some(keys) = stale.filter(|keys| !keys.is_empty()) {
                let advice = "run `potluck reload`, and restart the node if it says so";
                report.add(
                    "node",
                    Verdict::Warning,
                    format_args!("{} changed in the file; {advice}", keys.join(", ")),
                );
            }
            return Some(status);
        }
        Err(error @ ClientError::NotRunning(_)) => report.add("node", Verdict::Warning, error),
        Err(error) => report.add("node", Verdict::Problem, error),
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
