//! Finds NVIDIA's GPUs, and the device files of each.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Gpu, WSL_DEVICE, devices_in};

/// A service's `PATH` does not have WSL's folder.
const TOOLS: [&str; 2] = ["nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi"];
/// The tool hangs for good on a GPU that has fallen off its bus.
const TOOL_SECONDS: &str = "20";

/// The GPUs, and the devices that all of them need.
pub fn find() -> (Vec<Gpu>, Vec<PathBuf>) {
    let is_one_gpus = |name: &str| minor_in(name).is_some();
    if devices_in("/dev", |name| name.starts_with("nvidia")).is_empty() && !Path::new(WSL_DEVICE).exists() {
        return Default::default();
    }
    if !Path::new("/dev/nvidia-uvm").exists() {
        // CUDA makes that device with this setuid program at its first use, which a guest cannot.
        output("nvidia-modprobe", &["--unified-memory", "--create-nvidia-device-file=0"]);
    }
    let query = ["--query-gpu=index,uuid,pci.bus_id,memory.total,name", "--format=csv,noheader,nounits"];
    let listed = TOOLS.iter().find_map(|tool| output(tool, &query)).unwrap_or_default();
    let mut gpus = Vec::from_iter(listed.lines().filter_map(parse));
    let mut numbered = devices_in("/dev", is_one_gpus);
    numbered.sort_by_key(|device| device.file_name().and_then(|name| minor_in(name.to_str()?)));
    if gpus.is_empty() {
        gpus = (0..)
            .zip(&numbered)
            .map(|(index, it)| Gpu { index, devices: vec![it.clone()], ..Gpu::default() })
            .collect();
    }
    for gpu in gpus.iter_mut().filter(|gpu| gpu.devices.is_empty()) {
        gpu.devices.extend(numbered.get(gpu.index as usize).cloned());
    }
    (gpus, devices_in("/dev", |name| name.starts_with("nvidia") && !is_one_gpus(name)))
}

fn minor_in(name: &str) -> Option<u32> {
    name.strip_prefix("nvidia")?.parse().ok()
}

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", TOOL_SECONDS, program]).args(arguments).stdin(Stdio::null());
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into())
}

fn parse(line: &str) -> Option<Gpu> {
    let [index, uuid, bus, mebibytes, model] = Vec::from_iter(line.splitn(5, ',').map(str::trim))[..] else {
        return None;
    };
    Some(Gpu {
        index: index.parse().ok()?,
        uuid: Some(uuid.into()),
        model: Some(model.into()),
        // A GPU that shares the machine's memory says `[N/A]`.
        memory: mebibytes.parse::<u64>().ok().map(|mebibytes| mebibytes << 20),
        devices: devices_at(bus),
    })
}

/// A GPU's device need not have the number of its index.
fn devices_at(bus: &str) -> Vec<PathBuf> {
    // The tool gives the PCI domain eight digits, and the kernel four.
    let bus = bus.strip_prefix("0000").filter(|rest| !rest.starts_with(':')).unwrap_or(bus).to_lowercase();
    let facts = fs::read_to_string(format!("/proc/driver/nvidia/gpus/{bus}/information")).unwrap_or_default();
    let Some(minor) = facts.lines().find_map(|line| line.strip_prefix("Device Minor:")) else {
        return Vec::new();
    };
    let renderers = devices_in(format!("/sys/bus/pci/devices/{bus}/drm"), |name| name.starts_with("renderD"));
    let renderers = renderers.iter().filter_map(|entry| Some(Path::new("/dev/dri").join(entry.file_name()?)));
    [format!("/dev/nvidia{}", minor.trim()).into()].into_iter().chain(renderers).collect()
}
