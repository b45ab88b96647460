//! Finds the GPUs that ROCm can use, in the kernel's list of them.

use std::fs;
use std::path::{Path, PathBuf};

use super::Gpu;

const DEVICE: &str = "/dev/kfd";
const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

/// The GPUs, and the device that all of them need.
pub fn find() -> (Vec<Gpu>, Vec<PathBuf>) {
    let nodes =
        (0..).map(|number: u32| Path::new(NODES).join(number.to_string())).take_while(|node| node.exists());
    // The processors are in the same list.
    let gpus = nodes
        .filter(|node| Path::new(DEVICE).exists() && number(node, "simd_count").is_some_and(|it| it > 0));
    let gpu = |(index, node): (u32, PathBuf)| {
        let renderer = number(&node, "drm_render_minor").map(|minor| format!("renderD{minor}"));
        let product = |name| fs::read_to_string(format!("/sys/class/drm/{name}/device/product_name")).ok();
        let model = renderer
            .as_ref()
            .and_then(product)
            .map(|name| name.trim().to_owned())
            .filter(|it| !it.is_empty());
        let target = |it: u64| format!("gfx{}{:x}{:x}", it / 10_000, it / 100 % 100, it % 100);
        Gpu {
            index,
            uuid: number(&node, "unique_id").filter(|id| *id != 0).map(|id| format!("GPU-{id:016x}")),
            model: model.or(number(&node, "gfx_target_version").map(target)),
            memory: number(&node.join("mem_banks/0"), "size_in_bytes"),
            devices: Vec::from_iter(renderer.map(|name| Path::new("/dev/dri").join(name))),
        }
    };
    ((0..).zip(gpus).map(gpu).collect(), vec![DEVICE.into()])
}

fn number(folder: &Path, name: &str) -> Option<u64> {
    let properties = fs::read_to_string(folder.join("properties")).ok()?;
    properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim().parse().ok())
}
