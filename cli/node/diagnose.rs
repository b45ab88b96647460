//! `doctor` and `config`: what is wrong with a node, and which settings it goes by.

use std::process::ExitCode;

use potluck_client::ClientError;
use potluck_config::Config;
use potluck_node::doctor::{self, Verdict};
use serde_json::json;

use crate::{Context, output};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Only prove that a guest can use CUDA on each GPU
    #[arg(long)]
    cuda: bool,

    /// Only print the AppArmor profile that Ubuntu 24.04 needs for this program
    #[arg(long, conflicts_with_all = ["cuda", "json"])]
    apparmor_profile: bool,
}

pub fn doctor(context: &Context, args: DoctorArgs) -> anyhow::Result<ExitCode> {
    if args.apparmor_profile {
        output::line(doctor::apparmor_profile()?.trim_end())?;
        return Ok(ExitCode::SUCCESS);
    }
    let findings = if args.cuda { doctor::try_cuda(&context.home) } else { doctor::examine(&context.home) };
    if context.json {
        output::json(&findings)?;
    } else {
        for finding in &findings {
            let verdict = match finding.verdict {
                Verdict::Ok => "ok",
                Verdict::Warning => "warning",
                Verdict::Problem => "PROBLEM",
            };
            output::line(format_args!("{verdict:<9}{:<14}{}", finding.check, finding.detail))?;
        }
    }
    let is_sound = findings.iter().all(|finding| finding.verdict != Verdict::Problem);
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The lines are valid TOML.
pub fn config(context: &Context) -> anyhow::Result<()> {
    let settings = match context.connect() {
        Ok(mut node) => node.settings()?,
        Err(ClientError::NotRunning(_)) => {
            let config = Config::load(&context.home)?;
            output::notice("no node is running; one started from here would have these settings");
            potluck_node::settings::views(&config, &context.home)
        }
        Err(error) => return Err(error.into()),
    };
    if context.json {
        let rows = settings.iter().map(|setting| {
            let value: toml::Value = setting.value.parse()?;
            anyhow::Ok(json!({ "key": setting.key, "value": value, "source": setting.source }))
        });
        return Ok(output::json(&rows.collect::<Result<Vec<_>, _>>()?)?);
    }
    for setting in settings {
        output::line(format_args!(
            "{:<47} # {}",
            format!("{} = {}", setting.key, setting.value),
            setting.source
        ))?;
    }
    Ok(())
}
