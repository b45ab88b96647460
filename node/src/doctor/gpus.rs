//! Says which GPUs the machine has, and proves that a guest can use them.

use std::path::Path;

use potluck_config::{CONFIG_FILE, Config};
use potluck_proto::GPUS;
use potluck_proto::units::{count, show_size};
use potluck_resources::gpus::{Gpu, Gpus};
use potluck_resources::sandbox::Isolation;

use super::findings::{Findings, Verdict};
use super::machine::try_pool;

/// What the owner should know of GPUs that the node does not hand out, if there are any.
pub fn advice(home: &Path) -> Option<String> {
    advice_on(&Gpus::find(), home)
}

fn advice_on(gpus: &Gpus, home: &Path) -> Option<String> {
    let available = gpus.available().filter(|count| *count > 0 && !gpus.found().is_empty())?;
    Some(format!(
        "this machine has {}; to let tasks use that, set `gpus = {available}` under [resources] in {}",
        describe(&gpus.handed_out(available)),
        home.join(CONFIG_FILE).display()
    ))
}

fn describe(gpus: &[&Gpu]) -> String {
    let one = |gpu: &&Gpu| {
        let memory = gpu.memory.map(|bytes| format!(" with {}", show_size(bytes))).unwrap_or_default();
        format!("{}{memory}", gpu.model.as_deref().unwrap_or("of an unknown model"))
    };
    format!("{} ({})", count(gpus.len() as u64, "GPU"), Vec::from_iter(gpus.iter().map(one)).join(", "))
}

pub fn check(findings: &mut Findings, home: &Path, config: &Config) {
    let gpus = Gpus::find();
    match (config.resources.counted.get(GPUS), gpus.available()) {
        (None, _) => advice_on(&gpus, home).into_iter().for_each(|advice| findings.add("gpus", Verdict::Ok, advice)),
        (Some(wanted), Some(available)) if available >= *wanted && !gpus.found().is_empty() => {
            let gpus = describe(&gpus.handed_out(*wanted));
            findings.add("gpus", Verdict::Ok, format_args!("tasks take turns on {gpus}; `potluck doctor --cuda` tries that"));
        }
        (Some(wanted), available) => findings.add(
            "gpus",
            Verdict::Warning,
            format_args!(
                "[resources] gpus is {wanted}, but {} of NVIDIA's or AMD's can be found; check the driver and CUDA_VISIBLE_DEVICES",
                available.filter(|_| !gpus.found().is_empty()).unwrap_or(0)
            ),
        ),
    }
}

/// Runs a guest on each GPU that the node hands out or, if it hands out none, could.
pub fn try_cuda(findings: &mut Findings, home: &Path, config: &Config) {
    let gpus = Gpus::find();
    let units = [config.resources.counted.get(GPUS).copied(), gpus.available()].into_iter().flatten().min();
    let Some(units) = units.filter(|units| *units > 0) else {
        return findings.add(
            "cuda",
            Verdict::Problem,
            "no GPU can be found; check the driver and CUDA_VISIBLE_DEVICES",
        );
    };
    for unit in 0..units {
        let tried = try_pool(home, config, |pool| {
            pool.probe();
            pool.try_cuda(gpus.grant(&[unit], pool.hosting().isolation != Isolation::Off))
        });
        match tried.and_then(|tried| Ok(tried?)) {
            Ok(model) => findings.add(
                "cuda",
                Verdict::Ok,
                format_args!("a guest wrote and read the memory of GPU {unit}: {model}"),
            ),
            Err(error) => findings.add(
                "cuda",
                Verdict::Problem,
                format_args!("a guest cannot use GPU {unit}: {error:#}"),
            ),
        }
    }
}
